package invoice

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

const contracts = `time_zone = "UTC"
default_tariff = "small"
[seller]
name = "Networks"
tax = [{ value = "19%" }, { from = 2026-04-01, value = "20%" }]
due_days = 14
[[tariff]]
name = "small"
currency = "EUR"
per = "month"
fee = "10.00"
tiers = [{ above = "5GB", price_per_mb = "0.002" }, { above = "8GB", price_per_gb = "1", increment = "1GB" }]
[[tariff]]
name = "minute"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[customer]]
id = "acme"
discount = "10%"
devices = [{ match = "s1" }]
charges = [{ date = 2026-03-05, text = "Router", amount = "120.00", currency = "EUR" }, { date = 2026-04-01, text = "Refund", amount = "-5", currency = "USD" }]
`

const birch = `[[customer]]
id = "birch"
address = "Quay 1"
tax = "0%"
devices = [{ match = "s2", from = 2026-03-20 }, { match = "cam", tariff = "minute" }]
`

func requireJSON[T any](t *testing.T, want string, value T) {
	t.Helper()
	got, err := json.Marshal(value)
	require.NoError(t, err)
	require.JSONEq(t, want, string(got))
}

func TestADiscountCoversFeesAndUsageAndTaxCoversEverything(t *testing.T) {
	v := build(march(t, contracts), used("s1", 1, 6000, 0))[0]
	require.Equal(t, []string{
		"acme fee small: 1, 0 MB, 10", "acme usage small: 1, 6000 MB, 2", "acme discount : 0, 0 MB, -1.2", "acme charge : 0, 0 MB, 120", "acme tax : 0, 0 MB, 24.85",
	}, lines([]Invoice{v}))
	require.Equal(t, "155.65", v.Total().String())
	require.Equal(t, "12 130.8", fmt.Sprint(v.Lines[2].Base.Decimal, v.Lines[4].Base.Decimal))
	require.Equal(t, Period{"2026-03-05", "2026-03-05"}, v.Lines[3].Period)
}

func TestHalvesRoundAwayFromZero(t *testing.T) {
	toml := strings.NewReplacer(`"10.00"`, `"0.05"`, `"120.00"`, `"-1.535"`).Replace(contracts)
	require.Equal(t, []string{
		"acme fee small: 1, 0 MB, 0.05", "acme discount : 0, 0 MB, -0.01", "acme charge : 0, 0 MB, -1.54", "acme tax : 0, 0 MB, -0.29",
	}, lines(build(march(t, toml))))
}

func TestAChargeAloneMakesAnInvoiceAtItsMonthsTax(t *testing.T) {
	basis := march(t, strings.Replace(contracts, `{ match = "s1" }`, "", 1))
	basis.Month.Name, basis.Month.From, basis.Month.To = "2026-04", time.UnixMilli(day(32)), time.UnixMilli(day(62))
	want := []string{"acme charge : 0, 0 MB, -5", "acme tax : 0, 0 MB, -1"}
	require.Equal(t, want, lines(build(basis)))
	basis.Month.From = basis.Month.From.Add(8 * time.Hour)
	require.Equal(t, want, lines(build(basis)), "a change of zone loses no charge")
}

func TestEachLineShowsItsWorking(t *testing.T) {
	invoices := build(march(t, contracts+birch), used("s1", 1, 8001, 0), used("cam", 1, 150, 5e8), used("cam", 2, 20, 0))
	requireJSON(t, `{"kind":"usage","tariff":"small","devices":1,"bytes":8001000000,"amount":"7","period":{"first":"2026-03-01","last":"2026-03-31"},
		"quantity":"4000","unit":"MB","allowance":5000000000,
		"tiers":[{"bytes":3000000000,"price_per_mb":"0.002"},{"bytes":1000000000,"price_per_mb":"0.001","increment":1000000000}]}`, invoices[0].Lines[1])
	requireJSON(t, `[{"kind":"usage","tariff":"minute","devices":1,"bytes":170000000,"amount":"0.5","period":{"first":"2026-03-01","last":"2026-03-31"},
		"quantity":"50","unit":"MB","unit_price":"0.01","tiers":[{"bytes":50000000,"price_per_mb":"0.01"}],
		"window_prices":[{"tiers":[{"above":100000000,"price_per_mb":"0.01"}]}]}]`, invoices[1].Lines)
	requireJSON(t, `[{"kind":"fee","tariff":"small","devices":1,"bytes":0,"amount":"3.87","period":{"first":"2026-03-20","last":"2026-03-31"},
		"quantity":"0.387097","unit":"month","unit_price":"10","share":{"days":12,"of":31}}]`, invoices[2].Lines)
}

