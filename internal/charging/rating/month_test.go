package rating

// These tests are the specification of a month's rating. Each states one rule, and works an example of it.

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Every monthly tariff here has 100 MB free, and then costs 0.10 for each MB.
const monthlyPlans = `time_zone = "UTC"
default_tariff = "growing"
tariff = [
  { name = "minute", currency = "CNY", tiers = [{ above = "100MB", price_per_mb = "0.01" }] },
  { name = "own", currency = "CNY", per = "month", fee = "5", tiers = [{ above = "100MB", price_per_mb = "0.1" }] },
  { name = "fixed", currency = "CNY", per = "month", pool = "fixed", tiers = [{ above = "100MB", price_per_mb = "0.1" }] },
  { name = "growing", currency = "CNY", per = "month", pool = "per_device", tiers = [{ above = "100MB", price_per_mb = "0.1" }] },
]
[[customer]]
id = "acme"
devices = [
  { match = "cam", tariff = "minute" }, { match = "phone", tariff = "own" }, { match = "bus-*", tariff = "fixed" }, { match = "truck-*" },
  { match = "sold", tariff = "own", until = 2026-03-10 },
]
[[customer]]
id = "birch"
devices = [{ match = "sold", tariff = "own", from = 2026-03-10 }]
`

func march(t *testing.T) *Month {
	c, _, err := catalog.Read(catalog.Files{TOML: strings.NewReader(monthlyPlans)})
	require.NoError(t, err)
	month, err := books.ParseMonth("2026-03", "UTC")
	require.NoError(t, err)
	return NewMonth(Basis{Month: month, Catalog: c})
}

func marchThe(day int) int64 { return time.Date(2026, 3, day, 0, 0, 0, 0, time.UTC).UnixMilli() }

// on is a day's megabytes, which are withdrawn if negative.
func on(day int, megabytes int64) books.Sum {
	return books.Sum{From: marchThe(day), Currency: "CNY", Bytes: uint64(max(megabytes, 0)) * 1e6, Withdrawn: uint64(max(-megabytes, 0)) * 1e6}
}

func costing(amount int64, currency string, sum books.Sum) books.Sum {
	sum.Amount, sum.Currency = decimal.NewFromInt(amount), currency
	return sum
}

func told(u Usage) string {
	var amounts []string
	for _, c := range u.Charges {
		amounts = append(amounts, c.Amount.String())
	}
	return fmt.Sprintf("%d MB cost %s = %s, %d of %d MB left", u.Bytes/1e6, strings.Join(amounts, " + "), u.Amount, u.Allowance.Left()/1e6, u.Allowance.Size()/1e6)
}

func rated(m *Month, device string, sums ...books.Sum) string {
	var parts []string
	for _, p := range m.Add(device, sums) {
		parts = append(parts, p.Account.Customer.ID+": "+told(p.Usage))
	}
	return strings.Join(parts, "; ")
}

func TestUnderATariffForEachWindowTheEntriesInItsCurrencyHaveThePrice(t *testing.T) {
	require.Equal(t, "acme: 700 MB cost 2 + 0 = 2, 0 of 0 MB left", rated(march(t), "cam", costing(2, "CNY", on(1, 300)), costing(9, "EUR", on(2, 400))))
}

func TestUnderAMonthlyTariffTheAllowanceIsUsedFirst(t *testing.T) {
	require.Equal(t, "acme: 70 MB cost 0 = 0, 30 of 100 MB left", rated(march(t), "phone", costing(9, "CNY", on(1, 70))))
}

func TestEachChargeIsTheRiseInTheMonthsPrice(t *testing.T) {
	require.Equal(t, "acme: 150 MB cost 0 + 2 + 3 = 5, 0 of 100 MB left", rated(march(t), "phone", on(3, 30), on(1, 70), on(2, 50)))
}

func TestWithdrawnBytesCostNothingWhereverTheyLie(t *testing.T) {
	require.Equal(t, "acme: 110 MB cost 0 + 3 + -2 = 1, 0 of 100 MB left", rated(march(t), "phone", on(1, -50), on(2, 180), on(3, -20)))
}

