package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// plansAt is a catalog with a price for windows, and a monthly tariff for trucks.
func plansAt(pricePerMB string) string {
	return `time_zone = "UTC"
default_tariff = "window"

[[tariff]]
name = "window"
currency = "EUR"
tiers = [{ above = "100MB", price_per_mb = "` + pricePerMB + `" }]

[[tariff]]
name = "monthly"
currency = "EUR"
per = "month"
fee = "7.77"
tiers = [{ above = "100MB", price_per_mb = "0.002" }]

[[customer]]
id = "acme"
name = "Acme Cold Chain"
devices = [{ match = "truck-*", tariff = "monthly" }]
`
}

func applyCatalog(central *testenv.Server, text string) {
	central.T.Helper()
	testenv.Run(central.T, "catalog", "apply", testenv.WriteFile(central.T, "catalog.toml", text), "--backdate", "--addr", central.GRPC)
}

// iccid gives ids that compress as badly as real ones may.
func iccid(n int) string {
	return fmt.Sprintf("8986%016d", rand.New(rand.NewPCG(1, uint64(n))).Uint64N(1e16))
}

// applyAssignments applies plansAt, with that many ids on the monthly tariff.
func applyAssignments(central *testenv.Server, count int) {
	central.T.Helper()
	var sheet strings.Builder
	sheet.WriteString("device,customer,tariff\n")
	for n := range count {
		sheet.WriteString(iccid(n) + ",acme,monthly\n")
	}
	path := testenv.WriteFile(central.T, "catalog.toml", "assignments = 'devices.csv'\n"+plansAt("0.02"))
	require.NoError(central.T, os.WriteFile(filepath.Join(filepath.Dir(path), "devices.csv"), []byte(sheet.String()), 0o600))
	testenv.Run(central.T, "catalog", "apply", path, "--backdate", "--addr", central.GRPC)
}

func awaitCatalog(central *testenv.Server, gateway string, version int64) {
	central.T.Helper()
	testenv.Until(central.T, fmt.Sprint(gateway, " has catalog ", version), func() bool {
		return fleetMember(central, gateway).GetCatalogVersion() == version
	})
}

// newestCharge describes the last entry of a gateway's ledger.
func newestCharge(g *testenv.Server) string {
	entries := g.Entries()
	e := entries[len(entries)-1]
	return fmt.Sprint(e.GetTariff(), " ", e.GetAmount(), " ", e.GetCurrency())
}

// chargeFor has a gateway bill 150 MB.
func chargeFor(g *testenv.Server, device string) string {
	g.T.Helper()
	billOnce(g, device)
	return newestCharge(g)
}

func TestAGatewayPricesByItsNewestCatalogOffline(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	g := backdatingGateway(t, central, "gw").Start()
	// Each heartbeat is of one window that is long past.
	past, sent := monthsAgo(1), uint64(0)
	charge := func(g *testenv.Server, device string) string {
		past = past.Add(time.Millisecond)
		testenv.Connect(t, g.Broker).Send(device, testenv.Heartbeat(device, past, 150*mb))
		sent += 150 * mb
		g.AwaitBytes(sent)
		return newestCharge(g)
	}
	require.Equal(t, "standard 0.50 CNY", charge(g, "early"))
	applyCatalog(central, plansAt("0.02"))
	awaitCatalog(central, "gw", 1)
	require.EqualValues(t, 1, testenv.Rows[map[string]any](t, "fleet", "--addr", central.GRPC)[0]["catalog_version"])
	require.Equal(t, "window 1.00 EUR", charge(g, "first"))
	applyCatalog(central, plansAt("0.04"))
	awaitCatalog(central, "gw", 2)

	central.Kill()
	g.Kill()
	g.Start()
	require.Equal(t, "window 2.00 EUR", charge(g, "second"))
	require.Equal(t, "window 3.00 EUR", charge(g, "first"), "an adjustment keeps its bill's tariff")
	require.Equal(t, "standard 1.50 CNY", charge(g, "early"))
	require.Equal(t, "monthly 0.00 EUR", charge(g, "truck-1"))
	require.Contains(t, testenv.Run(t, "explain", "gw.1.6", "--addr", g.GRPC).Stdout, "central's invoice prices these bytes")

	file := filepath.Join(t.TempDir(), "savepoint")
	testenv.Run(t, "savepoint", "create", "--addr", g.GRPC, "--out", file, "--stop")
	require.Zero(t, g.ExitStatus())
	moved := backdatingGateway(t, central, "gw")
	moved.Args = append(moved.Args, "--restore", file, "--state-backend", "badger", "--billing-price-per-mb", "9")
	require.Equal(t, "window 2.00 EUR", charge(moved.Start(), "third"))

	central.Start()
	awaitConfirmed(moved)
	var totals []string
	for _, invoice := range completeInvoices(central, past.Format("2006-01")) {
		totals = append(totals, invoice.CustomerID+" "+invoice.Total+" "+invoice.Currency)
	}
	require.Contains(t, totals, " 20.00 EUR")
	require.Contains(t, totals, "acme 7.87 EUR")
}

