package alerting

import (
	"math"
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/state"
)

// starts are those of the hour, the day and the month that hold one instant.
type starts [3]int64

// periods spares the calendar's arithmetic, since entries come many for one window.
type periods struct {
	at     int64
	zone   *time.Location
	starts starts
}

func (p *periods) around(at int64, c *catalog.Catalog) starts {
	zone := time.UTC
	if c != nil {
		zone = c.Zone()
	}
	if at != p.at || zone != p.zone {
		p.at, p.zone = at, zone
		for i := range p.starts {
			p.starts[i] = books.Grouping{Period: books.Hour + books.Period(i), Zone: zone}.PeriodStart(at)
		}
	}
	return p.starts
}

// charge is an entry, with what it takes to add it up.
type charge struct {
	entry   *billing.Entry
	starts  starts
	monthly *catalog.Tariff // nil under any other tariff
}

// sum is a device's entries in one period.
type sum struct {
	start int64
	// counted are the bytes under a monthly tariff.
	bytes, counted uint64
	amount         billing.Money
}

// tally has a device's two latest hours, days and months, the one with the latest entry first.
// The other is there for entries that come late.
type tally [len(starts{})][2]sum

func (t tally) plus(c charge) tally {
	for i, start := range c.starts {
		switch latest := &t[i]; start {
		case latest[0].start:
		case latest[1].start:
			slices.Reverse(latest[:])
		default:
			// The later of the two stays, so that a backlog does not push the present period out.
			if latest[0].start > latest[1].start {
				latest[1] = latest[0]
			}
			latest[0] = sum{start: start}
		}
	}
	amount := c.entry.Amount
	if before := t[books.Month-books.Hour][0].counted; c.monthly != nil {
		amount = priceChange(c.monthly, before, c.entry.BytesAfter(before))
	}
	for i := range t {
		s := &t[i][0]
		s.bytes = c.entry.BytesAfter(s.bytes)
		if c.monthly != nil {
			s.counted = c.entry.BytesAfter(s.counted)
		}
		s.amount += min(amount, math.MaxInt64-max(s.amount, 0))
	}
	return t
}

const moneyPlaces = 9

// priceChange is what a change of its bytes does to a month's price.
func priceChange(t *catalog.Tariff, before, after uint64) billing.Money {
	if max(before, after) <= t.Allowance(1) {
		return 0
	}
	price := func(bytes uint64) billing.Money {
		return billing.Money(decimal.Min(t.MonthPrice(bytes, 1).Shift(moneyPlaces), decimal.NewFromInt(math.MaxInt64)).IntPart())
	}
	return price(after) - price(before)
}

// latest returns the usage in the period of the entry that was added last.
func (t *tally) latest(per books.Period, monthly *catalog.Tariff) alert.Usage {
	s := &t[per-books.Hour][0]
	u := alert.Usage{Bytes: s.bytes, Counted: s.counted}
	if s.amount != 0 {
		u.Amount = s.amount.Decimal()
	}
	if monthly != nil {
		u.Allowance = monthly.Allowance(1)
	}
	return u
}

func tallyCodec() state.Codec[tally] {
	return state.Codec[tally]{
		Type: "alerting.tally", Version: 1,
		Append: func(dst []byte, t tally) ([]byte, error) {
			for i := range t {
				for _, s := range t[i] {
					dst = wire.Uints(wire.Ints(dst, s.start/1000, int64(s.amount)), s.bytes, s.counted)
				}
			}
			return dst, nil
		},
		Decode: func(_ int, src []byte) (t tally, _ error) {
			r := wire.Read(src)
			for i := range t {
				for j := range t[i] {
					t[i][j] = sum{start: r.Int() * 1000, amount: billing.Money(r.Int()), bytes: r.Uint(), counted: r.Uint()}
				}
			}
			return t, r.Close()
		},
	}
}
