package invoice

import (
	"iter"
	"maps"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// Tally sums entries that are in no store, as a store would for a month's rating.
type Tally struct {
	from, to int64
	cuts     func(device string) []int64
	byDevice map[string]*deviceTally
}

type deviceTally struct {
	cuts []int64
	sums []books.Sum
}

// NewTally starts a month with no entries.
func NewTally(month books.BillingMonth, cuts func(device string) []int64) *Tally {
	return &Tally{month.From.UnixMilli(), month.To.UnixMilli(), cuts, map[string]*deviceTally{}}
}

// Add counts an entry, if it is in the month.
func (t *Tally) Add(e *billing.Entry) {
	if e.Window.Start < t.from || e.Window.Start >= t.to {
		return
	}
	d := t.byDevice[e.Device]
	if d == nil {
		d = &deviceTally{cuts: t.cuts(e.Device)}
		t.byDevice[e.Device] = d
	}
	from := books.StretchStart(t.from, d.cuts, e.Window.Start)
	i := slices.IndexFunc(d.sums, func(s books.Sum) bool { return s.From == from && s.Currency == e.Tariff.Currency })
	if i < 0 {
		i = len(d.sums)
		d.sums = append(d.sums, books.Sum{From: from, Currency: e.Tariff.Currency})
	}
	sum := &d.sums[i]
	sum.Bytes = books.AddBytes(sum.Bytes, e.Bytes())
	sum.Withdrawn = books.AddBytes(sum.Withdrawn, e.Withdrawn())
	if e.Amount != 0 {
		sum.Amount = sum.Amount.Add(e.Amount.Decimal())
	}
}

// Sums returns one device's sums.
func (t *Tally) Sums(device string) []books.Sum {
	if d := t.byDevice[device]; d != nil {
		return d.sums
	}
	return nil
}

// Devices yields those that have an entry.
func (t *Tally) Devices() iter.Seq[string] { return maps.Keys(t.byDevice) }
