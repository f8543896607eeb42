// Package invoice turns a month's charges into each customer's invoice. It has no I/O and no clock.
package invoice

import (
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// MonthsEnd is what a month waits for until it is over.
const MonthsEnd = "the month's end"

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
	// Unused is part of an open month's breakdown.
	Unused []Unused `json:"-"`
}

// Of returns the month with only what is one customer's.
func (m Month) Of(customer string) *Month {
	m.Invoices = OfCustomer(m.Invoices, customer)
	m.Unused = slices.DeleteFunc(slices.Clone(m.Unused), func(u Unused) bool { return u.Customer.ID != customer })
	return &m
}

// OfCustomer returns those of some invoices that go to one customer.
func OfCustomer(invoices []Invoice, customer string) []Invoice {
	return slices.DeleteFunc(slices.Clone(invoices), func(v Invoice) bool { return v.Customer.ID != customer })
}

// Invoice is what one customer owes for one month in one currency, or a credit note that cancels that.
type Invoice struct {
	// Customer is zero for the devices that no one owns.
	Customer catalog.Customer `json:"customer"`
	Buyer    catalog.Buyer    `json:"buyer,omitzero"`
	Seller   catalog.Seller   `json:"seller,omitzero"`
	Month    string           `json:"month"`
	Currency string           `json:"currency"`
	// Tax is a percentage. It is not set if the catalog states none.
	Tax   decimal.NullDecimal `json:"tax,omitzero"`
	Lines []Line              `json:"lines"`

	// Number, Date and DueDate are empty until it is issued. WaitingFor is the month's at that time.
	Number     string   `json:"number,omitempty"`
	Date       Day      `json:"date,omitempty"`
	DueDate    Day      `json:"due_date,omitempty"`
	WaitingFor []string `json:"waiting_for,omitempty"`

	// Cancels makes it the credit note for the invoice with that number, and Replaces makes it that invoice's successor.
	// Both come with the invoice's date, and the reason for reissuing.
	Cancels       string `json:"cancels,omitempty"`
	Replaces      string `json:"replaces,omitempty"`
	CancelledDate Day    `json:"cancelled_date,omitempty"`
	Reason        string `json:"reason,omitempty"`

	// Devices and Credits are the breakdown, which is there only if it was asked for.
	Devices []Device        `json:"devices,omitempty"`
	Credits []rating.Credit `json:"credits,omitempty"`
}

// Device is one device's part in the lines of one tariff. Its amounts are not rounded to the currency's places.
type Device struct {
	ID     string `json:"id"`
	Tariff string `json:"tariff"`
	Bytes  int64  `json:"bytes"`
	// Pooled says that its bytes are priced with other devices', so that it has no Amount or Allowance of its own.
	Pooled    bool            `json:"pooled,omitempty"`
	Amount    decimal.Decimal `json:"amount"`
	Fee       decimal.Decimal `json:"fee"`
	Share     rating.Share    `json:"share,omitzero"`
	Allowance uint64          `json:"allowance,omitempty"`
}

// Total is the sum of the lines.
func (v *Invoice) Total() (total decimal.Decimal) {
	for i := range v.Lines {
		total = total.Add(v.Lines[i].Amount)
	}
	return total
}

// Issue dates documents, by a time in the catalog's zone, and records what their month still waits for.
func Issue(documents []Invoice, at time.Time, waitingFor []string) {
	year, month, day := at.Date()
	for i := range documents {
		v := &documents[i]
		v.Date, v.DueDate, v.WaitingFor = dayOf(at), "", waitingFor
		if v.Cancels == "" {
			v.DueDate = dayOf(time.Date(year, month, day+v.Seller.DueDays, 0, 0, 0, 0, time.UTC))
		}
	}
}
