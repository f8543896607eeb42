package e2e

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func creditOf(device, from, to string, flags ...string) []string {
	return slices.Concat([]string{"credit", "--device", device, "--from", from, "--to", to, "--reason", "goodwill"}, flags)
}

func TestACreditThatEndsFarAheadNeedsForce(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	applyCatalog(central, truckCatalog)
	g := testenv.NewGateway(t).Start()
	billOnce(g, "pump")
	nextYear, soon := time.Now().AddDate(1, 0, 0), time.Now().Add(23*time.Hour).Format(time.RFC3339)
	for _, server := range []*testenv.Server{central, g} {
		typo := creditOf("pump", "1h", nextYear.Format(time.DateOnly), "--addr", server.GRPC)
		testenv.Expect(t, 1, "over a day from now", typo...)
		testenv.Expect(t, 1, "over a day from now", append(typo, "--dry-run")...)
		_, err := server.Client.Credit(t.Context(), &pb.CreditRequest{DeviceId: "pump", From: timestamppb.Now(), To: timestamppb.New(nextYear), Reason: "r"})
		require.ErrorContains(t, err, "over a day from now")
		testenv.Run(t, creditOf("pump", "1h", soon, "--addr", server.GRPC, "--dry-run")...)
		testenv.Run(t, append(typo, "--force")...)
	}
	require.Equal(t, "standard -0.50 CNY", newestCharge(g))
}

func TestACreditGivesEachInvoicesChange(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	o.apply(0, "", strings.Replace(truckCatalog, "Van-A", "van-*", 1)) // As a pattern, the silent van pays no fee.
	march, april := puppetMonth.AddDate(0, 0, 9), puppetMonth.AddDate(0, 1, 9)
	o.meterAt("truck-1", march, march.AddDate(0, 0, 1), march.AddDate(0, 0, 2), april, april.AddDate(0, 0, 1))
	changes := func(args []string) string { return strings.Join(strings.Fields(o.expect(0, "", args...)), " ") }

	credit := creditOf("truck-1", "2025-03-12", "2025-04-11")
	const both = "acme 2025-03 CNY 14.00 11.00 -3.00 acme 2025-04 CNY 11.00 8.00 -3.00"
	require.Contains(t, changes(append(credit, "--dry-run")), both)
	for _, format := range []string{"json", "csv"} {
		rows := o.expect(0, "acme's invoice for 2025-03: 14.00 CNY before, 11.00 after (-3.00)", append(credit, "--dry-run", "--format", format)...)
		require.NotContains(t, rows, "acme", "the rows are adjustments only")
	}
	require.Equal(t, []string{"acme 14.00"}, o.totals("2025-03"))
	require.Contains(t, changes(credit), both)
	require.Equal(t, []string{"acme 11.00"}, o.totals("2025-03"))
	o.expect(0, "no open invoice changes", credit...)

	o.expect(0, "", "invoice", "--month", "2025-03", "--close")
	require.Contains(t, changes(creditOf("truck-1", "2025-03-11", "2025-03-12")), "acme 2025-04 CNY 8.00 5.00 -3.00")
	require.Equal(t, []string{"acme 5.00"}, o.totals("2025-04"))
}

func TestBareDatesAreInTheCatalogsZone(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	// The 10th begins in Shanghai at 16:00 on the 9th in UTC.
	o.meterAt("truck-1", time.Date(2025, 3, 9, 16, 0, 0, 0, time.UTC), time.Date(2025, 3, 10, 16, 0, 0, 0, time.UTC))
	tenth := func(command string, flags ...string) string {
		return o.expect(0, "", slices.Concat([]string{command, "--gateway", "gw-1", "--from", "2025-03-10", "--to", "2025-03-11 00:00"}, flags)...)
	}
	require.Contains(t, tenth("bills"), "2025-03-10T16:00:00Z")

	o.apply(0, "", truckCatalog)
	require.Contains(t, tenth("bills"), "2025-03-09T16:00:00Z")
	require.NotContains(t, tenth("bills"), "2025-03-10T16:00:00Z")
	require.Contains(t, tenth("totals", "--by", "day"), "2025-03-09T16:00:00Z")
	require.Contains(t, tenth("totals", "--by", "day", "--tz", "UTC"), "2025-03-10T00:00:00Z")

	o.expect(2, "the period is empty", creditOf("truck-1", "2025-03-10", "2025-03-10")...)
	o.expect(0, "from 2025-03-10T00:00:00+08:00 to 2025-03-11T08:00:00+08:00", creditOf("truck-1", "2025-03-10", "2025-03-11T00:00:00Z")...)
	require.Contains(t, o.expect(0, "", "invoice", "--month", "2025-03", "--devices"), "2025-03-09T16:00:00Z")
}

func TestAGatewayWithACatalogPointsToCentral(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	g := uplinked(t, central.NATS, "gw").Start()
	applyCatalog(central, strings.Replace(plansAt("0.02"), "UTC", "Asia/Shanghai", 1))
	awaitCatalog(central, "gw", 1)
	billOnce(g, "truck-1")
	billOnce(g, "pump")
	testenv.Expect(t, 1, "give the credit at central", creditOf("truck-1", "1h", "now", "--addr", g.GRPC)...)
	require.Contains(t, testenv.Expect(t, 0, "a credit at central", creditOf("pump", "1h", "now", "--addr", g.GRPC)...).Stdout, "-1.00")
	testenv.Expect(t, 0, "from 2025-03-10T00:00:00+08:00", creditOf("pump", "2025-03-10", "2025-03-11", "--addr", g.GRPC)...)
	testenv.Expect(t, 0, onlyOnInvoices, "totals", "--addr", g.GRPC)
	testenv.Expect(t, 0, onlyOnInvoices, "statement", "--month", "2025-03", "--addr", g.GRPC)
}

const onlyOnInvoices = "fees and monthly prices are only on invoices"

func TestSumsSayThatFeesAndMonthlyPricesAreOnlyOnInvoices(t *testing.T) {
	t.Parallel()
	o := newOffice(t, testenv.NewCentral(t))
	o.meterAt("truck-1", puppetMonth.AddDate(0, -1, 9), puppetMonth.AddDate(0, 0, 9))
	february := []string{"statement", "--month", "2025-02", "--format", "csv"}
	closedWithoutCatalog := o.expect(0, "", append(february, "--close")...)
	require.NotContains(t, o.expect(0, "", "totals"), onlyOnInvoices)

	o.apply(0, "", truckCatalog)
	for _, command := range [][]string{{"totals"}, {"statement", "--month", "2025-03"}} {
		require.Contains(t, o.expect(0, onlyOnInvoices, command...), onlyOnInvoices, "a table that goes to a file")
		require.Contains(t, testenv.Rows[struct{ Note string }](t, append(command, "--addr", o.central.GRPC)...)[0].Note, onlyOnInvoices)
		records, err := csv.NewReader(strings.NewReader(o.expect(0, onlyOnInvoices, append(command, "--format", "csv")...))).ReadAll()
		require.NoError(t, err)
		require.Len(t, records, 2)
		require.Contains(t, records[1][len(records[1])-1], onlyOnInvoices)
	}
	require.Equal(t, closedWithoutCatalog, o.expect(0, "", february...), "that month has no fees")
}
