// Package invoice turns a month's charges into each customer's invoice. It has no I/O and no clock.
package invoice

import (
	"cmp"
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Kind says what a line charges for.
type Kind string

// The kinds of line.
const (
	Fee         Kind = "fee"
	Usage       Kind = "usage"
	CarriedOver Kind = "carried_over"
)

// Month is a month's invoices, and how far they can be relied on. Its JSON is how a closed one is stored.
type Month struct {
	books.BillingMonth
	// Invoices are by customer and currency.
	Invoices []Invoice `json:"invoices"`
	// CatalogVersion is 0 for a month that keeps the gateways' prices.
	CatalogVersion int `json:"catalog_version"`
	// ClosedAt is zero while the month is open.
	ClosedAt time.Time `json:"closed_at"`
	// WaitingFor says in words what the invoices may lack. It is empty if they are complete.
	WaitingFor []string `json:"waiting_for,omitempty"`
	// SimulatedLeftOut counts the month's simulated devices, unless the invoices hold them.
	SimulatedLeftOut int `json:"simulated_left_out,omitempty"`
}

// Invoice is what one customer owes for one month in one currency.
type Invoice struct {
	// Customer is zero for the devices that no one owns.
	Customer catalog.Customer `json:"customer"`
	Month    string           `json:"month"`
	Currency string           `json:"currency"`
	// Number is empty until the month is closed.
	Number string `json:"number,omitempty"`
	Lines  []Line `json:"lines"`
	// Devices and Credits are the breakdown, which is there only if it was asked for.
	Devices []Device        `json:"devices,omitempty"`
	Credits []rating.Credit `json:"credits,omitempty"`
}

// Line is one kind of charge under one tariff.
type Line struct {
	Kind   Kind   `json:"kind"`
	Tariff string `json:"tariff"`
	// Month is the closed month that a carried line is for. Only such a line's figures may be negative.
	Month   string `json:"month,omitempty"`
	Devices int64  `json:"devices"`
	Bytes   int64  `json:"bytes"`
	// Amount is rounded to the currency's places.
	Amount decimal.Decimal `json:"amount"`
}

// Device is one device's part in the lines of one tariff. Its amounts are exact.
type Device struct {
	ID     string `json:"id"`
	Tariff string `json:"tariff"`
	Bytes  int64  `json:"bytes"`
	// Pooled says that its bytes are priced with other devices', so that it has no Amount of its own.
	Pooled bool            `json:"pooled,omitempty"`
	Amount decimal.Decimal `json:"amount"`
	Fee    decimal.Decimal `json:"fee"`
}

// Total is the sum of the lines.
func (v *Invoice) Total() (total decimal.Decimal) {
	for _, line := range v.Lines {
		total = total.Add(line.Amount)
	}
	return total
}

// key tells a month's invoices apart.
type key struct{ customer, currency string }

func (v *Invoice) key() key { return key{v.Customer.ID, v.Currency} }

func (k key) compare(other key) int {
	return cmp.Or(cmp.Compare(k.customer, other.customer), cmp.Compare(k.currency, other.currency))
}

// set gathers the invoices of one month.
type set struct {
	month    string
	invoices map[key]*Invoice
}

func newSet(month string) set { return set{month, map[key]*Invoice{}} }

func (s set) of(customer catalog.Customer, currency string) *Invoice {
	k := key{customer.ID, currency}
	if s.invoices[k] == nil {
		s.invoices[k] = &Invoice{Customer: customer, Month: s.month, Currency: currency}
	}
	return s.invoices[k]
}

// sorted returns the invoices by customer and currency, each with its own month's lines first.
func (s set) sorted() []Invoice {
	invoices := make([]Invoice, 0, len(s.invoices))
	for _, v := range s.invoices {
		slices.SortFunc(v.Lines, func(a, b Line) int {
			return cmp.Or(cmp.Compare(a.Month, b.Month), cmp.Compare(a.Tariff, b.Tariff), cmp.Compare(a.Kind, b.Kind))
		})
		slices.SortFunc(v.Devices, func(a, b Device) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Tariff, b.Tariff)) })
		slices.SortStableFunc(v.Credits, func(a, b rating.Credit) int {
			return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.From, b.From))
		})
		invoices = append(invoices, *v)
	}
	slices.SortFunc(invoices, func(a, b Invoice) int { return a.key().compare(b.key()) })
	return invoices
}
