package e2e

import (
	"testing"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// BenchmarkRejectionFlood overflows the default retention.rejects several times, with the largest payloads, which compress little.
func BenchmarkRejectionFlood(b *testing.B) {
	const rounds, payloadsEach = 5, 500
	for _, intake := range []string{"listener", "mosquitto"} {
		b.Run(intake, func(b *testing.B) {
			var flags []string
			if intake == "mosquitto" {
				flags = testenv.StartMosquitto(b).Flags
			}
			g := testenv.NewGateway(b, append(flags, "--window", "1m")...).Start()
			in, payloads := newExtremeInput(defaultLimits, 1), make([]string, payloadsEach)
			for i := range payloads {
				payloads[i] = in.noise(in.payload)
			}
			for round := range int64(rounds) {
				flood(g, "a", payloads)
				testenv.Until(b, "all are rejected", func() bool { return g.Counts().GetRejected() == (round+1)*payloadsEach })
			}
			used := g.Usage()
			b.ReportMetric(float64(used.PeakMemory>>20), "peak-MiB")
			b.ReportMetric(used.CPU.Seconds(), "cpu-s")
		})
	}
}
