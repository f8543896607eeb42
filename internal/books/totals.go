package books

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
)

// Grouping says what totals are kept apart by, besides currency.
type Grouping struct {
	Device, Gateway bool
	Period          Period
	Zone            *time.Location
}

// Key names one total. Fields that are not grouped by are zero.
type Key struct {
	Device, Gateway string
	PeriodStart     int64
	Currency        string
}

// Total is a sum of entries. Its amount is exact. A count stops at the most that it holds, so that one device fails no answer.
type Total struct {
	Key
	Entries, Up, Down, Billable uint64
	WithdrawnUp, WithdrawnDown  uint64
	Amount                      decimal.Decimal
}

// TotalOf returns the total of one entry, whose period starts with its window.
func TotalOf(e *billing.Entry) Total {
	total := Total{
		Key:     Key{e.Device, e.ID.Gateway, e.Window.Start, e.Tariff.Currency},
		Entries: 1, Up: e.Up, Down: e.Down, Billable: e.Billable, WithdrawnUp: e.WithdrawnUp, WithdrawnDown: e.WithdrawnDown,
	}
	if e.Amount != 0 {
		total.Amount = e.Amount.Decimal()
	}
	return total
}

// Add adds another total's figures.
func (t *Total) Add(part *Total) {
	t.Entries, t.Billable = t.Entries+part.Entries, AddBytes(t.Billable, part.Billable)
	t.Up, t.Down = AddBytes(t.Up, part.Up), AddBytes(t.Down, part.Down)
	t.WithdrawnUp, t.WithdrawnDown = AddBytes(t.WithdrawnUp, part.WithdrawnUp), AddBytes(t.WithdrawnDown, part.WithdrawnDown)
	if !part.Amount.IsZero() {
		t.Amount = t.Amount.Add(part.Amount)
	}
}

// Tally adds up totals.
type Tally struct {
	by     Grouping
	totals map[Key]*Total
}

// NewTally starts with no totals.
func NewTally(by Grouping) *Tally { return &Tally{by: by, totals: map[Key]*Total{}} }

// AddEntry counts one entry.
func (t *Tally) AddEntry(e *billing.Entry) { t.Add(TotalOf(e)) }

// Add counts a total of a finer grouping.
func (t *Tally) Add(part Total) {
	key := Key{Currency: part.Currency}
	if t.by.Device {
		key.Device = part.Device
	}
	if t.by.Gateway {
		key.Gateway = part.Gateway
	}
	if t.by.Period != 0 {
		key.PeriodStart = t.by.PeriodStart(part.PeriodStart)
	}
	total := t.totals[key]
	if total == nil {
		total = &Total{Key: key}
		t.totals[key] = total
	}
	total.Add(&part)
}

// Totals returns the totals in order of their keys.
func (t *Tally) Totals() []Total {
	totals := make([]Total, 0, len(t.totals))
	for _, total := range t.totals {
		totals = append(totals, *total)
	}
	slices.SortFunc(totals, func(a, b Total) int {
		return cmp.Or(strings.Compare(a.Device, b.Device), strings.Compare(a.Gateway, b.Gateway),
			cmp.Compare(a.PeriodStart, b.PeriodStart), strings.Compare(a.Currency, b.Currency))
	})
	return totals
}
