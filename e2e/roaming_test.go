package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const haulageCatalog = `time_zone = "UTC"
[[tariff]]
name = "standard"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[customer]]
id = "acme"
devices = [{ match = "*" }]
`

// road is a central and two gateways, which bill heartbeats in the seconds of their timestamps, last month.
type road struct {
	office
	a, b  *testenv.Server
	month string
}

func newRoad(t *testing.T, central *testenv.Server, flags ...string) *road {
	r := &road{office: office{t: t, central: central.Start()}, month: monthsAgo(1).Format("2006-01")}
	r.a, r.b = backdatingGateway(t, central, "gw-a"), backdatingGateway(t, central, "gw-b")
	for _, g := range []*testenv.Server{r.a, r.b} {
		g.Args = append(g.Args, flags...)
		g.Start()
	}
	return r
}

// report is a heartbeat's millisecond and megabytes.
type report struct{ at, megabytes int64 }

// pass has the truck report to a gateway, and waits until central has what that bills.
func (r *road) pass(g *testenv.Server, billedMegabytes uint64, reports ...report) {
	r.t.Helper()
	r.tell(g, billedMegabytes, reports...)
	awaitConfirmed(g)
}

// tell has the truck report to a gateway, and waits until that has billed it.
func (r *road) tell(g *testenv.Server, billedMegabytes uint64, reports ...report) {
	r.t.Helper()
	truck := testenv.Connect(r.t, g.Broker)
	defer truck.Disconnect(0)
	for _, h := range reports {
		truck.Send("truck", testenv.Heartbeat("truck", monthsAgo(1).Add(24*time.Hour+time.Duration(h.at)*time.Millisecond), uint64(h.megabytes)*mb))
	}
	g.AwaitBytes(billedMegabytes * mb)
}

// requireInvoice waits for the month's one invoice to be complete.
func (r *road) requireInvoice(megabytes int64, total string) {
	r.t.Helper()
	invoices := completeInvoices(r.central, r.month)
	require.Len(r.t, invoices, 1)
	require.Equal(r.t, []invoiceLine{{Kind: "usage", Tariff: "standard", Amount: total, Devices: 1, Bytes: megabytes * mb}}, invoices[0].Lines)
}

// overlaps gives each as its state, whom it waits for, and the megabytes withdrawn.
func (r *road) overlaps() (all []string) {
	type row struct {
		State      string
		WaitingFor []string `json:"waiting_for"`
		Withdrawn  int64    `json:"withdrawn_bytes"`
	}
	for _, o := range testenv.Rows[row](r.t, "fleet", "overlaps", "--addr", r.central.GRPC) {
		all = append(all, fmt.Sprint(o.State, " ", o.WaitingFor, " ", o.Withdrawn/mb))
	}
	return all
}

func (r *road) awaitOverlaps(want ...string) {
	r.t.Helper()
	testenv.Until(r.t, fmt.Sprint("the overlaps are ", want), func() bool { return slices.Equal(r.overlaps(), want) })
}

// explain explains the first of central's entries that matches.
func (r *road) explain(matches func(*pb.Entry) bool) string {
	r.t.Helper()
	entries := r.central.Entries()
	i := slices.IndexFunc(entries, matches)
	require.GreaterOrEqual(r.t, i, 0, "no such entry among %v", entries)
	return r.expect(0, "", "explain", entries[i].GetId())
}

// driveTruck has it use 1,500 MB, and send its last 300 MB at the first gateway again at the second.
// The second has stopped when central learns of the first, and the evidence of its free windows has not travelled.
func (r *road) driveTruck() {
	r.central.Stop()
	r.tell(r.a, 990, report{100, 250}, report{1100, 250}, report{2100, 190}, report{2600, 60}, report{3100, 240})
	r.a.Stop()
	r.central.Start()
	r.pass(r.b, 810, report{2600, 60}, report{3100, 240}, report{3600, 40}, report{4100, 225}, report{5100, 225}, report{6100, 20})
	r.b.Stop()
	r.a.Start()
	awaitConfirmed(r.a)
}

