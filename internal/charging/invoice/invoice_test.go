package invoice

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

const plans = `time_zone = "UTC"
default_tariff = "pool"
[[tariff]]
name = "minute"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[tariff]]
name = "pool"
currency = "CNY"
per = "month"
pool = "per_device"
fee = "0.125"
fee_basis = "active"
prorate = false
tiers = [{ above = "1GB", price_per_mb = "0.01" }]
[[customer]]
id = "acme"
devices = [{ match = "truck-*" }, { match = "cam-*", tariff = "minute" }, { match = "sold", until = 2026-03-10 }]
[[customer]]
id = "birch"
devices = [{ match = "sold", from = 2026-03-10 }]
`

func day(n int) int64 { return time.Date(2026, 3, n, 0, 0, 0, 0, time.UTC).UnixMilli() }

func march(t *testing.T, toml string) rating.Basis {
	c, _, err := catalog.Read(catalog.Files{TOML: strings.NewReader(toml)})
	require.NoError(t, err)
	month, err := books.ParseMonth("2026-03", "UTC")
	require.NoError(t, err)
	return rating.Basis{Month: month, Catalog: c}
}

func used(device string, on int, megabytes uint64, amount billing.Money) billing.Entry {
	return billing.Entry{Device: device, Window: billing.Window{Start: day(on)}, Up: megabytes * 1e6, Amount: amount, Tariff: &billing.Tariff{Currency: "CNY"}}
}

func build(basis rating.Basis, entries ...billing.Entry) []Invoice {
	b := rating.NewMonth(basis)
	tally := NewTally(basis.Month, b.Cuts)
	for i := range entries {
		tally.Add(&entries[i])
	}
	for device := range tally.Devices() {
		b.Add(device, tally.Sums(device))
	}
	return Draw(b)
}

func lines(invoices []Invoice) (texts []string) {
	for _, v := range invoices {
		for _, l := range v.Lines {
			texts = append(texts, fmt.Sprintf("%s %s%s %s: %d, %d MB, %s", v.Customer.ID, l.Kind, l.Month, l.Tariff, l.Devices, l.Bytes/1e6, l.Amount))
		}
	}
	return texts
}

func TestDevicesThatNoOneOwnsPayFeesAndAreNeverPooled(t *testing.T) {
	invoices := build(march(t, plans), used("x", 1, 1500, 0), used("y", 1, 0, 0), used("truck-1", 1, 1500, 0), used("truck-2", 1, 0, 0),
		used("truck-3", 32, 1, 0))
	require.Equal(t, []string{
		" fee pool: 2, 0 MB, 0.25", " usage pool: 2, 1500 MB, 5",
		"acme fee pool: 2, 0 MB, 0.25", "acme usage pool: 2, 1500 MB, 0",
	}, lines(invoices))
	Number(invoices, 0, "")
	require.Equal(t, "2026-03-0002", invoices[1].Number)
}

func TestADeviceThatChangesOwnerIsActiveForBothAndNothingIsProrated(t *testing.T) {
	require.Equal(t, []string{
		"acme fee pool: 1, 0 MB, 0.13", "acme usage pool: 1, 900 MB, 0",
		"birch fee pool: 1, 0 MB, 0.13", "birch usage pool: 1, 1100 MB, 1",
	}, lines(build(march(t, plans), used("sold", 9, 900, 0), used("sold", 10, 1100, 0))))
}

func TestBytesAreNetOfWhatWasWithdrawn(t *testing.T) {
	withdrawal := used("truck-1", 1, 0, 0)
	withdrawal.WithdrawnDown = 300e6
	require.Contains(t, lines(build(march(t, plans), withdrawal, used("truck-1", 1, 1500, 0))), "acme usage pool: 1, 1200 MB, 2")
}

func TestACreditKeepsTheFeeAndCountsTowardNothing(t *testing.T) {
	basis := march(t, plans)
	basis.Breakdown = true
	basis.Credits = rating.Credits{}.With(rating.Credit{Device: "sold", From: day(5), To: day(12), Reason: "runaway"})
	invoices := build(basis, used("sold", 4, 1100, 0), used("sold", 5, 9000, 0), used("sold", 11, 9000, 0))
	require.Equal(t, []string{
		"acme fee pool: 1, 0 MB, 0.13", "acme usage pool: 1, 1100 MB, 1",
		"birch fee pool: 1, 0 MB, 0.13", "birch usage pool: 1, 0 MB, 0",
	}, lines(invoices))
	require.Equal(t, []rating.Credit{{Device: "sold", From: day(5), To: day(10), Reason: "runaway"}}, invoices[0].Credits)
	require.Equal(t, []rating.Credit{{Device: "sold", From: day(10), To: day(12), Reason: "runaway"}}, invoices[1].Credits)
	require.Equal(t, "[{sold pool 1100000000 true 0 0.125 {31 31} 0}]", fmt.Sprint(invoices[0].Devices))
}

