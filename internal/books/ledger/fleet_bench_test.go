package ledger

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// largeFleet is a gateway's task on its two stores, and 100,000 devices that each send every 10 s.
type largeFleet struct {
	b       *testing.B
	options keyed.Options
	ledger  *Ledger
	store   *checkpoint.Store
	task    *keyed.Task[billing.Input]
	// kill ends the task without a last checkpoint.
	kill func()

	devices []string
	sent    int
	// now is the task's clock, and longestWait the most by which it was ahead of a heartbeat that the task took.
	now, longestWait atomic.Int64
}

const fleetStride = 100 * time.Microsecond

var fleetStart = time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)

func (f *largeFleet) nextStamp() time.Time {
	return fleetStart.Add(time.Duration(f.sent) * fleetStride)
}

// killableStore refuses checkpoints once it is dead.
type killableStore struct {
	*checkpoint.Store
	dead atomic.Bool
}

func (s *killableStore) Commit(ctx context.Context, snapshot *state.Snapshot, position uint64) (int64, error) {
	if s.dead.Load() {
		return 0, context.Canceled
	}
	return s.Store.Commit(ctx, snapshot, position)
}

func (f *largeFleet) start() {
	codec, store := billing.InputCodec(), &killableStore{Store: f.store}
	journal := codec.Append
	codec.Append = func(dst []byte, in billing.Input) ([]byte, error) {
		if in.Control == nil {
			f.longestWait.Store(max(f.longestWait.Load(), f.now.Load()-in.Heartbeat.Timestamp.UnixNano()))
		}
		return journal(dst, in)
	}
	f.task = keyed.NewTask(f.ledger.Job(new(*billing.Meter), nil, keyed.Into[billing.Output](UID, f.ledger)), keyed.Config[billing.Input]{
		Options: f.options, Store: store, Codec: codec, Logger: slog.New(slog.DiscardHandler), Queue: 16_000, TimerSlice: 512,
		Clock:       func(time.Time) (time.Time, []billing.Input) { return time.Unix(0, f.now.Load()), nil },
		Checkpoints: keyed.CheckpointPolicy{Interval: time.Hour},
	})
	ctx, cancel := context.WithCancel(f.b.Context())
	var running errgroup.Group
	running.Go(func() error { return f.task.Run(ctx) })
	f.kill = func() {
		store.dead.Store(true)
		cancel()
		require.ErrorIs(f.b, running.Wait(), context.Canceled)
	}
	<-f.task.Started()
}

// sendUpTo sets the clock, and submits the heartbeats that are due by then.
func (f *largeFleet) sendUpTo(now time.Time) {
	for f.now.Store(now.UnixNano()); f.nextStamp().Before(now); f.sent++ {
		h := billing.Heartbeat{Device: f.devices[f.sent%len(f.devices)], Timestamp: f.nextStamp(), Up: uint64(f.sent * 7919 % 5e6), Down: 1e6}
		if err := f.task.Submit(f.b.Context(), func() {}, billing.Input{Heartbeat: h}); err != nil {
			f.b.Fatal(err)
		}
	}
}

// hurryTo runs the fleet as fast as the task takes it.
func (f *largeFleet) hurryTo(elapsed time.Duration) {
	for f.nextStamp().Before(fleetStart.Add(elapsed)) {
		f.sendUpTo(f.nextStamp().Add(500 * time.Millisecond))
		synced := make(chan struct{})
		require.NoError(f.b, f.task.Submit(f.b.Context(), func() { close(synced) }))
		require.NoError(f.b, f.task.Flush(f.b.Context()))
		<-synced
	}
}

// closeMinute runs the fleet in real time across the minute's end, and returns how long its bills took.
func (f *largeFleet) closeMinute() (billed time.Duration) {
	from, began, want := f.nextStamp(), time.Now(), f.ledger.Extent().End+uint64(len(f.devices)*99/100)
	f.longestWait.Store(0)
	for ticks := time.Tick(time.Millisecond); f.ledger.Extent().End < want; <-ticks {
		f.sendUpTo(from.Add(time.Since(began)))
	}
	return from.Add(time.Since(began)).Sub(from.Truncate(time.Minute).Add(time.Minute))
}

// BenchmarkLargeFleet measures a gateway's task without its broker: a minute's cost, its close, and a restart.
func BenchmarkLargeFleet(b *testing.B) {
	for name, options := range map[string]keyed.Options{
		"encoded":      {Backend: state.Backend{CachedKeys: 12_000}},
		"plain":        {},
		"two_subtasks": {Backend: state.Backend{CachedKeys: 12_000}, Parallelism: 2},
	} {
		b.Run(name, func(b *testing.B) {
			f := &largeFleet{b: b, options: options}
			for d := range 100_000 {
				f.devices = append(f.devices, fmt.Sprintf("dev_%06d", d))
			}
			var err error
			f.ledger, err = Open(filepath.Join(b.TempDir(), "ledger"), Options{PackAfter: 4096})
			require.NoError(b, err)
			f.store, err = checkpoint.Open(b.TempDir())
			require.NoError(b, err)
			defer func() { f.kill(); _, _ = f.ledger.Close(), f.store.Close() }()
			f.now.Store(fleetStart.UnixNano())
			f.start()
			require.NoError(b, f.task.Submit(b.Context(), nil, billing.Control{Settings: new(billing.DefaultSettings())}.Input()))
			f.hurryTo(65 * time.Second)
			require.NoError(b, f.task.Checkpoint(b.Context()))

			before, sent := testenv.OwnUsage(b).CPU, f.sent
			f.hurryTo(119500 * time.Millisecond)
			closing := testenv.OwnUsage(b).CPU
			b.ReportMetric(f.closeMinute().Seconds(), "p99-bill-s")
			b.ReportMetric(float64(f.longestWait.Load())/1e6, "held-up-ms")
			b.ReportMetric((testenv.OwnUsage(b).CPU - closing).Seconds(), "close-cpu-s")
			b.ReportMetric(float64((testenv.OwnUsage(b).CPU-before).Nanoseconds())/float64(f.sent-sent), "cpu-ns/heartbeat")

			f.hurryTo(175 * time.Second)
			var heap runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&heap)
			b.ReportMetric(float64(heap.HeapAlloc)/(1<<20), "live-MiB")
			f.kill()
			killed, before := time.Now(), testenv.OwnUsage(b).CPU
			f.start()
			b.ReportMetric(time.Since(killed).Seconds(), "recover-s")
			b.ReportMetric((testenv.OwnUsage(b).CPU - before).Seconds(), "recover-cpu-s")
		})
	}
}
