package invoice

import (
	"cmp"
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// key tells a month's invoices apart.
type key struct{ customer, currency string }

func (v *Invoice) key() key { return key{v.Customer.ID, v.Currency} }

func (k key) compare(other key) int {
	return cmp.Or(cmp.Compare(k.customer, other.customer), cmp.Compare(k.currency, other.currency))
}

// set gathers the invoices of one month.
type set struct {
	month  string
	period Period
	// catalog is nil for the time before the first.
	catalog *catalog.Catalog
	// from and to are the month's edges in the catalog's zone. They follow from its name, so that
	// a change of zone moves no charge, discount or tax into another month.
	from, to int64
	invoices map[key]*Invoice
}

func newSet(month string, c *catalog.Catalog) *set {
	s := &set{month: month, period: periodOfMonth(month), catalog: c, invoices: map[key]*Invoice{}}
	if c != nil {
		first, next := monthEdges(month)
		s.from, s.to = books.WallTime(first, c.Zone()).UnixMilli(), books.WallTime(next, c.Zone()).UnixMilli()
	}
	return s
}

// of returns a customer's invoice, which starts with its parties and no lines.
func (s *set) of(customer catalog.Customer, currency string) *Invoice {
	k := key{customer.ID, currency}
	v := s.invoices[k]
	if v == nil {
		v = &Invoice{Customer: customer, Month: s.month, Currency: currency}
		if s.catalog != nil {
			v.Seller, v.Buyer, v.Tax = s.catalog.Seller(), s.catalog.Buyer(customer.ID), s.catalog.Tax(customer.ID, s.to-1)
		}
		s.invoices[k] = v
	}
	return v
}

// finish adds the tax, and returns the invoices by customer and currency.
func (s *set) finish() []Invoice {
	invoices := make([]Invoice, 0, len(s.invoices))
	for _, v := range s.invoices {
		if !v.Tax.Decimal.IsZero() {
			v.Lines = append(v.Lines, v.percentageLine(Tax, v.Tax.Decimal, s.period))
		}
		sortLines(v.Lines)
		slices.SortFunc(v.Devices, func(a, b Device) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Tariff, b.Tariff)) })
		slices.SortStableFunc(v.Credits, func(a, b rating.Credit) int {
			return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.From, b.From))
		})
		invoices = append(invoices, *v)
	}
	slices.SortFunc(invoices, func(a, b Invoice) int { return a.key().compare(b.key()) })
	return invoices
}