func TestLateUsageIsCarriedOverOnce(t *testing.T) {
	basis := march(t, plans)
	early := []billing.Entry{used("truck-1", 1, 1500, 0), used("cam-1", 1, 101, 4e6)}
	closed := build(basis, early...)
	carried := func(today []Invoice) []Invoice {
		carry := NewCarry()
		carry.Repriced("2026-03", today, closed)
		return carry.Onto("2026-04", nil, basis.Catalog)
	}
	require.Empty(t, carried(closed))

	today := build(basis, append(early, used("truck-2", 2, 100, 0), used("cam-1", 2, 101, 4e6))...)
	april := carried(today)
	require.Equal(t, []string{"acme carried_over2026-03 minute: 0, 101 MB, 0.01", "acme carried_over2026-03 pool: 1, 100 MB, -4.88"}, lines(april))
	closed = append(closed, april...)
	require.Empty(t, carried(today))
}

func TestEntriesAsBilledKeepTheirAmounts(t *testing.T) {
	basis := march(t, plans)
	basis.AsBilled = true
	carry := NewCarry()
	carry.Late(build(basis, used("truck-1", 1, 5000, 7e9)))
	require.Equal(t, []string{"acme carried_over2026-03 pool: 0, 5000 MB, 7"}, lines(carry.Onto("2026-04", nil, basis.Catalog)))
	basis.Catalog = nil
	require.Equal(t, []string{" usage : 1, 5000 MB, 7"}, lines(build(basis, used("truck-1", 1, 5000, 7e9))))
}

func TestAMonthThatAChangeOfZoneLengthenedHasOneFeeAndOneAllowance(t *testing.T) {
	basis := march(t, plans+"[[tariff]]\nname='pool'\ncurrency='CNY'\nper='month'\nfrom=2026-03-01\nfee=2\nfee_basis='active'\ntiers=[{above='1GB',price_per_mb=1}]")
	basis.Month.From = time.UnixMilli(day(0))
	require.Equal(t, []string{"acme fee pool: 1, 0 MB, 2", "acme usage pool: 1, 1200 MB, 200"},
		lines(build(basis, used("truck-1", 0, 600, 0), used("truck-1", 1, 600, 0))))
}

func TestCompareNamesEachInvoiceThatDiffers(t *testing.T) {
	usage := []billing.Entry{used("sold", 9, 900, 0), used("cam-1", 1, 1, 0), used("x", 1, 1, 0)}
	before := build(march(t, plans), usage...)
	after := build(march(t, strings.ReplaceAll(plans, "03-10", "03-05")), usage...)
	require.Empty(t, Compare(before, before))
	require.Equal(t, "[{{acme acme} 2026-03 CNY 0.13 0} {{birch birch} 2026-03 CNY 0 0.13}]", fmt.Sprint(Compare(before, after)))
}

func TestAbsurdBytesReachOnlyTheirOwnersInvoiceAndACreditUndoesThem(t *testing.T) {
	const exabytes18 = 18e12
	basis := march(t, plans)
	usage := []billing.Entry{
		used("sold", 11, 1100, 0), used("truck-1", 1, 2100, 0), used("truck-1", 2, exabytes18, 0), used("truck-2", 2, exabytes18, 0), used("truck-2", 2, exabytes18, 0),
	}
	absurd, birch := build(basis, usage...), []string{"birch fee pool: 1, 0 MB, 0.13", "birch usage pool: 1, 1100 MB, 1"}
	require.Equal(t, append([]string{"acme fee pool: 2, 0 MB, 0.25", "acme usage pool: 2, 9223372036854 MB, 184467440717.1"}, birch...), lines(absurd))

	for _, device := range []string{"truck-1", "truck-2"} {
		basis.Credits = basis.Credits.With(rating.Credit{Device: device, From: day(2), To: day(3), Reason: "cannot be true"})
	}
	credited := build(basis, usage...)
	require.Equal(t, append([]string{"acme fee pool: 2, 0 MB, 0.25", "acme usage pool: 2, 2100 MB, 1"}, birch...), lines(credited))

	carry := NewCarry()
	carry.Repriced("2026-03", credited, absurd)
	require.Equal(t, []string{"acme carried_over2026-03 pool: 0, -9223372034754 MB, -184467440716.1"}, lines(carry.Onto("2026-04", nil, basis.Catalog)))
}
