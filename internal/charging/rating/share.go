package rating

import (
	"iter"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Share is a part of a month, in days. Several devices' shares add up, so Days may be more than Of.
type Share struct {
	Days int64 `json:"days"`
	Of   int64 `json:"of"`
}

// Times returns that share of a price, rounded once, half away from zero.
func (s Share) Times(price decimal.Decimal, places int32) decimal.Decimal {
	switch {
	case s.Days == 0 || price.IsZero():
		return decimal.Zero
	case s.Days == s.Of && price.Exponent() >= -places:
		return price
	}
	return price.Mul(decimal.NewFromInt(s.Days)).DivRound(decimal.NewFromInt(s.Of), places)
}

// ofBytes returns that share of a size, rounded up to a byte.
func (s Share) ofBytes(size uint64) uint64 {
	high, low := bits.Mul64(size, uint64(s.Days))
	if high >= uint64(s.Of) {
		return math.MaxUint64
	}
	bytes, rest := bits.Div64(high, low, uint64(s.Of))
	return books.AddBytes(bytes, min(rest, 1))
}

// Calendar is the days of one month in a catalog's zone. It works out each device's [Share] of them.
type Calendar struct {
	catalog *catalog.Catalog
	// midnights has the start of each day, and the end of the last.
	midnights []int64
}

// NewCalendar returns that of the month around an instant.
func NewCalendar(c *catalog.Catalog, at int64) *Calendar {
	year, month, _ := time.UnixMilli(at).In(c.Zone()).Date()
	first := time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
	var midnights []int64
	for day := first; !day.After(first.AddDate(0, 1, 0)); day = day.AddDate(0, 0, 1) {
		midnights = append(midnights, books.WallTime(day, c.Zone()).UnixMilli())
	}
	return &Calendar{c, midnights}
}

func (c *Calendar) start() int64 { return c.midnights[0] }

func (c *Calendar) end() int64 { return c.midnights[len(c.midnights)-1] }

func (c *Calendar) whole() Share {
	days := int64(len(c.midnights) - 1)
	return Share{days, days}
}

// dayOf counts from 0.
func (c *Calendar) dayOf(at int64) int {
	after, _ := slices.BinarySearch(c.midnights, at+1)
	return after - 1
}

// days are those from first up to end, which does not count. There may be none.
type days struct{ first, end int }

func (d days) count() int64 { return int64(d.end - d.first) }

// with returns the days from the first of either to the last.
func (d days) with(other days) days {
	switch {
	case other.count() == 0:
		return d
	case d.count() == 0:
		return other
	}
	return days{min(d.first, other.first), max(d.end, other.end)}
}

// divide gives each day to the last of a device's assignments that covers any part of it.
func (c *Calendar) divide(assignments []catalog.Assignment) iter.Seq2[*catalog.Assignment, days] {
	return func(yield func(*catalog.Assignment, days) bool) {
		for i := range assignments {
			a := &assignments[i]
			own := days{c.dayOf(a.From), c.dayOf(a.Until-1) + 1}
			if i+1 < len(assignments) {
				own.end = min(own.end, c.dayOf(assignments[i+1].From))
			}
			if !yield(a, own) {
				return
			}
		}
	}
}

// share turns a device's days under some terms into its share of their fee and allowance.
func (c *Calendar) share(terms catalog.Terms, days int64, heard bool) Share {
	t, whole := terms.Tariff, c.whole()
	switch {
	case !heard && !t.SilentPay:
		return Share{0, whole.Of}
	case terms.Customer.ID == "", !t.Prorate && (days > 0 || !t.SilentPay):
		return whole
	}
	return Share{days, whole.Of}
}

// OwnAllowance returns the allowance, still unused, that a device's window counts toward, as its invoice will have it.
// That is none under a tariff for each window, or with a pool.
func (c *Calendar) OwnAllowance(device string, start int64) Allowance {
	terms := c.catalog.Terms(device, start)
	if !terms.Tariff.Monthly || terms.Tariff.Pool != catalog.NoPool {
		return Allowance{}
	}
	assignments := c.catalog.Assignments(device, c.start(), c.end())
	return Allowance{Tariff: terms.Tariff, Share: c.share(terms, c.daysUnder(terms, assignments), true)}
}

func (c *Calendar) daysUnder(terms catalog.Terms, assignments []catalog.Assignment) (count int64) {
	for a, own := range c.divide(assignments) {
		if a.Terms == terms {
			count += own.count()
		}
	}
	return count
}

// EqualsBefore counts the owners before that of a device's window who had as many days of the same prorated tariff.
// It tells their allowances apart without a customer's id, which a gateway lacks.
func (c *Calendar) EqualsBefore(device string, start int64) int {
	terms := c.catalog.Terms(device, start)
	if !terms.Tariff.Prorate || terms.Customer.ID == "" {
		return 0
	}
	assignments, equals := c.catalog.Assignments(device, c.start(), c.end()), map[catalog.Customer]bool{}
	for _, a := range assignments {
		if a.Terms == terms {
			break
		}
		if a.Tariff == terms.Tariff && c.daysUnder(a.Terms, assignments) == c.daysUnder(terms, assignments) {
			equals[a.Customer] = true
		}
	}
	return len(equals)
}
