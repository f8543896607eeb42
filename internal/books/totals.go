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
	total := countsOf(e)
	if e.Amount != 0 {
		total.Amount = e.Amount.Decimal()
	}
	return total
}

// countsOf is [TotalOf] without the amount.
func countsOf(e *billing.Entry) Total {
	return Total{
		Key:     Key{e.Device, e.ID.Gateway, e.Window.Start, e.Tariff.Currency},
		Entries: 1, Up: e.Up, Down: e.Down, Billable: e.Billable, WithdrawnUp: e.WithdrawnUp, WithdrawnDown: e.WithdrawnDown,
	}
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
	totals map[Key]*tallied
	// last was added to most recently.
	last *tallied
	// period is the start of the period that holds the instant window, once last is set.
	window, period int64
}

type tallied struct {
	Total
	// pending belongs to the amount. It is added only before it would overflow, since adding decimals is slow.
	pending billing.Money
	// next was added to after this one. Each window has much the same devices in the same order, so it spares most look-ups.
	next *tallied
}

func (t *tallied) settle() {
	if t.pending != 0 {
		t.Amount, t.pending = t.Amount.Add(t.pending.Decimal()), 0
	}
}

// NewTally starts with no totals.
func NewTally(by Grouping) *Tally { return &Tally{by: by, totals: map[Key]*tallied{}} }

// AddEntry counts one entry.
func (t *Tally) AddEntry(e *billing.Entry) {
	part := countsOf(e)
	total := t.find(&part.Key)
	total.Add(&part)
	if overflows := total.pending+e.Amount < total.pending != (e.Amount < 0); overflows {
		total.settle()
	}
	total.pending += e.Amount
}

// Add counts a total of a finer grouping.
func (t *Tally) Add(part Total) { t.find(&part.Key).Add(&part) }

// find returns the total that a key of a finer grouping belongs to.
func (t *Tally) find(fine *Key) *tallied {
	key := Key{Currency: fine.Currency}
	if t.by.Device {
		key.Device = fine.Device
	}
	if t.by.Gateway {
		key.Gateway = fine.Gateway
	}
	if t.by.Period != 0 {
		if t.last == nil || t.window != fine.PeriodStart {
			t.window, t.period = fine.PeriodStart, t.by.PeriodStart(fine.PeriodStart)
		}
		key.PeriodStart = t.period
	}
	if t.last != nil && t.last.next != nil && t.last.next.Key == key {
		t.last = t.last.next
		return t.last
	}
	total := t.totals[key]
	if total == nil {
		total = &tallied{Total: Total{Key: key}}
		t.totals[key] = total
	}
	if t.last != nil {
		t.last.next = total
	}
	t.last = total
	return total
}

// Totals returns the totals in order of their keys.
func (t *Tally) Totals() []Total {
	totals := make([]Total, 0, len(t.totals))
	for _, total := range t.totals {
		total.settle()
		totals = append(totals, total.Total)
	}
	slices.SortFunc(totals, func(a, b Total) int {
		return cmp.Or(strings.Compare(a.Device, b.Device), strings.Compare(a.Gateway, b.Gateway),
			cmp.Compare(a.PeriodStart, b.PeriodStart), strings.Compare(a.Currency, b.Currency))
	})
	return totals
}
