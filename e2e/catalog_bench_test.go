package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// BenchmarkAssignments has two gateways bill the same 10,000 devices at the same time, by a catalog
// of ten assignments and by one of a million. A window closes every other heartbeat.
func BenchmarkAssignments(b *testing.B) {
	const devices, rounds = 10_000, 20
	type side struct {
		assignments int
		gateway     *testenv.Server
		publisher   testenv.Publisher
		before      testenv.Usage
	}
	sides := []*side{{assignments: 10}, {assignments: 1_000_000}}
	for _, s := range sides {
		central, broker := testenv.NewCentral(b).Start(), testenv.StartMosquitto(b)
		s.gateway = uplinked(b, central.NATS, "gw", append(broker.Flags, "--window", "4s")...).Start()
		applyAssignments(central, s.assignments)
		applied := time.Now()
		awaitCatalog(central, "gw", 1)
		b.ReportMetric(time.Since(applied).Seconds(), fmt.Sprint(s.assignments, "-arrives-s"))
		central.Stop()
		s.gateway.Kill()
		killed := time.Now()
		s.gateway.Start()
		b.ReportMetric(time.Since(killed).Seconds(), fmt.Sprint(s.assignments, "-restart-s"))
		s.publisher = testenv.Connect(b, s.gateway.Broker)
	}
	for _, s := range sides {
		s.before = s.gateway.Usage()
	}
	turns := time.Tick(2 * time.Second)
	for range rounds {
		<-turns
		for n := range devices {
			device := iccid(n)
			for _, s := range sides {
				s.publisher.Publish("devices/"+device+"/heartbeat", 1, false, testenv.Heartbeat(device, time.Now(), mb))
			}
		}
	}
	var cpu []time.Duration
	for _, s := range sides {
		awaitReceived(b, s.gateway, devices*rounds)
	}
	for _, s := range sides {
		after := s.gateway.Usage()
		cpu = append(cpu, after.CPU-s.before.CPU)
		b.ReportMetric(float64((after.CPU-s.before.CPU).Microseconds())/(devices*rounds), fmt.Sprint(s.assignments, "-µs/heartbeat"))
		b.ReportMetric(float64(after.Written-s.before.Written)/(devices*rounds), fmt.Sprint(s.assignments, "-written-B/heartbeat"))
		b.ReportMetric(float64(after.PeakMemory)/mib, fmt.Sprint(s.assignments, "-peak-MiB"))
	}
	b.ReportMetric(cpu[1].Seconds()/cpu[0].Seconds(), "cpu-ratio")
	require.Equal(b, "monthly 0.00 EUR", newestCharge(sides[1].gateway))
}
