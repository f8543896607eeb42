package invoice

import (
	"cmp"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Carried is what lies behind the lines that one customer's invoices of a month carry over from one closed month.
type Carried struct {
	Customer catalog.Customer
	Lines    []CarriedLine
	// Late and Credits came after the month before had closed, and are those of the lines' devices.
	Late    []LateUsage
	Credits []CreditChange
	// Repriced are the closed month's invoices with all of that. A month that closed without a catalog has none.
	Repriced []Invoice
	// Reissued says that the closed month was reissued meanwhile.
	Reissued bool
}

// CarriedLine is a carried line, and the devices whose figures changed, by id.
type CarriedLine struct {
	Line
	Currency string
	Changes  []DeviceChange
}

// DeviceChange is a device's part in a carried line. Its amounts are exact, and hold its fee.
type DeviceChange struct {
	ID            string
	Pooled        bool
	Before, After DeviceFigures
}

// DeviceFigures are a device's traffic and price in one month under one tariff.
type DeviceFigures struct {
	Bytes  int64
	Amount decimal.Decimal
}

// Amount is what the device adds to the line.
func (c *DeviceChange) Amount() decimal.Decimal { return c.After.Amount.Sub(c.Before.Amount) }

// Rest is the part of the line that is no device's: the change in a pool's price or in a discount, or else rounding.
func (l *CarriedLine) Rest() decimal.Decimal {
	rest := l.Amount
	for i := range l.Changes {
		rest = rest.Sub(l.Changes[i].Amount())
	}
	return rest
}

// LateUsage is a device's late bytes on the day that starts at an instant. They are negative if more were withdrawn.
type LateUsage struct {
	Device string
	Day    int64
	Bytes  int64
}

// CreditChange is a credit that was given, or one that was revoked.
type CreditChange struct {
	rating.Credit
	Revoked bool
}

// Repricing is one customer's invoices for a closed month, with their breakdowns, as they were priced at different times.
// Before, less Cancelled, is all that was invoiced for the month.
type Repricing struct{ Before, Cancelled, After []Invoice }

// Lines finds the devices behind the lines that some invoices carry over from the month.
func (r Repricing) Lines(month string, carrying []Invoice) (lines []CarriedLine) {
	for i := range carrying {
		v := &carrying[i]
		for _, line := range v.Lines {
			if line.Month == month {
				lines = append(lines, CarriedLine{line, v.Currency, r.changes(v.Currency, line.Tariff)})
			}
		}
	}
	return lines
}

func (r Repricing) changes(currency, tariff string) (changes []DeviceChange) {
	byID := map[string]*DeviceChange{}
	count := func(invoices []Invoice, sign int64, side func(*DeviceChange) *DeviceFigures) {
		for i := range invoices {
			for _, d := range invoices[i].Devices {
				if invoices[i].Currency != currency || d.Tariff != tariff {
					continue
				}
				if byID[d.ID] == nil {
					byID[d.ID] = &DeviceChange{ID: d.ID, Pooled: d.Pooled}
				}
				figures := side(byID[d.ID])
				figures.Bytes += sign * d.Bytes
				figures.Amount = figures.Amount.Add(d.Amount.Add(d.Fee).Mul(decimal.NewFromInt(sign)))
			}
		}
	}
	before := func(c *DeviceChange) *DeviceFigures { return &c.Before }
	count(r.After, 1, func(c *DeviceChange) *DeviceFigures { return &c.After })
	count(r.Before, 1, before)
	count(r.Cancelled, -1, before)
	for _, c := range byID {
		if c.After.Bytes != c.Before.Bytes || !c.Amount().IsZero() {
			changes = append(changes, *c)
		}
	}
	slices.SortFunc(changes, func(a, b DeviceChange) int { return cmp.Compare(a.ID, b.ID) })
	return changes
}
