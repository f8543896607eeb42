package alerts

import (
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/storage/kv"
)

const plans = `time_zone = "UTC"
default_tariff = "window"
[[tariff]]
name = "window"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[tariff]]
name = "fleet"
currency = "CNY"
per = "month"
pool = "per_device"
tiers = [{ above = "100MB", price_per_mb = "0.1" }]
[[tariff]]
name = "small"
currency = "CNY"
per = "month"
tiers = [{ above = "100MB", price_per_mb = "0.1" }]
[[tariff]]
name = "large"
currency = "CNY"
per = "month"
tiers = [{ above = "1GB", price_per_mb = "0.1" }]
[[customer]]
id = "acme"
devices = [
  { match = "truck-*", tariff = "fleet" }, { match = "cam-*" }, { match = "sold-*", until = 2026-03-10T10:05:00 },
  { match = "grows", tariff = "small", until = 2026-03-10 }, { match = "grows", tariff = "large", from = 2026-03-10 },
]
`

var start = time.Date(2026, 3, 10, 10, 0, 0, 0, time.UTC)

type rig struct {
	*Watch
	t       *testing.T
	entries warehouse.Store
	catalog *catalog.Catalog
	credits rating.Credits
	waiting []books.Span
	fleet   Fleet
	shown   uint64
}

func newRig(t *testing.T, alerts string) *rig {
	r := &rig{t: t, fleet: Fleet{map[string]time.Time{"a": start, "b": start}, books.Frontier{}}}
	var err error
	r.catalog, _, err = catalog.Read(catalog.Files{TOML: strings.NewReader(plans + alerts)})
	require.NoError(t, err)
	db, err := kv.Open(t.TempDir(), kv.Options{Format: 1, Scratch: true})
	require.NoError(t, err)
	r.entries, err = warehouse.OpenBadger(t.TempDir(), slog.Default())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.entries.Close()); require.NoError(t, db.Close()) })
	require.NoError(t, r.entries.Prepare(t.Context()))
	list, err := alertlist.Open(db)
	require.NoError(t, err)
	r.Watch, err = Open(Config{
		Store: r.entries, DB: db, List: list, Bases: func() books.Frontier { return nil },
		Settled: func() (*catalog.Catalog, rating.Credits, books.Frontier, []books.Span) {
			return r.catalog, r.credits, maps.Clone(r.fleet.Frontier), r.waiting
		},
		Fleet: func() Fleet { return Fleet{maps.Clone(r.fleet.Marks), maps.Clone(r.fleet.Frontier)} },
	})
	require.NoError(t, err)
	return r
}

func (r *rig) restart() {
	var err error
	r.Watch, err = Open(r.Config)
	require.NoError(r.t, err)
}

func (r *rig) bill(gateway, device string, minute int, megabytes uint64) {
	log, at := books.Log(gateway, 1), start.Add(time.Duration(minute)*time.Minute).UnixMilli()
	r.fleet.Frontier[log]++
	e := billing.Entry{
		ID: billing.EntryID{Gateway: gateway, Epoch: 1, Seq: r.fleet.Frontier[log]}, Device: device, Window: billing.Window{Start: at, Length: 60_000},
		Up: megabytes * 1e6, Heartbeats: 1, Tariff: r.catalog.WindowTariff(device, at),
	}
	e.Amount, e.Billable = e.Tariff.Price(e.Up)
	require.NoError(r.t, r.entries.Insert(r.t.Context(), []billing.Entry{e}))
}

// expect looks, and checks what is new in the list.
func (r *rig) expect(alerts ...string) {
	r.t.Helper()
	require.NoError(r.t, r.Look(r.t.Context()))
	var listed []string
	for a, err := range r.List.From(r.shown+1, false) {
		require.NoError(r.t, err)
		listed, r.shown = append(listed, fmt.Sprint(a.ID, " ", a.Customer, " ", a.Bytes/1e6, " ", a.Amount)), a.Number
	}
	require.Equal(r.t, alerts, listed)
}

