// Package alerts raises central's alerts: every rule of the catalog, on settled usage. It reads each new entry once,
// to learn which periods have changed and when each device was last heard, and then judges those periods whole.
// Judging twice raises the same ids, so a crash only repeats some work.
//
// Settled usage leaves out credits, and the windows that wait for evidence. A rule that is new in the catalog is held
// against the present periods, and against earlier ones only when they get new entries.
//
// A pool that grows fires again only after it has been under its threshold, or central has restarted. A silence fires only
// for devices that were heard since the rule was written.
package alerts

import (
	"context"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/wait"
)

const (
	shortestPause = time.Second
	// restFactor keeps the watch to a tenth of the time, however large the fleet.
	restFactor    = 9
	entriesAtOnce = 10_000
)

// Config is what a watch reads and writes.
type Config struct {
	Store warehouse.Store
	// Settled gives a nil catalog before the first. While a new one is being settled, the frontier is nil too.
	// The spans are the windows whose bytes may still change, since they wait for evidence.
	Settled func() (*catalog.Catalog, rating.Credits, books.Frontier, []books.Span)
	// Fleet gives where the gateways stand.
	Fleet func() Fleet
	// Bases gives the number before each log's first entry.
	Bases  func() books.Frontier
	DB     *kv.DB
	List   *alertlist.List
	Logger *slog.Logger
}

// Watch is used by one goroutine, but for [Watch.Problem].
type Watch struct {
	Config
	// resume is where the next start reads from. It is empty while there are no rules.
	resume kv.Record[books.Frontier]
	stored books.Frontier
	read   books.Frontier
	judged *catalog.Catalog
	// waiting has the windows that the last look left out.
	waiting []books.Span
	// fullPools has the allowance that each pool had when it crossed a rule's threshold.
	fullPools map[fullPool]uint64
	silence   silence
	problem   atomic.Pointer[string]
}

// Open finds where the last run stopped. A first one leaves alone the periods that are over.
func Open(config Config) (_ *Watch, err error) {
	w := &Watch{Config: config, fullPools: map[fullPool]uint64{}, resume: kv.NewRecord[books.Frontier](config.DB, "alert/resume")}
	w.stored, err = w.resume.Get()
	w.skipTo(w.stored)
	if w.stored == nil {
		w.skipTo(config.Fleet().Frontier)
	}
	return w, err
}

func (w *Watch) skipTo(frontier books.Frontier) {
	w.read, w.silence = books.Frontier{}, newSilence()
	maps.Copy(w.read, frontier)
}

// Run watches until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	for {
		began := time.Now()
		if err := w.Look(ctx); err == nil {
			w.problem.Store(nil)
		} else if ctx.Err() == nil && w.problem.Swap(new("not raising alerts: "+err.Error())) == nil {
			w.Logger.Warn("not raising alerts; retrying", "cause", err)
		}
		if !wait.Sleep(ctx, max(shortestPause, restFactor*time.Since(began))) {
			return
		}
	}
}

// Problem says why the last look failed, or is empty.
func (w *Watch) Problem() string {
	if problem := w.problem.Load(); problem != nil {
		return *problem
	}
	return ""
}

// Look raises the alerts of all that is settled by now.
func (w *Watch) Look(ctx context.Context) error {
	fleet := w.Fleet()
	c, credits, settled, waiting := w.Settled()
	if c == nil {
		if settled != nil {
			w.skipTo(fleet.Frontier)
		}
		return nil
	}
	if len(c.Alerts()) == 0 {
		w.skipTo(settled)
		return w.store(nil)
	}
	starts, forgotten := w.released(waiting), w.List.Forgotten()
	if c != w.judged {
		starts[time.Now().UnixMilli()] = true
	}
	read, err := w.readNew(ctx, settled, func(e *billing.Entry) {
		if starts[e.Window.Start] = true; e.Window.Start+e.Window.Length > forgotten {
			w.silence.hear(c, e)
		}
	})
	if err != nil {
		return err
	}
	for month, changed := range changedPeriods(c, starts, forgotten) {
		basis := rating.Basis{Catalog: c, Credits: leavingOut(waiting, credits)}
		basis.Month.From, basis.Month.To = time.UnixMilli(month.from), time.UnixMilli(month.end(c.Zone()))
		j := judgement{Month: rating.NewMonth(basis), changed: changed, fullPools: w.fullPools}
		alerts, err := j.judge(ctx, w.Store, settled)
		if err == nil {
			err = w.List.Add(alerts...)
		}
		if err != nil {
			return err
		}
	}
	w.read, w.judged, w.waiting = read, c, waiting
	if err := w.silence.judge(c, fleet, read, w.List); err != nil {
		return err
	}
	return w.store(w.silence.holdBack(read))
}

// released returns an instant in every hour of the windows that have stopped waiting. They may have no new entry to show for it.
func (w *Watch) released(waiting []books.Span) map[int64]bool {
	const step = int64(15 * time.Minute / time.Millisecond) // Every zone's hours begin at one of these.
	still, starts := map[books.Span]bool{}, map[int64]bool{}
	for _, span := range waiting {
		still[span] = true
	}
	for _, span := range w.waiting {
		for at := span.From - span.From%step; at < span.To && !still[span]; at += step {
			starts[at] = true
		}
	}
	return starts
}

// leavingOut credits some windows, so that they count toward nothing.
func leavingOut(spans []books.Span, credits rating.Credits) rating.Credits {
	more := make([]rating.Credit, len(spans))
	for i, span := range spans {
		more[i] = rating.Credit{Device: span.Device, From: span.From, To: span.To}
	}
	return credits.With(more...)
}

// changedPeriods returns the rules' periods that hold some instants, by month and with their ends.
// It leaves out those whose alerts the list may have dropped, since they would be raised again.
func changedPeriods(c *catalog.Catalog, instants map[int64]bool, forgotten int64) map[period]map[period]int64 {
	months := map[period]map[period]int64{}
	for at := range instants {
		month := periodAround(books.Month, at, c.Zone())
		for _, rule := range c.Alerts() {
			if p := periodAround(rule.Per, at, c.Zone()); rule.Silent == 0 && p.from > forgotten && months[month][p] == 0 {
				if months[month] == nil {
					months[month] = map[period]int64{}
				}
				months[month][p] = p.end(c.Zone())
			}
		}
	}
	return months
}

func (w *Watch) store(resume books.Frontier) error {
	if maps.Equal(resume, w.stored) && (resume == nil) == (w.stored == nil) {
		return nil
	}
	err := w.resume.Put(resume)
	if err == nil {
		w.stored = resume
	}
	return err
}

// readNew visits the entries up to a frontier, and returns how far the logs are then read.
func (w *Watch) readNew(ctx context.Context, upTo books.Frontier, visit func(*billing.Entry)) (books.Frontier, error) {
	read, bases := maps.Clone(w.read), w.Bases()
	for log, last := range upTo {
		after, err := billing.ParseEntryID(log + ".0")
		if err != nil {
			return nil, err
		}
		for after.Seq = max(read[log], bases[log]); after.Seq < last; {
			entries, err := w.Store.Log(ctx, after, last, entriesAtOnce)
			if err != nil {
				return nil, err
			}
			if len(entries) == 0 {
				break
			}
			for i := range entries {
				visit(&entries[i])
			}
			after.Seq = entries[len(entries)-1].ID.Seq
		}
		read[log] = max(read[log], last)
	}
	return read, nil
}
