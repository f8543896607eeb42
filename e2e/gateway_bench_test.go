package e2e

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/simulate"
)

const mib = 1 << 20

// subscriber describes the baseline: mosquitto_sub with a persistent session, printing nothing.
func subscriber(b *testing.B, broker *testenv.Mosquitto, flags ...string) *testenv.Daemon {
	host, port, _ := net.SplitHostPort(broker.Addr)
	return testenv.NewDaemon(b, "sh", slices.Concat([]string{"-c", `exec "$0" "$@" >/dev/null`, testenv.Program(b, "mosquitto_sub"),
		"-h", host, "-p", port, "-q", "1", "-c", "-i", "baseline", "-t", ingest.DefaultTopic}, flags)...)
}

// subscribed starts a broker with the shipped settings, on which a gateway and the baseline both have a session.
func subscribed(b *testing.B, flags ...string) (*testenv.Mosquitto, *testenv.Server) {
	broker := testenv.StartMosquitto(b)
	first := subscriber(b, broker, "-E")
	first.Launch()
	require.Zero(b, first.ExitStatus())
	return broker, testenv.NewGateway(b, slices.Concat(broker.Flags, []string{"--window", "1m"}, flags)...).Start()
}

func fleetOf(url string, devices int, interval, duration time.Duration) *simulate.Fleet {
	plan := simulate.DefaultPlan()
	plan.URL, plan.Devices, plan.Interval, plan.Duration, plan.Retries = url, devices, interval, duration, 0
	plan.Connections = 4
	return simulate.New(plan)
}

func sleepUntilSecond(second time.Duration) {
	time.Sleep(time.Until(time.Now().Add(-second).Truncate(time.Minute).Add(time.Minute + second)))
}

// BenchmarkFleet runs a fleet for three minutes, with the gateway and the baseline receiving the same traffic.
// It then kills the gateway 55 s into a minute, when the journal is near its longest.
func BenchmarkFleet(b *testing.B) {
	const minutes = 3
	for _, fleet := range []struct {
		devices  int
		interval time.Duration
	}{{1000, 10 * time.Second}, {10_000, 10 * time.Second}, {100_000, 10 * time.Second}, {10_000, time.Second}} {
		b.Run(fmt.Sprint(fleet.devices, "_every_", fleet.interval), func(b *testing.B) {
			broker, g := subscribed(b)
			baseline := subscriber(b, broker)
			baseline.Launch()
			sleepUntilSecond(55 * time.Second)
			before, baselineBefore := g.Usage(), baseline.Usage()
			var load errgroup.Group
			var sent simulate.Result
			load.Go(func() (err error) {
				sent, err = fleetOf(broker.URL, fleet.devices, fleet.interval, minutes*time.Minute).Run(b.Context())
				return err
			})
			sleepUntilSecond(0) // The first minute has only some of the devices.
			var slowest time.Duration
			for range minutes - 1 {
				slowest = max(slowest, timeToBill(g, fleet.devices))
			}
			require.NoError(b, load.Wait())
			awaitReceived(b, g, sent.Heartbeats)
			after, count := g.Usage(), float64(sent.Heartbeats)
			own, others := after.CPU-before.CPU, baseline.Usage().CPU-baselineBefore.CPU
			g.Kill()
			killed := time.Now()
			g.Start()
			b.ReportMetric(time.Since(killed).Seconds(), "restart-s")
			b.ReportMetric(float64(own.Microseconds())/count, "µs/heartbeat")
			b.ReportMetric(float64(others.Microseconds())/count, "baseline-µs/heartbeat")
			b.ReportMetric(own.Seconds()/others.Seconds(), "cpu-ratio")
			b.ReportMetric(float64(after.PeakMemory)/mib, "peak-MiB")
			b.ReportMetric(float64(after.Written-before.Written)/count, "written-B/heartbeat")
			b.ReportMetric(slowest.Seconds(), "p99-bill-s")
			status := g.Status().GetGateway()
			b.ReportMetric(float64(status.GetLedgerBytes())/float64(status.GetEntries()), "ledger-B/entry")
		})
	}
}

// timeToBill waits for the minute to end, and returns how much later 99% of its bills are in the ledger.
func timeToBill(g *testenv.Server, devices int) time.Duration {
	sleepUntilSecond(59 * time.Second)
	want := g.Status().GetGateway().GetEntries() + uint64(devices*99/100)
	sleepUntilSecond(0)
	ended := time.Now().Truncate(time.Minute)
	testenv.Until(g.T, "the minute is billed", func() bool { return g.Status().GetGateway().GetEntries() >= want })
	return time.Since(ended)
}

