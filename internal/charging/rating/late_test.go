package rating

import (
	"testing"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

func TestLateEntriesOfAPrunedWindow(t *testing.T) {
	tariff := func(allowance uint64, price int64) *billing.Tariff {
		return &billing.Tariff{Name: "t", Currency: "CNY", Tiers: []billing.Tier{{Above: allowance * 1e6, PricePerMB: decimal.NewFromInt(price)}}}
	}
	gateways, dearer, free := tariff(100, 1), tariff(100, 2), tariff(0, 0)
	falling := tariff(100, 3)
	falling.Tiers = append(falling.Tiers, billing.Tier{Above: 120e6, PricePerMB: decimal.NewFromInt(2)})
	const credit = -1
	for name, test := range map[string]struct {
		tariff *billing.Tariff
		// totals are the window's megabytes after each entry. The first entry is pruned.
		totals []int64
		want   billing.Money
	}{
		"usage at the gateway's prices":          {gateways, []int64{150, 160}, 10},
		"a withdrawal at the gateway's prices":   {gateways, []int64{150, 120}, -30},
		"a credit at the gateway's prices":       {gateways, []int64{150, credit}, -50},
		"a new window":                           {dearer, []int64{0, 150}, 100},
		"usage past the allowance":               {dearer, []int64{150, 160}, 20},
		"usage that crosses the allowance":       {dearer, []int64{90, 130}, 60},
		"usage within the allowance":             {dearer, []int64{10, 50}, 0},
		"two that cross a smaller one":           {tariff(50, 2), []int64{0, 40, 80}, 60},
		"a withdrawal refunds nothing unknown":   {dearer, []int64{150, 120}, 0},
		"a credit refunds only the late charges": {dearer, []int64{150, 160, credit}, 0},
		"late usage that is taken back":          {dearer, []int64{150, 170, 160}, 20},
		"falling tiers, far past the allowance":  {falling, []int64{150, 160}, 20},
		"falling tiers, across the allowance":    {falling, []int64{90, 110, 115}, 45},
		"a monthly tariff":                       {free, []int64{150, 160, 120}, 0},
	} {
		var entries []billing.Entry
		for i, total := range test.totals[1:] {
			e := billing.Entry{ID: billing.EntryID{Gateway: "gw", Seq: uint64(i)}, Kind: billing.Adjustment, Tariff: gateways}
			was, wasBillable := gateways.Price(uint64(test.totals[i]) * 1e6)
			is, isBillable := gateways.Price(uint64(max(total, 0)) * 1e6)
			e.Amount, e.Billable = is-was, isBillable-min(wasBillable, isBillable)
			if rise := (total - test.totals[i]) * 1e6; total == credit {
				e.Flags = billing.FlagCredit
			} else {
				e.Up, e.WithdrawnUp = uint64(max(rise, 0)), uint64(max(-rise, 0))
			}
			entries = append([]billing.Entry{e}, entries...)
		}
		var owed differences
		owed.chargeLate(entries, test.tariff)
		require.Equal(t, (test.want * 1e9).Decimal().String(), owed[0].amount.String(), name)
	}
}
