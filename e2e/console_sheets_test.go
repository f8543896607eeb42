package e2e

import (
	"encoding/csv"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

const sheetsCatalog = `time_zone = "Asia/Shanghai"
default_tariff = "sim"
[[tariff]]
name = "sim"
currency = "CNY"
per = "month"
fee = "4.00"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[tariff]]
name = "abroad"
currency = "EUR"
per = "month"
fee = "3.50"
tiers = [{ above = "1GB", price_per_mb = "0.01" }]
[[customer]]
id = "0042"
name = "冷链物流"
devices = [{ match = "8986*" }, { match = "007", tariff = "abroad" }]
[[customer]]
id = "港口/东"
devices = [{ match = "cam-*" }]
`

// iccids differ only in digits that a spreadsheet's numbers lack.
var iccids = []string{"89860123456789012341", "89860123456789012342", "89860123456789012343"}

const byteOrderMark = "\uFEFF"

// savedFile is a download as a browser would save it.
type savedFile struct{ name, text string }

// save follows a table's link. With SCREENSHOTS set, it keeps the file in that folder.
func save(t *testing.T, b *testenv.Browser, table string) savedFile {
	t.Helper()
	resp, err := http.Get(b.Eval(fmt.Sprintf(`[...document.querySelectorAll('a[download]')].find(a => new URL(a.href).searchParams.get('csv') == %q).href`, table)))
	require.NoError(t, err)
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	_, params, err := mime.ParseMediaType(resp.Header.Get("Content-Disposition"))
	require.NoError(t, err)
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		require.NoError(t, os.WriteFile(filepath.Join(dir, params["filename"]), text, 0o600))
	}
	return savedFile{params["filename"], string(text)}
}

func (f savedFile) column(t *testing.T, name string) (cells []string) {
	t.Helper()
	text, isMarked := strings.CutPrefix(f.text, byteOrderMark)
	require.True(t, isMarked, "%s has a byte-order mark", f.name)
	rows, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	require.NoError(t, err)
	for _, row := range rows[1:] {
		cells = append(cells, row[slices.Index(rows[0], name)])
	}
	return cells
}

// sums adds up some columns for each currency, as a spreadsheet would.
func (f savedFile) sums(t *testing.T, columns ...string) string {
	t.Helper()
	sums, currencies := map[string]decimal.Decimal{}, f.column(t, "currency")
	for _, name := range columns {
		for i, cell := range f.column(t, name) {
			sums[currencies[i]] = sums[currencies[i]].Add(decimal.RequireFromString(cell))
		}
	}
	return fmt.Sprint(sums)
}