func TestUsageAtTwoPricesListsThemAndClaimsNoQuantity(t *testing.T) {
	const dearer = "[[tariff]]\nname='minute'\ncurrency='CNY'\nfrom=2026-03-10\ntiers=[{above='100MB',price_per_mb='0.02'}]\n"
	line := build(march(t, contracts+birch+dearer), used("cam", 1, 150, 5e8), used("cam", 11, 150, 1e9))[1].Lines[0]
	require.False(t, line.Quantity.Valid)
	requireJSON(t, `[{"tiers":[{"above":100000000,"price_per_mb":"0.01"}]},
		{"from":"2026-03-10T00:00:00Z","tiers":[{"above":100000000,"price_per_mb":"0.02"}]}]`, line.WindowPrices)
}

func TestACarriedDifferenceHasItsMonthsDiscountAndTheNewMonthsTax(t *testing.T) {
	basis := march(t, contracts)
	documents, today := build(basis, used("s1", 1, 6000, 0)), build(basis, used("s1", 1, 7000, 0))
	carried := func(month string) []Invoice {
		carry := NewCarry()
		carry.Repriced("2026-03", today, documents)
		return carry.Onto(month, nil, march(t, strings.Replace(contracts, "10%", "50%", 1)).Catalog)
	}
	april := carried("2026-04")
	want := []string{"acme carried_over2026-03 small: 0, 1000 MB, 2", "acme carried_over2026-03 : 0, 0 MB, -0.2", "acme tax : 0, 0 MB, 0.36"}
	require.Equal(t, want, lines(april))
	require.Equal(t, "12 -1.2", fmt.Sprint(april[0].Lines[0].Invoiced.Decimal, april[0].Lines[1].Invoiced.Decimal))
	documents = append(documents, april...)
	require.Empty(t, carried("2026-05"))

	kept := NewCarry()
	kept.Keep(april)
	require.True(t, april[0].Same(&kept.Onto("2026-04", nil, basis.Catalog)[0]))
}

func TestCarriedLinesJoinAnInvoiceUnderOneTaxLine(t *testing.T) {
	basis := march(t, contracts)
	carry := NewCarry()
	carry.Keep([]Invoice{{Customer: basis.Catalog.Customers()[0], Currency: "EUR", Lines: []Line{{Kind: CarriedOver, Month: "2026-02", Amount: billing.Money(-29e9).Decimal()}}}})
	require.Equal(t, []string{
		"acme fee small: 1, 0 MB, 10", "acme discount : 0, 0 MB, -1", "acme charge : 0, 0 MB, 120", "acme carried_over2026-02 : 0, 0 MB, -29", "acme tax : 0, 0 MB, 19",
	}, lines(carry.Onto("2026-03", build(basis), basis.Catalog)))
}

func TestACustomerWhoHasLeftKeepsTheAddressAndTaxOfTheLastInvoice(t *testing.T) {
	basis := march(t, contracts+birch)
	carry := NewCarry()
	carry.Repriced("2026-03", build(basis, used("cam", 1, 150, 5e8)), build(basis))
	april := carry.Onto("2026-04", nil, march(t, contracts).Catalog)
	require.Equal(t, []string{"birch carried_over2026-03 minute: 1, 150 MB, 0.5"}, lines(april))
	require.Equal(t, "Quay 1", april[0].Buyer.Address)
}

func TestInvoicesAreTheSameUnlessAReaderWouldSeeADifference(t *testing.T) {
	under := func(old, replacement string) *Invoice {
		return &build(march(t, strings.Replace(contracts, old, replacement, 1)), used("s1", 1, 1000, 0))[0]
	}
	stored, err := json.Marshal(under("", ""))
	require.NoError(t, err)
	var v Invoice
	require.NoError(t, json.Unmarshal(stored, &v))
	for old, replacement := range map[string]string{`"10.00"`: `"10"`, `"0.002"`: `"0.003"`, "20%": "21%"} {
		require.True(t, v.Same(under(old, replacement)), replacement)
	}
	for old, replacement := range map[string]string{"Router": "Modem", "5GB": "4GB", "Networks": "Nets", "03-05": "03-06", "discount": "note = 'x'\ndiscount"} {
		require.False(t, v.Same(under(old, replacement)), replacement)
	}
}

func TestTheDueDateCountsDaysInTheCatalogsZone(t *testing.T) {
	documents := append(build(march(t, contracts)), Invoice{Cancels: "2026-03-0001"})
	Issue(documents, time.Date(2026, 4, 20, 0, 30, 0, 0, time.FixedZone("", 8*3600)), nil)
	require.Equal(t, []Day{"2026-04-20", "2026-05-04", "2026-04-20", ""}, []Day{documents[0].Date, documents[0].DueDate, documents[1].Date, documents[1].DueDate})
}
