package rate

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

const (
	fleetSize = 1000
	interval  = 10 * time.Second
)

// fleetBeat returns the nth heartbeat of a fleet in which one device in twenty is over the allowance.
func fleetBeat(n int) (device string, stamp time.Time, bytes int) {
	if bytes = n * 7919 % 10_000_000; n%20 == 0 {
		bytes += 15_000_000
	}
	return "dev_" + strconv.Itoa(n%fleetSize), start.Add(time.Duration(n) * interval / fleetSize), bytes
}

// fleetFile writes the fleet's first heartbeats: bare, or captured if arrival is set.
func fleetFile(b *testing.B, lines int, arrival func(stamp time.Time) time.Time) *os.File {
	file, err := os.Create(filepath.Join(b.TempDir(), "fleet.jsonl"))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, file.Close()) })
	w := bufio.NewWriter(file)
	for n := range lines {
		device, stamp, bytes := fleetBeat(n)
		line := payload(device, stamp, bytes)
		if arrival != nil {
			line = capture(arrival(stamp), device, line)
		}
		fmt.Fprintln(w, line)
	}
	require.NoError(b, w.Flush())
	return file
}

// rateFile rates a file with a subtask for each core, and prints it as JSON.
func rateFile(b *testing.B, file *os.File, lines int) {
	out := report.NewWriter(io.Discard, report.JSON, nil)
	summary, err := Run(b.Context(), io.NewSectionReader(file, 0, 1<<62), config.Default(config.Rating), nil, Listener{
		Entry:    func(e *billing.Entry) error { return out.Write(report.Proto(api.Entry(e)).Without("tiers")) },
		Rejected: func(int, string) {},
		Warning:  func(string) {},
	})
	require.NoError(b, err)
	require.Equal(b, Summary{Accepted: int64(lines)}, summary)
}

// measure reports the peak of the process, so run one benchmark at a time to read it.
func measure(b *testing.B, file *os.File, lines int) {
	before := testenv.OwnUsage(b)
	for b.Loop() {
		rateFile(b, file, lines)
	}
	after := testenv.OwnUsage(b)
	b.ReportMetric(float64(b.N*lines)/b.Elapsed().Seconds(), "lines/s")
	b.ReportMetric(float64(b.N*lines)/(after.CPU-before.CPU).Seconds(), "lines/cpu-s")
	b.ReportMetric(float64(after.PeakMemory)/(1<<20), "peak-MiB")
}

func BenchmarkRate(b *testing.B) {
	for _, lines := range []int{300_000, 3_000_000} {
		b.Run(fmt.Sprint("bare/", lines), func(b *testing.B) { measure(b, fleetFile(b, lines, nil), lines) })
		b.Run(fmt.Sprint("capture/", lines), func(b *testing.B) {
			measure(b, fleetFile(b, lines, func(stamp time.Time) time.Time { return stamp }), lines)
		})
	}
}

// BenchmarkTwoCores rates one capture with one subtask on one core, and then with two on two.
func BenchmarkTwoCores(b *testing.B) {
	const lines = 1_000_000
	file := fleetFile(b, lines, func(stamp time.Time) time.Time { return stamp })
	defer runtime.SetDefaultGOMAXPROCS()
	var took, cpu [2]time.Duration
	for b.Loop() {
		for i := range took {
			runtime.GOMAXPROCS(i + 1)
			began, before := time.Now(), testenv.OwnUsage(b)
			rateFile(b, file, lines)
			took[i] += time.Since(began)
			cpu[i] += testenv.OwnUsage(b).CPU - before.CPU
		}
	}
	b.ReportMetric(float64(b.N*lines)/took[0].Seconds(), "one-core-lines/s")
	b.ReportMetric(took[0].Seconds()/took[1].Seconds(), "speed-up")
	b.ReportMetric(cpu[1].Seconds()/cpu[0].Seconds(), "cpu-ratio")
}

// BenchmarkDayOfBacklog has two live minutes, a day that drains at 20,000 heartbeats a second, and live ones again.
func BenchmarkDayOfBacklog(b *testing.B) {
	const lines = fleetSize * int((24*time.Hour+15*time.Minute)/interval)
	from := start.Add(2 * time.Minute)
	measure(b, fleetFile(b, lines, func(stamp time.Time) time.Time {
		if drained := from.Add(24*time.Hour + stamp.Sub(from)/200); !stamp.Before(from) && drained.After(stamp) {
			return drained
		}
		return stamp
	}), lines)
}

// discard is a sink with no past, which live traffic never asks for.
type discard struct{ billing.History }

func (discard) Restore([]byte) error            { return nil }
func (discard) Write(billing.Output) error      { return nil }
func (discard) Barrier() func() ([]byte, error) { return nil }
func (discard) Commit([]byte) error             { return nil }

// BenchmarkEngine is JSON decoding and the billing function alone, for each heartbeat of 10,000 devices.
func BenchmarkEngine(b *testing.B) {
	const devices = 10_000
	decoder, err := ingest.NewRouter(ingest.Route{Mapping: ingest.DefaultMapping()})
	require.NoError(b, err)
	pipeline, err := keyed.Start(keyed.Process(billing.UID, billing.Input.Key, func(r *state.Registry) *billing.Meter {
		return billing.NewMeter(r, discard{})
	}, keyed.Into[billing.Output]("discard", discard{})), keyed.Options{}, nil)
	require.NoError(b, err)
	require.NoError(b, pipeline.Process(billing.Control{Settings: new(billing.DefaultSettings())}.Input()))

	var inputs []billing.Input
	var cpu time.Duration
	payloads := make([]string, 6*devices)
	at := func(n int) time.Time { return start.Add(time.Duration(n) * interval / devices) }
	for first := 0; first < b.N; first += len(payloads) {
		b.StopTimer()
		for i := range payloads {
			_, _, bytes := fleetBeat(first + i)
			payloads[i] = payload("dev_"+strconv.Itoa(i%devices), at(first+i), bytes)
		}
		b.StartTimer()
		before := testenv.OwnUsage(b)
		for i, text := range payloads[:min(len(payloads), b.N-first)] {
			inputs, _ = decoder.Decode(inputs[:0], "", text)
			if err = pipeline.Advance(at(first + i)); err == nil {
				err = pipeline.Process(inputs[0])
			}
			if err != nil {
				b.Fatal(err)
			}
		}
		cpu += testenv.OwnUsage(b).CPU - before.CPU
	}
	b.ReportMetric(float64(cpu.Nanoseconds())/float64(b.N), "cpu-ns/op")
}