func TestCreditedBytesUseNoAllowanceButTheDeviceStillPaysItsFee(t *testing.T) {
	m := march(t)
	m.Credits = m.Credits.With(Credit{Device: "phone", From: marchThe(2), To: marchThe(3)})
	require.Equal(t, []int64{marchThe(2), marchThe(3)}, m.Cuts("phone"))
	require.Equal(t, "acme: 0 MB cost 0 = 0, 100 of 100 MB left", rated(m, "phone", on(2, 900)))
	require.Contains(t, accounts(m), "acme own: 40/31 for 6.45, 0 of 100 MB for 0") // Nine days are those of "sold".
}

func TestAPoolHasThePriceAndTheAllowanceOfItsDevices(t *testing.T) {
	for kind, pool := range map[string]string{"bus": "170 MB cost 5 + 2 = 7, 0 of 100 MB left", "truck": "170 MB cost 0 + 0 = 0, 30 of 200 MB left"} {
		m := march(t)
		require.Equal(t, "acme: 150 MB cost 0 = 0, 0 of 0 MB left", rated(m, kind+"-1", on(1, 150)))
		require.Equal(t, pool, told(m.Add(kind+"-2", []books.Sum{on(2, 20)})[0].Account.Pool()))
	}
}

func TestDevicesThatNoOneOwnsAreNeverPooled(t *testing.T) {
	m := march(t)
	rated(m, "x", on(1, 1))
	require.Equal(t, ": 150 MB cost 5 = 5, 0 of 100 MB left", rated(m, "y", on(1, 150)))
}

func TestAsBilledTheEntriesKeepTheirAmounts(t *testing.T) {
	m := march(t)
	m.AsBilled = true
	require.Equal(t, "acme: 900 MB cost 7 = 7, 0 of 0 MB left", rated(m, "phone", costing(7, "EUR", on(1, 900))))
	require.Equal(t, "0 EUR", fmt.Sprint(m.Accounts()[0].Fee, " ", m.Accounts()[0].Currency))
}

// Alerts cut a month into hours and days, and must come to the invoice's figures.
func TestMoreCutsChangeNoTotal(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	totals := func(m *Month) (texts []string) {
		for _, a := range m.Accounts() {
			texts = append(texts, fmt.Sprint(a.Customer, a.Tariff, a.Heard, a.Share, a.Bytes, a.Total(), a.Pool().Allowance.Left()))
		}
		return slices.Sorted(slices.Values(texts))
	}
	for range 100 {
		whole, cut := march(t), march(t)
		for _, device := range []string{"phone", "bus-1", "bus-2", "truck-1", "truck-2", "x"} {
			days, all := make([]books.Sum, 5), on(1, 0)
			for i := range days {
				days[i] = on(1+i, random.Int64N(200)-70)
				all.Bytes, all.Withdrawn = all.Bytes+days[i].Bytes, all.Withdrawn+days[i].Withdrawn
			}
			whole.Add(device, []books.Sum{all})
			cut.Add(device, days)
		}
		require.Equal(t, totals(whole), totals(cut))
	}
}

func TestSilentDevicesPayTheSameWithAndWithoutABreakdown(t *testing.T) {
	c, _, err := catalog.Read(catalog.Files{TOML: strings.NewReader(monthlyPlans + `[[customer]]
id = "cedar"
devices = [
  { match = "a", tariff = "own" }, { match = "b", tariff = "own" }, { match = "c", tariff = "own" }, { match = "heard", tariff = "own" },
  { match = "d", tariff = "own", from = 2026-03-22 }, { match = "e", tariff = "own", from = 2026-03-22 }, { match = "f", tariff = "own", from = 2026-04-01 },
  { match = "twice", tariff = "own", until = 2026-03-03 }, { match = "twice", tariff = "own", from = 2026-03-22 },
]`)})
	require.NoError(t, err)
	for _, breakdown := range []bool{false, true} {
		m := NewMonth(Basis{Month: march(t).Month, Catalog: c, Breakdown: breakdown})
		m.Add("heard", []books.Sum{on(5, 1)})
		accounts := m.Accounts()
		cedar := accounts[slices.IndexFunc(accounts, func(a *Account) bool { return a.Customer.ID == "cedar" })]
		require.EqualValues(t, 7, cedar.Paying)
		require.Equal(t, Share{4*31 + 2*10 + 2 + 10, 31}, cedar.Share)
	}
}
