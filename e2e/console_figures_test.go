package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/testing/testenv"
)

const figuresCatalog = `time_zone = "UTC"
default_tariff = "camera"
[[tariff]]
name = "camera"
currency = "JPY"
tiers = [{ above = "10MB", price_per_mb = "0" }, { above = "300MB", price_per_mb = "5" }]
[[tariff]]
name = "kiosk"
currency = "EUR"
per = "month"
fee = "3.10"
tiers = [{ above = "2GB", price_per_mb = "0.005" }, { above = "10GB", price_per_gb = "2", increment = "1GB" }]
[[tariff]]
name = "fleet"
currency = "EUR"
per = "month"
pool = "fixed"
tiers = [{ above = "1GB", price_per_mb = "0.01" }]
[[tariff]]
name = "sensor"
currency = "EUR"
per = "month"
tiers = [{ above = "50MB", price_per_mb = "0.1" }]
[[customer]]
id = "metro"
name = "Metro Kiosks"
devices = [{ match = "kiosk-*", tariff = "kiosk" }, { match = "booth", tariff = "kiosk", from = 2025-03-22 }]
[[customer]]
id = "cold"
name = "Cold Chain"
devices = [{ match = "truck-*", tariff = "fleet" }, { match = "cam-cold" }]
[[customer]]
id = "harbour"
name = "Harbour Cameras"
devices = [{ match = "cam-*" }]
[[customer]]
id = "orchard"
name = "Orchard"
devices = [{ match = "probe", tariff = "sensor" }]
`

