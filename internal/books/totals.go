package books

import (
	"cmp"
	"fmt"
	"math/bits"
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

// Total is an exact sum of entries.
type Total struct {
	Key
	Entries, Up, Down, Billable uint64
	WithdrawnUp, WithdrawnDown  uint64
	Amount                      decimal.Decimal
}

// Tally adds up totals.
type Tally struct {
	by       Grouping
	totals   map[Key]*Total
	overflow uint64
}

// NewTally starts with no totals.
func NewTally(by Grouping) *Tally { return &Tally{by: by, totals: map[Key]*Total{}} }

// AddEntry counts one entry.
func (t *Tally) AddEntry(e *billing.Entry) {
	total := Total{
		Key:     Key{e.Device, e.ID.Gateway, e.Window.Start, e.Tariff.Currency},
		Entries: 1, Up: e.Up, Down: e.Down, Billable: e.Billable, WithdrawnUp: e.WithdrawnUp, WithdrawnDown: e.WithdrawnDown,
	}
	if e.Amount != 0 {
		total.Amount = e.Amount.Decimal()
	}
	t.Add(total)
}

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
	add := func(sum *uint64, more uint64) {
		var carry uint64
		*sum, carry = bits.Add64(*sum, more, 0)
		t.overflow |= carry
	}
	add(&total.Entries, part.Entries)
	add(&total.Up, part.Up)
	add(&total.Down, part.Down)
	add(&total.Billable, part.Billable)
	add(&total.WithdrawnUp, part.WithdrawnUp)
	add(&total.WithdrawnDown, part.WithdrawnDown)
	if !part.Amount.IsZero() {
		total.Amount = total.Amount.Add(part.Amount)
	}
}

// ErrOverflow reports a total of more bytes than 64 bits count.
var ErrOverflow = fmt.Errorf("%w: a total is over 2^64 bytes; ask for a shorter period or fewer devices", ErrRefused)

// Totals returns the totals in order of their keys.
func (t *Tally) Totals() ([]Total, error) {
	if t.overflow != 0 {
		return nil, ErrOverflow
	}
	totals := make([]Total, 0, len(t.totals))
	for _, total := range t.totals {
		totals = append(totals, *total)
	}
	slices.SortFunc(totals, func(a, b Total) int {
		return cmp.Or(strings.Compare(a.Device, b.Device), strings.Compare(a.Gateway, b.Gateway),
			cmp.Compare(a.PeriodStart, b.PeriodStart), strings.Compare(a.Currency, b.Currency))
	})
	return totals, nil
}
