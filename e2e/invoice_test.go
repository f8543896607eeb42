package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const acmeCatalog = `# The operator's own words.
time_zone = "Asia/Shanghai"

[[tariff]]
name = "standard"
currency = "CNY"
fee = "1.00"
tiers = [{ above = "100MB", price_per_mb = "0.02" }]

[[customer]]
id = "acme"
name = "Acme <Cold> Chain"
devices = [{ match = "cam-*" }]
`

// office runs an operator's commands against central. Its gateway charges 0.50 for each window.
type office struct {
	t       *testing.T
	central *testenv.Server
	gateway *puppet
}

func newOffice(t *testing.T, central *testenv.Server) *office {
	o := &office{t, central.Start(), newPuppet(t, central.NATS, "gw-1")}
	o.gateway.next.Mark = time.Now()
	return o
}

func (o *office) meter(device string, windows int) {
	o.gateway.send(o.gateway.entries(device, windows))
}

func (o *office) expect(status int, says string, args ...string) string {
	o.t.Helper()
	return testenv.Expect(o.t, status, says, append(args, "--addr", o.central.GRPC)...).Stdout
}

func (o *office) apply(status int, says, catalog string, flags ...string) string {
	o.t.Helper()
	return o.expect(status, says, append([]string{"catalog", "apply", testenv.WriteFile(o.t, "catalog.toml", catalog), "--format", "csv"}, flags...)...)
}

// totals gives each of a month's invoices as its number, customer and total.
func (o *office) totals(month string) (totals []string) {
	o.t.Helper()
	for _, v := range completeInvoices(o.central, month) {
		totals = append(totals, strings.TrimSpace(fmt.Sprint(v.Number, " ", v.CustomerID, " ", v.Total)))
	}
	return totals
}

func TestMonthEndAtCentral(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, newCentral func(*testing.T) *testenv.Server) {
		o := newOffice(t, newCentral(t))
		o.meter("cam-1", 3)
		o.meter("stray", 1)
		credit := []string{"credit", "--device", "cam-1", "--from", "2025-03-01T00:01:00Z", "--to", "2025-03-01T00:02:00Z", "--reason", "test rig"}
		o.expect(1, "catalog apply", credit...)
		o.expect(1, "catalog apply", "invoice", "--month", "2025-03", "--close")

		o.apply(0, "applied version 1", acmeCatalog)
		o.apply(0, "nothing has changed since version 1", strings.ReplaceAll(acmeCatalog, "1.00", "1"))
		require.Equal(t, []string{"2.00", "acme 4.00"}, o.totals("2025-03"))
		require.Equal(t, 4, strings.Count(o.expect(0, "", "bills", "--gateway", "_central"), "adjustment"))
		require.NotContains(t, o.expect(0, "", "fleet")+o.expect(0, "", "fleet", "overlaps"), "_central")

		o.expect(1, "no one owns owe 2.00 CNY", "invoice", "--month", "2025-03", "--close")
		owned := acmeCatalog + "[[customer]]\nid = 'birch'\ndevices = [{ match = 'stray' }]\n"
		require.Contains(t, o.apply(0, "applied version 2", owned), "birch,2025-03,CNY,0.00,2.00,2.00")
		dearer := strings.ReplaceAll(owned, "0.02", "0.04")
		require.Contains(t, o.apply(3, "--backdate", dearer), "acme,2025-03,CNY,4.00,7.00,3.00")
		o.apply(0, "dry run", dearer, "--backdate", "--dry-run")
		require.Equal(t, []string{"acme 4.00", "birch 2.00"}, o.totals("2025-03"))
		o.apply(0, "applied version 3", dearer, "--backdate")

		require.Contains(t, o.expect(0, "dry run", append(credit, "--dry-run")...), "-2.00")
		require.Contains(t, o.expect(0, "", credit...), "_central.1.9")
		require.Empty(t, o.expect(0, "", credit...))
		o.expect(2, "not a pattern", "credit", "--device", "cam-*", "--from", "2025-03-01", "--to", "now", "--reason", "all")

		o.expect(1, "the catalog's zone, Asia/Shanghai", "statement", "--month", "2025-03", "--tz", "UTC", "--close")
		o.expect(1, `no customer with the id "acne"`, "invoice", "--month", "2025-03", "--customer", "acne", "--close")
		o.expect(0, "in Asia/Shanghai", "statement", "--month", "2025-03", "--close")
		closed := o.expect(0, "", "invoice", "--month", "2025-03", "--devices", "--format", "json")
		require.Contains(t, closed, "test rig")

		o.apply(0, "would have changed 2025-03; to correct one once it is applied, run meterd invoice --month 2025-03 --reissue", owned, "--dry-run")

		// The late window is priced by the version that its month closed with.
		o.apply(0, "applied version 4", owned)
		o.meter("cam-2", 1)
		o.central.Kill()
		o.central.Start()
		require.Equal(t, []invoiceLine{{"carried_over", "standard", "3.00", "2025-03", 1, 150 * mb}}, completeInvoices(o.central, "2025-04")[0].Lines)
		require.Equal(t, []string{"2025-03-0001 acme 5.00", "2025-03-0002 birch 3.00"}, o.totals("2025-03"))
		require.Equal(t, closed, o.expect(0, "", "invoice", "--month", "2025-03", "--devices", "--format", "json"))
		require.Equal(t, acmeCatalog, o.expect(0, "version 1, applied at", "catalog", "show", "--version", "1"))
		require.Len(t, testenv.Rows[struct{}](t, "catalog", "history", "--addr", o.central.GRPC), 4)
	})
}

