package retention

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/wait"
)

const (
	// lookEvery is how soon an idle central sees that a month has grown old.
	lookEvery  = time.Minute
	retryAfter = 10 * time.Second
)

// Pruner is safe for concurrent use.
type Pruner struct {
	Store   *Store
	Settler *settling.Settler
	Fleet   *fleet.Roster
	// Months is how long after its end a closed month keeps its entries. With 0 it keeps them for ever.
	Months int
	// Drop deletes what is left of the pruned entries and their evidence.
	Drop   func(context.Context, books.Pruned) error
	Logger *slog.Logger

	pruning sync.Mutex
	// dropped counts the months that this process knows to be rid of their entries. So each start finishes what a crash cut off.
	dropped int
	problem atomic.Pointer[string]
}

// Run prunes each month when it is due, until ctx ends or central's disk fails.
func (p *Pruner) Run(ctx context.Context) error {
	for {
		replaced := p.Settler.Current().Replaced
		switch err := p.Prune(ctx, time.Now()); {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, kv.ErrBroken):
			return err
		case err != nil:
			if p.problem.Swap(new("not pruning: "+err.Error())) == nil {
				p.Logger.Warn("not pruning; retrying", "cause", err)
			}
			wait.Sleep(ctx, retryAfter)
		default:
			p.problem.Store(nil)
			select {
			case <-replaced:
			case <-time.After(lookEvery):
			case <-ctx.Done():
			}
		}
	}
}

// Problem says why the last pruning failed, or is empty.
func (p *Pruner) Problem() string {
	if problem := p.problem.Load(); problem != nil {
		return *problem
	}
	return ""
}

// Prune drops the entries and the evidence of every month that is due.
func (p *Pruner) Prune(ctx context.Context, now time.Time) error {
	p.pruning.Lock()
	defer p.pruning.Unlock()
	for {
		r, closed := p.Store.current(), p.Settler.Current().Closed
		if !p.isDue(closed, len(r.Months), now) && p.dropped == len(r.Months) {
			return nil
		}
		err := p.Settler.Exclusively(ctx, func() error {
			// Settling also makes sure that the entry store is central's own, and ready.
			if err := p.Settler.Unheard(); err != nil {
				return err
			}
			if p.dropped < len(r.Months) {
				return p.Settler.Finish(ctx)
			}
			// Only the entries can show that a late one repeats another gateway's. Settling comes after this, so it covers all that they have sent.
			// The gateways' clocks must also agree that the month is old, since central's may have been wrong at the last closing.
			due := closed[len(r.Months)]
			until := keptUntil(due.BillingMonth, p.Months)
			if behind := p.Fleet.Completeness("", until).Behind; len(behind) > 0 {
				return fmt.Errorf("%s waits for the entries of %s up to %s; check central's clock, see meterd fleet, and retire a gateway that is gone",
					due.Name, books.SomeOf(behind), until.Format(time.DateOnly))
			}
			if err := p.Settler.Finish(ctx); err != nil {
				return err
			}
			return p.replaceNextMonth(ctx)
		})
		if err != nil {
			return err
		}
		if err := p.drop(ctx); err != nil {
			return err
		}
	}
}

// isDue reports whether the closed month after the pruned ones is old enough, both now and at the last closing.
// So a clock that jumps ahead prunes nothing by itself.
func (p *Pruner) isDue(closed []books.Closing, pruned int, now time.Time) bool {
	if p.Months == 0 || pruned >= len(closed) {
		return false
	}
	until := keptUntil(closed[pruned].BillingMonth, p.Months)
	return !now.Before(until) && !closed[len(closed)-1].At.Before(until)
}

// keptUntil counts the months in the closing's own zone, in which the month ends on a first.
func keptUntil(m books.BillingMonth, months int) time.Time {
	zone, err := books.ParseZone(m.Zone)
	if err != nil {
		zone = time.UTC // This host has lost a zone, which moves the answer by three days at most.
	}
	return m.To.In(zone).AddDate(0, months, 0)
}

// replaceNextMonth makes sums count in place of the entries of the oldest month that has them, and of those that came
// late for the months before it. The caller holds the settler's lock, and has settled.
func (p *Pruner) replaceNextMonth(ctx context.Context) error {
	s, r := p.Settler.Current(), p.Store.current()
	due := s.Closed[len(r.Months)].BillingMonth
	if awaited := p.Settler.EvidenceAwaited(s, due); len(awaited) > 0 {
		return fmt.Errorf("%s waits for %s; see meterd fleet overlaps, and retire a gateway that is gone", due.Name, strings.Join(awaited, " and "))
	}
	next := record{Pruned: books.Pruned{From: s.Closed[0].From, To: due.To, Within: s.Progress.Settled}}
	next.Recent = map[string]books.Frontier{due.Name: next.Within}
	if next.Closings = len(s.Closed); r.Closings == next.Closings {
		maps.Copy(next.Recent, r.Recent)
	}
	for i := range len(r.Months) + 1 {
		m, past := month{BillingMonth: due}, books.Frontier(nil)
		if i < len(r.Months) {
			m, past = r.Months[i], r.Within
		}
		if err := p.Store.addLayers(ctx, s, &m, s.Closed[i:], past); err != nil {
			return fmt.Errorf("add up %s: %w", m.Name, err)
		}
		next.Months = append(next.Months, m)
	}
	if err := p.Store.publish(next); err != nil {
		return err
	}
	p.Settler.FollowPruning(next.Pruned)
	p.Logger.Info("pruning a month", "month", due.Name)
	return nil
}

func (p *Pruner) drop(ctx context.Context) error {
	r := p.Store.current()
	if err := p.Store.awaitOlderReaders(ctx); err != nil {
		return err
	}
	if err := p.Drop(ctx, r.Pruned); err != nil {
		return fmt.Errorf("drop entries: %w", err)
	}
	p.dropped = len(r.Months)
	return nil
}
