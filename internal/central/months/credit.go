package months

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// maxDeviceLength is past any id that a gateway takes.
const maxDeviceLength = 4 << 10

// Credited is what a credit does to the usage so far.
type Credited struct {
	// Adjustments have no ids in a dry run.
	Adjustments []billing.Entry
	// Differences are those of the open invoices.
	Differences []invoice.Difference
	// Known says that the device has an entry. It need not, since its gateway may be offline.
	Known bool
}

// Credit keeps a credit, or with dryRun only says what it would do.
func (m *Months) Credit(ctx context.Context, credit rating.Credit, dryRun bool) (done Credited, _ error) {
	err := m.settler.Exclusively(ctx, func() (err error) {
		if m.settler.Current().Catalog == nil {
			return catalogs.ErrNone
		}
		if err := m.settler.Unheard(); err != nil {
			return fmt.Errorf("%w: %w; try again in half a minute", books.ErrRefused, err)
		}
		if err := m.settler.Pass(ctx); err != nil {
			return err
		}
		if done.Known, err = m.hasEntries(ctx, books.Filter{Device: credit.Device, Within: m.fleet.Frontier()}); err != nil {
			return err
		}
		if !done.Known && (strings.ContainsAny(credit.Device, "*?[") || len(credit.Device) > maxDeviceLength) {
			return fmt.Errorf("%w: central knows no device %.100q; a credit takes one exact id, not a pattern", books.ErrInvalid, credit.Device)
		}
		if m.settler.Current().Credits.Covers(credit) {
			return nil
		}
		if done.Adjustments, err = m.settler.PlanCredit(ctx, credit); err != nil {
			return err
		}
		if done.Differences, err = m.creditChanges(ctx, credit, done.Adjustments); err != nil || dryRun {
			return err
		}
		done.Adjustments, err = m.settler.MakeCredit(ctx, credit)
		return err
	})
	m.settler.Hurry()
	slices.SortStableFunc(done.Adjustments, func(a, b billing.Entry) int { return a.Window.Begins().Compare(b.Window.Begins()) })
	return done, err
}

func (m *Months) hasEntries(ctx context.Context, f books.Filter) (found bool, _ error) {
	err := m.store.Sums(ctx, f, books.NoCuts, func(string, []books.Sum) error {
		found = true
		return nil
	})
	return found, err
}

// creditChanges returns how the open invoices would differ with one more credit, and the adjustments planned for it.
func (m *Months) creditChanges(ctx context.Context, credit rating.Credit, planned []billing.Entry) ([]invoice.Difference, error) {
	s := m.settler.Current()
	c := comparison{
		before: side{draft: &draft{Months: m, s: s, within: s.Progress.Settled, catalog: s.Catalog}},
		after:  side{draft: &draft{Months: m, s: s.WithCredits(credit), within: s.Progress.Settled, catalog: s.Catalog, unwritten: map[string]*invoice.Tally{}}},
	}
	if err := c.findMonths(ctx); err != nil {
		return nil, err
	}
	carries := false
	for _, closed := range s.Closed {
		if !reaches(credit, closed.BillingMonth) {
			continue
		}
		carries = true
		// Only a month that closed with no catalog carries adjustments over. Any other is priced again from its bytes.
		if closed.CatalogVersion == 0 {
			tally := c.after.newTally(closed.BillingMonth)
			for i := range planned {
				tally.Add(&planned[i])
			}
			c.after.unwritten[closed.Name] = tally
		}
	}
	c.after.months = slices.DeleteFunc(c.after.months, func(month books.BillingMonth) bool {
		return !reaches(credit, month) && (!carries || month.Name != s.FirstOpenMonth())
	})
	c.before.months = c.after.months
	return c.differences(ctx)
}
