package months

import (
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// backdates reports whether any of the differences remains once both catalogs are cut off at now.
// Time in which a device had no owner and gains one is left out too. The comparison is of no use afterwards.
func (c *comparison) backdates(ctx context.Context, differences []invoice.Difference, now time.Time) (bool, error) {
	was, next, present := c.before.catalog, c.after.catalog, now.UnixMilli()
	leftOut := func(device string, at int64) bool {
		return at >= present || was.Terms(device, at).Customer.ID == "" && next.Terms(device, at).Customer.ID != ""
	}
	for _, side := range []side{c.before, c.after} {
		side.catalog, side.rival, side.leftOut = side.catalog.Past(present, was), next, leftOut
	}
	concerned := c.after.audience
	for i, month := range c.after.months {
		hasBegun := month.From.Before(now) || c.before.months[i].From.Before(now)
		inMonth := slices.DeleteFunc(slices.Clone(differences), func(d invoice.Difference) bool { return d.Month != month.Name })
		if !hasBegun || len(inMonth) == 0 {
			continue
		}
		// One customer whose invoice differs is usually enough to show a change to the past, so one is tried before all.
		// It is the last, because the first may be the unowned devices, which are slow to rate.
		for _, tried := range []audience{audienceOf(inMonth[len(inMonth)-1].Customer.ID), concerned} {
			c.before.audience, c.after.audience = tried, tried
			if remaining, err := c.differencesIn(ctx, i); err != nil || len(remaining) > 0 {
				return true, err
			}
		}
	}
	return false, nil
}

// closedMonthsChanged names those of some closed months whose invoices would be others under next than under the newest catalog,
// unless next only takes a month back to the catalog that it keeps.
func (m *Months) closedMonthsChanged(ctx context.Context, s *settling.State, closed []books.Closing, next *catalog.Catalog, concerned audience) (names []string, _ error) {
	for _, month := range closed {
		// Only a month that can be reissued is worth naming.
		if month.CatalogVersion == 0 || s.Pruned.Reaches(month.Windows()) {
			continue
		}
		changed, err := m.differsFromVersion(ctx, s, month, next, s.Version(), concerned)
		if changed && err == nil && month.CatalogVersion != s.Version() {
			changed, err = m.differsFromVersion(ctx, s, month, next, month.CatalogVersion, concerned)
			// The versions in between may have changed anyone's invoices.
			if !changed && err == nil && concerned != nil {
				changed, err = m.differsFromVersion(ctx, s, month, next, month.CatalogVersion, nil)
			}
		}
		if err != nil {
			return nil, err
		}
		if changed {
			names = append(names, month.Name)
		}
	}
	return names, nil
}

func (m *Months) differsFromVersion(ctx context.Context, s *settling.State, month books.Closing, next *catalog.Catalog, version int, of audience) (bool, error) {
	other, err := s.CatalogOf(version)
	from, to := month.Windows().Bounds()
	if err != nil || other.Fingerprint(from, to) == next.Fingerprint(from, to) {
		return false, err
	}
	before, err := m.invoicesUnder(ctx, s, month, other, of, false)
	if err != nil {
		return false, err
	}
	after, err := m.invoicesUnder(ctx, s, month, next, of, false)
	return !slices.EqualFunc(before, after, func(a, b invoice.Invoice) bool { return a.Same(&b) }), err
}
