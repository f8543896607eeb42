package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/crashsim/mutant"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// withoutTrick holds, for each thing that is there for speed, the change that takes it out.
var withoutTrick = map[string]mutant.Mutant{
	"whole":          {File: "ingest/source.go", Old: "login.Inbox = &inbox", New: "login.Inbox = &inbox"},
	"inbox":          {File: "ingest/source.go", Old: "login.Inbox = &inbox", New: ""},
	"core-switch":    {File: "internal/gateway/footprint/footprint.go", Old: `os.Getenv("GOMAXPROCS") == ""`, New: "false"},
	"madvise":        {File: "internal/gateway/footprint/release_linux.go", Old: "if applies(m) {", New: "if false && applies(m) {"},
	"low-water-mark": {File: "internal/mqttconn/paced.go", Old: "p.wakeAt(quietBytes)", New: "p.wakeAt(1)"},
	"pause":          {File: "internal/mqttconn/paced.go", Old: "if !ok || inflight == 0 {", New: "if !ok || inflight >= 0 {"},
	"encoding":       {File: "internal/gateway/gateway.go", Old: "unpackedDevices = 12_000", New: "unpackedDevices = 0"},
	"busy-devices":   {File: "internal/gateway/gateway.go", Old: "unpackedDevices = 12_000", New: "unpackedDevices = 1"},
	"flat-parser":    {File: "ingest/decode.go", Old: "if d.flat &&", New: "if false &&"},
	"capture-parser": {File: "internal/tools/rate/capture.go", Old: "begins := strings.CutPrefix(text, `{", New: "begins := strings.CutPrefix(text, `no {"},
}

func buildWithout(b *testing.B, trick string) (program string) {
	program = filepath.Join(b.TempDir(), "meterd")
	require.NoError(b, testenv.Build(program, withoutTrick[trick].Flag(b)))
	return program
}

// BenchmarkTricks gives the heartbeats of 10,000 devices to several gateways at once, each of which lacks one trick or has two subtasks.
// It reports their CPU time and peak memory against those of the whole gateway.
func BenchmarkTricks(b *testing.B) {
	b.Run("steady", func(b *testing.B) {
		compareGateways(b, 10*time.Second, 130*time.Second, "inbox", "core-switch", "madvise", "low-water-mark", "pause", "encoding", "flat-parser")
	})
	// More gateways would slow the burst down to a steady stream.
	for _, trick := range []string{"inbox", "busy-devices", "flat-parser"} {
		b.Run("burst/"+trick, func(b *testing.B) { compareGateways(b, 100*time.Millisecond, 2*time.Second, trick) })
	}
}

func compareGateways(b *testing.B, interval, duration time.Duration, tricks ...string) {
	broker, gateways, before := testenv.StartMosquitto(b), map[string]*testenv.Server{}, map[string]time.Duration{}
	flags := slices.Concat(broker.Flags, []string{"--window", "1m"})
	for _, trick := range append(tricks, "whole") {
		gateways[trick] = testenv.NewGateway(b, flags...)
		gateways[trick].Program = buildWithout(b, trick)
	}
	if len(tricks) > 1 {
		gateways["one-subtask"] = testenv.NewGateway(b, append(flags, "--parallelism", "2")...)
	}
	for name, g := range gateways {
		before[name] = g.Start().Usage().CPU
	}
	sent, err := fleetOf(broker.URL, 10_000, interval, duration).Run(b.Context())
	require.NoError(b, err)
	used := map[string]testenv.Usage{}
	for name, g := range gateways {
		awaitReceived(b, g, sent.Heartbeats)
		usage := g.Usage()
		usage.CPU -= before[name]
		used[name] = usage
	}
	whole := used["whole"]
	delete(used, "whole")
	for name, usage := range used {
		b.ReportMetric(usage.CPU.Seconds()/whole.CPU.Seconds(), "no-"+name+"-cpu")
		b.ReportMetric(float64(usage.PeakMemory)/float64(whole.PeakMemory), "no-"+name+"-memory")
	}
}

// BenchmarkParserTricks rates a capture with each short cut for JSON taken out, and reports the CPU time against that with all.
func BenchmarkParserTricks(b *testing.B) {
	var capture strings.Builder
	for n := range 500_000 {
		at := time.UnixMilli(1_772_359_200_000 + 10*int64(n)).UTC().Format(time.RFC3339Nano)
		payload := fmt.Sprintf(`{"device_id":"dev_%d","timestamp":%q,"up_bytes":%d,"down_bytes":1000000}`, n%1000, at, n*7919%5_000_000)
		fmt.Fprintf(&capture, `{"tst":%q,"topic":"devices/dev_%d/heartbeat","qos":1,"retain":0,"payloadlen":%d,"mid":1,"payload":%q}`+"\n", at, n%1000, len(payload), payload)
	}
	file, programs, cpu := testenv.WriteFile(b, "capture.jsonl", capture.String()), map[string]string{}, map[string]time.Duration{}
	for _, trick := range []string{"whole", "flat-parser", "capture-parser"} {
		programs[trick] = buildWithout(b, trick)
	}
	for b.Loop() {
		for trick, program := range programs {
			rate := exec.CommandContext(b.Context(), program, "rate", "--format", "json", file)
			require.NoError(b, rate.Run())
			cpu[trick] += rate.ProcessState.UserTime() + rate.ProcessState.SystemTime()
		}
	}
	for _, trick := range []string{"flat-parser", "capture-parser"} {
		b.ReportMetric(cpu[trick].Seconds()/cpu["whole"].Seconds(), "no-"+trick+"-cpu")
	}
}
