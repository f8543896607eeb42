package rating

import (
	"cmp"
	"math"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// chargeLate prices the entries that came for a window after its earlier ones were pruned.
// The gateway knew those, so its amount stands if it had the tariff's prices. Otherwise it costs the least that
// the window's earlier bytes allow, and nothing is refunded but what these entries were charged.
func (ds *differences) chargeLate(entries []billing.Entry, tariff *billing.Tariff) {
	type gatewayWindow struct {
		gateway string
		window  billing.Window
	}
	type total struct {
		held    byteRange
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
		held, charged := heldBefore(e), totals[k].charged
		if earlier, found := totals[k]; found {
			held = held.narrowed(earlier.held)
		}
		switch {
		case e.Tariff.PricesLike(tariff):
		case isCredit(e):
			amount = -max(charged, 0)
		default:
			amount = max(held.leastCost(e, tariff), -max(charged, 0))
		}
		totals[k] = total{byteRange{e.BytesAfter(held.fewest), e.BytesAfter(held.most)}, charged + amount}
		ds.add(e.Window, tariff, amount.Decimal())
	}
}

// byteRange is what a window may have held.
type byteRange struct{ fewest, most uint64 }

// heldBefore returns what a window must have held, going by where an entry's bytes lay in its gateway's allowance.
func heldBefore(e *billing.Entry) byteRange {
	if e.Kind == billing.Bill {
		return byteRange{}
	}
	held, tiers := byteRange{most: math.MaxUint64}, e.Tariff.Tiers
	isPriced := func(t billing.Tier) bool { return t.PricePerMB.IsPositive() }
	priced := slices.IndexFunc(tiers, isPriced)
	if priced < 0 {
		return held
	}
	after := books.AddBytes(tiers[priced].Above, e.Billable)
	before := after - min(after, e.Bytes())
	if e.Billable > 0 {
		held.fewest = before
	}
	if e.Billable < e.Bytes() && e.Withdrawn() == 0 && isPriced(tiers[len(tiers)-1]) {
		held.most = before
	}
	return held
}

func (r byteRange) narrowed(by byteRange) byteRange {
	fewest := max(r.fewest, by.fewest)
	return byteRange{fewest, max(fewest, min(r.most, by.most))}
}

// leastCost returns the least that an entry can add to the window's price. That lies where its bytes begin or end at a tier's edge.
func (r byteRange) leastCost(e *billing.Entry, tariff *billing.Tariff) billing.Money {
	cost := func(held uint64) billing.Money {
		held = min(max(held, r.fewest), r.most)
		before, _ := tariff.Price(held)
		after, _ := tariff.Price(e.BytesAfter(held))
		return after - before
	}
	least := cost(r.fewest)
	for _, tier := range tariff.Tiers {
		least = min(least, cost(tier.Above), cost(tier.Above-min(tier.Above, e.Bytes())))
	}
	return least
}
