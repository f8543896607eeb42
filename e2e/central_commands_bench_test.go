package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/upload"
)

var (
	commandDevices = flag.Int("command-devices", 50_000, "how many devices BenchmarkCentralCommands hears at its larger size; ten times as many are assigned")
	commandMinutes = flag.Int("command-minutes", 12, "how many entries each of those devices has")
)

// centralSteps run in order. A step is a command, or with a leading slash a route or a page. Words in capitals stand for files and ids.
var centralSteps = []struct {
	does   string
	status int
	says   string
}{
	{"catalog check DEARER", 0, ""},
	{"catalog show --assignments", 0, "c999"},
	{"invoice --month 2025-03", 0, "c999"},
	{"invoice --month 2025-03 --devices --format csv", 0, "c999"},
	{"invoice --month 2025-03 --customer c1 --devices --format html", 0, "DEVICE"},
	{"/v1/invoices?month=2025-03", 0, "c999"},
	{"statement --month 2025-03 --format csv", 0, "DEVICE"},
	{"totals", 0, "DEVICE"},
	{"totals --by gateway,hour", 0, "gw9"},
	{"totals --customer c1 --by day", 0, "CNY"},
	{"bills --device DEVICE", 0, "DEVICE"},
	{"bills --customer c1", 0, "DEVICE"},
	{"bills --from 2025-03-01T00:05:00Z --to 2025-03-01T00:06:00Z --format csv", 0, "DEVICE"},
	{"explain gw3.1.5000", 0, "CNY"},
	{"reconcile CARRIER --month 2025-03 --device-column id --bytes-column bytes --unit B", 3, "DEVICE"},
	{"fleet", 0, "gw9"},
	{"fleet overlaps", 0, ""},
	{"/?month=2025-03", 0, "devices"},
	{"/search?month=2025-03&q=00005", 0, "Devices"},
	{"/invoice?month=2025-03&customer=c1&currency=CNY", 0, "DEVICE"},
	{"credit --device DEVICE --from 2025-03-01 --to 2025-03-02 --reason test --dry-run", 0, "c1"},
	{"credit --device DEVICE --from 2025-03-01 --to 2025-03-02 --reason test", 0, "c1"},
	{"credit list", 0, "DEVICE"},
	{"credit revoke CREDIT", 0, "c1"},
	{"assign DEVICE --customer c2 --from 2025-03-01", 3, "--backdate"},
	{"assign DEVICE --customer c2", 0, "applied"},
	{"catalog apply DEARER --if-version 2", 3, "--backdate"},
	{"catalog apply DEARER --if-version 2 --backdate", 0, "applied"},
	{"invoice --month 2025-03 --close", 0, "2025-03-0001"},
	{"invoice --month 2025-03 --customer c1 --devices", 0, "DEVICE"},
	{"customer set c1 --address Harbour", 0, "2025-03"},
	{"invoice --month 2025-03 --reissue --reason address", 0, "c1"},
	{"central import LATE", 0, "imported"},
	{"invoice --month 2025-04", 0, "carried"},
	{"/carried?customer=c1&month=2025-04&from=2025-03", 0, "DEVICE"},
	{"central backup --out BACKUP", 0, ""},
}

// BenchmarkCentralCommands takes central through what its users do, on each store, at two sizes. It prints each step's time, and central's CPU time.
func BenchmarkCentralCommands(b *testing.B) {
	for _, store := range []string{"badger", "clickhouse"} {
		for _, devices := range []int{*commandDevices / 10, *commandDevices} {
			b.Run(fmt.Sprint(store, "/", devices), func(b *testing.B) {
				for b.Loop() {
					benchmarkCentralCommands(b, store, devices)
				}
			})
		}
	}
}

func benchmarkCentralCommands(b *testing.B, store string, devices int) {
	central, entries := testenv.NewCentral(b, storeFlags(b, store)...).Start(), devices**commandMinutes
	sold, backup := puppetMonth.Add(time.Duration(*commandMinutes/2)*time.Minute), filepath.Join(b.TempDir(), "backup")
	testenv.Run(b, "catalog", "apply", benchCatalog(b, 10*devices, 7, sold), "--addr", central.GRPC)
	fillCentral(b, central, devices, entries)
	for gateway := range benchGateways {
		testenv.Run(b, "fleet", "retire", fmt.Sprint("gw", gateway), "--addr", central.GRPC)
	}
	settledBenchMonth(b, central)
	words := []string{
		"DEVICE", benchDevice(2), "DEARER", benchCatalog(b, 10*devices, 8, sold), "CARRIER", carrierFile(b, devices), "LATE", lateExport(b, devices), "BACKUP", backup,
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) // A benchmark's log is cut to ten lines.
	defer func() { require.NoError(b, table.Flush()) }()
	timed := func(name string, step func()) {
		began := time.Now()
		step()
		fmt.Fprintf(table, "%.2f s\t%s\n", time.Since(began).Seconds(), name)
	}
	for _, step := range centralSteps {
		fill, before, began := strings.NewReplacer(words...).Replace, central.Usage().CPU, time.Now()
		var answer string
		if path, isPath := strings.CutPrefix(step.does, "/"); isPath {
			for answer == "" || strings.Contains(answer, "aria-busy") {
				answer = browse(b, central, path)
			}
		} else {
			result := testenv.Expect(b, step.status, "", append(strings.Fields(fill(step.does)), "--addr", central.GRPC)...)
			answer = result.Stdout + result.Stderr
		}
		took, used := time.Since(began), central.Usage()
		fmt.Fprintf(table, "%.2f s\t%s\t%.2f s of CPU\tpeak %d MiB\n", took.Seconds(), step.does, (used.CPU - before).Seconds(), used.PeakMemory>>20)
		require.True(b, strings.Contains(answer, fill(step.says)), "%s: %.2000s", step.does, answer)
		if _, id, gave := strings.Cut(answer, "credit revoke "); gave {
			words = append(words, "CREDIT", strings.Fields(id)[0])
		}
	}
	timed("doctor", func() {
		require.Contains(b, testenv.Try(b, "doctor", "--central", "--data-dir", central.Dir, "--addr", central.GRPC).Stdout, "store")
	})
	central.Stop()
	timed("a start", func() { central.Start() })
	central.Stop()
	restore := append([]string{"central", "restore", backup, "--data-dir", filepath.Join(b.TempDir(), "restored")}, storeFlags(b, store)...)
	timed("central restore", func() { testenv.Run(b, restore...) })
}

// carrierFile counts too little for every device.
func carrierFile(b *testing.B, devices int) string {
	rows := []byte("id,bytes\n")
	for i := range devices {
		rows = fmt.Appendf(rows, "%s,1000000\n", benchDevice(i))
	}
	return testenv.WriteFile(b, "carrier.csv", string(rows))
}

// lateExport has another gateway's minute for each device, on the second day.
func lateExport(b *testing.B, devices int) string {
	outbox := &fixedOutbox{}
	outbox.entries, _ = (&minuteOutbox{devices: devices, count: devices}).Entries(0, devices)
	for i := range outbox.entries {
		e, day := &outbox.entries[i], (24 * time.Hour).Milliseconds()
		e.ID.Gateway, e.Window.Start, e.Stamps.First, e.Stamps.Last = "late", e.Window.Start+day, e.Stamps.First+day, e.Stamps.Last+day
	}
	var file bytes.Buffer
	require.NoError(b, upload.Export(&file, "late", outbox, upload.Unsent{Progress: upload.NewProgress(1), End: uint64(devices)}))
	return testenv.WriteFile(b, "late.export", file.String())
}
