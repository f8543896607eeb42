package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// BenchmarkAssign times the command that moves one of a million devices under contract, a tenth of which have usage in an open month.
func BenchmarkAssign(b *testing.B) {
	const heard = benchAssignments / 10
	central := testenv.NewCentral(b).Start()
	testenv.Run(b, "catalog", "apply", contractCatalog(b), "--addr", central.GRPC)
	_, err := uploadAll(b.Context(), central.NATS, "gw0", &minuteOutbox{devices: heard, count: heard})
	require.NoError(b, err)
	testenv.Run(b, "fleet", "retire", "gw0", "--addr", central.GRPC)
	settledBenchMonth(b, central)
	before, moved := central.Usage(), 0
	var slowest time.Duration
	for b.Loop() {
		moved++
		began := time.Now()
		testenv.Expect(b, 0, fmt.Sprint("applied version ", moved+1), "assign", benchDevice(moved), "--customer", "c999", "--tariff", "own", "--addr", central.GRPC)
		slowest = max(slowest, time.Since(began))
	}
	after := central.Usage()
	b.ReportMetric(slowest.Seconds(), "slowest-s")
	b.ReportMetric((after.CPU-before.CPU).Seconds()/float64(moved), "central-cpu-s/op")
	b.ReportMetric(float64(after.Written-before.Written)/1e3/float64(moved), "written-KB/op")
	b.ReportMetric(float64(after.PeakMemory)/mib, "MiB-peak")
}