func TestOnlyTheSumOfTwoGatewaysCrossesALine(t *testing.T) {
	r := newRig(t, "[[alert]]\nname = 'dear'\ndevices = ['cam-*']\nper = 'hour'\namount = '1.00'")
	r.credits = r.credits.With(rating.Credit{Device: "cam-2", From: start.UnixMilli(), To: start.Add(time.Hour).UnixMilli()})
	r.bill("a", "cam-1", 0, 160)
	r.bill("a", "cam-1", 60, 160)
	r.bill("a", "cam-2", 0, 900)
	r.bill("a", "other", 0, 900)
	r.expect()
	r.bill("b", "cam-1", 59, 140)
	r.restart()
	r.expect("dear:cam-1:20260310T100000Z acme 300 1.00")
	r.bill("b", "cam-1", 58, 140)
	r.expect()
}

func TestCustomersAndPools(t *testing.T) {
	r := newRig(t, `[[alert]]
name = "most"
allowance = "80%"
[[alert]]
name = "spend"
customers = ["acme"]
per = "day"
amount = "2.50"`)
	r.bill("a", "truck-1", -24*60, 150)
	r.bill("b", "truck-2", -24*60, 9)
	r.expect()
	r.bill("b", "truck-2", 0, 61)
	r.expect("most:pool=acme,fleet:20260301T000000Z:fleet=200000000 acme 220 2.00")
	r.bill("a", "cam-1", 1, 150)
	r.expect("spend:customer=acme:20260310T000000Z acme 211 2.50")
}

const most = "[[alert]]\nname = 'most'\nallowance = '80%'"

func TestEachPlanOfAMonthHasItsShareOfItsAllowance(t *testing.T) {
	r := newRig(t, most)
	r.bill("a", "grows", -24*60, 24)
	r.expect("most:grows:20260301T000000Z:small=29032259 acme 24 0.00") // 9 days of 31
	r.bill("a", "grows", 0, 567)
	r.expect()
	r.bill("a", "grows", 1, 1)
	r.expect("most:grows:20260301T000000Z:large=709677420 acme 568 0.00")
}

func TestTwoOwnersWithEqualAllowancesEachGetAnAlert(t *testing.T) {
	r := newRig(t, most+`
[[customer]]
id = "birch"
devices = [{ match = "d", tariff = "small", from = 2026-03-01, until = 2026-03-10 }]
[[customer]]
id = "cedar"
devices = [{ match = "d", tariff = "small", from = 2026-03-10, until = 2026-03-19 }]`)
	r.bill("a", "d", -24*60, 24)
	r.bill("a", "d", 0, 25)
	r.expect("most:d:20260301T000000Z:small=29032259 birch 24 0.00", "most:d:20260301T000000Z:small=29032259:2 cedar 25 0.00")
}

func TestAPoolHasTheSharesOfDevicesThatWereNotHeard(t *testing.T) {
	r := newRig(t, most+`
[[customer]]
id = "birch"
devices = [{ match = "van", tariff = "fleet" }, { match = "idle", tariff = "fleet" }]`)
	r.bill("a", "van", 0, 159)
	r.expect()
	r.bill("a", "van", 1, 1)
	r.expect("most:pool=birch,fleet:20260301T000000Z:fleet=200000000 birch 160 0.00")
}

func TestAPoolThatGrowsFiresAgainOnceItHasBeenUnderTheLine(t *testing.T) {
	r := newRig(t, most)
	r.bill("a", "truck-1", 0, 90)
	r.expect("most:pool=acme,fleet:20260301T000000Z:fleet=100000000 acme 90 0.00")
	r.bill("a", "truck-2", 0, 90)
	r.expect()
	r.bill("a", "truck-3", 0, 1)
	r.expect()
	r.bill("a", "truck-3", 1, 59)
	r.expect("most:pool=acme,fleet:20260301T000000Z:fleet=300000000 acme 240 0.00")
}