func TestAFirstOwnerFromWithinAClosedMonthNeedsNoBackdating(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	o.apply(0, "", acmeCatalog)
	o.meter("stray", 1)
	o.expect(0, "", "invoice", "--month", "2025-03", "--close", "--force")
	lateAndNew := o.gateway.entries("stray", 2)
	lateAndNew[1].Window.Start = puppetMonth.AddDate(0, 1, 0).UnixMilli()
	o.gateway.send(lateAndNew)
	o.apply(0, "applied version 2", acmeCatalog+"[[customer]]\nid = 'birch'\ndevices = [{ match = 'stray', from = 2025-03-01T00:02:00Z }]\n")
	require.Equal(t, []string{"1.00", "birch 2.00"}, o.totals("2025-04"), "the late window stays with March's owner")
}

func TestAnInvoiceSaysWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	o.apply(0, "", acmeCatalog)
	o.gateway.next.Mark = puppetMonth.AddDate(0, 0, 10)
	o.meter("cam-1", 1)
	invoices := testenv.Rows[printedInvoice](t, "invoice", "--month", "2025-03", "--addr", o.central.GRPC)
	require.False(t, invoices[0].Complete)
	require.Equal(t, []string{"gateway gw-1"}, invoices[0].WaitingFor)
	o.expect(1, "waiting for gw-1", "invoice", "--month", "2025-03", "--close")
	require.Contains(t, o.expect(0, "closed while waiting for gateway gw-1", "invoice", "--month", "2025-03", "--close", "--force"), "2025-03-0001")
}

func TestSimulatedDevicesAreInvoicedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	o.apply(0, "", strings.ReplaceAll(acmeCatalog, "cam-", "sim-"))
	for _, device := range []string{"sim-abcdef-0", "sim-abcdef-1", "sim-orange-1"} {
		o.meter(device, 1)
	}
	require.Equal(t, []string{"acme 2.00"}, o.totals("2025-03"), "only a run has a device 0")
	o.expect(0, "--include-simulated counts them", "invoice", "--month", "2025-03")
	require.Contains(t, o.expect(0, "", "invoice", "--month", "2025-03", "--include-simulated"), "6.00 CNY")
}

