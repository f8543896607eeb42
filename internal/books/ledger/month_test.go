package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

const (
	monthDevices = 100
	oneDay       = 24 * time.Hour
)

// monthRig is a meter, a journal, checkpoints and a ledger on Badger, with a clock that the test moves.
type monthRig struct {
	testing.TB
	ledger   *Ledger
	store    *checkpoint.Store
	pipeline *keyed.Pipeline[billing.Input]
	meter    *billing.Meter
	random   *rand.Rand
	minutes  int
}

func newMonthRig(t testing.TB, dir string) *monthRig {
	settings := billing.DefaultSettings()
	settings.MaxBacklog, settings.ForgetAfter = 7*oneDay, 7*oneDay
	r := &monthRig{TB: t, random: rand.New(rand.NewPCG(1, 0))}
	var err error
	r.ledger, err = Open(filepath.Join(dir, "ledger"), Options{MaxRejectBytes: 1 << 20})
	require.NoError(t, err)
	r.store, err = checkpoint.Open(filepath.Join(dir, "state"))
	require.NoError(t, err)
	r.ledger.Issue("gw", 1)
	r.pipeline, err = keyed.Start(r.ledger.Job(&r.meter, nil, keyed.Into[billing.Output](UID, r.ledger)), keyed.Options{}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(r.pipeline.Close(), r.store.Close(), r.ledger.Close())) })
	require.NoError(t, r.pipeline.Advance(time.Date(2024, 5, 1, 0, 0, 0, 0, time.UTC)))
	require.NoError(t, r.pipeline.Process(billing.Control{Settings: &settings}.Input()))
	return r
}

// minute meters six heartbeats of each device and one bad payload, and then prunes and checkpoints.
func (r *monthRig) minute(policy Retention) {
	start, journal := r.pipeline.Now(), []byte(nil)
	codec := billing.InputCodec()
	take := func(in billing.Input) {
		var err error
		if journal, err = codec.Append(journal, in); err == nil {
			err = r.pipeline.Process(in)
		}
		if err != nil {
			r.Fatal(err)
		}
	}
	for beat := range 6 {
		now := start.Add(time.Duration(beat) * 10 * time.Second)
		require.NoError(r, r.pipeline.Advance(now))
		// Each hour one device goes for good, and a new one comes. One in ten is over its allowance.
		for n := r.minutes / 60; n < r.minutes/60+monthDevices; n++ {
			up := r.random.Uint64N(1e6)
			if n%10 == 0 {
				up += 20e6
			}
			take(billing.Input{Heartbeat: billing.Heartbeat{Device: fmt.Sprint("dev", n), Timestamp: now, Up: up, Down: r.random.Uint64N(1e6)}})
		}
	}
	take(billing.Control{Rejection: &billing.Rejection{Cause: "not JSON", Form: billing.FormMessage, Payload: []byte("junk")}}.Input())
	plan, err := r.ledger.Prune(r.Context(), policy, math.MaxUint64)
	require.NoError(r, err)
	for _, input := range plan {
		take(input)
	}
	position, err := r.store.Append(journal)
	require.NoError(r, err)
	r.minutes, r.ledger.ranBefore = r.minutes+1, r.ledger.ranBefore+time.Minute
	require.NoError(r, r.pipeline.Advance(start.Add(time.Minute)))
	require.NoError(r, r.pipeline.Checkpoint(func(s *state.Snapshot) error {
		_, err := r.store.Commit(r.Context(), s, position)
		return err
	}))
}

func allocatedOnDisk(dir string) (bytes int64) {
	// Badger may delete a file during the walk.
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
		return nil
	})
	return bytes
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Retention is shorter than by default, so that all of it has set in by the second week.
func TestMemoryAndDiskLevelOffOverAMonth(t *testing.T) {
	if os.Getenv("MONTH") == "" {
		t.Skip("make month runs it")
	}
	dir := t.TempDir()
	r, policy := newMonthRig(t, dir), Retention{Evidence: 2 * oneDay, Entries: 7 * oneDay, Budget: 4 << 30}

	// Compactions make single samples jump, so it compares the means of ten days' hourly ones.
	const hours = 10 * 24
	var means [3]struct{ heap, disk, devices int64 }
	for third := range means {
		m := &means[third]
		for range hours {
			for range 60 {
				r.minute(policy)
			}
			m.heap, m.disk, m.devices = m.heap+liveHeap(), m.disk+allocatedOnDisk(dir), m.devices+r.meter.Counts().Devices
		}
		m.heap, m.disk, m.devices = m.heap/hours, m.disk/hours, m.devices/hours
		t.Logf("days %d to %d: heap %.1f MiB, disk %.1f MiB, %d devices known", 10*third+1, 10*third+10, float64(m.heap)/(1<<20), float64(m.disk)/(1<<20), m.devices)
	}
	require.EqualValues(t, 6*monthDevices*r.minutes, r.meter.Counts().Accepted)
	// Steady growth would add two thirds.
	require.LessOrEqual(t, means[2].heap, means[1].heap*11/10)
	require.LessOrEqual(t, means[2].disk, means[1].disk*11/10)
	require.Equal(t, means[1].devices, means[2].devices)
}

// BenchmarkHistory meters 500 more minutes after some history, and then lists one device's last hour from cold caches.
func BenchmarkHistory(b *testing.B) {
	const more = 500
	keepAll := Retention{Evidence: 90 * oneDay, Entries: 90 * oneDay, Budget: 4 << 30}
	for _, minutes := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(minutes, "_minutes"), func(b *testing.B) {
			r := newMonthRig(b, b.TempDir())
			for range minutes {
				r.minute(keepAll)
			}
			before := testenv.OwnUsage(b).CPU
			for range more {
				r.minute(keepAll)
			}
			spent, now := testenv.OwnUsage(b).CPU-before, r.pipeline.Now()
			query := Query{Device: fmt.Sprint("dev", r.minutes/60+monthDevices/2), Timed: true, From: now.Add(-time.Hour).UnixMilli(), To: now.UnixMilli()}
			for b.Loop() {
				r.ledger.entryCache.Purge()
				r.ledger.groupCache.Purge()
				found := 0
				for _, err := range r.ledger.Scan(query) {
					require.NoError(b, err)
					found++
				}
				require.Equal(b, 60, found)
			}
			b.ReportMetric(float64(spent.Nanoseconds())/(more*6*monthDevices), "cpu-ns/heartbeat")
		})
	}
}
