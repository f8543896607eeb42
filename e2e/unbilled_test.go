package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// countLastMonth has a gateway bill last month's counters by their timestamps.
var countLastMonth = []string{"--window", "2s", "--payload-mode", "cumulative", "--billing-time", "device", "--billing-max-backlog", "366d", "--billing-forget-after", "366d"}

// sendReadings sends some of a counter's readings from the second day of last month. Each rise covers ten windows, and costs 0.50.
// The first rise is doubtful, and waits a minute for the next.
func sendReadings(p testenv.Publisher, device string, numbers ...uint64) {
	for _, n := range numbers {
		p.Send(device, testenv.Heartbeat(device, monthsAgo(1).Add(24*time.Hour+time.Duration(n)*20*time.Second), n*1050*mb))
	}
}

func TestAMonthIsNotCompleteWhileAGatewayHoldsUsageForIt(t *testing.T) {
	t.Parallel()
	o := office{t: t, central: testenv.NewCentral(t).Start()}
	o.apply(0, "applied", haulageCatalog)
	g, month := uplinked(t, o.central.NATS, "gw-a", countLastMonth...).Start(), monthsAgo(1).Format("2006-01")
	devices := testenv.Connect(t, g.Broker)
	sendReadings(devices, "early", 1, 2, 3)
	g.AwaitBytes(2100 * mb)
	require.Equal(t, "1.00", completeInvoices(o.central, month)[0].Total)

	sendReadings(devices, "late", 1, 2)
	testenv.Until(t, "the invoice waits for the gateway", func() bool {
		invoice := testenv.Rows[printedInvoice](t, "invoice", "--month", month, "--addr", o.central.GRPC)[0]
		return !invoice.Complete && len(invoice.WaitingFor) == 1 && invoice.WaitingFor[0] == "gateway gw-a"
	})
	o.expect(1, "gw-a", "invoice", "--month", month, "--close")
	require.Empty(t, o.central.Status().GetCentral().GetProblems(), "the gateway itself keeps up")

	sendReadings(devices, "late", 3)
	require.Equal(t, "2.00", completeInvoices(o.central, month)[0].Total)
}

func TestAGatewayClosesNoMonthThatItHoldsUsageFor(t *testing.T) {
	t.Parallel()
	g, month := testenv.NewGateway(t, countLastMonth...).Start(), monthsAgo(1).Format("2006-01")
	closing := []string{"statement", "--month", month, "--close", "--addr", g.GRPC}
	devices := testenv.Connect(t, g.Broker)
	sendReadings(devices, "late", 1, 2)
	testenv.Until(t, "the reading is held", func() bool { return g.Counts().GetHeld() == 1 })
	testenv.Expect(t, 1, "not complete", closing...)

	sendReadings(devices, "late", 3)
	var closed testenv.Result
	testenv.Until(t, "the month closes", func() bool {
		closed = testenv.Try(t, closing...)
		return closed.Status == 0
	})
	require.Contains(t, closed.Stdout, "1.00")
}
