package rating

import (
	"cmp"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// chargeLate prices the entries that came for a window after its earlier ones were pruned.
// The gateway knew those, so its amount stands if it had the tariff's prices. Otherwise the window is taken to have held
// the fewest bytes that the entry allows, and nothing is refunded but what these entries were charged.
func (ds *differences) chargeLate(entries []billing.Entry, tariff *billing.Tariff) {
	type gatewayWindow struct {
		gateway string
		window  billing.Window
	}
	type total struct {
		bytes   uint64
		charged billing.Money
	}
	late := slices.DeleteFunc(slices.Clone(entries), func(e billing.Entry) bool { return isCentrals(&e) })
	slices.SortFunc(late, func(a, b billing.Entry) int {
		return cmp.Or(cmp.Compare(a.ID.Epoch, b.ID.Epoch), cmp.Compare(a.ID.Seq, b.ID.Seq))
	})
	totals := map[gatewayWindow]total{}
	for i := range late {
		e, amount := &late[i], late[i].Amount
		k := gatewayWindow{e.ID.Gateway, e.Window}
		earlier, charged := max(totals[k].bytes, fewestBytesBefore(e)), totals[k].charged
		switch {
		case e.Tariff.PricesLike(tariff):
		case isCredit(e):
			amount = -max(charged, 0)
		default:
			before, _ := tariff.Price(earlier)
			after, _ := tariff.Price(e.BytesAfter(earlier))
			amount = max(after-before, -max(charged, 0))
		}
		totals[k] = total{e.BytesAfter(earlier), charged + amount}
		ds.add(e.Window, tariff, amount.Decimal())
	}
}

// fewestBytesBefore returns what a window must have held for an entry's billable bytes to lie past its gateway's allowance.
func fewestBytesBefore(e *billing.Entry) uint64 {
	priced := slices.IndexFunc(e.Tariff.Tiers, func(t billing.Tier) bool { return t.PricePerMB.IsPositive() })
	if priced < 0 || e.Billable == 0 {
		return 0
	}
	after := books.AddBytes(e.Tariff.Tiers[priced].Above, e.Billable)
	return after - min(after, e.Bytes())
}
