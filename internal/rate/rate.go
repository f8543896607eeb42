// Package rate bills a file of heartbeats with the daemon's own decoder, billing function and ledger.
package rate

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/config"
)

// Listener takes what a file comes to.
type Listener struct {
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
}

// kind is what a file's records are. The first one that shows it decides.
type kind string

const (
	bare     kind = "a bare payload"
	captured kind = "a captured message"
)

type rating struct {
	config   *config.Config
	decoder  *ingest.Decoder
	listener Listener
	summary  Summary

	kind   kind
	meter  *meter
	sorter sorter
	inputs []billing.Input
	line   int
}

// Run bills a capture in its own order, or bare payloads in the order of their timestamps.
func Run(ctx context.Context, in io.Reader, c *config.Config, listener Listener) (_ Summary, err error) {
	r := &rating{config: c, listener: listener}
	if r.decoder, err = ingest.NewDecoder(c.Mapping); err != nil {
		return Summary{}, err
	}
	if r.sorter.dir, err = os.MkdirTemp("", "meterd-rate-"); err != nil {
		return Summary{}, err
	}
	defer func() { err = cmp.Or(err, os.RemoveAll(r.sorter.dir)) }()
	if r.meter, err = openMeter(r.sorter.dir, listener.Entry, r.observe); err != nil {
		return Summary{}, err
	}
	defer func() { err = cmp.Or(err, r.meter.close()) }()

	for record, err := range records(in) {
		if err == nil {
			err = cmp.Or(ctx.Err(), r.take(record))
		}
		if err != nil {
			return r.summary, err
		}
	}
	for sorted, err := range r.sorter.sorted() {
		if r.line = sorted.line; err == nil {
			err = cmp.Or(ctx.Err(), r.meter.at(sorted.input.Heartbeat.Timestamp, sorted.input))
		}
		if err != nil {
			return r.summary, err
		}
	}
	counts, err := r.meter.finish()
	r.summary.Accepted, r.summary.Duplicate = counts.Accepted, counts.Duplicate
	return r.summary, err
}

func (r *rating) observe(out billing.Output) {
	if out.Rejection != nil {
		r.reject(out.Rejection.Cause)
	} else if out.Warning != "" {
		r.listener.Warning(out.Warning)
	}
}

func (r *rating) reject(cause string) {
	r.summary.Rejected++
	r.listener.Rejected(r.line, cause)
}

func (r *rating) take(record record) error {
	if r.line = record.line; record.fault != nil {
		r.reject(record.fault.Error())
		return nil
	}
	message, isCapture, err := parseCapture(record.text)
	switch {
	case err != nil:
		r.reject(err.Error())
		return nil
	case !isCapture:
		return r.bill(bare, time.Time{}, r.decode("", record.text))
	case !ingest.MatchTopic(r.config.MQTT.Topic, message.topic):
		r.summary.OtherTopics++
		return nil
	}
	return r.bill(captured, message.arrived, r.decode(message.topic, message.payload))
}

// decode returns a payload's heartbeats, and reports the rest.
func (r *rating) decode(topic, payload string) []billing.Input {
	r.inputs = r.decoder.Decode(r.inputs[:0], topic, payload)
	heartbeats := r.inputs[:0]
	for i := range r.inputs {
		if control := r.inputs[i].Control; control != nil {
			r.reject(control.Rejection.Cause)
		} else {
			heartbeats = append(heartbeats, r.inputs[i])
		}
	}
	return heartbeats
}

func (r *rating) bill(k kind, arrived time.Time, heartbeats []billing.Input) error {
	if len(heartbeats) == 0 {
		return nil
	}
	if r.kind == "" {
		settings := r.config.Billing
		if r.kind = k; k == bare {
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
		return r.sorter.add(r.line, heartbeats)
	}
	return r.meter.arrive(arrived, heartbeats)
}
