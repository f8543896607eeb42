package months

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// chargesSkippedBy objects to a first closing that leaves charges behind, since their own month could never close.
func chargesSkippedBy(s *settling.State, month books.BillingMonth) []books.Objection {
	if len(s.Closed) > 0 {
		return nil
	}
	skipped := nameCharges(s.Catalog, nil, month.From)
	if skipped == "" {
		return nil
	}
	return []books.Objection{{
		Cause:  "it skips charges that no later invoice can hold: " + skipped,
		Remedy: "correct their dates, or close the earliest one's month first",
	}}
}

// chargesSkippedIn names the charges that a catalog adds before the first month that has invoices, or can get them.
func chargesSkippedIn(s *settling.State, next *catalog.Catalog) string {
	if len(s.Closed) == 0 {
		return ""
	}
	invoicedFrom := s.Open().From
	if i := slices.IndexFunc(s.Closed, func(c books.Closing) bool { return c.CatalogVersion > 0 }); i >= 0 {
		invoicedFrom = s.Closed[i].From
	}
	return nameCharges(next, s.Catalog, invoicedFrom)
}

// nameCharges names the first few charges before a time, less those of a former catalog, which may be nil.
func nameCharges(c, former *catalog.Catalog, before time.Time) string {
	const shown = 20
	known := map[string]int{}
	for _, name := range chargesBefore(former, before) {
		known[name]++
	}
	names := slices.DeleteFunc(chargesBefore(c, before), func(name string) bool {
		known[name]--
		return known[name] >= 0
	})
	if len(names) > shown {
		names = append(names[:shown], fmt.Sprintf("and %d more", len(names)-shown))
	}
	return strings.Join(names, ", ")
}

// chargesBefore describes each, the earliest first.
func chargesBefore(c *catalog.Catalog, before time.Time) (names []string) {
	if c == nil {
		return nil
	}
	for customer, charge := range c.Charges(catalog.Always, before.UnixMilli()) {
		date := time.UnixMilli(charge.Date).In(c.Zone()).Format(time.DateOnly)
		names = append(names, fmt.Sprintf("%s %q for %q (%s %s)", date, charge.Text, customer.ID, billing.FormatAmount(charge.Amount), charge.Currency))
	}
	slices.Sort(names)
	return names
}
