package months

import (
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// comparison is the open months before and after a change: the next catalog, or a credit.
type comparison struct {
	before, after side
}

// side is the open months under one catalog and one set of credits.
type side struct {
	*draft
	months []books.BillingMonth
}

// compare returns how an audience's open invoices would differ under another catalog, and whether that changes time that has passed.
// The first catalog changes no invoice, since there is none.
func (m *Months) compare(ctx context.Context, s *settling.State, next *catalog.Catalog, concerned audience, now time.Time) (_ []invoice.Difference, backdates bool, _ error) {
	within := m.fleet.Frontier()
	c := comparison{
		before: side{draft: &draft{Months: m, s: s, within: within, catalog: s.Catalog, rival: next, audience: concerned}},
		after:  side{draft: &draft{Months: m, s: s, within: within, catalog: next, rival: s.Catalog, audience: concerned}},
	}
	if err := c.findMonths(ctx, slices.Concat(owingMonths(s, s.Catalog, now), owingMonths(s, next, now))...); err != nil {
		return nil, false, err
	}
	if err := c.settleInMemory(ctx); err != nil {
		return nil, false, err
	}
	differences, err := c.differences(ctx)
	if err != nil || len(differences) == 0 || s.Catalog == nil {
		return differences, false, err
	}
	backdates, err = c.backdates(ctx, differences, now)
	return differences, backdates, err
}

// owingMonths names the months in which a catalog, which may be nil, can ask for money without any usage:
// the present one, all since the last closed one, and those of its charges so far.
func owingMonths(s *settling.State, c *catalog.Catalog, now time.Time) []string {
	if c == nil {
		return nil
	}
	months, present := books.Grouping{Period: books.Month, Zone: c.Zone()}, now.UnixMilli()
	names := []string{settling.MonthName(present, c.Zone())}
	for at := present; len(s.Closed) > 0 && at >= s.Open().From.UnixMilli(); at = months.PeriodStart(at) - 1 {
		names = append(names, settling.MonthName(at, c.Zone()))
	}
	for _, charge := range c.Charges(catalog.Always, present) {
		names = append(names, settling.MonthName(charge.Date, c.Zone()))
	}
	return names
}

// findMonths lists the open months that have entries or carry over, and the open ones among names.
func (c *comparison) findMonths(ctx context.Context, names ...string) error {
	s, zones := c.after.s, []*time.Location{c.after.catalog.Zone(), c.after.catalog.Zone()}
	if s.Catalog != nil {
		zones[0] = s.Catalog.Zone()
	}
	for _, zone := range slices.CompactFunc(slices.Clone(zones), func(a, b *time.Location) bool { return a.String() == b.String() }) {
		totals, err := c.after.store.Totals(ctx, s.Open(), books.Grouping{Period: books.Month, Zone: zone})
		if err != nil {
			return err
		}
		for _, total := range totals {
			names = append(names, settling.MonthName(total.PeriodStart, zone))
		}
	}
	if len(s.Closed) > 0 {
		first := s.FirstOpenMonth()
		names = append(slices.DeleteFunc(names, func(name string) bool { return name < first }), first)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		for i, side := range []*side{&c.before, &c.after} {
			month, err := side.statements.Month(name, zones[i].String())
			if err != nil {
				return err
			}
			side.months = append(side.months, month)
		}
	}
	return nil
}

// settleInMemory gives each side the adjustments that it would need where the two price windows differently.
func (c *comparison) settleInMemory(ctx context.Context) error {
	m, s, sides := c.after.Months, c.after.s, []side{c.before, c.after}
	for _, side := range sides {
		side.unwritten = map[string]*invoice.Tally{}
		for _, month := range side.months {
			side.unwritten[month.Name] = side.newTally(month)
		}
	}
	_, open := c.after.audience.narrow(c.after.catalog, s.Open())
	spans, err := m.settler.Repriced(ctx, open, c.after.within, s.Catalog, c.after.catalog)
	if err != nil {
		return err
	}
	return m.settler.Windows(ctx, spans, c.after.within, func(entries []billing.Entry) error {
		for _, side := range sides {
			side.priceUnwritten(entries)
		}
		return nil
	})
}

func (c *comparison) differences(ctx context.Context) (differences []invoice.Difference, _ error) {
	for i := range c.after.months {
		found, err := c.differencesIn(ctx, i)
		if err != nil {
			return nil, err
		}
		differences = append(differences, found...)
	}
	return differences, nil
}

// differencesIn compares the i-th month of the two sides.
func (c *comparison) differencesIn(ctx context.Context, i int) ([]invoice.Difference, error) {
	before, err := c.before.openMonth(ctx, c.before.months[i])
	if err != nil {
		return nil, err
	}
	after, err := c.after.openMonth(ctx, c.after.months[i])
	return invoice.Compare(before, after), err
}
