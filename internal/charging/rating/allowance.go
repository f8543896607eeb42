package rating

import (
	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Allowance counts a month's bytes against a tariff's tiers, for one device or for a pool.
type Allowance struct {
	// Tariff is nil where no monthly tariff applies.
	Tariff *catalog.Tariff
	// Share multiplies the start of each tier.
	Share Share
	Used  uint64
}

// Pooled returns the allowance of a tariff's pool, given the sum of its devices' shares.
func Pooled(t *catalog.Tariff, shares Share) Allowance {
	if t != nil && t.Pool == catalog.Fixed {
		shares.Days = shares.Of
	}
	return Allowance{Tariff: t, Share: shares}
}

// Size returns the bytes that cost nothing, or 0 if there is no such limit.
func (a Allowance) Size() uint64 {
	if a.Tariff == nil {
		return 0
	}
	return a.Share.ofBytes(a.Tariff.Allowance())
}

// Start returns the bytes above which one of the tariff's tiers applies.
func (a Allowance) Start(tier int) uint64 { return a.Share.ofBytes(a.Tariff.Tiers[tier].Above) }

// Left returns the free bytes that are not used yet.
func (a Allowance) Left() uint64 { return a.Size() - min(a.Used, a.Size()) }

// Reach sets the bytes used, and returns what that adds to the month's price. Fewer bytes take from it.
func (a *Allowance) Reach(used uint64) (rise decimal.Decimal) {
	before := a.price()
	if a.Used = used; before.IsZero() {
		return a.price()
	}
	return a.price().Sub(before)
}

func (a Allowance) price() (price decimal.Decimal) {
	for _, use := range a.Tiers() {
		price = add(price, use.Cost())
	}
	return price
}

// TierUse is the bytes that one tier charges for. They are rounded up to its increment.
type TierUse struct {
	// Tier is its place among the tariff's, from 0.
	Tier       int
	Bytes      uint64
	PricePerMB decimal.Decimal
	Increment  uint64
}

// Cost is the exact price of the bytes.
func (u TierUse) Cost() decimal.Decimal {
	return billing.Share{Tier: billing.Tier{PricePerMB: u.PricePerMB}, Bytes: u.Bytes}.Cost()
}

// Tiers splits the used bytes among the tiers that have a price.
func (a Allowance) Tiers() (uses []TierUse) {
	if a.Tariff == nil {
		return nil
	}
	for i, tier := range a.Tariff.Tiers {
		above, top := a.Start(i), a.Used
		if i+1 < len(a.Tariff.Tiers) {
			top = min(top, a.Start(i+1))
		}
		if top > above && tier.PricePerMB.IsPositive() {
			uses = append(uses, TierUse{i, roundUp(top-above, tier.Increment), tier.PricePerMB, tier.Increment})
		}
	}
	return uses
}

func roundUp(bytes, increment uint64) uint64 {
	if increment == 0 || bytes%increment == 0 {
		return bytes
	}
	return books.AddBytes(bytes, increment-bytes%increment)
}
