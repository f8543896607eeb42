// Package alerts raises central's alerts: every rule of the catalog, on settled usage. It reads each new entry once,
// to learn which periods have changed and when each device was last heard, and then judges those periods whole.
// Judging twice raises the same ids, so a crash only repeats some work.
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
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/storage/kv"
)

const (
	shortestPause = time.Second
	// restFactor keeps the watch to a tenth of the time, however large the fleet.
	restFactor    = 9
	entriesAtOnce = 10_000
)

// Store is the part of an entry store that is read here.
type Store interface {
	Log(ctx context.Context, after billing.EntryID, last uint64, limit int) ([]billing.Entry, error)
	Sums(ctx context.Context, f books.Filter, cuts func(device string) []int64, visit func(device string, sums []books.Sum) error) error
}

// Config is what a watch reads and writes.
type Config struct {
	Store Store
	// Settled gives a nil catalog before the first. While a new one is being settled, the frontier is nil too.
	Settled func() (*catalog.Catalog, rating.Credits, books.Frontier)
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
	resume  kv.Record[books.Frontier]
	stored  books.Frontier
	read    books.Frontier
	judged  *catalog.Catalog
	silence silence
	problem atomic.Pointer[string]
}

// Open finds where the last run stopped. A first one leaves alone the periods that are over.
func Open(config Config) (_ *Watch, err error) {
	w := &Watch{Config: config, resume: kv.NewRecord[books.Frontier](config.DB, "alert/resume")}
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
		select {
		case <-time.After(max(shortestPause, restFactor*time.Since(began))):
		case <-ctx.Done():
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
	c, credits, settled := w.Settled()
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
	changed := newChanges(c)
	if c != w.judged {
		changed.add(time.Now().UnixMilli())
	}
	read, err := w.readNew(ctx, settled, func(e *billing.Entry) {
		changed.add(e.Window.Start)
		w.silence.hear(c, e)
	})
	if err != nil {
		return err
	}
	for _, month := range changed.months {
		alerts, err := newJudgement(c, credits, month).judge(ctx, w.Store, settled)
		if err == nil {
			err = w.List.Add(alerts...)
		}
		if err != nil {
			return err
		}
	}
	w.read, w.judged = read, c
	if err := w.silence.judge(c, fleet, read, w.List); err != nil {
		return err
	}
	return w.store(w.silence.holdBack(read))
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
