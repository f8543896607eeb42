package months

import (
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// audience is the ids of the customers whose invoices are wanted, in order. Rating only their devices spares
// most of a month's work; see BenchmarkCentralCommands. The nil audience is everyone.
type audience []string

func audienceOf(customers ...string) audience {
	return slices.Compact(slices.Sorted(slices.Values(customers)))
}

func (a audience) has(customer string) bool {
	_, found := slices.BinarySearch(a, customer)
	return a == nil || found
}

// keep drops the invoices of all others, which a narrowed rating gets wrong.
func (a audience) keep(invoices []invoice.Invoice) []invoice.Invoice {
	return slices.DeleteFunc(invoices, func(v invoice.Invoice) bool { return !a.has(v.Customer.ID) })
}

// skipping returns a test for the lines of a file that are about others, or nil if there are no others.
func (a audience) skipping(isOthers func(line []byte) bool) func(line []byte) bool {
	if a == nil {
		return nil
	}
	return isOthers
}

// narrow returns a catalog and a filter that leave out most of the devices of others. The catalog may be nil.
func (a audience) narrow(c *catalog.Catalog, f books.Filter) (*catalog.Catalog, books.Filter) {
	if a == nil || c == nil {
		return c, f
	}
	c, devices := c.Narrowed(a)
	if devices != nil && len(devices) <= warehouse.FewDevices {
		f = warehouse.Among(f, devices)
	}
	return c, f
}

// needs reports whether a device may be on the audience's invoices for a month. The catalog may be nil.
func (a audience) needs(device string, c *catalog.Catalog, month books.BillingMonth) bool {
	// After a change of zone, the days that fees count may reach past the month's edges.
	const margin = 48 * time.Hour
	return a == nil || c == nil || slices.ContainsFunc(c.Owners(device, month.From.Add(-margin).UnixMilli(), month.To.Add(margin).UnixMilli()), a.has)
}
