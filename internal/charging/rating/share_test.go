package rating

// These tests are the specification of shares. April 2026 has 30 days.

import (
	"fmt"
	"math"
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

// contract reads a catalog whose tariff "a" costs 30.00 a month and has more keys. Acme and Birch have some devices.
// Unless the keys say otherwise, 3,000 MB are free, and each further one costs 0.01.
func contract(t *testing.T, keys, acme, birch string) *catalog.Catalog {
	if !strings.Contains(keys, "tiers") {
		keys += "\ntiers = [{ above = '3000MB', price_per_mb = '0.01' }]"
	}
	c, _, err := catalog.Read(catalog.Files{TOML: strings.NewReader(fmt.Sprintf(`time_zone = "Europe/Berlin"
default_tariff = "a"
customer = [{ id = "acme", devices = [%s] }, { id = "birch", devices = [%s] }]
[[tariff]]
name = "b"
currency = "EUR"
per = "month"
fee = "60"
tiers = [{ above = "6000MB", price_per_mb = "0.01" }]
[[tariff]]
name = "a"
currency = "EUR"
per = "month"
fee = "30"
%s`, acme, birch, keys))})
	require.NoError(t, err)
	return c
}

func monthOf(t *testing.T, c *catalog.Catalog, name string) *Month {
	month, err := books.ParseMonth(name, c.Zone().String())
	require.NoError(t, err)
	return NewMonth(Basis{Month: month, Catalog: c, Breakdown: true})
}

// heard is a device's megabytes at 10:00 on a day in April.
type heard struct {
	device         string
	day, megabytes int
}

func april(t *testing.T, c *catalog.Catalog, usage ...heard) []string {
	m, sums := monthOf(t, c, "2026-04"), map[string][]books.Sum{}
	for _, h := range usage {
		sums[h.device] = append(sums[h.device], books.Sum{From: time.Date(2026, 4, h.day, 10, 0, 0, 0, c.Zone()).UnixMilli(), Bytes: uint64(h.megabytes) * 1e6})
	}
	for device := range sums {
		m.Add(device, sums[device])
	}
	return accounts(m)
}

func accounts(m *Month) (texts []string) {
	for _, a := range m.Accounts() {
		text := fmt.Sprintf("%s %s: %d/%d for %s", a.Customer.ID, a.Tariff, a.Share.Days, a.Share.Of, a.Share.Times(a.Fee, 2))
		if total := a.Total(); a.Heard > 0 {
			text += fmt.Sprintf(", %d of %d MB for %s", a.Bytes/1e6, total.Allowance/1e6, total.Amount)
		}
		texts = append(texts, text)
	}
	return slices.Sorted(slices.Values(texts))
}

func TestADevicePaysForItsDaysHeardOrNot(t *testing.T) {
	c := contract(t, "", `{ match = "d", from = 2026-04-20 }, { match = "gone", until = 2026-04-01 }, { match = "next", from = 2026-05-01 }`, `{ match = "e" }`)
	require.Equal(t, []string{"acme a: 11/30 for 11", "birch a: 30/30 for 30"}, april(t, c))
	require.Equal(t, []string{"acme a: 11/30 for 11, 1200 of 1100 MB for 1", "birch a: 30/30 for 30"}, april(t, c, heard{"d", 25, 1200}))
}

func TestADayBelongsToTheLastAssignmentThatCoversAnyOfIt(t *testing.T) {
	const untilThree = `{ match = "d", until = 2026-04-16T15:00:00 }`
	require.Equal(t, []string{"acme a: 16/30 for 16"}, april(t, contract(t, "", untilThree, "")))
	sold := contract(t, "", untilThree, `{ match = "d", from = 2026-04-16T23:59:00 }`)
	require.Equal(t, []string{"acme a: 15/30 for 15, 1600 of 1500 MB for 1", "birch a: 15/30 for 15"}, april(t, sold, heard{"d", 16, 1600}))
}

func TestADeviceThatLeavesAndReturnsHasOneAllowance(t *testing.T) {
	c := contract(t, "", `{ match = "d", until = 2026-04-11 }, { match = "d", tariff = "b", from = 2026-04-11, until = 2026-04-21 }, { match = "d", from = 2026-04-21 }`, "")
	require.Equal(t, []string{"acme a: 20/30 for 20, 2100 of 2000 MB for 1", "acme b: 10/30 for 20"}, april(t, c, heard{"d", 1, 2000}, heard{"d", 30, 100}))
}

func TestAnAssignmentWithNoDayHasNoAllowance(t *testing.T) {
	c := contract(t, "", `{ match = "d", until = 2026-04-01T15:00:00 }`, `{ match = "d", from = 2026-04-01T15:00:00 }`)
	require.Equal(t, []string{"acme a: 0/30 for 0, 100 of 0 MB for 1", "birch a: 30/30 for 30"}, april(t, c, heard{"d", 1, 100}))
}

func TestAPatternCoversOnlyDevicesThatWereHeardInTheMonth(t *testing.T) {
	c := contract(t, "", `{ match = "d", until = 2026-04-16T15:00:00 }`, `{ match = "*" }`)
	require.Equal(t, []string{"acme a: 16/30 for 16"}, april(t, c))
	require.Equal(t, []string{"acme a: 15/30 for 15, 1 of 1500 MB for 0", "birch a: 15/30 for 15"}, april(t, c, heard{"d", 1, 1}))
}

func TestADeviceThatNoOneOwnsHasAWholeShareIfItIsHeard(t *testing.T) {
	c := contract(t, "", `{ match = "d", from = 2026-04-21 }`, "")
	require.Equal(t, []string{" a: 30/30 for 30, 3100 of 3000 MB for 1", "acme a: 10/30 for 10"}, april(t, c, heard{"d", 1, 3100}))
}

func TestAPoolForEachDeviceTakesTheSumOfTheSharesAndAFixedOneStaysWhole(t *testing.T) {
	const devices = `{ match = "d", from = 2026-04-21 }, { match = "idle", until = 2026-04-06 }`
	require.Equal(t, []string{"acme a: 15/30 for 15, 3100 of 1500 MB for 16"}, april(t, contract(t, `pool = "per_device"`, devices, ""), heard{"d", 25, 3100}))
	require.Equal(t, []string{"acme a: 15/30 for 15, 3100 of 3000 MB for 1"}, april(t, contract(t, `pool = "fixed"`, devices, ""), heard{"d", 25, 3100}))
}

func TestOnAnActiveBasisOnlyDevicesThatWereHeardUnderTheTermsPayAndAddToAPool(t *testing.T) {
	c := contract(t, "fee_basis = 'active'\npool = 'per_device'", `{ match = "d", from = 2026-04-21 }, { match = "idle" }`, `{ match = "d", until = 2026-04-21 }`)
	require.Equal(t, []string{"acme a: 10/30 for 10, 1100 of 1000 MB for 1"}, april(t, c, heard{"d", 25, 1100}))
}

func TestWithoutProrationAnyDayMakesAWholeShare(t *testing.T) {
	const acme, birch = `{ match = "d", until = 2026-04-01T15:00:00 }`, `{ match = "d", from = 2026-04-01T15:00:00, until = 2026-04-02 }`
	require.Equal(t, []string{"birch a: 30/30 for 30"}, april(t, contract(t, "prorate = false", acme, birch)))
	// On an active basis an entry is enough, even with no day. Catalogs that were stored without the two keys rely on that.
	active := contract(t, "prorate = false\nfee_basis = 'active'", acme, birch)
	require.Equal(t, []string{"acme a: 30/30 for 30, 1 of 3000 MB for 0"}, april(t, active, heard{"d", 1, 1}))
}

func TestEveryTierMovesWithTheShareAndIncrementsDoNot(t *testing.T) {
	const tiers = `tiers = [{ above = "2GB", price_per_gb = "4", increment = "1GB" }, { above = "6GB", price_per_mb = "0.001" }]`
	c := contract(t, tiers, `{ match = "*", from = 2026-04-16 }`, "")
	for megabytes, amount := range map[int]string{1000: "0", 1001: "4", 2000: "4", 2001: "8", 3500: "8.5"} {
		require.Equal(t, []string{fmt.Sprintf("acme a: 15/30 for 15, %d of 1000 MB for %s", megabytes, amount)}, april(t, c, heard{"d", 20, megabytes}))
	}
	require.Equal(t, []string{"acme a: 30/30 for 30, 2002 of 2000 MB for 8"}, april(t, c, heard{"d", 20, 1001}, heard{"e", 20, 1001}))
	pooled := contract(t, "pool = 'per_device'\n"+tiers, `{ match = "*", from = 2026-04-16 }`, "")
	require.Equal(t, []string{"acme a: 30/30 for 30, 2002 of 2000 MB for 4"}, april(t, pooled, heard{"d", 20, 1001}, heard{"e", 20, 1001}))
}

func TestAShareOfBytesIsRoundedUpAndOfAPriceHalfAwayFromZero(t *testing.T) {
	require.EqualValues(t, 1_833_333_334, Share{11, 30}.ofBytes(5e9))
	require.EqualValues(t, uint64(math.MaxUint64), Share{31, 30}.ofBytes(math.MaxUint64))
	require.Equal(t, "0.01", Share{10, 30}.Times(decimal.RequireFromString("0.015"), 2).String())
	require.Equal(t, "0.13", Share{30, 30}.Times(decimal.RequireFromString("0.125"), 2).String())
}

func TestAMonthHasItsCalendarsDaysWhateverTheClocksOrItsEdgesDo(t *testing.T) {
	c := contract(t, "", `{ match = "d", from = 2026-03-29T23:30:00, until = 2026-04-02 }`, `{ match = "e", from = 2028-02-29 }`)
	require.Equal(t, []string{"acme a: 3/31 for 2.9"}, accounts(monthOf(t, c, "2026-03")))
	require.Equal(t, []string{"birch a: 1/29 for 1.03"}, accounts(monthOf(t, c, "2028-02")))
	closedElsewhere, err := books.ParseMonth("2026-03", "America/Los_Angeles")
	require.NoError(t, err)
	require.Equal(t, []string{"acme a: 3/31 for 2.9"}, accounts(NewMonth(Basis{Month: closedElsewhere, Catalog: c})))
}

// Each device has a random history. The model asks who owns it in each hour, and gives a day to the last owner that it finds.
func TestSharesAgreeWithAModelAndAtAGateway(t *testing.T) {
	const hoursInApril = 30 * 24
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		var lists [2][]string
		assign := func(match string, from, until int) {
			at := func(hour int) string {
				return time.Date(2026, 4, 1, hour, 0, 0, 0, time.UTC).Format("2006-01-02T15:04:05")
			}
			owner, tariff := random.IntN(2), []string{"a", "b"}[random.IntN(2)]
			lists[owner] = append(lists[owner], fmt.Sprintf(`{ match = %q, tariff = %q, from = %s, until = %s }`, match, tariff, at(from), at(until)))
		}
		for from := random.IntN(96) - 48; from < hoursInApril; {
			until := from + 1 + random.IntN([]int{20, 400}[random.IntN(2)])
			assign("d", from, until)
			from = until + random.IntN(2)*random.IntN(60)
		}
		patternFrom := random.IntN(hoursInApril)
		assign("d*", patternFrom, patternFrom+1+random.IntN(300))
		c := contract(t, "", strings.Join(lists[0], ","), strings.Join(lists[1], ","))
		m := monthOf(t, c, "2026-04")

		var owners [30]catalog.Terms
		var sums []books.Sum
		for hour := range hoursInApril {
			at := m.from + int64(hour)*time.Hour.Milliseconds()
			if terms := c.Terms("d", at); terms.Customer.ID != "" {
				owners[hour/24] = terms
			}
			sums = append(sums, books.Sum{From: at, Bytes: 1})
		}
		sent, err := catalog.Decode(c.ForGateways().Encode())
		require.NoError(t, err)
		atGateway := NewCalendar(sent, m.from)
		for _, p := range m.Add("d", sums) {
			want := Share{Of: 30}
			for _, owner := range owners {
				if p.Account.Customer.ID == "" || owner == (catalog.Terms{Customer: p.Account.Customer, Tariff: p.Account.Version}) {
					want.Days++
				}
			}
			require.Equal(t, want, p.Share, lists)
			at := p.Charges[0].From
			require.Equal(t, p.Allowance.Size(), atGateway.OwnAllowance("d", at).Size(), lists)
			require.Equal(t, m.Calendar.EqualsBefore("d", at), atGateway.EqualsBefore("d", at), lists)
		}
	}
}
