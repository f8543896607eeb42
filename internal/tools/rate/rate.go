// Package rate bills a file of heartbeats with the daemon's own decoder, billing function and ledger.
//
// In a file of bare payloads, a counter whose clock starts again keeps the file's order: each boot is billed in the minutes
// after the one before, until its clock is set. Its boots need three readings each, on average, to be told from lines in no
// order. Boots that would form one count at one pace, once sorted, are billed as that.
package rate

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/config"
)

// Listener takes what a file comes to.
type Listener struct {
	// Entry is called on another goroutine than the rest.
	Entry func(*billing.Entry) error
	// Rejected is told of each line, or record on a line, that bills nothing.
	Rejected func(line int, cause string)
	Warning  func(text string)
}

// Summary accounts for a file.
type Summary struct {
	Accepted, Duplicate, Rejected int64
	// OtherTopics counts the captured messages that a gateway with these settings would not receive.
	OtherTopics int64
	// Skipped counts the records that a source's where left out.
	Skipped int64
}

type rater struct {
	config   *config.Config
	listener Listener
	summary  Summary

	kind     kind
	meter    *meter
	sorter   sorter
	repeated repeatedHour
	clocks   clocks
	line     int
	// failure is the meter's, if it showed while a line was rejected.
	failure error
}

// Run bills a capture in its own order, or bare payloads in the order of their timestamps, unless a counter's clock starts again.
// A catalog's prices, if one is given, take the place of the settings'.
func Run(ctx context.Context, in io.Reader, c *config.Config, prices *catalog.Catalog, listener Listener) (_ Summary, err error) {
	if prices != nil {
		if err := prices.CheckWindow(c.Billing.Window, time.Now()); err != nil {
			return Summary{}, fmt.Errorf("%w: %w", config.ErrInvalid, err)
		}
	}
	r := &rater{config: c, listener: listener, repeated: repeatedHour{}, clocks: clocks{}}
	router, err := c.Router(c.Routes())
	if err != nil {
		return Summary{}, err
	}
	if r.sorter.dir, err = os.MkdirTemp("", "meterd-rate-"); err != nil {
		return Summary{}, err
	}
	defer func() { err = cmp.Or(err, os.RemoveAll(r.sorter.dir)) }()
	if r.meter, err = openMeter(r.sorter.dir, c.Parallelism, listener.Entry, r.observe); err != nil {
		return Summary{}, err
	}
	defer func() { err = cmp.Or(err, r.meter.close()) }()
	r.meter.catalog = prices

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := r.takeAll(ctx, decodeAhead(ctx, in, router)); err != nil {
		return r.summary, err
	}
	ordered, err := r.clocks.reorder(ctx, &r.sorter)
	if err != nil {
		return r.summary, err
	}
	for sorted, err := range ordered.sorted() {
		r.line = sorted.line
		if err == nil {
			err = cmp.Or(ctx.Err(), r.meter.at(r.line, sorted.at(), sorted.input))
		}
		if err != nil {
			return r.summary, err
		}
	}
	counts, err := r.meter.finish(r.line)
	for _, problem := range router.NeverMatched(1) {
		listener.Warning(problem)
	}
	r.summary.Accepted, r.summary.Duplicate = counts.Accepted, counts.Duplicate
	return r.summary, err
}

func (r *rater) observe(line int, out billing.Output) {
	if out.Rejection != nil {
		r.summary.Rejected++
		r.listener.Rejected(line, causeOf(out.Rejection))
	} else if out.Warning != "" {
		r.listener.Warning(out.Warning)
	}
}

func causeOf(r *billing.Rejection) string {
	if r.Source == "" {
		return r.Cause
	}
	return fmt.Sprintf("source %q: %s", r.Source, r.Cause)
}

// reject reports a line that never reaches the meter, after whatever the meter has to say of earlier ones.
func (r *rater) reject(cause string) {
	if r.failure == nil {
		r.failure = r.meter.pipeline.Drain()
	}
	r.summary.Rejected++
	r.listener.Rejected(r.line, cause)
}

func (r *rater) takeAll(ctx context.Context, batches <-chan *batch) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case b, more := <-batches:
			if !more {
				return ctx.Err()
			}
			for i := range b.records {
				if err := r.take(&b.records[i]); err != nil || r.failure != nil {
					return cmp.Or(r.failure, err)
				}
			}
			if b.err != nil {
				return cmp.Or(r.meter.pipeline.Drain(), b.err)
			}
		}
	}
}

// take bills a record's heartbeats, and reports the rest.
func (r *rater) take(d *decoded) error {
	r.line = d.line
	if d.fault != nil {
		r.reject(d.fault.Error())
	} else if d.otherTopic {
		r.summary.OtherTopics++
	}
	r.summary.Skipped += int64(d.skipped)
	heartbeats := d.inputs[:0]
	for i := range d.inputs {
		if control := d.inputs[i].Control; control != nil {
			r.reject(causeOf(control.Rejection))
		} else {
			heartbeats = append(heartbeats, d.inputs[i])
		}
	}
	return r.bill(d.kind, d.arrived, heartbeats)
}

func (r *rater) bill(k kind, arrived time.Time, heartbeats []billing.Input) error {
	if len(heartbeats) == 0 || r.failure != nil {
		return r.failure
	}
	if k == bare && heartbeats[0].Heartbeat.NoClock {
		r.reject("it has neither a timestamp nor an arrival, so no window can be chosen; rate a capture from mosquitto_sub -F %j")
		return nil
	}
	if r.kind == "" {
		settings := r.config.Billing
		r.kind = k
		if k == bare {
			settings.Time, settings.Untimed = billing.ByDevice, true
		}
		if err := r.meter.configure(settings); err != nil {
			return err
		}
	}
	switch {
	case k != r.kind:
		r.reject(fmt.Sprintf("it is %s, but the file began with %s; rate each kind by itself", k, r.kind))
		return nil
	case k == bare:
		return r.sort(heartbeats)
	}
	return r.meter.arrive(r.line, arrived, heartbeats)
}

// sort keeps bare heartbeats until the file has ended.
func (r *rater) sort(heartbeats []billing.Input) error {
	for i := range heartbeats {
		h, fileLag := &heartbeats[i].Heartbeat, int64(0)
		r.repeated.settle(h)
		if h.Source == nil && r.config.Billing.Cumulative || h.Source != nil && h.Source.Cumulative {
			fileLag = r.clocks.follow(h)
		}
		if err := r.sorter.add(sorted{line: r.line, fileLag: fileLag, input: heartbeats[i]}); err != nil {
			return err
		}
	}
	return nil
}
