package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/testing/testenv"
)

const consoleCatalog = `time_zone = "Asia/Shanghai"
default_tariff = "standard"
[[tariff]]
name = "standard"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[tariff]]
name = "fleet"
currency = "CNY"
per = "month"
pool = "per_device"
fee = "8.00"
tiers = [{ above = "5GB", price_per_mb = "0.002" }]
[[tariff]]
name = "kiosk"
currency = "CNY"
per = "month"
fee = "15.00"
tiers = [{ above = "2GB", price_per_mb = "0.005" }]
[[customer]]
id = "cold"
name = "Cold Chain"
devices = [{ match = "truck-*", tariff = "fleet" }]
[[customer]]
id = "harbour"
name = "Harbour Cameras"
devices = [{ match = "cam-*" }]
[[customer]]
id = "metro"
name = "Metro Kiosks"
devices = [{ match = "kiosk-*", tariff = "kiosk" }]
[[customer]]
id = "idle"
name = "=Orchard <b>Sensors</b>"
[[alert]]
name = "over-budget"
customers = ["harbour"]
per = "month"
amount = "100.00"
`

// marchInShanghai is when March 2025 begins there.
var marchInShanghai = time.Date(2025, 2, 28, 16, 0, 0, 0, time.UTC)

// usageLog gathers the entries that a puppet will send.
type usageLog struct {
	*puppet
	entries []billing.Entry
}

func (l *usageLog) bill(device string, start time.Time, bytes uint64) *billing.Entry {
	e := l.puppet.entries(device, 1)[0]
	e.ID.Seq += uint64(len(l.entries))
	e.Window.Start, e.Up, e.Stamps = start.UnixMilli(), bytes, billing.Stamps{First: start.UnixMilli(), Last: start.UnixMilli()}
	e.Amount, e.Billable = e.Tariff.Price(bytes)
	l.entries = append(l.entries, e)
	return &l.entries[len(l.entries)-1]
}

// sendConsoleUsage has one gateway that is up to date, and one that has been behind since 30 March.
func sendConsoleUsage(t *testing.T, central *testenv.Server) (upToDate *puppet) {
	depot, pier := &usageLog{puppet: newPuppet(t, central.NATS, "gw-depot")}, &usageLog{puppet: newPuppet(t, central.NATS, "gw-pier")}
	depot.next.Mark, pier.next.Mark = time.Now(), marchInShanghai.AddDate(0, 0, 29)
	depot.next.Window = time.Hour // So it does not fall behind during the test.
	random := rand.New(rand.NewPCG(1, 2))
	for day := range 31 {
		noon, busy := marchInShanghai.AddDate(0, 0, day).Add(12*time.Hour), uint64(3)
		if noon.Weekday() == time.Saturday || noon.Weekday() == time.Sunday {
			busy = 2
		}
		for i := range 120 {
			depot.bill(fmt.Sprintf("truck-%03d", i), noon, busy*(15+random.Uint64N(uint64(50+day)))*mb)
		}
		for i := range 3 {
			depot.bill(fmt.Sprint("kiosk-", i), noon, uint64(40+20*i)*mb)
		}
	}
	// cam-7 has a minute on each side of the month's end, and then an hour with two charges of half a cent and one adjustment.
	pier.bill("cam-7", marchInShanghai.Add(-time.Minute), 300*mb)
	pier.bill("cam-7", marchInShanghai, 100_500_000)
	for minute := range 60 {
		pier.bill("cam-7", marchInShanghai.Add(9*time.Hour+time.Duration(minute)*time.Minute), (20+random.Uint64N(70))*mb)
	}
	pier.bill("cam-7", marchInShanghai.Add(10*time.Hour), 100_500_000)
	pier.bill("cam-7", marchInShanghai.Add(10*time.Hour+time.Minute), 90*mb)
	late := pier.bill("cam-7", marchInShanghai.Add(10*time.Hour+time.Minute), 60*mb)
	late.Kind, late.Billable, late.Amount = billing.Adjustment, 50*mb, 500_000_000
	depot.bill("cam-7", marchInShanghai.AddDate(0, 0, 9), 9000*mb)
	depot.bill("sim-abcdef-0", marchInShanghai, 5000*mb)
	depot.send(depot.entries)
	pier.send(pier.entries)
	return depot.puppet
}