func TestTheConsoleLeadsFromEachFigureToItsProof(t *testing.T) {
	t.Parallel()
	b, central := testenv.StartBrowser(t), testenv.NewCentral(t).Start()
	run := func(args ...string) { testenv.Run(t, append(args, "--addr", central.GRPC)...) }
	site, gateway := "http://"+central.HTTP+"/", &usageLog{puppet: newPuppet(t, central.NATS, "gw")}
	gateway.next.Mark, gateway.next.Window = time.Now(), time.Hour
	march := func(day int) time.Time { return puppetMonth.AddDate(0, 0, day-1) }
	send := func() {
		gateway.send(gateway.entries)
		gateway.entries = nil
	}
	run("catalog", "apply", testenv.WriteFile(t, "catalog.toml", figuresCatalog))
	gateway.bill("kiosk-1", march(5), 3000*mb)
	gateway.bill("kiosk-1", march(6), 230*mb)
	// Under the catalog's monthly tariff a window costs nothing, so its credit makes no entry.
	looping := gateway.bill("kiosk-1", march(7), 700*mb)
	looping.Tariff, looping.Amount, looping.Billable = &billing.Tariff{Name: "kiosk", Currency: "EUR", Tiers: []billing.Tier{{}}}, 0, 0
	gateway.bill("kiosk-2", march(5), 2400*mb)
	gateway.bill("cam-1", march(5), 500*mb)
	gateway.bill("cam-cold", march(5), 301*mb)
	for i := range 120 {
		gateway.bill(fmt.Sprint("truck-", i), march(5), 10*mb)
	}
	send()
	run("credit", "--device", "kiosk-1", "--from", "2025-03-07T00:00:00Z", "--to", "2025-03-08T00:00:00Z", "--reason", "firmware loop")

	t.Log("a monthly charge has its arithmetic, for a device and for a pool")
	b.Open(site + "device?id=kiosk-1&day=2025-03-07")
	require.Equal(t, "9.25 EUR", b.Text(".owed"))
	require.Equal(t, "Fee 1 month × 3.10 3.10 EUR The first 2,000 MB free: 2,000 MB used, 0 MB left 0.00 EUR "+
		"Above 2,000 MB 1,230 MB × 0.005 EUR per MB 6.15 EUR "+
		"Above 10,000 MB 0 MB × 0.002 EUR per MB rounded up to a multiple of 1,000 MB 0.00 EUR", b.Text("#working-1 tbody"))
	require.Equal(t, "Total 9.25 EUR", b.Text("#working-1-total"))
	look(t, b, "figures-device")

	t.Log("its credit shows on the device and on the window, though no entry has it")
	require.Contains(t, b.Text("#credits"), "firmware loop")
	require.Contains(t, b.Text("#charged"), "credit firmware loop")
	b.Follow("#charged a")
	require.NotContains(t, b.Text("#entries"), "Credit")
	require.Contains(t, b.Text("#credits"), "firmware loop")
	b.Open(site + "window?device=kiosk-1&start=2025-03-06T00:00:00Z")
	require.NotContains(t, b.Text("main"), "firmware loop")
	b.Open(site + "device?id=truck-3&day=2025-03-05")
	b.Follow("a[href$='#pools']")
	require.Contains(t, b.Text("#pool-1"), "Above 1,000 MB 200 MB × 0.01 EUR per MB 2.00 EUR")

	t.Log("an allowance shows before any usage, however the device is assigned")
	for page, left := range map[string]string{
		"device?id=booth&day=2025-03-25":     "The first 645.161291 MB free: 0 MB used, 645.161291 MB left 10/31 days × 2,000 MB",
		"device?id=kiosk-new":                "2 GB left, then 0.005 EUR per MB",
		"device?id=truck-new&day=2025-04-01": "0% of the 1 GB pool on fleet 1 GB left",
		"customer?id=cold&month=2025-04":     "0% of the 1 GB pool on fleet 1 GB left",
		"customer?id=orchard":                "0% of 50 MB on sensor 50 MB left, then 0.10 EUR per MB",
	} {
		b.Open(site + page)
		require.Contains(t, b.Text("main"), left, page)
	}

	t.Log("the chart's allowance ends where the first price starts")
	b.Open(site + "device?id=cam-1&day=2025-03-05")
	require.Equal(t, "300 MB allowance", b.Text("#minutes .key.limit"))

	t.Log("traffic is not said to come from silent devices, though they have contracts")
	b.Open(site + "?month=2025-03")
	require.Contains(t, b.Text(".tiles"), "from 124 devices")
	b.Open(site + "customer?id=metro&month=2025-03")
	require.Contains(t, b.Text(".tiles"), "from 2 devices")

	t.Log("customers are ranked within each currency")
	b.Open(site + "customers?month=2025-03")
	require.Equal(t, "Metro Kiosks 15.35 EUR Cold Chain 2.00 EUR Harbour Cameras 1,000 JPY Cold Chain 5 JPY Orchard –", b.Text("#customers td:is(:first-child, :last-child)"))

	t.Log("a credit that is given after closing shows too")
	run("invoice", "--month", "2025-03", "--close")
	run("credit", "--device", "kiosk-2", "--from", "2025-03-05T00:00:00Z", "--to", "2025-03-06T00:00:00Z", "--reason", "stolen SIM")
	for _, page := range []string{"window?device=kiosk-2&start=2025-03-05T00:00:00Z", "device?id=kiosk-2&day=2025-03-31", "customer?id=metro&month=2025-03"} {
		b.Open(site + page)
		b.Await("#credits", "stolen SIM")
	}
	b.Await("#credits", "firmware loop kiosk-2 2025-03-05 00:00:00 2025-03-06 00:00:00 stolen SIM Not on the closed invoice.")
	look(t, b, "figures-customer")

	t.Log("a carried line leads to its devices, late usage and credits, before and after its own month closes")
	gateway.bill("kiosk-1", march(9), 1000*mb)
	gateway.bill("truck-1", march(9), 50*mb)
	send()
	followCarried := func() {
		b.Open(site + "customer?id=metro&month=2025-04")
		b.Await("#invoice", "Carried over from 2025-03 a change to the 15.35 invoiced kiosk 2 −1.4 GB 3.00 EUR")
		b.Follow("#invoice a")
		require.Equal(t, "kiosk-1 kiosk 1 GB 3.23 GB → 4.23 GB 5.00 EUR 9.25 → 14.25 kiosk-2 kiosk −2.4 GB 2.4 GB → 0 B −2.00 EUR 5.10 → 3.10", b.Text("#changes tbody"))
		require.Equal(t, "Total 3.00 EUR", b.Text("#changes-total"))
		require.Equal(t, "kiosk-1 2025-03-09 1 GB", b.Text("#late tbody"))
		require.Regexp(t, "^kiosk-2 .* stolen SIM$", b.Text("#credits tbody"))
	}
	followCarried()
	look(t, b, "figures-carried")
	run("invoice", "--month", "2025-04", "--close")
	gateway.bill("kiosk-3", march(10), 5*mb)
	send()
	followCarried()
	b.Open(site + "carried?customer=metro&month=2025-05&from=2025-03")
	require.Regexp(t, "^kiosk-3 kiosk 5 MB .* 0.00 → 3.10$", b.Text("#changes tbody"), "a later invoice has only what came later")
	b.Open(site + "carried?customer=cold&month=2025-04&from=2025-03")
	require.Equal(t, "truck-1 pooled fleet 50 MB 10 MB → 60 MB 0.00 EUR The pool fleet 0.50 EUR", b.Text("#changes tbody"))

	t.Log("each number leads to a page of its own, with every device")
	run("invoice", "--month", "2025-03", "--reissue", "--reason", "late usage")
	b.Open(site + "customer?id=cold&month=2025-03")
	b.Await("#invoices", "2025-03 2025-03-0001 cancelled 2.00 EUR 2025-03 2025-03-0002 closed 5 JPY "+
		"2025-03 2025-03-0005 credit note cancels 2025-03-0001 −2.00 EUR 2025-03 2025-03-0006 closed 2.50 EUR")
	require.Equal(t, "Invoice 2025-03-0006 › Invoice 2025-03-0002 ›", b.Text("#print"))
	b.Follow("#print a")
	require.Equal(t, "Invoice 2025-03-0006", b.Text("h1"))
	require.Equal(t, 120, strings.Count(b.Text(".annex"), "truck-"))
	require.Equal(t, "rgb(236, 238, 240)", b.Eval("getComputedStyle(document.body).backgroundColor"), "the page has its own style")
	b.Open(site + "invoice?number=2025-03-0005")
	require.Equal(t, "Credit note 2025-03-0005", b.Text("h1"))
	b.Open(site + "customer?id=metro&month=2025-05")
	b.Follow("#print a")
	require.Equal(t, "Invoice (draft)", b.Text("h1"))
	for _, page := range []string{"invoice?number=2025-03-0099", "invoice?number=x", "invoice", "carried?customer=harbour&month=2025-04", "carried?customer=metro&month=2025-03&from=2025-04"} {
		response, err := http.Get(site + page)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusNotFound, response.StatusCode, page)
	}
}
