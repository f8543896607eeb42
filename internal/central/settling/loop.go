package settling

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/charging/roaming"
	"github.com/meterd/meterd/internal/storage/kv"
)

// passEvery spaces the passes out while entries keep coming, unless someone waits for one.
const passEvery = time.Second

// Run settles whatever changes, until ctx ends or central's disk fails. It tries again after any other failure.
func (a *Settler) Run(ctx context.Context) error {
	for {
		changed := a.fleet.Changed()
		err := a.Settle(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, kv.ErrBroken) {
			return err
		}
		a.report(err)
		pause := time.After(passEvery)
		if err == nil {
			select {
			case <-changed:
			case <-a.urgent:
				continue
			case <-ctx.Done():
			}
		}
		select {
		case <-pause:
		case <-a.urgent:
		case <-ctx.Done():
		}
	}
}

// Hurry asks for the next pass at once.
func (a *Settler) Hurry() {
	select {
	case a.urgent <- struct{}{}:
	default:
	}
}

// report logs a failure when it begins, changes or ends.
func (a *Settler) report(failure error) {
	a.mu.Lock()
	was := a.failure
	a.failure = failure
	a.mu.Unlock()
	if failure == nil && was != nil {
		a.logger.Info("settling again")
	} else if failure != nil && (was == nil || was.Error() != failure.Error()) {
		a.logger.Warn("not settling", "cause", failure)
	}
}

// Problem says why central does not settle, or is nil if it does.
func (a *Settler) Problem() error {
	if err := a.Current().Outdated(); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, past := errors.AsType[catalogs.OutdatedError](a.failure); past || a.failure == nil {
		return nil
	}
	return fmt.Errorf("not settling: %w", a.failure)
}

// Settle runs passes until all that was stored before it is settled, or waits for evidence. Others get the lock between them.
func (a *Settler) Settle(ctx context.Context) error {
	for {
		err := a.Exclusively(ctx, func() error {
			if err := a.Unheard(); err != nil {
				return err
			}
			return a.Pass(ctx)
		})
		if err != nil || !a.needsAnotherPass() {
			return err
		}
	}
}

// Unheard returns an error while a restored central has yet to learn whether its catalog is the newest.
func (a *Settler) Unheard() error {
	if unheard := a.fleet.Unheard(); len(unheard) > 0 && a.Current().Catalog != nil {
		return fmt.Errorf("central was restored, and waits to hear which catalog %s has", books.SomeOf(unheard))
	}
	return nil
}

// pass is one round of settling.
type pass struct {
	*Settler
	// gateways bounds the gateways' entries for the whole pass.
	gateways books.Frontier
	// next is the progress that the pass will store.
	next progress
	news news
	// marks are those that are left after the pass, and trails those that it has changed, by device.
	marks  []mark
	trails map[string]roaming.Trail
	// weighed counts the entries that its looks have covered.
	weighed int
	// adjustments wait to be appended together.
	adjustments []billing.Entry
}

// steps run in this order. Each sees the entries of those before it as any others.
var steps = []func(*pass, context.Context) error{(*pass).siftGateways, (*pass).settleBytes, (*pass).settlePrices}

// Finish is [Settler.Settle] for a caller who holds the lock. It does not wait to hear from gateways after a restore.
// It leaves out entries that come meanwhile, so that busy gateways cannot keep it from ending.
func (a *Settler) Finish(ctx context.Context) error {
	frontier := a.fleet.Frontier()
	for {
		if err := a.passUpTo(ctx, frontier); err != nil || !a.needsAnotherPass() {
			return err
		}
	}
}

func (a *Settler) needsAnotherPass() bool {
	return slices.ContainsFunc(a.Current().marks, mark.awaitsTurn)
}

// Pass is one of [Settler.Settle], for a caller who holds the lock. It may leave roaming devices to the next.
func (a *Settler) Pass(ctx context.Context) error { return a.passUpTo(ctx, a.fleet.Frontier()) }

func (a *Settler) passUpTo(ctx context.Context, frontier books.Frontier) error {
	// The frontier came first, so the check covers the catalog of every gateway with an entry in it.
	s := a.Current()
	if err := s.Outdated(); err != nil {
		return err
	}
	if err := a.fleet.OpenLog(ctx); err != nil {
		return err
	}
	p := &pass{Settler: a, gateways: frontier, next: s.Progress, trails: map[string]roaming.Trail{}}
	if due, _ := a.sortOut(s.marks); len(due) == 0 && s.IsSettled(p.within()) && s.Progress.OwnersListed {
		return nil
	}
	p.news = p.noNews()
	for _, step := range steps {
		if err := step(p, ctx); err != nil {
			a.known = known{} // Some of it may be unchecked.
			return err
		}
	}
	p.next.Settled = p.within()
	if err := a.records.progress.Put(p.next); err != nil {
		return err
	}
	a.publish(func(s *State) { s.Progress, s.marks = p.next, p.marks })
	return nil
}

// within returns the pass's entries: the gateways' as they were at its start, and all of central's own.
func (p *pass) within() books.Frontier {
	within := maps.Clone(p.gateways)
	for log, last := range p.fleet.Frontier() {
		if isOwnLog(log) {
			within[log] = last
		}
	}
	return within
}

func isOwnLog(log string) bool { return strings.HasPrefix(log, books.CentralID+".") }

// add queues adjustments. They show in [pass.within] only after flush.
func (p *pass) add(ctx context.Context, adjustments []billing.Entry) error {
	const appendSize = 20_000
	p.adjustments = append(p.adjustments, adjustments...)
	if len(p.adjustments) < appendSize {
		return nil
	}
	return p.flush(ctx)
}

func (p *pass) flush(ctx context.Context) error {
	if len(p.adjustments) == 0 {
		return nil
	}
	adjustments := p.adjustments
	p.adjustments = nil
	return p.fleet.Append(ctx, adjustments)
}

// Restored prepares the records that a backup has put in db. Its entry store may be another one.
func Restored(db *kv.DB) error {
	record := recordsIn(db).progress
	restored, err := record.Get()
	if err != nil || !restored.OwnersListed {
		return err
	}
	restored.OwnersListed = false
	return record.Put(restored)
}

// patience is how long a reader waits for settling, before it takes invoices that say they are incomplete.
const patience = 3 * time.Second

// Await returns the first state in which a frontier is settled, or the latest if that takes too long.
func (a *Settler) Await(ctx context.Context, within books.Frontier) *State {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		s := a.Current()
		if s.IsSettled(within) && !s.expectsEvidence() || s.Outdated() != nil {
			return s
		}
		a.Hurry()
		select {
		case <-s.Replaced:
		case <-ctx.Done():
			return s
		}
	}
}
