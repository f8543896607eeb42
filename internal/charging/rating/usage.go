package rating

import (
	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
)

// Usage is a device's or a pool's month. Its amounts are exact, and hold no fees.
type Usage struct {
	Bytes     int64
	Amount    decimal.Decimal
	Allowance Allowance
	// Charges are in order of time, and add up to Amount.
	Charges []Charge
}

// Charge is the usage from an instant until the next cut. Under a monthly tariff, it costs the rise in the month's price.
type Charge struct {
	From   int64
	Bytes  int64
	Amount decimal.Decimal
	// counted are the bytes under a monthly tariff.
	all, counted byteCount
}

// total prices the counted bytes, if the usage has an allowance, and adds the charges up.
func (u *Usage) total() {
	var all, counted byteCount
	for i := range u.Charges {
		c := &u.Charges[i]
		all, counted = all.plus(c.all), counted.plus(c.counted)
		if u.Allowance.Tariff != nil {
			c.Amount = add(c.Amount, u.Allowance.Reach(counted.reduced().billed))
		}
		c.Bytes, u.Amount = c.all.net(), add(u.Amount, c.Amount)
	}
	u.Bytes = all.net()
}

// byteCount keeps apart what was withdrawn, which may come before what it is taken from.
type byteCount struct{ billed, withdrawn uint64 }

func (c byteCount) plus(other byteCount) byteCount {
	return byteCount{books.AddBytes(c.billed, other.billed), books.AddBytes(c.withdrawn, other.withdrawn)}
}

// reduced leaves out the bytes that were both billed and withdrawn.
func (c byteCount) reduced() byteCount {
	both := min(c.billed, c.withdrawn)
	return byteCount{c.billed - both, c.withdrawn - both}
}

func (c byteCount) net() int64 { return books.NetBytes(c.billed, c.withdrawn) }

// add spares the arithmetic for the many amounts that are zero.
func add(a, b decimal.Decimal) decimal.Decimal {
	switch {
	case b.IsZero():
		return a
	case a.IsZero():
		return b
	}
	return a.Add(b)
}