func TestAReplacementHasTheCatalogBeforeItFirstRuns(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"snapshot": nil, "entries alone": {"--snapshot", "none"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			central := testenv.NewCentral(t).Start()
			applyCatalog(central, plansAt("0.02"))
			old := uplinked(t, central.NATS, "gw").Start()
			awaitCatalog(central, "gw", 1)
			require.Equal(t, "window 1.00 EUR", chargeFor(old, "before"))
			old.Stop()
			applyCatalog(central, plansAt("0.04"))
			heir := uplinked(t, central.NATS, "gw")
			testenv.Run(t, recoverArgs(central, heir, "gw", flags...)...)
			central.Kill()
			require.Equal(t, "window 2.00 EUR", chargeFor(heir.Start(), "after"))
		})
	}
}

func TestALargeCatalogCrossesABreakingLinkAndStaysOutOfCheckpoints(t *testing.T) {
	t.Parallel()
	const assignments = 150_000 // Their part is over NATS's limit on a message, compressed or not.
	central := testenv.NewCentral(t).Start()
	link := testenv.StartProxy(t, strings.TrimPrefix(central.NATS, "nats://"))
	applyAssignments(central, assignments)
	link.CutDownstreamAfter(700_000)
	g := uplinked(t, "nats://"+link.Addr, "gw").Start()
	awaitCatalog(central, "gw", 1)
	require.Contains(t, g.Log.String(), "not in force here yet")
	require.Equal(t, "monthly 0.00 EUR", chargeFor(g, iccid(assignments-1)))
	require.Equal(t, "window 1.00 EUR", chargeFor(g, iccid(assignments)))

	listed, err := g.Client.ListCheckpoints(t.Context(), &pb.ListCheckpointsRequest{})
	require.NoError(t, err)
	require.NotEmpty(t, listed.GetCheckpoints())
	for _, c := range listed.GetCheckpoints() {
		require.Less(t, c.GetBytes(), int64(10_000))
	}
	require.NotContains(t, fmt.Sprint(g.Status().GetGateway().GetProblems()), "not in force")
}

func TestAGatewayGetsNoCustomersAndNoFees(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	applyCatalog(central, plansAt("0.02"))
	p := newPuppet(t, central.NATS, "gw")
	p.send(nil)
	holdings, _ := p.fetch(exchange.Fetch{Edition: &exchange.EditionRequest{Series: exchange.Catalogs}})
	require.Len(t, holdings.Edition.Pieces, 1)
	id := holdings.Edition.Pieces[0]
	_, compressed := p.fetch(exchange.Fetch{Edition: &exchange.EditionRequest{Series: exchange.Catalogs, Piece: id}})
	part, err := id.Expand(compressed)
	require.NoError(t, err)
	require.Contains(t, string(part), "truck-*")
	for _, private := range []string{"acme", "Acme", "7.77"} {
		require.NotContains(t, string(part), private)
	}
}

func TestARestoredCentralWaitsForTheCatalogThatItLacks(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	g := uplinked(t, central.NATS, "gw").Start()
	applyCatalog(central, plansAt("0.02"))
	awaitCatalog(central, "gw", 1)
	backup := filepath.Join(t.TempDir(), "backup")
	testenv.Run(t, "central", "backup", "--out", backup, "--addr", central.GRPC)
	applyCatalog(central, plansAt("0.04"))
	awaitCatalog(central, "gw", 2)

	central.Kill()
	require.NoError(t, os.RemoveAll(central.Dir))
	testenv.Run(t, "central", "restore", backup, "--data-dir", central.Dir)
	awaitTrouble(central.Start(), "central lacks the catalog on gw")
	newcomer := uplinked(t, central.NATS, "newcomer").Start()
	require.Equal(t, "window 2.00 EUR", chargeFor(g, "cam"), "the older catalog is not sent")
	requireAtCentral(central, g.Entries())
	testenv.Expect(t, 1, "central lacks the catalog on gw", "invoice", "--month", monthsAgo(1).Format("2006-01"), "--close", "--force", "--addr", central.GRPC)

	// The catalog is missing all the more once its last holder is gone.
	g.Kill()
	heir := uplinked(t, central.NATS, "gw")
	testenv.Run(t, recoverArgs(central, heir, "gw")...)
	billOnce(heir.Start(), "other")
	awaitConfirmed(heir)
	require.Contains(t, fmt.Sprint(central.Status().GetCentral().GetProblems()), "central lacks the catalog on gw")
	require.Zero(t, fleetMember(central, "newcomer").GetCatalogVersion())
	require.Empty(t, testenv.Run(t, "bills", "--gateway", books.CentralID, "--addr", central.GRPC).Stdout)

	applyCatalog(central, plansAt("0.04"))
	awaitCatalog(central, "newcomer", 2)
	require.Empty(t, central.Status().GetCentral().GetProblems())
	require.Equal(t, "window 2.00 EUR", chargeFor(newcomer, "cam-2"))
	require.Equal(t, "window 2.00 EUR", chargeFor(heir, "cam-3"))
}

func TestFleetWarnsOfWindowsThatDifferInLength(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	report := func(id string, window time.Duration) string {
		p := newPuppet(t, central.NATS, id)
		p.next.Window = window
		p.send(nil)
		return testenv.Run(t, "fleet", "--addr", central.GRPC).Stderr
	}
	report("gw-1", time.Minute)
	require.Empty(t, report("gw-2", time.Minute))
	require.Contains(t, report("gw-3", time.Hour), "windows differ in length (1m0s, 1h0m0s)")
}