func TestATruckThatPassesTwoGatewaysPaysForWhatItUsed(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, newCentral func(*testing.T) *testenv.Server) {
		r := newRoad(t, newCentral(t))
		r.driveTruck()
		require.Contains(t, r.expect(0, "", "totals", "--format", "csv"), ",1800000000,")
		r.awaitOverlaps("waiting [gw-b] 0", "waiting [gw-b] 0")
		r.apply(0, "applied version 1", haulageCatalog)
		r.awaitOverlaps("waiting [gw-b] 0", "waiting [gw-b] 0")
		r.expect(1, "evidence of roaming devices from gw-b", "invoice", "--month", r.month, "--close")
		r.central.Kill()
		r.central.Start()
		r.b.Start()
		r.requireInvoice(1500, "8.80")
		require.Equal(t, []string{"settled [] 60", "settled [] 240"}, r.overlaps())

		// A central that is restored from a backup explains it all with both gateways gone.
		backup := filepath.Join(t.TempDir(), "central.backup")
		r.expect(0, "", "central", "backup", "--out", backup)
		for _, server := range []*testenv.Server{r.a, r.b, r.central} {
			server.Kill()
		}
		r.central = newCentral(t)
		restore := []string{"central", "restore", backup, "--data-dir", r.central.Dir}
		if i := slices.Index(r.central.Args, "--clickhouse-url"); i >= 0 {
			restore = append(restore, r.central.Args[i:i+2]...)
		}
		testenv.Run(t, restore...)
		r.central.Start()
		bill := r.explain(func(e *pb.Entry) bool { return e.GetId() == "gw-a.1.1" })
		require.Contains(t, bill, "billed at its own timestamp")
		require.Contains(t, bill, "= 1.50 CNY")
		withdrawal := r.explain(func(e *pb.Entry) bool { return e.GetWithdrawnUpBytes() == 240*mb })
		require.Contains(t, withdrawal, "- 240000000 bytes at gw-b")
		require.Regexp(t, `:03.1Z +240000000 .* gw-a .*\n.*:03.1Z +240000000 .* gw-b `, withdrawal)
		// While the copies were in doubt, the shared allowance had added 1.00 to the gateways' 3.20.
		price := r.explain(func(e *pb.Entry) bool { return e.GetAmount() == "-2.40" })
		require.Contains(t, price, "gw-a and gw-b share one allowance\n280000000 bytes in the window")
		require.Contains(t, price, "- 4.20 in the window's earlier entries\n= -2.40 CNY")
		r.expect(1, "central has no entry", "explain", "_central.1.999")
	})
}

func TestACounterKeepsItsUsageFromOneGatewayToTheNext(t *testing.T) {
	t.Parallel()
	r := newRoad(t, testenv.NewCentral(t), "--payload-mode", "cumulative", "--billing-counter-pace", "100GB")
	r.pass(r.a, 150, report{0, 1000}, report{1000, 1150})
	testenv.Until(t, "both readings' windows are billed", func() bool { return len(r.central.Entries()) == 2 })
	r.a.Stop()
	r.pass(r.b, 150, report{2000, 1300}, report{3000, 1450})
	r.apply(0, "applied version 1", haulageCatalog)
	r.awaitOverlaps("waiting [gw-a] 0")
	r.a.Start()
	r.requireInvoice(450, "1.50")
	require.Contains(t, r.explain(func(e *pb.Entry) bool { return e.GetGatewayId() == "_central" && e.GetUpBytes() > 0 }), "+ 150000000 bytes at gw-b")

	// The first gateway bills the whole absence when the counter comes back.
	r.pass(r.a, 600, report{4000, 1600})
	r.requireInvoice(600, "2.00")
}

func TestRoamingIsEstimatedOnceAGatewayIsRetired(t *testing.T) {
	t.Parallel()
	r := newRoad(t, testenv.NewCentral(t))
	r.pass(r.a, 80, report{100, 30}, report{1100, 20}, report{1500, 30})
	r.a.Kill()
	r.pass(r.b, 100, report{1500, 30}, report{1900, 10}, report{2100, 60})
	r.apply(0, "applied version 1", haulageCatalog)
	r.awaitOverlaps("waiting [gw-a] 0")
	r.expect(0, "retired", "fleet", "retire", "gw-a")
	r.awaitOverlaps("estimated [] 40")
	r.requireInvoice(140, "0.00")
	require.Contains(t, r.explain(func(e *pb.Entry) bool { return slices.Contains(e.GetFlags(), "estimated") }), "only the larger gateway's bytes count")
}

func TestSimulateVerifiesTheInvoiceOfRoamingDevices(t *testing.T) {
	t.Parallel()
	roaming := []string{"simulate", "--devices", "20", "--interval", "250ms", "--duration", "3s", "--roaming", "0.5", "--heavy", "0.5", "--outages", "0.2"}
	run := testenv.Expect(t, 0, "so is central's invoice", append(roaming, "--gateways", "3", "--format", "json")...)
	require.Regexp(t, `"moves":[1-9]`, run.Stdout)
	testenv.Expect(t, 2, "--roaming needs several gateways", roaming...)

	r := newRoad(t, testenv.NewCentral(t))
	testenv.Expect(t, 1, "catalog", append(roaming, "--mqtt-url", r.a.Broker+","+r.b.Broker, "--verify", r.central.GRPC)...)
}

func TestAFreeBillsEvidenceTravelsOnceItsWindowIsCharged(t *testing.T) {
	t.Parallel()
	r := newRoad(t, testenv.NewCentral(t))
	r.pass(r.a, 100, report{100, 90}, report{1100, 10})
	r.pass(r.a, 160, report{500, 60})
	r.a.Kill()
	require.Contains(t, r.expect(0, "", "explain", "gw-a.1.1"), "billed at its own timestamp")
	require.Contains(t, r.expect(0, "", "explain", "gw-a.1.3"), "- 0.00 for the 90000000 bytes in earlier entries\n= 0.50 CNY")
	r.expect(0, "cannot get them: gateway gw-a is offline", "explain", "gw-a.1.2")
}
