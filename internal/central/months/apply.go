package months

import (
	"context"
	"time"

	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// Outcome is what came of an application.
type Outcome int

// The outcomes.
const (
	Applied Outcome = iota + 1
	Unchanged
	NeedsBackdate
)

// Verdict answers an application. Its version has a number only if it is stored.
type Verdict struct {
	Outcome     Outcome
	Version     catalogs.Version
	Differences []invoice.Difference
	// ClosedMonths would have had other invoices under it. They stay as they are until they are reissued.
	ClosedMonths []string
}

// Apply stores a catalog as the newest version. Settling follows by itself.
func (m *Months) Apply(ctx context.Context, application *catalogs.Application) (verdict Verdict, _ error) {
	// Reading is inside the lock too, so that only one draft is in memory at a time.
	err := m.settler.Exclusively(ctx, func() (err error) {
		verdict, err = m.apply(ctx, application, time.Now())
		return err
	})
	m.settler.Hurry()
	return verdict, err
}

func (m *Months) apply(ctx context.Context, application *catalogs.Application, now time.Time) (Verdict, error) {
	s := m.settler.Current()
	next, err := s.Read(application)
	if err != nil {
		return Verdict{}, err
	}
	if s.Catalog != nil && s.VersionOf(next.Hash) == s.Version() {
		if !application.DryRun {
			err = m.settler.ChangeCatalogs(catalogs.History.Overrule)
		}
		return Verdict{Outcome: Unchanged, Version: s.Versions[s.Version()-1]}, err
	}
	// Settling finds the gateways' credits, which the comparison must count.
	if s.Outdated() == nil && m.settler.Unheard() == nil {
		if err := m.settler.Finish(ctx); err != nil {
			return Verdict{}, err
		}
	}
	verdict := Verdict{Outcome: Applied, Version: next.Version}
	verdict.Differences, verdict.Version.Backdated, err = m.compare(ctx, m.settler.Current(), next.Catalog, now)
	if err != nil {
		return Verdict{}, err
	}
	if verdict.ClosedMonths, err = m.closedMonthsChanged(ctx, m.settler.Current(), next.Catalog); err != nil {
		return Verdict{}, err
	}
	if verdict.Version.Backdated && !application.Backdate {
		verdict.Outcome = NeedsBackdate
	}
	if application.DryRun || verdict.Outcome != Applied {
		return verdict, nil
	}
	next.Backdated = verdict.Version.Backdated
	if err := m.settler.ChangeCatalogs(func(h catalogs.History) (catalogs.History, error) { return h.Keep(next) }); err != nil {
		return Verdict{}, err
	}
	verdict.Version = next.Version
	m.logger.Info("applied a catalog", "version", next.Number, "by", next.By, "hash", next.Hash, "backdated", next.Backdated)
	return verdict, m.settler.ChangeCatalogs(catalogs.History.Overrule)
}
