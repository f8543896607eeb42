package accounts

import (
	"context"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// creditChanges returns how the open invoices would differ with one more credit, and the adjustments planned for it.
func (a *Accounts) creditChanges(ctx context.Context, credit rating.Credit, planned []billing.Entry) ([]invoice.Difference, error) {
	s := a.current()
	credited := *s
	credited.credits, credited.progress.Reopened = s.credits.With(credit), slices.Clone(s.progress.Reopened)
	c := comparison{
		before: side{draft: &draft{Accounts: a, s: s, within: s.progress.Settled, catalog: s.catalog}},
		after:  side{draft: &draft{Accounts: a, s: &credited, within: s.progress.Settled, catalog: s.catalog, unwritten: map[string]*invoice.Tally{}}},
	}
	if err := c.findMonths(ctx); err != nil {
		return nil, err
	}
	isCredited := func(month books.BillingMonth) bool {
		return credit.From < month.To.UnixMilli() && month.From.UnixMilli() < credit.To
	}
	reopens := false
	for _, closed := range s.closed {
		if !isCredited(closed.BillingMonth) {
			continue
		}
		reopens, credited.progress.Reopened = true, append(credited.progress.Reopened, closed.Name)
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
		return !isCredited(month) && (!reopens || month.Name != s.firstOpenMonth())
	})
	c.before.months = c.after.months
	return c.differences(ctx)
}
