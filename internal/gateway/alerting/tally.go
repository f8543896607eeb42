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
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/state"
)

// The periods of a tally. The last is the part of a month that a device spends under one owner and tariff.
const (
	hour = iota
	day
	month
	onTariff
)

// starts are those of the periods that hold one window.
type starts [onTariff + 1]int64

// periods spares the calendar's arithmetic, since entries come many for one window.
type periods struct {
	at       int64
	catalog  *catalog.Catalog
	starts   starts
	calendar *rating.Calendar
}

func periodsAround(at int64, c *catalog.Catalog) periods {
	p, zone := periods{at: at, catalog: c}, time.UTC
	if c != nil {
		p.calendar, zone = rating.NewCalendar(c, at), c.Zone()
	}
	for i, per := range []books.Period{books.Hour, books.Day, books.Month, books.Month} {
		p.starts[i] = books.Grouping{Period: per, Zone: zone}.PeriodStart(at)
	}
	return p
}

// charge is an entry, with what it takes to add it up.
type charge struct {
	entry  *billing.Entry
	starts starts
	// allowance has no tariff unless one prices the device's month by itself. Only central can price a pool.
	allowance rating.Allowance
}

// place finds an entry's periods and allowance. The catalog may be nil.
func (p *periods) place(e *billing.Entry, c *catalog.Catalog) *charge {
	at := e.Window.Start
	if at != p.at || c != p.catalog {
		*p = periodsAround(at, c)
	}
	placed := &charge{entry: e, starts: p.starts}
	if c == nil {
		return placed
	}
	placed.allowance = p.calendar.OwnAllowance(e.Device, at)
	is := c.Terms(e.Device, at)
	// A device that returns to an owner and tariff goes on with its count, as on the invoice.
	for _, cut := range c.Cuts(e.Device, p.starts[month], at+1) {
		if was := c.Terms(e.Device, cut-1); was.Customer == is.Customer && was.Tariff.Name == is.Tariff.Name {
			break
		}
		placed.starts[onTariff] = cut
	}
	return placed
}

// sum is a device's entries in one period.
type sum struct {
	start  int64
	bytes  uint64
	amount billing.Money
}

// tally has a device's two latest periods of each kind, the one with the latest entry first.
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
	if allowance := c.allowance; allowance.Tariff != nil {
		allowance.Used = t[onTariff][0].bytes
		amount = capped(allowance.Reach(c.entry.BytesAfter(allowance.Used)))
	}
	for i := range t {
		s := &t[i][0]
		s.bytes = c.entry.BytesAfter(s.bytes)
		s.amount += min(amount, math.MaxInt64-max(s.amount, 0))
	}
	return t
}

// capped returns the money that is nearest to an amount.
func capped(amount decimal.Decimal) billing.Money {
	if amount.IsZero() {
		return 0
	}
	most := decimal.NewFromInt(math.MaxInt64)
	return billing.Money(decimal.Max(most.Neg(), decimal.Min(most, amount.Shift(9))).IntPart())
}

// latest returns what a rule is held against, in the period of the entry that was added last.
func (t *tally) latest(rule *alert.Rule, allowance rating.Allowance) (u alert.Usage) {
	s := &t[rule.Per-books.Hour][0]
	if allowance.Tariff != nil && rule.Allowance.IsPositive() {
		s, u.Tariff, u.Allowance = &t[onTariff][0], allowance.Tariff.Name, allowance.Size()
	}
	if u.Bytes = s.bytes; s.amount != 0 {
		u.Amount = s.amount.Decimal()
	}
	return u
}

func tallyCodec() state.Codec[tally] {
	return state.Codec[tally]{
		Type: "alerting.tally", Version: 2,
		Append: func(dst []byte, t tally) ([]byte, error) {
			for i := range t {
				for _, s := range t[i] {
					dst = wire.Uints(wire.Ints(dst, s.start/1000, int64(s.amount)), s.bytes)
				}
			}
			return dst, nil
		},
		Decode: func(version int, src []byte) (t tally, _ error) {
			r, stored := wire.Read(src), t[:]
			if version == 1 {
				stored = t[:onTariff]
			}
			for i := range stored {
				for j := range t[i] {
					t[i][j] = sum{start: r.Int() * 1000, amount: billing.Money(r.Int()), bytes: r.Uint()}
					if version == 1 { // Each period had its bytes under any monthly tariff. The month's come last, and stay.
						t[onTariff][j] = sum{t[i][j].start, r.Uint(), t[i][j].amount}
					}
				}
			}
			return t, r.Close()
		},
	}
}
