package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// spreadLastMonth has a gateway bill last month's deltas by their timestamps. A first one waits 30 s for its second.
var spreadLastMonth = []string{"--window", "2s", "--billing-spread", "--billing-time", "device", "--billing-max-backlog", "366d", "--billing-forget-after", "366d"}

// sendDelta sends 150 MB, stamped some seconds into the second day of last month.
func sendDelta(p testenv.Publisher, device string, seconds time.Duration) {
	p.Send(device, testenv.Heartbeat(device, monthsAgo(1).Add(24*time.Hour+seconds*time.Second), 150*mb))
}

func TestAMonthIsNotCompleteWhileAGatewayHoldsUsageForIt(t *testing.T) {
	t.Parallel()
	o := office{t: t, central: testenv.NewCentral(t).Start()}
	o.apply(0, "applied", haulageCatalog)
	g, month := uplinked(t, o.central.NATS, "gw-a", spreadLastMonth...).Start(), monthsAgo(1).Format("2006-01")
	devices := testenv.Connect(t, g.Broker)
	sendDelta(devices, "early", 2)
	sendDelta(devices, "early", 4)
	g.AwaitBytes(300 * mb)
	require.Equal(t, "1.00", completeInvoices(o.central, month)[0].Total)

	sendDelta(devices, "late", 2)
	testenv.Until(t, "the invoice waits for the gateway", func() bool {
		invoice := testenv.Rows[printedInvoice](t, "invoice", "--month", month, "--addr", o.central.GRPC)[0]
		return !invoice.Complete && len(invoice.WaitingFor) == 1 && invoice.WaitingFor[0] == "gateway gw-a"
	})
	o.expect(1, "gw-a", "invoice", "--month", month, "--close")
	require.Empty(t, o.central.Status().GetCentral().GetProblems(), "the gateway itself keeps up")

	sendDelta(devices, "late", 4)
	require.Equal(t, "2.00", completeInvoices(o.central, month)[0].Total)
}

func TestAGatewayClosesNoMonthThatItHoldsUsageFor(t *testing.T) {
	t.Parallel()
	g, month := testenv.NewGateway(t, spreadLastMonth...).Start(), monthsAgo(1).Format("2006-01")
	closing := []string{"statement", "--month", month, "--close", "--addr", g.GRPC}
	devices := testenv.Connect(t, g.Broker)
	sendDelta(devices, "late", 2)
	testenv.Until(t, "the delta is held", func() bool { return g.Counts().GetHeld() == 1 })
	testenv.Expect(t, 1, "not complete", closing...)

	sendDelta(devices, "late", 4)
	var closed testenv.Result
	testenv.Until(t, "the month closes", func() bool {
		closed = testenv.Try(t, closing...)
		return closed.Status == 0
	})
	require.Contains(t, closed.Stdout, "1.00")
}
