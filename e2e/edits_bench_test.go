package e2e

import (
	"fmt"
	"io/fs"
	"path/filepath"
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
	cpuBefore, diskBefore, moved := central.Usage().CPU, diskUseBelow(b, central.Dir), 0
	var slowest time.Duration
	for b.Loop() {
		moved++
		began := time.Now()
		testenv.Expect(b, 0, fmt.Sprint("applied version ", moved+1), "assign", benchDevice(moved), "--customer", "c999", "--tariff", "own", "--addr", central.GRPC)
		slowest = max(slowest, time.Since(began))
	}
	after := central.Usage()
	b.ReportMetric(slowest.Seconds(), "slowest-s")
	b.ReportMetric((after.CPU-cpuBefore).Seconds()/float64(moved), "central-cpu-s/op")
	b.ReportMetric(float64(diskUseBelow(b, central.Dir)-diskBefore)/1e3/float64(moved), "disk-KB/op")
	b.ReportMetric(float64(after.PeakMemory)/mib, "MiB-peak")
	began := time.Now()
	testenv.Expect(b, 3, "--backdate", "assign", benchDevice(1), "--customer", "c998", "--from", "2025-03-01", "--addr", central.GRPC)
	b.ReportMetric(time.Since(began).Seconds(), "refusal-s")
}

func diskUseBelow(b *testing.B, root string) (bytes int64) {
	require.NoError(b, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			bytes += testenv.DiskUse(b, path)
		}
		return err
	}))
	return bytes
}
