package invoice

import (
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/rating"
)

// megabyteDigits shifts bytes to megabytes.
const megabyteDigits = 6

// usageLine names only prices that it charges, so that correcting any other reissues no invoice.
func (s *set) usageLine(a *rating.Account) Line {
	total := a.Total()
	line := Line{
		Kind: Usage, Devices: a.Heard, Bytes: a.Bytes, Amount: total.Amount.Round(billing.CurrencyPlaces(a.Currency)),
		Allowance: total.Allowance, Pooled: total.Pooled,
	}
	switch {
	case a.Version == nil: // The entries keep the gateways' prices, which no sum records.
	case a.Version.Monthly:
		for _, use := range total.Tiers {
			line.Tiers = append(line.Tiers, Tier{use.Bytes, use.PricePerMB, a.Version.Tiers[use.Tier].Increment})
		}
		line.countTiers()
	case total.Amount.IsZero():
		line.countTiers()
	default:
		line.WindowPrices = s.windowPrices(a.Tariff)
		if tier, found := onlyTier(line.WindowPrices, total.Amount); found {
			line.Tiers = []Tier{tier}
			line.countTiers()
		}
	}
	return line
}

// countTiers sets the quantity, and the unit price if there is only one.
func (l *Line) countTiers() {
	var bytes decimal.Decimal
	for _, tier := range l.Tiers {
		bytes = bytes.Add(decimal.NewFromUint64(tier.Bytes))
	}
	l.Quantity, l.Unit = decimal.NewNullDecimal(bytes.Shift(-megabyteDigits)), Megabytes
	if len(l.Tiers) == 1 {
		l.UnitPrice = decimal.NewNullDecimal(l.Tiers[0].PricePerMB)
	}
}

// windowPrices returns the versions of a tariff in the month, oldest first.
func (s *set) windowPrices(tariff string) (versions []WindowPrices) {
	first, t := s.catalog.Tariff(tariff, s.from), s.catalog.Tariff(tariff, s.to-1)
	for ; t != first; t = s.catalog.Tariff(tariff, t.From-1) {
		versions = append(versions, WindowPrices{time.UnixMilli(t.From).UTC(), t.Window().Tiers})
	}
	versions = append(versions, WindowPrices{Tiers: first.Window().Tiers})
	slices.Reverse(versions)
	return versions
}

// onlyTier returns the bytes that an amount pays for, if all priced bytes have one price.
// A month's sums do not say how many bytes lay over each window's allowance, but the amount then does.
func onlyTier(versions []WindowPrices, amount decimal.Decimal) (_ Tier, found bool) {
	var prices []decimal.Decimal
	for _, version := range versions {
		for _, tier := range version.Tiers {
			if tier.PricePerMB.IsPositive() && !slices.ContainsFunc(prices, tier.PricePerMB.Equal) {
				prices = append(prices, tier.PricePerMB)
			}
		}
	}
	if len(prices) != 1 {
		return Tier{}, false
	}
	bytes := amount.Shift(megabyteDigits).DivRound(prices[0], 0).BigInt()
	return Tier{Bytes: bytes.Uint64(), PricePerMB: prices[0]}, bytes.IsUint64()
}
