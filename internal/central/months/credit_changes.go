package months

import (
	"context"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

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
