package rating

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

const (
	minute = 60_000
	start  = 100 * minute
)

func readCatalog(t *testing.T, more string) *catalog.Catalog {
	c, _, err := catalog.Read(catalog.Files{TOML: strings.NewReader(`time_zone = "UTC"
default_tariff = "standard"
[[tariff]]
name = "standard"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[tariff]]
name = "fleet"
currency = "CNY"
per = "month"
tiers = [{ above = "0MB", price_per_mb = "1" }]
[[customer]]
id = "acme"
devices = [{ match = "truck", tariff = "fleet" }]
` + more)})
	require.NoError(t, err)
	return c
}

// bill is a window's first entry, for some megabytes and hundredths of a yuan.
func bill(gateway string, megabytes uint64, hundredths billing.Money, changes ...func(*billing.Entry)) billing.Entry {
	e := billing.Entry{
		ID: billing.EntryID{Gateway: gateway}, Device: "cam", Window: billing.Window{Start: start, Length: minute},
		Up: megabytes * 1e6, Heartbeats: 1, Amount: hundredths * 1e7, Tariff: &billing.Tariff{Name: "theirs", Currency: "CNY"},
		Stamps: billing.Stamps{First: start + 1000, Last: start + 2000},
	}
	for _, change := range changes {
		change(&e)
	}
	return e
}

func TestWhatSettlingAdds(t *testing.T) {
	inDollars := func(e *billing.Entry) { e.Tariff.Currency = "USD" }
	monthly := func(e *billing.Entry) { e.Device = "truck" }
	credited := func(e *billing.Entry) { e.Device = "credited" }
	stepped := func(e *billing.Entry) { e.Flags = billing.FlagClockStep }
	nextLap := func(e *billing.Entry) { e.Window.Lap = minute }
	shorter := func(e *billing.Entry) { e.Window.Length /= 2 }
	aWindowLater := func(e *billing.Entry) { e.Stamps.Last = start + 1000 + minute }
	spread := func(e *billing.Entry) { e.Heartbeats, e.Stamps = 0, billing.Stamps{} }
	credit := func(e *billing.Entry) { e.Flags, e.Reason, e.Heartbeats = billing.FlagCredit, "test rig", 0 }
	withdrawn := func(e *billing.Entry) { e.Up, e.WithdrawnUp = 0, e.Up }
	corrects := func(gateway string, stamp int64) func(*billing.Entry) {
		return func(e *billing.Entry) {
			e.Stamps, e.Corrects = billing.Stamps{First: stamp, Last: stamp}, gateway
		}
	}
	most := func(e *billing.Entry) { e.Amount = math.MaxInt64 }
	type entries = []billing.Entry
	rules := Rules{Catalog: readCatalog(t, ""), Credits: Credits{}.With(Credit{"credited", start, start + 1, "outage"})}
	for name, test := range map[string]struct {
		entries entries
		want    []string
	}{
		"nothing where nothing differs":       {entries{bill("a", 150, 50)}, nil},
		"another price":                       {entries{bill("a", 150, 80)}, []string{"-0.30 CNY"}},
		"another currency is reversed whole":  {entries{bill("a", 150, 50, inDollars)}, []string{"0.50 CNY", "-0.50 USD"}},
		"nothing for a free one in another":   {entries{bill("a", 50, 0, inDollars)}, nil},
		"a monthly tariff has no amounts":     {entries{bill("a", 150, 50, monthly)}, []string{"-0.50 CNY"}},
		"late usage shares the allowance":     {entries{bill("a", 90, 0), bill("a", 90, 0)}, []string{"0.80 CNY"}},
		"a lap has its own":                   {entries{bill("a", 90, 0), bill("a", 90, 0, nextLap)}, nil},
		"two gateways share one":              {entries{bill("a", 90, 0), bill("b", 90, 0)}, []string{"0.80 CNY"}},
		"not where one has no timestamps":     {entries{bill("a", 90, 0), bill("b", 90, 0, spread)}, nil},
		"not after a clock step":              {entries{bill("a", 90, 0), bill("b", 90, 0, stepped)}, nil},
		"not with another length":             {entries{bill("a", 90, 0), bill("b", 90, 0, shorter)}, nil},
		"not with timestamps too far apart":   {entries{bill("a", 90, 0), bill("b", 90, 0, aWindowLater)}, nil},
		"withdrawn bytes cost nothing":        {entries{bill("a", 150, 50), bill(books.CentralID, 30, 0, spread, withdrawn, corrects("a", 0))}, []string{"-0.30 CNY"}},
		"central's bytes join their window":   {entries{bill("a", 90, 0), bill(books.CentralID, 90, 0, spread, corrects("a", 0))}, []string{"0.80 CNY"}},
		"or another gateway's at their time":  {entries{bill("a", 90, 0), bill(books.CentralID, 90, 0, spread, corrects("b", start+3000))}, []string{"0.80 CNY"}},
		"but not one from another time":       {entries{bill("a", 90, 0), bill(books.CentralID, 90, 0, spread, corrects("b", start+60*minute))}, nil},
		"a credit frees the window":           {entries{bill("a", 150, 50, credited)}, []string{"-0.50 CNY credit outage"}},
		"a gateway's frees later usage too":   {entries{bill("a", 150, 50), bill("a", 0, -50, credit), bill("a", 10, 10)}, []string{"-0.10 CNY credit test rig"}},
		"a credit at both is given only once": {entries{bill("a", 150, 50, credited), bill("a", 0, -50, credit, credited), bill(books.CentralID, 0, -50, credit, credited)}, []string{"0.50 CNY credit outage"}},
		"more than one entry holds":           {entries{bill("a", 1, 0, most), bill("b", 1, 0, most)}, []string{"-9223372036.854775807 CNY", "-9223372036.854775807 CNY"}},
	} {
		t.Run(name, func(t *testing.T) {
			adjustments := rules.Price(test.entries)
			var got []string
			for i, e := range adjustments {
				got = append(got, strings.TrimSpace(fmt.Sprint(e.Amount, " ", e.Tariff.Currency, " ", strings.Join(e.Flags.Names(), ""), " ", e.Reason)))
				adjustments[i].ID.Gateway = books.CentralID
			}
			require.Equal(t, test.want, got)
			settled := slices.Concat(test.entries, adjustments)
			require.Empty(t, rules.Price(settled), "settling again")
			slices.Reverse(settled)
			require.Empty(t, rules.Price(settled), "in another order")
		})
	}
}

