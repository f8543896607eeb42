package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func owed(entries []*pb.Entry, device string) (amount decimal.Decimal) {
	for _, e := range entries {
		if e.GetDeviceId() == device {
			amount = amount.Add(decimal.RequireFromString(e.GetAmount()))
		}
	}
	return amount
}

// rhythm calls beat once a second, half-way between the edges of windows.
func rhythm(seconds int, beat func(second int)) {
	start := time.Now().Truncate(time.Second).Add(1500 * time.Millisecond)
	for second := range seconds {
		<-time.After(time.Until(start.Add(time.Duration(second) * time.Second)))
		beat(second)
	}
}

func TestAStopOfSeveralWindowsRaisesNoBill(t *testing.T) {
	t.Parallel()
	const seconds, window = 40, 5
	g := testenv.NewGateway(t, append(testenv.StartMosquitto(t).Flags, "--window", fmt.Sprint(window, "s"))...).Start()
	devices := testenv.Connect(t, g.Broker)
	rhythm(seconds, func(second int) {
		// The light one uses 50 MB of a window's 100. Billed on arrival, its backlog would cost 1.00.
		devices.Beat("light", 10*mb)
		devices.Beat("heavy", 200*mb)
		switch second {
		case 8:
			g.Kill()
		case 28:
			g.Launch()
		}
	})
	entries := g.AwaitBytes(seconds * 210 * mb)
	require.Equal(t, "0", owed(entries, "light").String())

	// Any one heartbeat of the heavy one is over the allowance, so it owes for all but 100 MB of each window that passed.
	windows := map[int64]bool{}
	for _, e := range entries {
		if e.GetDeviceId() == "heavy" {
			windows[e.GetWindowStart().GetSeconds()] = true
		}
	}
	require.GreaterOrEqual(t, len(windows), seconds/window)
	require.Equal(t, fmt.Sprint(2*seconds-len(windows)), owed(entries, "heavy").String())
}

func TestTheDaemonAndRateAgreeOnACapture(t *testing.T) {
	t.Parallel()
	broker := testenv.StartMosquitto(t)
	g := testenv.NewGateway(t, append(broker.Flags, "--window", "4s")...).Start()
	host, port, _ := strings.Cut(broker.Addr, ":")
	capture := testenv.NewDaemon(t, testenv.Program(t, "mosquitto_sub"), "-h", host, "-p", port, "-q", "1", "-t", "#", "-F", "%j")
	capture.Env = []string{"TZ=Asia/Shanghai"}
	capture.Launch()
	devices := testenv.Connect(t, g.Broker)
	testenv.Until(t, "the capture runs", func() bool {
		devices.Await(devices.Publish("unrelated", 1, false, "hello"))
		return capture.Log.String() != ""
	})

	// Only the late one's heartbeats decide anything by their delay. The rest come mid-second, far from any edge.
	var held []string
	rhythm(16, func(second int) {
		devices.Send("steady", devices.Beat("steady", 40*mb))
		if second == 10 {
			return // It would be delayed by just 3 s, where a millisecond decides whether it is live.
		}
		if held = append(held, testenv.Heartbeat("late", time.Now().Add(-time.Hour), 30*mb)); second < 6 || second > 12 {
			for _, payload := range held {
				devices.Send("late", payload)
			}
			held = nil
		}
	})
	devices.Send("steady", "the end")
	capture.AwaitLog("the end")
	g.AwaitBytes((16*40 + 15*30) * mb)

	type entry struct {
		Device string          `json:"device_id"`
		Start  string          `json:"window_start"`
		Up     int64           `json:"up_bytes"`
		Amount decimal.Decimal `json:"amount"`
	}
	byWindow := func(entries []entry) map[string]string {
		sums, text := map[string]entry{}, map[string]string{}
		for _, e := range entries {
			key := e.Device + " " + e.Start
			sums[key] = entry{Up: sums[key].Up + e.Up, Amount: sums[key].Amount.Add(e.Amount)}
			text[key] = fmt.Sprint(sums[key].Up, " ", sums[key].Amount)
		}
		return text
	}
	lines := capture.Log.String()
	file := testenv.WriteFile(t, "capture.jsonl", lines[:strings.LastIndex(strings.TrimSpace(lines), "\n")])
	require.Equal(t, byWindow(testenv.Rows[entry](t, "bills", "--addr", g.GRPC)), byWindow(testenv.Rows[entry](t, "rate", file, "--window", "4s")))
}

func TestSIGTERMLeavesTheOpenWindowOpen(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t, "--window", "24h").Start()
	testenv.Run(t, "send", "--mqtt-url", g.Broker, "--device", "pump", "--up", "100MB", "--down", "50 MB")
	awaitReceived(t, g, 1)
	g.Stop()
	for _, state := range []string{"INITIALIZING", "RUNNING", "CANCELING", "CANCELED"} {
		require.Contains(t, g.Log.String(), "state="+state)
	}
	g.Start()
	require.Empty(t, testenv.Expect(t, 0, "the first window closes in", "bills", "--addr", g.GRPC).Stdout)
	usage := testenv.Rows[struct{ Amount string }](t, "usage", "--addr", g.GRPC, "--device", "pump")
	require.Equal(t, "0.50", usage[0].Amount)
}

func TestUnbilledUsageOutlastsEveryRetention(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t, "--window", "4s", "--retention-evidence", "1s", "--billing-max-backlog", "1s").Start()
	testenv.Connect(t, g.Broker).Beat("pump", 150*mb)
	awaitReceived(t, g, 1)
	g.Stop()
	stopped := time.Now()
	testenv.Until(t, "its window is long past", func() bool { return time.Since(stopped) > 10*time.Second })
	require.Equal(t, "0.50", g.Start().AwaitBytes(150 * mb)[0].GetAmount())
}

func TestStartUpFaultsNameTheRemedy(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t, "--gateway-id", "gw-1").Start()
	fails := func(status int, says string, flags ...string) {
		t.Helper()
		testenv.Expect(t, status, says, testenv.NewGateway(t, flags...).Args...)
	}
	fails(1, "choose another --data-dir", "--data-dir", g.Dir)
	fails(1, "--grpc-listen", "--grpc-listen", g.GRPC)
	fails(1, "--http-listen", "--http-listen", g.HTTP)
	fails(1, "--mqtt-listen", "--mqtt-listen", strings.TrimPrefix(g.Broker, "tcp://"))
	fails(2, "letters, digits", "--gateway-id", "gw.*")
	fails(2, `did you mean "billing.window"`, "--config", testenv.WriteFile(t, "meterd.toml", "[billing]\nwindwo = '1m'"))
	g.Stop()
	fails(2, `belongs to gateway "gw-1"`, "--data-dir", g.Dir, "--gateway-id", "gw-2")
	testenv.Expect(t, 1, "check that it is running", "bills", "--addr", g.GRPC)

	// Mosquitto grants less than was asked for, which paho takes for success.
	refused := testenv.NewGateway(t, testenv.StartMosquitto(t, "max_qos 0").Flags...)
	refused.Launch()
	refused.AwaitLog("at QoS 1 in the broker's access rules")
	require.False(t, refused.Status().GetGateway().GetBroker().GetSubscribed())
}