func TestACatalogsSpreadsheetTravelsWithItAndInBackups(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	var sheet strings.Builder
	sheet.WriteString("Device;Customer\r\n")
	for i := range 60_000 { // That is over one request's limit.
		fmt.Fprintf(&sheet, "8986011%013d;acme\r\n", i)
	}
	path := testenv.WriteFile(t, "catalog.toml", "assignments = 'devices.csv'\n"+acmeCatalog)
	o.expect(2, "catalog.toml:1: assignments: open", "catalog", "apply", path)
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "devices.csv"), []byte(sheet.String()), 0o600))
	o.expect(0, "applied version 1", "catalog", "apply", path)
	o.meter("89860110000000059999", 1)
	o.expect(0, "", "invoice", "--month", "2025-03", "--close")

	backup := filepath.Join(t.TempDir(), "backup")
	o.expect(0, "", "central", "backup", "--out", backup)
	clickHouse := testenv.StartClickHouse(t)
	moved := testenv.NewCentral(t, "--clickhouse-url", clickHouse.HTTPURL)
	testenv.Run(t, "central", "restore", backup, "--data-dir", moved.Dir, "--clickhouse-url", clickHouse.HTTPURL)
	o.central = moved.Start()
	require.Equal(t, []string{"2025-03-0001 acme 60001.00"}, o.totals("2025-03"), "every listed device pays its fee")
	require.Equal(t, sheet.String(), o.expect(0, "", "catalog", "show", "--assignments"))
	var usage string
	testenv.Until(t, "the view has the customer", func() bool {
		const sql = "SELECT concatWithSeparator(' ', customer_name, month, toString(bytes), toString(window_charges)) FROM customer_usage"
		return clickHouse.Connect().QueryRow(t.Context(), sql).Scan(&usage) == nil
	})
	require.Equal(t, "Acme <Cold> Chain 2025-03 150000000 1", usage)
}

func TestApplyingNeedsAnAdminTokenAndRecordsItsName(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	_, admin := issue(t, "token", "add", "finance", "--admin", "--addr", o.central.GRPC)
	_, reader := issue(t, "token", "add", "support", "--token-file", admin, "--addr", o.central.GRPC)
	o.apply(1, "admin token", acmeCatalog, "--token-file", reader)
	o.apply(0, "", acmeCatalog, "--token-file", admin)
	require.Contains(t, o.expect(0, "", "catalog", "history", "--token-file", reader), "with token finance")
	o.expect(0, "", "catalog", "show", "--token-file", reader)
	o.expect(0, "nothing to invoice", "invoice", "--month", "2025-03", "--token-file", reader)
	o.expect(1, "admin token", "invoice", "--month", "2025-03", "--close", "--token-file", reader)
}

func TestCentralChecksACatalogItself(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	stream, err := central.Client.ApplyCatalog(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&pb.ApplyCatalogRequest{Toml: []byte(acmeCatalog + "colour = 'red'")}))
	_, err = stream.CloseAndRecv()
	require.ErrorContains(t, err, `InvalidArgument desc = the catalog is refused: catalog:14: unknown key "colour"`)
}

func TestTheInvoicePageShowsNamesAsText(t *testing.T) {
	t.Parallel()
	heartbeats := testenv.WriteFile(t, "in.jsonl", testenv.Heartbeat("cam-<b>1", puppetMonth, 150*mb))
	page := testenv.Run(t, "rate", heartbeats, "--catalog", testenv.WriteFile(t, "catalog.toml", acmeCatalog), "--invoice", "2025-03", "--devices", "--format", "html").Stdout
	browser := testenv.StartBrowser(t)
	browser.Open("file://" + testenv.WriteFile(t, "invoice.html", page))
	for _, text := range []string{"Acme <Cold> Chain", "cam-<b>1", "2.00 CNY"} {
		browser.AwaitText(text)
	}
	require.Equal(t, "0", browser.Eval("performance.getEntriesByType('resource').length"))
}