func TestOnlyACreditChangesTheGatewaysPrices(t *testing.T) {
	entries := []billing.Entry{bill("a", 150, 80)}
	require.Empty(t, Rules{}.Price(entries))
	adjustments := Rules{Credits: Credits{}.With(Credit{"cam", 0, start + 1, "outage"})}.Price(entries)
	require.Len(t, adjustments, 1)
	require.Equal(t, "-0.80", adjustments[0].Amount.String())
}

func TestCreditsThatOverlap(t *testing.T) {
	first := Credits{}.With(Credit{"d", 10, 20, "a"}, Credit{"d", 20, 30, "a"})
	credits := first.With(Credit{"d", 25, 40, "b"}, Credit{"d", 50, 60, "c"})
	require.Equal(t, []Credit{{"d", 15, 30, "a"}, {"d", 25, 40, "b"}}, credits.Between("d", 15, 50))
	require.Equal(t, []int64{30, 40, 50}, credits.Cuts("d", 10, 60))
	for at, want := range map[int64]string{9: "", 10: "a", 29: "a", 30: "b", 40: ""} {
		reason, credited := credits.Reason("d", at)
		require.Equal(t, want, reason)
		require.Equal(t, want != "", credited)
	}
	require.Empty(t, first.Between("d", 30, 60), "a set never changes")
}

func TestACatalogChangeTouchesOnlyWhatItReprices(t *testing.T) {
	before := readCatalog(t, "")
	after := readCatalog(t, "[[tariff]]\nname='standard'\ncurrency='CNY'\nfrom=1970-01-01T01:00:00Z\ntiers=[{above='50MB',price_per_mb=1}]")
	cam, truck := books.Span{Device: "cam", To: start}, books.Span{Device: "truck", To: start}
	require.Equal(t, []books.Span{{Device: "cam", From: 60 * minute, To: start}}, Repriced(cam, before, after))
	require.Empty(t, Repriced(truck, before, after))
	require.Equal(t, []books.Span{{Device: "truck", To: start}}, Repriced(truck, nil, after))
}
