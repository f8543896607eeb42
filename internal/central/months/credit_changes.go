package months

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// CreditChanges is what giving or revoking credits does to the usage so far.
type CreditChanges struct {
	// Adjustments have no ids in a dry run.
	Adjustments []billing.Entry
	// Differences are those of the open invoices.
	Differences []invoice.Difference
}

// whenSettled runs work under the lock, once all entries are settled by a catalog.
func (m *Months) whenSettled(ctx context.Context, work func(*settling.State) error) error {
	defer m.settler.Hurry()
	return m.settler.Exclusively(ctx, func() error {
		if err := m.requireNewestCatalog(); err != nil {
			return err
		}
		if err := m.settler.Finish(ctx); err != nil {
			return err
		}
		return work(m.settler.Current())
	})
}

// requireNewestCatalog refuses while central has no catalog, or after a restore may lack the newest.
func (m *Months) requireNewestCatalog() error {
	s := m.settler.Current()
	if s.Catalog == nil {
		return catalogs.ErrNone
	}
	if err := m.settler.Unheard(); err != nil {
		return fmt.Errorf("%w: %w; try again in half a minute", books.ErrRefused, err)
	}
	return s.Outdated()
}

// changeCredits adds records to the credit log, or with dryRun only says what they would do.
func (m *Months) changeCredits(ctx context.Context, dryRun bool, records ...settling.CreditRecord) (done CreditChanges, err error) {
	if done.Adjustments, err = m.settler.PlanCredits(ctx, records...); err != nil {
		return done, err
	}
	if done.Differences, err = m.creditDifferences(ctx, records, done.Adjustments); err == nil && !dryRun {
		done.Adjustments, err = m.settler.ChangeCredits(ctx, records...)
	}
	slices.SortStableFunc(done.Adjustments, func(a, b billing.Entry) int { return a.Window.Begins().Compare(b.Window.Begins()) })
	return done, err
}

// creditDifferences returns how the open invoices would differ with more records in the credit log, and the adjustments planned for those.
func (m *Months) creditDifferences(ctx context.Context, records []settling.CreditRecord, planned []billing.Entry) ([]invoice.Difference, error) {
	s := m.settler.Current()
	c := comparison{
		before: side{draft: &draft{Months: m, s: s, within: s.Progress.Settled, catalog: s.Catalog}},
		after:  side{draft: &draft{Months: m, s: s.WithCredits(records...), within: s.Progress.Settled, catalog: s.Catalog, unwritten: map[string]*invoice.Tally{}}},
	}
	if err := c.findMonths(ctx); err != nil {
		return nil, err
	}
	var owners []string
	tally := func(month books.BillingMonth, version int) error {
		pricedBy, err := s.CatalogOf(version)
		if err != nil {
			return err
		}
		for _, r := range records {
			if from, to := max(r.From, month.From.UnixMilli()), min(r.To, month.To.UnixMilli()); from < to {
				owners = append(owners, pricedBy.Owners(r.Device, from, to)...)
			}
		}
		t := (&draft{s: c.after.s, catalog: pricedBy}).newTally(month)
		for i := range planned {
			t.Add(&planned[i])
		}
		c.after.unwritten[month.Name] = t
		return nil
	}
	for _, closed := range s.Closed {
		if reaches(records, closed.BillingMonth) {
			if err := tally(closed.BillingMonth, cmp.Or(closed.CatalogVersion, s.Version())); err != nil {
				return nil, err
			}
		}
	}
	carries := len(c.after.unwritten) > 0
	c.after.months = slices.DeleteFunc(c.after.months, func(month books.BillingMonth) bool {
		return !reaches(records, month) && (!carries || month.Name != s.FirstOpenMonth())
	})
	for _, month := range c.after.months {
		if err := tally(month, s.Version()); err != nil {
			return nil, err
		}
	}
	c.before.months, c.before.audience, c.after.audience = c.after.months, audienceOf(owners...), audienceOf(owners...)
	return c.differences(ctx)
}

// reaches reports whether any of some credits has a part in a month.
func reaches(records []settling.CreditRecord, month books.BillingMonth) bool {
	return slices.ContainsFunc(records, func(r settling.CreditRecord) bool {
		return r.From < month.To.UnixMilli() && month.From.UnixMilli() < r.To
	})
}
