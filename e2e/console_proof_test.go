package e2e

import (
	"net/url"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

const proofCatalog = `time_zone = "UTC"
default_tariff = "standard"
[[tariff]]
name = "standard"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[tariff]]
name = "monthly"
currency = "CNY"
per = "month"
tiers = [{ above = "1GB", price_per_mb = "0.005" }]
[[tariff]]
name = "proven"
currency = "CNY"
per = "month"
evidence = "central"
tiers = [{ above = "1GB", price_per_mb = "0.005" }]
[[customer]]
id = "mg"
name = "Müller GmbH"
devices = [{ match = "kiosk-*", tariff = "monthly" }, { match = "meter-*", tariff = "proven" }, { match = "truck" }, { match = "cam-*" }, { match = "spare-1" }]
[[alert]]
name = "runaway"
devices = ["cam-*"]
per = "day"
amount = "2.00"
`

func (r *road) applyProofCatalog() {
	r.apply(0, "applied version 1", proofCatalog)
	type member struct {
		Catalog int `json:"catalog_version"`
	}
	testenv.Until(r.t, "both gateways have the catalog", func() bool {
		return slices.Equal(testenv.Rows[member](r.t, "fleet", "--addr", r.central.GRPC), []member{{1}, {1}})
	})
}

// The gateway is gone before central has the entry, so central cannot have asked it.
func TestATariffsEvidenceTravelsWithItsEntries(t *testing.T) {
	t.Parallel()
	r, unsent := newRoad(t, testenv.NewCentral(t)), filepath.Join(t.TempDir(), "unsent")
	r.applyProofCatalog()
	r.central.Stop()
	testenv.Connect(t, r.a.Broker).Beat("meter-1", 5)
	r.a.AwaitBytes(5)
	testenv.Run(t, "export", "--addr", r.a.GRPC, "--out", unsent)
	r.a.Kill()
	r.central.Start()
	r.expect(0, "imported 1 entries", "central", "import", unsent)
	require.Contains(t, r.expect(0, "", "explain", "gw-a.1.1"), "billed at its own timestamp")
}

// TestTheConsoleProvesACharge runs with ClickHouse behind central.
func TestTheConsoleProvesACharge(t *testing.T) {
	t.Parallel()
	b, r := testenv.StartBrowser(t), newRoad(t, testenv.NewCentral(t, "--clickhouse-url", testenv.StartClickHouse(t).HTTPURL))
	site, day := "http://"+r.central.HTTP+"/", monthsAgo(1).Add(24*time.Hour)
	openWindow := func(device string, start time.Duration) {
		b.Open(site + "window?device=" + device + "&start=" + day.Add(start).Format(time.RFC3339))
	}
	find := func(text string) {
		b.Eval("document.querySelector('[type=search]').focus(), window.left = true")
		b.Type(text + testenv.Enter)
		testenv.Until(t, "the search has led on", func() bool { return b.Eval("!window.left") == "true" })
	}
	r.applyProofCatalog()
	r.pass(r.a, 240, report{3100, 240})
	r.pass(r.b, 280, report{3100, 240}, report{3600, 40})
	devices := testenv.Connect(t, r.a.Broker)
	for device, bytes := range map[string]uint64{"kiosk-1": 7 * mb, "meter-1": 9 * mb, "cam-7": 350 * mb} {
		devices.Send(device, testenv.Heartbeat(device, day.Add(9*time.Hour), bytes))
	}
	testenv.Connect(t, r.b.Broker).Send("pump-9", `{"device_id":"pump-9","timestamp":1,"up_bytes":-1,"down_bytes":0}`)
	r.a.AwaitBytes(606 * mb)
	awaitConfirmed(r.a)
	r.awaitOverlaps("settled [] 240")

	t.Log("a window that roamed and was credited has each heartbeat once, and they sum to it")
	r.expect(0, "", "credit", "--device", "truck", "--from", day.Format(time.RFC3339), "--to", day.Add(time.Hour).Format(time.RFC3339), "--reason", "goodwill")
	openWindow("truck", 3*time.Second)
	b.Await("#entries", "goodwill")
	b.Await("#heartbeats", "withdrawn")
	require.Equal(t, "gw-a billed at its own timestamp 240,000,000 gw-b withdrawn a copy of the one that gw-a billed 0 gw-b billed at its own timestamp 40,000,000",
		b.Text("#heartbeats td:is(:has(.note), :last-child)"))
	require.Equal(t, "280,000,000 bytes in all", b.Text("#heartbeats-total"))
	require.Contains(t, b.Text(".tiles"), "280,000,000 bytes")
	require.Empty(t, b.Text(".lacking"))
	look(t, b, "proof-roamed")
	require.Regexp(t, `240000000 +gw-a\n`, r.expect(0, "", "explain", "gw-b.1.1"))

	t.Log("an alert names its threshold, and leads to its usage")
	b.Follow("nav a[href$=alerts]")
	b.Await("#alerts", "runaway cam-7 2.50 CNY, over 2.00 a day "+day.Format(time.DateOnly))
	look(t, b, "proof-alerts")
	b.Follow("#alerts a")
	require.Equal(t, "2.50 CNY", b.Text("#day-total"))
	require.Contains(t, b.Text("#minutes"), "09:00:01")

	t.Log("a search keeps the month, and finds what has a name or an id")
	r.totals(r.month)
	r.expect(0, "", "invoice", "--month", r.month, "--close")
	find("muller")
	b.Await("h1", day.Format("January 2006"))
	b.Await("#customers", "Müller GmbH")
	find("KIOSK")
	b.Await("#devices", "kiosk-1 Müller GmbH monthly")
	find("spare")
	b.Await("#idle", "spare-1")
	b.Follow("#idle a")
	b.AwaitText("Belongs to Müller GmbH")
	find("gw-b.1.1")
	b.Await("#heartbeats", "withdrawn")
	find("KIOSK")
	b.Await("h1", day.Format("January 2006"))
	b.Open(site)
	find("cam")
	b.Await("#idle", "cam-7")
	find("pump")
	b.Await("#rejected", "pump-9 gw-b up_bytes")
	look(t, b, "proof-rejected")
	find(r.month + "-0001")
	b.Await("#invoices", "Müller GmbH "+r.month+" "+r.month+"-0001")
	look(t, b, "proof-invoices")
	b.Follow("#invoices a[href^=invoice]")
	b.AwaitText(r.month + "-0001")
	b.Open("http://" + r.b.HTTP)
	find("PUMP")
	b.Await("#rejected", "pump-9")
	find("gw-b.1.1")
	b.Await("#heartbeats-total", "280,000,000")
	b.Open(site + "search?q=" + url.QueryEscape("<b>no.1.1"))
	b.AwaitText("Nothing matches")

	t.Log("with its gateway off, a window has its heartbeats if its tariff asks for that, or else the cause")
	r.a.Stop()
	openWindow("meter-1", 9*time.Hour)
	require.Equal(t, "gw-a billed at its own timestamp", b.Text("#heartbeats td:has(.note)"))
	require.Empty(t, b.Text(".lacking"))
	openWindow("kiosk-1", 9*time.Hour)
	b.Await(".lacking", "gateway gw-a is offline")
	require.NotContains(t, b.Text("body"), "no longer kept")
	require.Equal(t, "7,000,000 bytes in all", b.Text("#heartbeats-total"))
	look(t, b, "proof-offline")
	r.expect(0, "retired", "fleet", "retire", "gw-a")
	b.Await(".lacking", "gateway gw-a is retired")
}
