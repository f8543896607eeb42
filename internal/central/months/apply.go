package months

import (
	"context"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// Outcome is what came of an application or an edit.
type Outcome int

// The outcomes.
const (
	Applied Outcome = iota + 1
	Unchanged
	NeedsBackdate
	// NeedsVersion is for a file that would undo an edit or drop a customer, and does not name the version that it replaces.
	NeedsVersion
	// OtherVersion is for a file that names a version which is not the newest.
	OtherVersion
)

// Verdict answers an application or an edit. Its version has a number only if it is stored.
type Verdict struct {
	Outcome     Outcome
	Version     catalogs.Version
	Differences []invoice.Difference
	// ClosedMonths would have had other invoices under it. They stay as they are until they are reissued.
	ClosedMonths []string
	// SkippedCharges names those that it adds too early for any invoice to hold.
	SkippedCharges string
	// Undone says what a file takes back, and Replaces is the version that was the newest when it came.
	Undone   []string
	Replaces int
	// Warnings are about an edit.
	Warnings []string
}

// Apply stores a catalog as the newest version. Settling follows by itself.
func (m *Months) Apply(ctx context.Context, application *catalogs.Application) (Verdict, error) {
	// Reading is inside the lock too, so that only one draft is in memory at a time.
	return m.inTurn(ctx, func(now time.Time) (Verdict, error) { return m.apply(ctx, application, now) })
}

// inTurn reads the clock under the lock, so that versions are in the order of their times.
func (m *Months) inTurn(ctx context.Context, change func(now time.Time) (Verdict, error)) (verdict Verdict, _ error) {
	defer m.settler.Hurry()
	err := m.settler.Exclusively(ctx, func() (err error) {
		verdict, err = change(time.Now())
		return err
	})
	return verdict, err
}

func (m *Months) apply(ctx context.Context, application *catalogs.Application, now time.Time) (Verdict, error) {
	s := m.settler.Current()
	next, err := s.Read(application)
	if err != nil {
		return Verdict{}, err
	}
	undone := s.Undone(next.Catalog)
	if expected := application.IfVersion; expected != nil && *expected != int64(s.Version()) {
		return Verdict{Outcome: OtherVersion, Version: next.Version, Undone: undone, Replaces: s.Version()}, nil
	}
	if s.Catalog != nil && s.Newest().Hash == next.Hash {
		if !application.DryRun {
			err = m.settler.ChangeCatalogs(catalogs.History.Overrule)
		}
		return Verdict{Outcome: Unchanged, Version: s.Newest(), Replaces: s.Version()}, err
	}
	verdict, err := m.judge(ctx, next, nil, true, s.Closed, now)
	if err != nil {
		return Verdict{}, err
	}
	verdict.Undone, verdict.Replaces = undone, s.Version()
	if undone != nil && application.IfVersion == nil {
		verdict.Outcome = NeedsVersion
	}
	if verdict, err = m.conclude(verdict, next, application.DryRun, application.Backdate); err != nil || verdict.Version.Number == 0 {
		return verdict, err
	}
	return verdict, m.settler.ChangeCatalogs(catalogs.History.Overrule)
}

// judge works out what a draft would do to some closed months, and if asked to the open ones, which tells whether it is backdated.
// Only the concerned customers are rated, so they must include all whose invoices the draft can change.
func (m *Months) judge(ctx context.Context, next *catalogs.Draft, concerned audience, comparesOpen bool, closed []books.Closing, now time.Time) (verdict Verdict, err error) {
	// Settling finds the gateways' credits, which a comparison must count.
	if (comparesOpen || len(closed) > 0) && m.settler.Current().Outdated() == nil && m.settler.Unheard() == nil {
		if err := m.settler.Finish(ctx); err != nil {
			return verdict, err
		}
	}
	if comparesOpen {
		if verdict.Differences, next.Backdated, err = m.compare(ctx, m.settler.Current(), next.Catalog, concerned, now); err != nil {
			return verdict, err
		}
	}
	verdict.Outcome, verdict.Version = Applied, next.Version
	verdict.SkippedCharges = chargesSkippedIn(m.settler.Current(), next.Catalog)
	verdict.ClosedMonths, err = m.closedMonthsChanged(ctx, m.settler.Current(), closed, next.Catalog, concerned)
	return verdict, err
}

// conclude stores a draft, unless something speaks against it.
func (m *Months) conclude(verdict Verdict, next *catalogs.Draft, dryRun, backdate bool) (Verdict, error) {
	if verdict.Outcome == Applied && next.Backdated && !backdate {
		verdict.Outcome = NeedsBackdate
	}
	if dryRun || verdict.Outcome != Applied {
		return verdict, nil
	}
	if err := m.settler.ChangeCatalogs(func(h catalogs.History) (catalogs.History, error) { return h.Keep(next) }); err != nil {
		return Verdict{}, err
	}
	verdict.Version = next.Version
	m.logger.Info("applied a catalog", "version", next.Number, "by", next.By, "hash", next.Hash, "backdated", next.Backdated)
	return verdict, nil
}
