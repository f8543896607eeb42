package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// withdrawFirstDelta has a device report 120 MB a second every 20 s. Its first delta is billed whole, and then spread.
func withdrawFirstDelta(g *testenv.Server, first time.Time) (withdrawal *pb.Entry) {
	publisher := testenv.Connect(g.T, g.Broker)
	publisher.Send("cam-1", testenv.Heartbeat("cam-1", first, 2400*mb))
	g.AwaitBytes(2400 * mb)
	publisher.Send("cam-1", testenv.Heartbeat("cam-1", first.Add(20*time.Second), 2400*mb))
	entries := g.AwaitBytes(4800 * mb)
	i := slices.IndexFunc(entries, func(e *pb.Entry) bool { return e.GetWithdrawnUpBytes() > 0 })
	require.GreaterOrEqual(g.T, i, 0, "no entry withdraws")
	require.EqualValues(g.T, 2340*mb, entries[i].GetWithdrawnUpBytes())
	return entries[i]
}

func TestAGatewaysWithdrawalReachesTheInvoice(t *testing.T) {
	t.Parallel()
	month, first := monthsAgo(1).Format("2006-01"), monthsAgo(1).Add(240*time.Hour+500*time.Millisecond)
	// Of 41 windows, the first and the last have 60 MB. The others have 120, and cost 0.40 by the catalog.
	requireInvoice := func(o *office) {
		require.Equal(o.t, []string{"acme 16.60"}, o.totals(month))
		lines := completeInvoices(o.central, month)[0].Lines
		require.True(o.t, slices.ContainsFunc(lines, func(l invoiceLine) bool { return l.Bytes == 4800*mb && l.Amount == "15.60" }), "%v", lines)
	}
	onEachStore(t, func(t *testing.T, newCentral func(*testing.T) *testenv.Server) {
		o := &office{t: t, central: newCentral(t).Start()}
		g := backdatingGateway(t, o.central, "gw").Start()
		withdrawal := withdrawFirstDelta(g, first)
		requireAtCentral(o.central, g.Entries())
		awaitConfirmed(g)
		for _, s := range []*testenv.Server{g, o.central} {
			shows := func(args ...string) string { return testenv.Run(t, append(args, "--addr", s.GRPC)...).Stdout }
			explained := shows("explain", withdrawal.GetId())
			require.Contains(t, explained, "taken back")
			require.Contains(t, explained, "- 23.00 for the 2400000000 bytes in earlier entries")
			require.Contains(t, shows("bills"), "-2340000000")
			require.Contains(t, shows("totals"), "2340000000")
			require.Regexp(t, `cam-1,CNY,7140000000,.*,7\.80,.*2340000000`, shows("statement", "--month", month, "--format", "csv"))
		}
		o.apply(0, "applied version 1", acmeCatalog, "--backdate")
		requireInvoice(o)

		g.Kill()
		heir := backdatingGateway(t, o.central, "gw")
		testenv.Run(t, recoverArgs(o.central, heir, "gw", "--snapshot", "none")...)
		heir.Start().AwaitBytes(4800 * mb)
		require.Contains(t, testenv.Run(t, "explain", withdrawal.GetId(), "--addr", heir.GRPC).Stdout, "- 23.00 for the 2400000000 bytes")
	})
}

func TestAWithdrawalTravelsInAnExport(t *testing.T) {
	t.Parallel()
	g := uplinked(t, "nats://"+testenv.Addr(t), "gw", "--billing-time", "device").Start()
	withdrawFirstDelta(g, time.Now().Add(-time.Hour).Truncate(time.Second).Add(500*time.Millisecond))
	central := testenv.NewCentral(t).Start()
	testenv.Run(t, "central", "import", exportUnsent(g), "--addr", central.GRPC)
	requireAtCentral(central, g.Entries())
}

func TestRateCountsMovedBytesOnce(t *testing.T) {
	t.Parallel()
	first := time.Date(2026, 3, 10, 10, 0, 30, 0, time.UTC)
	file := testenv.WriteFile(t, "heartbeats", testenv.Heartbeat("cam-1", first, 300*mb)+"\n"+testenv.Heartbeat("cam-1", first.Add(5*time.Minute), 300*mb))
	require.Regexp(t, `adjustment +-240000000 +0 +-2\.00`, testenv.Run(t, "rate", file).Stdout)
	invoice := testenv.Rows[printedInvoice](t, "rate", file, "--invoice", "2026-03", "--catalog", testenv.WriteFile(t, "catalog.toml", acmeCatalog))[0]
	require.Equal(t, "1.00", invoice.Total, "only the fee")
	require.True(t, slices.ContainsFunc(invoice.Lines, func(l invoiceLine) bool { return l.Bytes == 600*mb }), "%v", invoice.Lines)
}
