package months

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/central/catalogs"
)

// contracts has a device that is heard, and one that never is.
const contracts = `time_zone = "UTC"
default_tariff = "plan"
[[tariff]]
name = "plan"
currency = "CNY"
per = "month"
fee = 30
tiers = [{ above = "100MB", price_per_mb = 1 }]
[[customer]]
id = "birch"
devices = []
[[customer]]
id = "acme"
devices = [{ match = "heard" }, { match = "silent", from = 2024-05-10 }]
`

func (r *rig) applyAt(now int64, toml string, dryRun bool) Verdict {
	application := &catalogs.Application{DryRun: dryRun}
	fmt.Fprint(&application.TOML, toml)
	verdict, err := r.months.apply(r.t.Context(), application, time.UnixMilli(now))
	require.NoError(r.t, err)
	return verdict
}

// edited returns the contracts with pairs of texts replaced.
func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(contracts) }

func sold(device, at string) string {
	return edited(`match = "`+device+`"`, `match = "`+device+`", until = `+at, "devices = []", `devices = [{ match = "`+device+`", from = `+at+` }]`)
}

func charged(date string) string {
	return contracts + "charges = [{ date = " + date + ", text = 'Router', amount = 120, currency = 'CNY' }]"
}

func TestOnlyAChangeToTimeThatHasPassedNeedsBackdating(t *testing.T) {
	r, now := newRigWithoutCatalog(t), day(time.June, 15)+12*time.Hour.Milliseconds()
	r.applyAt(now, contracts, false)
	r.use(day(time.May, 2), 120, "heard")
	r.use(day(time.June, 2), 120, "heard", "stray")
	for _, test := range []struct {
		why, toml string
		want      Outcome
	}{
		{"a sale tomorrow", sold("heard", "2024-06-16"), Applied},
		{"a sale now", sold("heard", "2024-06-15T12:00:00Z"), Applied},
		{"a silent device's sale tonight", sold("silent", "2024-06-15T20:00:00Z"), Applied},
		{"a contract that ends next week", edited("2024-05-10", "2024-05-10, until = 2024-06-22"), Applied},
		{"a first owner for a device that is heard", edited("devices = []", `devices = [{ match = "stray" }]`), Applied},
		{"a first owner for a silent device", edited("devices = []", `devices = [{ match = "new", from = 2024-06-01 }]`), Applied},
		{"an earlier start", edited("2024-05-10", "2024-05-05"), Applied},
		{"a charge today", charged("2024-06-15"), Applied},

		{"a sale yesterday", sold("heard", "2024-06-14"), NeedsBackdate},
		{"a silent device's sale yesterday", sold("silent", "2024-06-14"), NeedsBackdate},
		{"a later start", edited("2024-05-10", "2024-05-11"), NeedsBackdate},
		{"a contract that is dropped", edited(`, { match = "silent", from = 2024-05-10 }`, ""), NeedsBackdate},
		{"another fee", edited("fee = 30", "fee = 31"), NeedsBackdate},
		{"another basis", edited("fee = 30", "fee = 30\nfee_basis = 'active'"), NeedsBackdate},
		{"a discount for this month", contracts + "discount = [{ from = 2024-06-01, value = '10%' }]", NeedsBackdate},
		{"a tax", contracts + "[seller]\ntax = '19%'", NeedsBackdate},
		{"a charge yesterday", charged("2024-06-14"), NeedsBackdate},
		{"a first owner beside another fee", edited("devices = []", `devices = [{ match = "new" }]`, "fee = 30", "fee = 31"), NeedsBackdate},
	} {
		verdict := r.applyAt(now, test.toml, true)
		require.Equal(t, test.want, verdict.Outcome, test.why)
		require.NotEmpty(t, verdict.Differences, test.why)
	}
}

func TestAMonthWithNoUsageIsGuardedToo(t *testing.T) {
	r, now := newRigWithoutCatalog(t), day(time.August, 1)+1
	r.applyAt(now, contracts, false)
	require.Equal(t, NeedsBackdate, r.applyAt(now, edited("fee = 30", "fee = 31"), true).Outcome, "the present month")

	r.close("2024-05")
	verdict := r.applyAt(now, edited("2024-05-10", `2024-05-10, until = 2024-07-10 }, { match = "silent", from = 2024-07-20`), true)
	require.Equal(t, NeedsBackdate, verdict.Outcome)
	require.Len(t, verdict.Differences, 1)
	require.Equal(t, "2024-07", verdict.Differences[0].Month)
}

func TestApplyingNamesTheClosedMonthsThatItWouldHaveChanged(t *testing.T) {
	r, now := newRigWithoutCatalog(t), day(time.July, 15)
	r.applyAt(now, contracts, false)
	r.use(day(time.May, 2), 120, "heard")
	r.close("2024-05")
	r.close("2024-06")
	for toml, want := range map[string][]string{
		edited("fee = 30", "fee = 31"):                         {"2024-05", "2024-06"},
		contracts + "address = '1 Ice Road'":                   {"2024-05", "2024-06"},
		edited("2024-05-10", "2024-05-11"):                     {"2024-05"},
		charged("2024-06-30"):                                  {"2024-06"},
		sold("heard", "2024-06-30"):                            {"2024-06"},
		sold("heard", "2024-07-01"):                            nil,
		edited("devices = []", `devices = [{ match = "n*" }]`): nil,
	} {
		require.Equal(t, want, r.applyAt(now, toml, true).ClosedMonths, toml)
	}

	require.Equal(t, Applied, r.applyAt(now, charged("2024-06-30"), false).Outcome, "a closed month stays as it is, so it needs no backdating")
	require.Empty(t, r.applyAt(now, charged("2024-06-30")+"\ntax = [{ from = 2024-08-01, value = '6%' }]", true).ClosedMonths, "the change before is not named again")
	require.Empty(t, r.applyAt(now, contracts, true).ClosedMonths, "the month keeps that catalog")
}
