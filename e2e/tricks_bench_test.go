package e2e

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/crashsim/mutant"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// withoutTrick holds, for each thing that is there for speed, the change that takes it out.
var withoutTrick = map[string]mutant.Mutant{
	"inbox":          {File: "ingest/source.go", Old: "login.Inbox = &inbox", New: ""},
	"madvise":        {File: "internal/gateway/footprint/release_linux.go", Old: "if applies(m) {", New: "if false && applies(m) {"},
	"low-water-mark": {File: "internal/mqttconn/paced.go", Old: "p.wakeAt(quietBytes)", New: "p.wakeAt(1)"},
	"pause":          {File: "internal/mqttconn/paced.go", Old: "if !ok || inflight == 0 {", New: "if !ok || inflight >= 0 {"},
}

// BenchmarkTricks gives the heartbeats of 10,000 devices to several gateways at once, each of which lacks one trick.
// It reports their CPU time and peak memory against those of a gateway that has them all.
func BenchmarkTricks(b *testing.B) {
	broker := testenv.StartMosquitto(b)
	newGateway := func(flags ...string) *testenv.Server {
		return testenv.NewGateway(b, slices.Concat(broker.Flags, []string{"--window", "1m"}, flags)...)
	}
	gateways := map[string]*testenv.Server{"whole": newGateway(), "no-core-switch": newGateway(), "two-subtasks": newGateway("--parallelism", "2")}
	gateways["no-core-switch"].Env = append(gateways["no-core-switch"].Env, "GOMAXPROCS=2")
	for name, change := range withoutTrick {
		g := newGateway()
		g.Program = filepath.Join(b.TempDir(), "meterd")
		require.NoError(b, testenv.Build(g.Program, change.Flag(b)))
		gateways["no-"+name] = g
	}
	before := map[string]time.Duration{}
	for name, g := range gateways {
		before[name] = g.Start().Usage().CPU
	}
	sent, err := fleetOf(broker.URL, 10_000, 10*time.Second, 70*time.Second).Run(b.Context())
	require.NoError(b, err)
	used := map[string]testenv.Usage{}
	for name, g := range gateways {
		awaitReceived(b, g, sent.Heartbeats)
		usage := g.Usage()
		usage.CPU -= before[name]
		used[name] = usage
	}
	whole := used["whole"]
	b.ReportMetric(float64(whole.CPU.Microseconds())/float64(sent.Heartbeats), "µs/heartbeat")
	b.ReportMetric(float64(whole.PeakMemory)/mib, "peak-MiB")
	delete(used, "whole")
	for name, usage := range used {
		b.ReportMetric(usage.CPU.Seconds()/whole.CPU.Seconds(), name+"-cpu")
		b.ReportMetric(float64(usage.PeakMemory)/float64(whole.PeakMemory), name+"-memory")
	}
}