const big = "[[alert]]\nname = 'big'\nper = 'hour'\nbytes = '100MB'"

func TestWindowsThatWaitForEvidenceCountOnlyAfterIt(t *testing.T) {
	r := newRig(t, big)
	r.waiting = []books.Span{{Device: "cam-1", From: start.UnixMilli(), To: start.Add(time.Minute).UnixMilli()}}
	r.bill("a", "cam-1", 0, 60)
	r.bill("b", "cam-1", 0, 60)
	r.bill("a", "cam-1", 60, 100)
	r.expect("big:cam-1:20260310T110000Z acme 100 0.00")
	r.waiting = nil // The evidence shows two heartbeats, so no adjustment follows.
	r.expect("big:cam-1:20260310T100000Z acme 120 0.00")
}

func TestALateEntryRaisesNoAlertThatTheListHasDropped(t *testing.T) {
	r := newRig(t, big)
	r.bill("a", "cam-1", 0, 100)
	r.expect("big:cam-1:20260310T100000Z acme 100 0.00")
	require.NoError(t, r.List.Prune(time.Now().AddDate(0, 0, 91)))
	var err error
	r.List, err = alertlist.Open(r.DB)
	require.NoError(t, err)
	r.restart()
	r.bill("b", "cam-2", 1, 1)
	r.bill("b", "cam-2", 60, 100)
	r.expect("big:cam-2:20260310T110000Z acme 100 0.00")
}

func TestADeviceThatLeavesARuleIsNotSilentUnderIt(t *testing.T) {
	r := newRig(t, "[[alert]]\nname = 'quiet'\ncustomers = ['acme']\nsilent = '15m'")
	for _, device := range []string{"cam-1", "sold-off", "sold-on"} {
		r.bill("a", device, 0, 1)
	}
	r.expect()
	r.bill("a", "sold-on", 10, 1)
	r.fleet.Marks["a"] = start.Add(time.Hour)
	r.expect("quiet:cam-1:20260310T100100Z acme 0 0.00")
}

func TestSilenceIsJudgedByTheLastGatewayWhileThatListens(t *testing.T) {
	r := newRig(t, "[[alert]]\nname = 'quiet'\nsilent = '15m'")
	reach := func(gateway string, minute int) {
		r.fleet.Marks[gateway] = start.Add(time.Duration(minute) * time.Minute)
	}
	r.bill("a", "cam-1", 0, 0)
	r.bill("a", "roams", 0, 1)
	r.expect()
	r.bill("b", "roams", 5, 1)
	r.expect()
	r.restart()
	r.expect()
	reach("a", 15)
	r.fleet.Marks["b"] = time.Time{}
	r.expect()
	reach("a", 16)
	r.expect("quiet:cam-1:20260310T100100Z acme 0 0.00")

	reach("b", 600)
	r.expect()
	reach("b", 615)
	r.expect("quiet:roams:20260310T100600Z  0 0.00")
	r.restart()
	r.expect()
}

func TestEachOwnerWhoCrossesALineGetsAnAlert(t *testing.T) {
	r := newRig(t, `[[alert]]
name = "heavy"
per = "month"
bytes = "120MB"
[[customer]]
id = "birch"
devices = [{ match = "sold-*", from = 2026-03-10T10:05:00 }]`)
	r.bill("a", "sold-1", 0, 130)
	r.bill("a", "sold-2", 0, 110)
	r.expect("heavy:sold-1:20260301T000000Z acme 130 0.30")
	r.bill("a", "sold-1", 5, 150)
	r.bill("a", "sold-2", 5, 150)
	r.expect("heavy:sold-1:20260301T000000Z:2 birch 150 0.50", "heavy:sold-2:20260301T000000Z birch 150 0.50")
	r.restart()
	r.bill("a", "sold-1", 6, 1)
	r.expect()
}
