package rate

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// trial is a meter whose entries are counted as they are made.
type trial struct {
	*testing.B
	*meter
	entries, peakUncommitted int
	bytes                    uint64
}

func (t *trial) send(device string, arrived, stamp time.Time, bytes uint64) {
	require.NoError(t, t.arrive(0, arrived, []billing.Input{{Heartbeat: billing.Heartbeat{Device: device, Timestamp: stamp, Up: bytes}}}))
}

// try reports the CPU time of some traffic, until all its bytes are billed.
func try(b *testing.B, cumulative bool, traffic func(*trial) (bytes uint64)) {
	settings := billing.DefaultSettings()
	settings.Cumulative = cumulative
	before := testenv.OwnUsage(b)
	var t *trial
	for b.Loop() {
		t = &trial{B: b}
		var err error
		t.meter, err = openMeter(b.TempDir(), 1, func(*billing.Entry) error { return nil }, func(_ int, out billing.Output) {
			if e := out.Closed; e != nil {
				t.entries, t.bytes = t.entries+1, t.bytes+e.Up
				t.peakUncommitted = max(t.peakUncommitted, t.ledger.Uncommitted())
			}
		})
		require.NoError(b, err)
		require.NoError(b, t.configure(settings))
		bytes := traffic(t)
		_, err = t.finish(0)
		require.NoError(b, err)
		require.NoError(b, t.close())
		require.Equal(b, bytes, t.bytes)
	}
	after := testenv.OwnUsage(b)
	b.ReportMetric((after.CPU-before.CPU).Seconds()/float64(b.N), "cpu-s")
	b.ReportMetric(float64(t.entries), "entries")
	b.ReportMetric(float64(t.peakUncommitted), "peak-uncommitted")
	b.ReportMetric(float64(after.PeakMemory)/(1<<20), "peak-MiB")
}

// BenchmarkRetries has one device send 50,000 heartbeats, and then each of them again.
func BenchmarkRetries(b *testing.B) {
	const count = 50_000
	for _, c := range []struct {
		name          string
		stride, pause time.Duration
	}{
		{"unbilled", time.Millisecond, 0},
		{"of_one_window", time.Millisecond, time.Hour},
		{"of_six_days", interval, time.Hour},
	} {
		b.Run(c.name, func(b *testing.B) {
			try(b, false, func(t *trial) uint64 {
				stamp := func(n int) time.Time { return start.Add(time.Duration(n) * c.stride) }
				for n := range count {
					t.send("d", stamp(n), stamp(n), 1000)
				}
				for n := range count {
					t.send("d", stamp(count).Add(c.pause), stamp(n), 1000)
				}
				require.EqualValues(b, count, t.function.Counts().Duplicate)
				return count * 1000
			})
		})
	}
}

// BenchmarkReadingsAMonthApart has 50 readings of a counter, stamped 29 days apart, arrive within a second.
func BenchmarkReadingsAMonthApart(b *testing.B) {
	const count, rise = 50, 1e9
	try(b, true, func(t *trial) uint64 {
		for n := range time.Duration(count) {
			t.send("d", start.Add(n*time.Millisecond), start.Add((n-count)*29*24*time.Hour), uint64(n)*rise)
		}
		return (count - 1) * rise
	})
}

// BenchmarkReturnAfterThreeDays has 100 counters come back together, each with 4,320 minutes to fill.
func BenchmarkReturnAfterThreeDays(b *testing.B) {
	const devices, bytesPerSecond = 100, 100_000
	try(b, true, func(t *trial) (bytes uint64) {
		for _, since := range []time.Duration{0, 72 * time.Hour} {
			for ran := since; ran < since+3*time.Minute; ran += interval {
				bytes = uint64(ran.Seconds()) * bytesPerSecond
				for n := range devices {
					t.send(fmt.Sprint("dev_", n), start.Add(ran), start.Add(ran), bytes)
				}
			}
		}
		return devices * bytes
	})
}
