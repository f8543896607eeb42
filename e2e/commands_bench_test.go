package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/testing/testenv"
)

var ledgerMiB = flag.Int("ledger-mib", 500, "the larger size of ledger that BenchmarkGatewayCommands starts a gateway on")

// BenchmarkGatewayCommands times what an operator does at a gateway, once each, at two sizes.
// The larger has a million entries of 20,000 devices, and 30,000 rejections.
func BenchmarkGatewayCommands(b *testing.B) {
	for _, tenths := range []int{1, 10} {
		b.Run(fmt.Sprint(tenths, "x"), func(b *testing.B) { benchmarkCommands(b, 2000*tenths, 3000*tenths, *ledgerMiB*tenths/10) })
	}
}

func benchmarkCommands(b *testing.B, devices, rejections, paddingMiB int) {
	const minutes = 50
	central := testenv.NewCentral(b).Start()
	_, err := uploadAll(b.Context(), central.NATS, "gw0", &minuteOutbox{devices: devices, count: devices * minutes})
	require.NoError(b, err)
	g, file := testenv.NewGateway(b, "--window", "1m"), filepath.Join(b.TempDir(), "savepoint")
	reportOnce(b, "recover", central, func() { testenv.Run(b, recoverArgs(central, g, "gw0")...) })
	central.Stop()

	payloads := make([]string, rejections) // They lack down_bytes.
	for i := range payloads {
		payloads[i] = fmt.Sprintf(`{"device_id":"a","timestamp":%d,"up_bytes":1}`, time.Now().UnixMilli()-int64(i))
	}
	flood(g.Start(), "a", payloads)
	g.Stop()
	g.Args = append(g.Args, "--payload-absent", "zero")
	g.Start()

	device, lastMinute := benchDevice(devices/2), puppetMonth.Add((minutes-1)*time.Minute).Format(time.RFC3339)
	for _, command := range []struct {
		name, says string
		args       []string
	}{
		{"bills", device, []string{"bills"}},
		{"bills_as_json", device, []string{"bills", "--format", "json"}},
		{"bills_of_a_device", device, []string{"bills", "--device", device}},
		{"bills_from_a_time", device, []string{"bills", "--from", lastMinute}},
		{"explain", benchDevice(devices - 1), []string{"explain", fmt.Sprint("gw0.1.", devices*minutes)}},
		{"usage", "Recent rejections", []string{"usage", "--device", "a"}},
		{"totals", device, []string{"totals"}},
		{"totals_by_day", "2025-03-01", []string{"totals", "--by", "day"}},
		{"statement", device, []string{"statement", "--month", "2025-03"}},
		{"rejects", "down_bytes", []string{"rejects"}},
		{"savepoint", "", []string{"savepoint", "create", "--out", file}},
		{"rejects_replay", fmt.Sprint(rejections), []string{"rejects", "replay"}},
	} {
		reportOnce(b, command.name, g, func() {
			require.Contains(b, testenv.Run(b, append(command.args, "--addr", g.GRPC)...).Stdout, command.says)
		})
	}
	reportOnce(b, "entries_over_http", g, func() { readEntryPages(b, g) })
	g.Stop()

	restored := testenv.NewGateway(b, "--restore", file)
	reportOnce(b, "start_from_savepoint", restored, func() { restored.Start() })
	restored.Stop()
	padLedger(b, g, paddingMiB)
	reportOnce(b, "start_with_full_ledger", g, func() { g.Start() })
}

// reportOnce does a step whether or not -bench selects it, since later steps build on it. The step may start the server.
func reportOnce(b *testing.B, name string, s *testenv.Server, step func()) {
	var before testenv.Usage
	if s.Process != nil && !s.HasExited() {
		before = s.Usage()
	}
	began, endedCPU := time.Now(), endedProgramsCPU(b)
	step()
	took, after, commandCPU := time.Since(began), s.Usage(), endedProgramsCPU(b)-endedCPU
	b.Run(name, func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(took.Seconds(), "s")
		b.ReportMetric(commandCPU.Seconds(), "command-cpu-s")
		b.ReportMetric((after.CPU - before.CPU).Seconds(), "server-cpu-s")
		b.ReportMetric(float64(after.PeakMemory>>20), "server-peak-MiB")
	})
}

// endedProgramsCPU adds up the CPU time of the programs that this process has run to their end.
func endedProgramsCPU(b *testing.B) time.Duration {
	var used syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_CHILDREN, &used))
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

func readEntryPages(b *testing.B, g *testenv.Server) {
	const tail = 500 // The token follows the entries.
	nextToken := regexp.MustCompile(`"next_page_token":\s*"(\d+)"`)
	for next := []string{"", ""}; next != nil; {
		status, page := get(b, http.DefaultClient, "http://"+g.HTTP+"/v1/entries?page_token="+next[1], nil)
		require.Equal(b, http.StatusOK, status)
		next = nextToken.FindStringSubmatch(page[max(0, len(page)-tail):])
	}
}

// padLedger adds tables to a stopped gateway's ledger. A start checks them like any others, and billing as much would take hours.
func padLedger(b *testing.B, g *testenv.Server, size int) {
	const blockBytes = 8 << 10
	dir := filepath.Join(g.Dir, "store", "ledger")
	format, err := kv.StoredFormat(dir)
	require.NoError(b, err)
	db, err := kv.Open(dir, kv.Options{Format: format, Scratch: true})
	require.NoError(b, err)
	batch, block := db.Batch(), make([]byte, blockBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block) // It never fails.
	for n := range uint64(size) * (mib / blockBytes) {
		batch.Put(kv.Key("x", n), block)
	}
	require.NoError(b, batch.Flush())
	require.NoError(b, db.Close())
}
