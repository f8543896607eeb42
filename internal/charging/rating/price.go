// Package rating says what usage costs, with no I/O and no clock.
//
// [Rules.Price] works out the adjustments that bring a window's entries to what the catalog asks. Given those back, it finds nothing more to do.
// [Month] turns the sums of such entries into charges, and what is left of each [Allowance]. Invoices and alerts take their figures from it.
package rating

import (
	"cmp"
	"math"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/roaming"
)

// Rules say what windows should cost.
type Rules struct {
	// Catalog is nil where the gateways' prices stand. Only credits and roaming then change a window's price.
	Catalog *catalog.Catalog
	Credits Credits
	// IgnoresRoaming is for the months that closed before central settled roaming. It needs a nil Catalog.
	IgnoresRoaming bool
	// Pruned says that a window may have had earlier entries than those given.
	Pruned bool
}

// Price returns the adjustments for all of one device's entries that have one window start.
// They have no ids yet. The order of the entries makes no difference.
func (r Rules) Price(entries []billing.Entry) []billing.Entry {
	device, start := entries[0].Device, entries[0].Window.Start
	reason, credited := r.Credits.Reason(device, start)
	if !credited && r.Catalog == nil && r.Pruned {
		return nil
	}
	if !credited && r.Catalog == nil && (r.IgnoresRoaming || !roaming.IsShared(entries)) {
		return r.Credits.takeBack(entries)
	}
	if lacked := r.Credits.Lacks(entries); !credited && !r.Pruned && len(lacked) > 0 {
		reason, credited = lacked[0].Reason, true
	}
	var owed differences
	switch {
	case credited: // Nothing is owed.
	case r.Catalog == nil:
		for _, sharing := range roaming.Allowances(entries) {
			owed.chargeAsBilled(sharing.Windows)
		}
	case r.Pruned:
		owed.chargeLate(entries, r.Catalog.Terms(device, start).Tariff.Window())
	default:
		tariff := r.Catalog.Terms(device, start).Tariff.Window()
		if len(entries) == 1 && isPricedBy(&entries[0], tariff) {
			return nil
		}
		for _, sharing := range roaming.Allowances(entries) {
			owed.charge(sharing.Windows, tariff)
		}
	}
	for i := range entries {
		e := &entries[i]
		owed.add(e.Window, e.Tariff, e.Amount.Decimal().Neg())
	}
	if credited {
		return forCredit(owed.adjustments(device), reason)
	}
	return owed.adjustments(device)
}

// isPricedBy spares nearly every window the general case.
func isPricedBy(e *billing.Entry, tariff *billing.Tariff) bool {
	amount, _ := tariff.Price(e.Bytes() - min(e.Bytes(), e.Withdrawn()))
	return amount == e.Amount && (amount == 0 || e.Tariff.Currency == tariff.Currency)
}

// difference is what a window should cost in one currency, less what its entries sum to.
type difference struct {
	window billing.Window
	// tariff is the catalog's if it has that currency, and otherwise one that is being reversed.
	tariff *billing.Tariff
	amount decimal.Decimal
	capped bool
}

type differences []difference

func (ds *differences) add(window billing.Window, tariff *billing.Tariff, amount decimal.Decimal) *difference {
	i := slices.IndexFunc(*ds, func(d difference) bool { return d.window == window && d.tariff.Currency == tariff.Currency })
	if i < 0 {
		i = len(*ds)
		*ds = append(*ds, difference{window: window, tariff: tariff})
	}
	d := &(*ds)[i]
	d.amount = d.amount.Add(amount)
	return d
}

// charge prices windows that share an allowance. Each pays what it adds to those before it.
func (ds *differences) charge(sharing []roaming.WindowBytes, tariff *billing.Tariff) {
	var bytes uint64
	var before billing.Money
	for _, m := range sharing {
		bytes = books.AddBytes(bytes, m.Bytes)
		after, _ := tariff.Price(bytes)
		ds.add(m.Window, tariff, (after - before).Decimal()).capped = after == math.MaxInt64
		before = after
	}
}

// chargeAsBilled prices windows by their gateways' tariffs. They share an allowance only if those have the same prices.
func (ds *differences) chargeAsBilled(sharing []roaming.WindowBytes) {
	tariff := sharing[0].Tariff
	if !slices.ContainsFunc(sharing, func(m roaming.WindowBytes) bool { return !m.Tariff.PricesLike(tariff) }) {
		ds.charge(sharing, tariff)
		return
	}
	for i, m := range sharing {
		ds.charge(sharing[i:i+1], m.Tariff)
	}
}

func (ds differences) adjustments(device string) (adjustments []billing.Entry) {
	slices.SortFunc(ds, func(a, b difference) int {
		return cmp.Or(cmp.Compare(a.window.Length, b.window.Length), cmp.Compare(a.window.Lap, b.window.Lap), cmp.Compare(a.tariff.Currency, b.tariff.Currency))
	})
	most := billing.Money(math.MaxInt64).Decimal()
	for _, d := range ds {
		// Several gateways' amounts together may be more than one entry holds.
		for rest := d.amount; !rest.IsZero(); {
			part := decimal.Max(most.Neg(), decimal.Min(most, rest))
			e := billing.Entry{Device: device, Window: d.window, Kind: billing.Adjustment, Amount: billing.Money(part.Shift(9).IntPart()), Tariff: d.tariff}
			if d.capped {
				e.Flags = billing.FlagCapped
			}
			adjustments = append(adjustments, e)
			rest = rest.Sub(part)
		}
	}
	return adjustments
}