func TestDownloadsAddUpAndPagesSayWhatTheyLack(t *testing.T) {
	t.Parallel()
	b, o := testenv.StartBrowser(t), newOffice(t, testenv.NewCentral(t))
	site, noon := "http://"+o.central.HTTP+"/", marchInShanghai.Add(36*time.Hour)
	depot, pier := o.gateway, newPuppet(t, o.central.NATS, "gw-pier")
	depot.next.Window, pier.next.Mark = time.Hour, marchInShanghai.AddDate(0, 0, 29)
	bill := func(gateway *puppet, start time.Time, devices ...string) {
		log := &usageLog{puppet: gateway}
		for _, device := range devices {
			log.bill(device, start, 150*mb)
		}
		log.send(log.entries)
	}
	printed := func(args ...string) string { return o.expect(0, "", append(args, "--format", "excel")...) }
	bill(depot, noon.AddDate(0, 0, -7), "cam-1")
	bill(depot, noon, append(iccids, "007")...)
	bill(pier, noon, "cam-2")

	t.Log("a closed statement says what came late, and downloads as the command prints it")
	o.expect(0, "", "statement", "--month", "2025-02", "--tz", "Asia/Shanghai", "--close")
	b.Open(site + "devices?month=2025-02")
	b.Await("#devices", "cam-1")
	require.Empty(t, b.Text(".caveat"))
	bill(depot, noon.AddDate(0, 0, -6), "cam-1")
	b.Await(".caveat", "February 2025 closed without some late usage or other changes. Carried over to a later statement: 0.50 CNY.")
	require.Equal(t, savedFile{"central-devices-2025-02.csv", printed("statement", "--month", "2025-02")}, save(t, b, "devices"))

	t.Log("a device's page names its gateway that is behind, in the months that lack something")
	o.apply(0, "applied version 1", sheetsCatalog)
	b.Open(site + "device?id=cam-2&day=2025-03-02")
	b.Await(".caveat", "Gateway gw-pier, which has billed this device, is behind: what it has metered since 2025-03-30 00:00:00 is missing.")
	look(t, b, "console-behind")
	for _, whole := range []string{"device?id=cam-2&day=2025-02-02", "device?id=007&day=2025-03-02"} {
		b.Open(site + whole)
		require.Empty(t, b.Text(".caveat"), whole)
	}
	b.Open(site + "device?id=cam-3&day=2025-03-02")
	b.Await(".caveat", "Gateway gw-pier, which may have heard this device, is behind")
	pier.next.Mark, pier.next.Window = time.Now(), time.Hour
	bill(pier, noon.Add(time.Hour), "cam-2")
	completeInvoices(o.central, "2025-03")
	o.expect(0, "", "invoice", "--month", "2025-03", "--close")

	t.Log("a customer's files have the command's columns, keep ids and names, and count each fee once")
	b.Open(site + "customer?id=0042&month=2025-03")
	b.Await("#invoice", "Fee")
	require.Empty(t, b.Text(".caveat"))
	lines, devices := save(t, b, "invoice"), save(t, b, "devices")
	require.Equal(t, savedFile{"0042-invoice-2025-03.csv", printed("invoice", "--month", "2025-03", "--customer", "0042")}, lines)
	require.Equal(t, savedFile{"0042-devices-2025-03.csv", printed("invoice", "--month", "2025-03", "--customer", "0042", "--devices")}, devices)
	require.Equal(t, []string{`="` + iccids[0] + `"`, `="` + iccids[1] + `"`, `="` + iccids[2] + `"`, `="007"`}, devices.column(t, "device_id"))
	require.Equal(t, "冷链物流", devices.column(t, "customer_name")[0])
	require.Equal(t, "map[CNY:13.5 EUR:3.5]", lines.sums(t, "amount"))
	require.Equal(t, "map[CNY:13.5 EUR:3.5]", devices.sums(t, "amount", "fee"))

	t.Log("the customers have a row for each currency")
	b.Open(site + "customers?month=2025-03")
	customers := save(t, b, "customers")
	require.Equal(t, "central-customers-2025-03.csv", customers.name)
	require.Equal(t, []string{"13.50", "6.50", "3.50"}, customers.column(t, "total"))
	require.Equal(t, []string{"CNY", "CNY", "EUR"}, customers.column(t, "currency"))
	b.Follow("#customers tbody tr:nth-child(2) a")
	require.Equal(t, "港口_东-invoice-2025-03.csv", save(t, b, "invoice").name)

	t.Log("a device's files are those of bills and totals")
	b.Open(site + "device?id=007&day=2025-03-02")
	require.Equal(t, savedFile{"007-windows-2025-03-02.csv", printed("bills", "--device", "007")}, save(t, b, "windows"))
	require.Equal(t, savedFile{"007-days-2025-03.csv", printed("totals", "--device", "007", "--by", "device,day")}, save(t, b, "days"))
	require.Equal(t, printed("totals", "--device", "007", "--by", "device,month"), save(t, b, "months").text)
	b.Open(site + "window?device=007&start=2025-03-02T04:00:00Z")
	entries := save(t, b, "entries")
	require.Equal(t, "007-entries-2025-03-02T120000.csv", entries.name)
	require.ElementsMatch(t, strings.Split(printed("bills", "--device", "007"), "\n"), strings.Split(entries.text, "\n"))

	t.Log("each page of a closed month says what of its own was carried over")
	bill(depot, noon.Add(time.Hour), iccids[0], iccids[1], "cam-1")
	const carried = "March 2025 closed without some late usage or other changes. Carried over to April 2025: "
	for _, page := range [][2]string{
		{"?month=2025-03", "7.50 CNY and 450 MB."},
		{"customer?id=0042&month=2025-03", "3.00 CNY and 300 MB."},
		{"device?day=2025-03-02&id=" + iccids[0], "1.50 CNY and 150 MB."},
	} {
		b.Open(site + page[0])
		b.Await(".caveat", carried+page[1])
	}
	look(t, b, "console-late")
	b.Follow(".caveat a")
	b.Await("#changes", iccids[0])
	b.Open(site + "device?day=2025-03-02&id=" + iccids[2])
	require.Empty(t, b.Text(".caveat"))

	t.Log("a gateway says that it lacks central's changes")
	g := testenv.NewGateway(t, "--gateway-id", "gw-real", "--nats-url", o.central.NATS).Start()
	testenv.Connect(t, g.Broker).Beat("cam-9", 150*mb)
	for _, page := range []string{"entry?id=" + g.AwaitBytes(150 * mb)[0].GetId(), "", "devices", "device?id=cam-9"} {
		b.Open("http://" + g.HTTP + "/" + page)
		b.Await(".caveat", "They lack central's changes")
	}
	look(t, b, "gateway-own-bills")
}

func TestACustomerIsWarnedOfMissingUsageWithoutAGatewaysName(t *testing.T) {
	t.Parallel()
	admin := testenv.WriteFile(t, "token", "s3cret")
	central := testenv.NewCentral(t, "--api-token-file", admin)
	central.Launch()
	central.AwaitLog("central started")
	calling := func(args ...string) []string { return append(args, "--addr", central.GRPC, "--token-file", admin) }
	testenv.Until(t, "central is running", func() bool { return strings.Contains(testenv.Try(t, calling("status")...).Stdout, "RUNNING") })
	pier := newPuppet(t, central.NATS, "gw-pier")
	pier.next.Mark = marchInShanghai.AddDate(0, 0, 29)
	pier.send(pier.entries("007", 1))
	testenv.Run(t, calling("catalog", "apply", testenv.WriteFile(t, "catalog.toml", sheetsCatalog))...)
	token := testenv.Rows[struct{ Token string }](t, calling("token", "add", "own", "--customer", "0042")...)[0].Token
	open := func(page string) string {
		status, body := get(t, http.DefaultClient, "http://"+central.HTTP+page, func(r *http.Request) { r.SetBasicAuth("any", token) })
		require.Equal(t, http.StatusOK, status, body)
		require.NotContains(t, body, "gw-pier")
		return body
	}
	const warning = "usage may not have reached us yet"
	require.Contains(t, open("/device?id=007&day=2025-03-01"), warning)
	require.NotContains(t, open("/device?id=007&day=2025-02-01"), warning)
	require.Contains(t, open("/device?id=007&day=2025-03-01&csv=windows"), ",bill,150000000,")
}