// TestTheConsole runs over TLS, with a token, and with ClickHouse behind central.
func TestTheConsole(t *testing.T) {
	t.Parallel()
	b, ca, token := testenv.StartBrowser(t), testenv.NewCA(t), testenv.WriteFile(t, "token", "s3cret")
	central := testenv.NewCentral(t, append(ca.Issue("central", year).Flags("api"), "--api-token-file", token, "--clickhouse-url", testenv.StartClickHouse(t).HTTPURL)...)
	central.Launch()
	central.AwaitLog("central started")
	calling := func(args ...string) []string {
		return slices.Concat(args, []string{"--addr", central.GRPC, "--tls-ca", ca.Cert, "--token-file", token})
	}
	testenv.Until(t, "central is running", func() bool { return strings.Contains(testenv.Try(t, calling("status")...).Stdout, "RUNNING") })
	today := &usageLog{puppet: sendConsoleUsage(t, central)}
	site := "https://" + central.HTTP + "/"
	signIn(b, site, "s3cret")

	t.Log("without a catalog, the total is the statement's")
	var stated decimal.Decimal
	for _, line := range testenv.Rows[struct{ Amount decimal.Decimal }](t, calling("statement", "--month", "2025-03")...) {
		stated = stated.Add(line.Amount)
	}
	b.Open(site + "?month=2025-03")
	b.Await("#month-total", "CNY")
	require.Equal(t, stated.StringFixed(2)+" CNY", strings.ReplaceAll(b.Text("#month-total"), ",", ""))
	require.Contains(t, b.Text(".standing"), "incomplete Waiting for gateway gw-pier.")
	b.Open(site + "?month=2025-02")
	b.Await(".standing", "This leaves out 1 simulated device.")
	require.Equal(t, "2.01 CNY", b.Text("#month-total"))
	look(t, b, "console-statement")

	t.Log("with one, it is the invoices', in the catalog's zone")
	testenv.Run(t, calling("catalog", "apply", testenv.WriteFile(t, "catalog.toml", consoleCatalog))...)
	testenv.Run(t, calling("credit", "--device", "cam-7", "--from", "2025-03-10T00:00:00+08:00", "--to", "2025-03-11T00:00:00+08:00", "--reason", "firmware loop")...)
	testenv.Run(t, calling("invoice", "--month", "2025-02", "--close")...)
	var invoiced decimal.Decimal
	for _, invoice := range testenv.Rows[struct{ Total decimal.Decimal }](t, calling("invoice", "--month", "2025-03")...) {
		invoiced = invoiced.Add(invoice.Total)
	}
	b.Open(site + "?month=2025-03")
	b.Await("#customers", "Cold Chain")
	require.Equal(t, invoiced.StringFixed(2)+" CNY", strings.ReplaceAll(b.Text("#month-total"), ",", ""))
	require.Contains(t, b.Text("footer"), "Times are in Asia/Shanghai")
	look(t, b, "console")

	t.Log("customers are measured against their allowance or pool")
	b.Follow("#top a[href^=customers]")
	require.Regexp(t, `Cold Chain \d+% of the 600 GB pool on fleet 120 .* Metro Kiosks 124% of 2 GB on kiosk, for the busiest of 3 devices · over 3 5.58 GB 47.40 CNY`, b.Text("#customers"))
	require.Contains(t, download(b, "customers"), "\nidle,'=Orchard <b>Sensors</b>,")
	look(t, b, "console-customers")
	b.Follow("a[href*='id=cold']")
	b.Await("#invoice", "Fee 120 × 8.00 fleet 120 960.00 CNY")
	require.Equal(t, 1+120, strings.Count(download(b, "devices"), "\n"), "the file has the rows of every page")
	b.Follow("a[rel=next]")
	b.AwaitText("101–120 of 120")
	look(t, b, "console-pool")

	t.Log("a search finds a customer, whose invoices lie on both sides of the month's end")
	search(b, site, "harb")
	b.Follow("#customers a")
	b.Await("#invoices", "2025-02 2025-02-0001 closed 2.00 CNY")
	b.Follow("#invoices a[href$='2025-03']")
	require.Equal(t, "0.51 CNY", b.Text("#month-total"))
	b.Await("#credits", "firmware loop")
	look(t, b, "console-customer")

	t.Log("the date picker reaches a day's charges, which add up")
	b.Follow("#devices a")
	b.Eval("document.querySelector('[name=day]').value = '2025-03-01'")
	b.Follow(".picker button")
	require.Equal(t, "0.51 CNY", b.Text("#day-total"))
	require.Equal(t, "2025-03-01 10:01:00 0.50 CNY 2025-03-01 10:00:00 0.005 CNY 2025-03-01 00:00:00 0.005 CNY", b.Text("#charged td:is(:first-child, :last-child)"))
	require.Contains(t, download(b, "charged"), ",gw-pier,cam-7,2025-03-01T02:01:00Z,2025-03-01T02:02:00Z,adjustment,60000000,0,50000000,1,0.50,CNY,")
	b.Await("#months", "March 2025")
	look(t, b, "console-device")
	b.Follow("#minutes a.charged:last-of-type")
	require.Regexp(t, `Bill gw-pier .* 0.00 CNY Adjustment gw-pier .* 0.50 CNY`, b.Text("#entries"))
	require.Equal(t, "0.50 CNY", b.Text("#window-total"))
	b.Follow("h1 a")
	b.Follow("a[aria-label='The day before']")
	require.Equal(t, "2.00 CNY", b.Text("#day-total"))
	b.Open(site + "device?id=cam-7&day=2025-03-10")
	b.Follow("#charged a")
	require.Regexp(t, `Bill gw-depot .* 89.00 CNY Credit firmware loop central .* −89.00 CNY`, b.Text("#entries"))
	b.Open(site + "devices?month=2025-03&q=KIOSK-2")
	require.Equal(t, "kiosk-2 Metro Kiosks kiosk 124% of 2 GB · over 2.48 GB 17.40 CNY", b.Text("#devices tbody"))
	look(t, b, "console-devices")

	t.Log("the gateway that is behind comes first")
	b.Follow("nav a[href$=gateways]")
	require.Regexp(t, `^gw-pier behind since 2025-03-30 00:00:00 .* none the newest is 1`, b.Text("#gateways tbody tr:first-child"))
	look(t, b, "console-gateways")

	t.Log("an alert leads to its customer")
	testenv.AvoidMidnight(t, "Asia/Shanghai")
	today.bill("cam-9", time.Now().Truncate(time.Minute), 20_100*mb)
	today.send(today.entries)
	b.Follow("nav a[href$=alerts]")
	b.Await("#alerts", "over-budget harbour")
	look(t, b, "console-alerts")
	b.Follow("#alerts a")
	b.Await("#latest-alerts", "200.00 CNY, over 100.00 a month")
}
