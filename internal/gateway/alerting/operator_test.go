package alerting

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

var start = time.Date(2026, 3, 10, 10, 0, 0, 0, time.UTC)

type discard struct{}

func (discard) Restore([]byte) error       { return nil }
func (discard) Write(billing.Output) error { return nil }
func (discard) Commit([]byte) error        { return nil }

func (discard) Barrier() func() ([]byte, error) { return func() ([]byte, error) { return nil, nil } }

type rig struct {
	t         testing.TB
	gateway   Gateway
	listening time.Duration
	*keyed.Pipeline[billing.Output]
}

func newRig(t testing.TB, rules *Rules) *rig {
	db, err := kv.Open(t.TempDir(), kv.Options{Format: 1, Scratch: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	list, err := alertlist.Open(db)
	require.NoError(t, err)
	r := &rig{t: t, listening: 24 * time.Hour}
	r.gateway = Gateway{Rules: func() *Rules { return rules }, Listening: func() time.Duration { return r.listening }, List: list}
	r.restart()
	return r
}

// restart is a crash before the first checkpoint.
func (r *rig) restart() {
	var err error
	r.Pipeline, err = keyed.Start(Before(keyed.Into[billing.Output]("out", discard{}), r.gateway), keyed.Options{}, nil)
	require.NoError(r.t, err)
}

// bill closes the device's window of that minute.
func (r *rig) bill(device string, minute int, bytes uint64, amount billing.Money) {
	r.enter(minute, billing.Entry{Device: device, Up: bytes, Heartbeats: 1, Amount: amount})
}

func (r *rig) withdraw(device string, minute int, bytes uint64, amount billing.Money) {
	r.enter(minute, billing.Entry{Device: device, Kind: billing.Adjustment, WithdrawnUp: bytes, Amount: amount})
}

func (r *rig) enter(minute int, e billing.Entry) {
	e.Tariff = new(billing.DefaultTariff())
	e.Window = billing.Window{Start: start.Add(time.Duration(minute) * time.Minute).UnixMilli(), Length: 60_000}
	require.NoError(r.t, r.Advance(e.Window.Ends()))
	require.NoError(r.t, r.Process(billing.Output{Closed: &billing.Closed{Entry: e}}))
}

func (r *rig) checkpoint(outcome error) error {
	return r.Checkpoint(func(snapshot *state.Snapshot) error {
		for _, err := range snapshot.Records { // Reading the records is what encodes them.
			if err != nil {
				return err
			}
		}
		return outcome
	})
}

func (r *rig) listed() (alerts []string) {
	for a, err := range r.gateway.List.From(1, false) {
		require.NoError(r.t, err)
		alerts = append(alerts, fmt.Sprint(a.ID, " ", a.Bytes, " ", a.Amount))
	}
	return alerts
}

func (r *rig) expect(alerts ...string) {
	r.t.Helper()
	require.NoError(r.t, r.checkpoint(nil))
	require.Equal(r.t, alerts, r.listed())
}

func readCatalog(t *testing.T, toml string) *catalog.Catalog {
	c, _, err := catalog.Read(catalog.Files{TOML: strings.NewReader(toml)})
	require.NoError(t, err)
	return c
}

func TestALineFiresOnceForEachPeriod(t *testing.T) {
	r := newRig(t, &Rules{All: []alert.Rule{
		{Name: "big", Devices: []string{"cam*"}, Per: books.Hour, Bytes: 100},
		{Name: "dear", Per: books.Day, Amount: decimal.RequireFromString("1.5")},
	}})
	r.bill("cam.1", 0, 99, 1e9)
	r.bill("pump", 0, 500, 0)
	r.bill("cam.1", 60, 99, 0)
	r.expect()
	r.bill("cam.1", 1, 1, 5e8) // It is late, and for the hour before.
	r.bill("cam.1", 61, 5, 0)
	r.bill("cam.1", 2, 7, 1e9)
	r.expect("big:cam%2E1:20260310T100000Z 100 1.50", "dear:cam%2E1:20260310T000000Z 199 1.50", "big:cam%2E1:20260310T110000Z 104 0.00")
}

func TestAMonthlyTariffsAmountIsTheRiseInItsPrice(t *testing.T) {
	c := readCatalog(t, `time_zone = "Asia/Shanghai"
[[tariff]]
name = "m"
currency = "CNY"
per = "month"
tiers = [{ above = "100MB", price_per_mb = "0.1" }]
[[alert]]
name = "most"
allowance = "80%"
[[alert]]
name = "dear"
per = "hour"
amount = 3`)
	sent, err := catalog.Decode(c.ForGateways().Encode())
	require.NoError(t, err)
	r := newRig(t, &Rules{All: sent.Alerts(), Catalog: sent})
	r.bill("d", 0, 79e6, 0)
	r.expect()
	r.bill("d", 1, 41e6, 0)
	r.bill("d", 60, 20e6, 0)
	r.bill("d", 61, 10e6, 0)
	r.expect("most:d:20260228T160000Z:m=100000000 120000000 2.00", "dear:d:20260310T110000Z 30000000 3.00")

	// Bytes that move to another window count once, and so does their price.
	r = newRig(t, &Rules{All: sent.Alerts(), Catalog: sent})
	r.bill("d", 1, 125e6, 0)
	r.withdraw("d", 1, 100e6, 0)
	r.bill("d", 0, 100e6, 0)
	const most = "most:d:20260228T160000Z:m=100000000 125000000 2.50"
	r.expect(most)
	r.bill("d", 2, 5e6, 0)
	r.expect(most, "dear:d:20260310T100000Z 130000000 3.00")
}

func TestEachTariffOfAMonthHasItsOwnCount(t *testing.T) {
	c := readCatalog(t, `time_zone = "UTC"
default_tariff = "a"
tariff = [
  { name = "a", currency = "CNY", per = "month", prorate = false, tiers = [{ above = "100MB", price_per_mb = "0.1" }] },
  { name = "b", currency = "CNY", per = "month", prorate = false, tiers = [{ above = "100MB", price_per_mb = "0.1" }] },
]
[[customer]]
id = "acme"
devices = [{ match = "d", tariff = "b", from = 2026-03-10T11:00:00, until = 2026-03-10T12:00:00 }]
[[alert]]
name = "most"
allowance = "80%"`)
	r := newRig(t, &Rules{All: c.Alerts(), Catalog: c})
	r.bill("d", 0, 70e6, 0)
	r.bill("d", 60, 70e6, 0)
	r.expect()
	r.bill("d", 61, 10e6, 0)
	r.bill("d", 120, 40e6, 0)
	r.expect("most:d:20260301T000000Z:b=100000000 80000000 0.00", "most:d:20260301T000000Z:a=100000000 110000000 1.00")
}

func TestEachOwnerOfAMonthHasItsShareOfTheAllowance(t *testing.T) {
	c := readCatalog(t, `time_zone = "UTC"
tariff = [{ name = "a", currency = "CNY", per = "month", tiers = [{ above = "310MB", price_per_mb = "0.1" }] }]
customer = [
  { id = "acme", devices = [{ match = "d", until = 2026-03-10T11:00:00 }] },
  { id = "birch", devices = [{ match = "d", from = 2026-03-10T11:00:00, until = 2026-03-19 }] },
]
alert = [{ name = "all", allowance = "100%" }]`)
	r := newRig(t, &Rules{All: c.Alerts(), Catalog: c.ForGateways()})
	r.bill("d", 0, 100e6, 0)
	r.bill("d", 60, 89e6, 0)
	const first = "all:d:20260301T000000Z:a=90000000 100000000 1.00"
	r.expect(first)
	r.bill("d", 61, 1e6, 0)
	r.expect(first, "all:d:20260301T000000Z:a=90000000:2 90000000 0.00")
}

func TestATallyOfTheFirstVersionKeepsItsMonthsCount(t *testing.T) {
	var stored []byte
	for i := range int64(6) {
		stored = wire.Uints(wire.Ints(stored, i, 10+i), uint64(20+i), uint64(30+i))
	}
	decoded, err := tallyCodec().Decode(1, stored)
	require.NoError(t, err)
	require.Equal(t, tally{
		hour: {{0, 20, 10}, {1000, 21, 11}}, day: {{2000, 22, 12}, {3000, 23, 13}},
		month: {{4000, 24, 14}, {5000, 25, 15}}, onTariff: {{4000, 34, 14}, {5000, 35, 15}},
	}, decoded)
}

func TestWithdrawnBytesDoNotCountTowardsALine(t *testing.T) {
	r := newRig(t, &Rules{All: []alert.Rule{{Name: "big", Per: books.Hour, Bytes: 100}}})
	r.bill("d", 1, 90, 5e8)
	r.withdraw("d", 1, 60, -5e8)
	r.bill("d", 0, 60, 0)
	r.expect()
	r.bill("d", 2, 10, 0)
	r.expect("big:d:20260310T100000Z 100 0.00")
}

func TestSilenceLeavesOutTheGatewaysDowntime(t *testing.T) {
	r := newRig(t, &Rules{All: []alert.Rule{{Name: "quiet", Silent: 15 * time.Minute}}})
	r.bill("dead", 0, 0, 0)
	for minute := 0; minute <= 60; minute += 15 {
		r.bill("slow", minute, 1, 0)
	}
	const dead = "quiet:dead:20260310T100100Z 0 0.00"
	r.expect(dead)

	r.listening = 0
	require.NoError(t, r.Advance(start.Add(5*time.Hour)))
	r.expect(dead)
	r.listening = 17 * time.Minute
	require.NoError(t, r.Advance(start.Add(5*time.Hour+r.listening)))
	r.expect(dead, "quiet:slow:20260310T110100Z 0 0.00")
}

func TestAnAlertShowsOnlyOnceACheckpointCoversIt(t *testing.T) {
	r := newRig(t, &Rules{All: []alert.Rule{{Name: "big", Per: books.Hour, Bytes: 100}}})
	r.bill("lost", 0, 100, 0)
	require.Error(t, r.checkpoint(kv.ErrBroken))
	require.Empty(t, r.listed())
	r.restart()
	r.bill("d", 0, 100, 0)
	require.Error(t, r.checkpoint(kv.ErrBroken))
	r.expect("big:d:20260310T100000Z 100 0.00")
	r.restart()
	r.bill("d", 0, 100, 0)
	r.expect("big:d:20260310T100000Z 100 0.00")
}

// BenchmarkOperator is one device's window, with its share of a checkpoint's encoding.
func BenchmarkOperator(b *testing.B) {
	three := []alert.Rule{
		{Name: "dear", Devices: []string{"dev_*"}, Per: books.Day, Amount: decimal.NewFromInt(50)},
		{Name: "big", Per: books.Month, Bytes: 20e9}, {Name: "quiet", Silent: 15 * time.Minute},
	}
	for name, rules := range map[string]*Rules{"no alerts": {}, "three alerts": {All: three}} {
		b.Run(name, func(b *testing.B) {
			r, devices := newRig(b, rules), make([]string, 10_000)
			for i := range devices {
				devices[i] = fmt.Sprint("dev_", i)
			}
			before := testenv.OwnUsage(b).CPU
			for n := 0; b.Loop(); n++ {
				r.bill(devices[n%len(devices)], n/len(devices), 1000, 0)
				if n%len(devices) == len(devices)-1 {
					require.NoError(b, r.checkpoint(nil))
				}
			}
			b.ReportMetric(float64(testenv.OwnUsage(b).CPU-before)/float64(b.N), "CPU-ns/op")
		})
	}
}

func TestAnAlertInTheSettingsHidesNoneOfTheCatalogs(t *testing.T) {
	settings := []alert.Rule{{Name: "big", Per: books.Hour, Bytes: 50}, {Name: "same", Per: books.Hour, Bytes: 100}}
	inCatalog := []alert.Rule{{Name: "big", Per: books.Hour, Bytes: 100}, settings[1]}
	r := newRig(t, &Rules{All: alert.Join(settings, inCatalog)})
	r.bill("d", 0, 50, 0)
	r.bill("d", 1, 50, 0)
	r.expect("big@settings:d:20260310T100000Z 50 0.00", "same:d:20260310T100000Z 100 0.00", "big:d:20260310T100000Z 100 0.00")
}
