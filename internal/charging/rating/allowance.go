package rating

import (
	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/charging/catalog"
)

// Allowance counts a month's bytes against a tariff's tiers, for one device or for a pool.
type Allowance struct {
	// Tariff is nil where no monthly tariff applies.
	Tariff  *catalog.Tariff
	Devices int
	Used    uint64
}

// Size returns the bytes that cost nothing, or 0 if there is no such limit.
func (a Allowance) Size() uint64 {
	if a.Tariff == nil {
		return 0
	}
	return a.Tariff.Allowance(a.Devices)
}

// Left returns the free bytes that are not used yet.
func (a Allowance) Left() uint64 { return a.Size() - min(a.Used, a.Size()) }

// Reach sets the bytes used, and returns what that adds to the month's price. Fewer bytes take from it.
func (a *Allowance) Reach(used uint64) (rise decimal.Decimal) {
	before := a.Used
	if a.Used = used; max(before, used) <= a.Size() {
		return rise
	}
	return a.Tariff.MonthPrice(used, a.Devices).Sub(a.Tariff.MonthPrice(before, a.Devices))
}