// BenchmarkBurst sends 200,000 heartbeats as fast as they go to the gateway and the baseline, and waits for their bills.
func BenchmarkBurst(b *testing.B) {
	for _, devices := range []int{10_000, 100_000} {
		for _, parallelism := range []string{"1", "2"} {
			b.Run(fmt.Sprint(devices, "_at_", parallelism), func(b *testing.B) {
				broker, g := subscribed(b, "--window", "15s", "--parallelism", parallelism)
				baseline := subscriber(b, broker)
				baseline.Launch()
				before := g.Usage()
				sent, err := fleetOf(broker.URL, devices, time.Duration(devices)*10*time.Microsecond, 2*time.Second).Run(b.Context())
				require.NoError(b, err)
				awaitReceived(b, g, sent.Heartbeats)
				time.Sleep(time.Until(time.Now().Truncate(15 * time.Second).Add(15 * time.Second)))
				testenv.Until(b, "the burst is billed", func() bool { return g.Status().GetGateway().GetEntries() >= uint64(devices) })
				own := g.Usage().CPU - before.CPU
				b.ReportMetric(float64(own.Microseconds())/float64(sent.Heartbeats), "µs/heartbeat")
				b.ReportMetric(own.Seconds()/baseline.Usage().CPU.Seconds(), "cpu-ratio")
				b.ReportMetric(float64(g.Usage().PeakMemory)/mib, "peak-MiB")
			})
		}
	}
}

// BenchmarkHalfHour runs 10,000 devices ten times as fast as usual, so that the ledger grows enough to be compacted.
func BenchmarkHalfHour(b *testing.B) {
	broker := testenv.StartMosquitto(b)
	g := testenv.NewGateway(b, append(broker.Flags, "--window", "6s")...).Start()
	sent, err := fleetOf(broker.URL, 10_000, time.Second, 3*time.Minute).Run(b.Context())
	require.NoError(b, err)
	awaitReceived(b, g, sent.Heartbeats)
	b.ReportMetric(float64(g.Usage().PeakMemory)/mib, "peak-MiB")
}

// BenchmarkThroughput offers 10,000 devices' heartbeats faster than they can go, with a window closing every 10 s.
func BenchmarkThroughput(b *testing.B) {
	broker := testenv.StartMosquitto(b)
	g := testenv.NewGateway(b, append(broker.Flags, "--window", "10s")...).Start()
	began := time.Now()
	sent, err := fleetOf(broker.URL, 10_000, 100*time.Millisecond, 15*time.Second).Run(b.Context())
	require.NoError(b, err)
	awaitReceived(b, g, sent.Heartbeats)
	b.ReportMetric(float64(sent.Heartbeats)/time.Since(began).Seconds(), "heartbeats/s")
	g.AwaitBytes(sent.Bytes)
	b.ReportMetric(float64(g.Usage().PeakMemory)/mib, "peak-MiB")
}

// BenchmarkDrain queues 500,000 heartbeats for both sides, and lets each drain its queue alone.
func BenchmarkDrain(b *testing.B) {
	broker, g := subscribed(b)
	g.Stop()
	sent, err := fleetOf(broker.URL, 10_000, 200*time.Millisecond, 10*time.Second).Run(b.Context())
	require.NoError(b, err)
	perSecond := func(drain func()) float64 {
		began := time.Now()
		drain()
		return float64(sent.Heartbeats) / time.Since(began).Seconds()
	}
	others := perSecond(func() {
		baseline := subscriber(b, broker, "-C", strconv.FormatInt(sent.Heartbeats, 10))
		baseline.Launch()
		require.Zero(b, baseline.ExitStatus())
	})
	own := perSecond(func() { awaitReceived(b, g.Start(), sent.Heartbeats) })
	b.ReportMetric(own, "heartbeats/s")
	b.ReportMetric(others, "baseline-heartbeats/s")
	b.ReportMetric(100*own/others, "%-of-baseline")
}

// BenchmarkIdle watches an uplinked gateway for two minutes, after its 1,000 devices have fallen silent.
func BenchmarkIdle(b *testing.B) {
	const watched = 2 * time.Minute
	central := testenv.NewCentral(b).Start()
	gateways := map[string]*testenv.Server{}
	for name, flags := range map[string][]string{"mosquitto": testenv.StartMosquitto(b).Flags, "listener": nil} {
		gateways[name] = uplinked(b, central.NATS, name, append(flags, "--window", "1m")...).Start()
		_, err := fleetOf(gateways[name].Broker, 1000, time.Second, time.Second).Run(b.Context())
		require.NoError(b, err)
	}
	before := map[string]testenv.Usage{}
	sleepUntilSecond(0)
	sleepUntilSecond(30 * time.Second)
	for name, g := range gateways {
		require.GreaterOrEqual(b, len(g.Entries()), 1000)
		before[name] = g.Usage()
	}
	time.Sleep(watched)
	for name, g := range gateways {
		after := g.Usage()
		b.ReportMetric(100*(after.CPU-before[name].CPU).Seconds()/watched.Seconds(), name+"-%-of-core")
		b.ReportMetric(float64(after.Written-before[name].Written)/watched.Minutes(), name+"-written-B/minute")
	}
}
