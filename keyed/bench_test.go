package keyed_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// touch updates one value for each key and, if asked to, moves a timer along with it.
type touch struct {
	lastSeen state.Value[int64]
	timer    bool
}

func (f touch) Process(c *keyed.Context[string], _ string) error {
	seen, ok := f.lastSeen.Get(c)
	f.lastSeen.Set(c, c.Now().UnixMilli())
	if f.timer {
		if ok {
			c.DeleteTimer(time.UnixMilli(seen).Add(time.Hour))
		}
		c.SetTimer(c.Now().Add(time.Hour))
	}
	return nil
}

func (touch) OnTimer(*keyed.Context[string], time.Time) error { return nil }

func startTouch(b *testing.B, backend state.Backend, timer bool) *keyed.Pipeline[string] {
	chain := keyed.Process("touch", func(key string) string { return key },
		func(r *state.Registry) touch { return touch{state.NewValue(r, "last-seen", state.Int64()), timer} },
		keyed.Output("out", state.String(), func(uint64, []string) error { return nil }))
	p, err := keyed.Start(chain, keyed.Options{Backend: backend}, nil)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, p.Close()) })
	require.NoError(b, p.Advance(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)))
	return p
}

// deviceKey scatters the numbers, so that keys do not arrive in their stored order.
func deviceKey(n int) string { return "dev_" + strconv.FormatUint(uint64(uint32(n)*2654435761), 16) }

func deviceKeys(count int) []string {
	keys := make([]string, count)
	for n := range keys {
		keys[n] = deviceKey(n)
	}
	return keys
}

func touchAll(b *testing.B, p *keyed.Pipeline[string], keys []string) {
	for _, key := range keys {
		if err := p.Process(key); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkValueUpdateWithTimer(b *testing.B) {
	for _, count := range []int{1000, 100_000} {
		b.Run(fmt.Sprintf("keys=%d", count), func(b *testing.B) {
			p, keys := startTouch(b, state.Memory(), true), deviceKeys(count)
			touchAll(b, p, keys)
			b.ReportAllocs()
			for n := 0; b.Loop(); n = (n + 1) % count {
				if n == 0 {
					if err := p.Advance(p.Now().Add(10 * time.Second)); err != nil {
						b.Fatal(err)
					}
				}
				touchAll(b, p, keys[n:n+1])
			}
		})
	}
}

// BenchmarkCheckpointOnMailbox times the cut and the end of a checkpoint, without the writing between them.
func BenchmarkCheckpointOnMailbox(b *testing.B) {
	for _, size := range []struct{ changed, all int }{{100_000, 100_000}, {100_000, 1_000_000}, {1000, 100_000}, {1000, 1_000_000}} {
		b.Run(fmt.Sprintf("changed=%d/keys=%d", size.changed, size.all), func(b *testing.B) {
			p, keys := startTouch(b, state.Memory(), true), deviceKeys(size.all)
			discard := func(*state.Snapshot) error { return nil }
			touchAll(b, p, keys)
			require.NoError(b, p.Checkpoint(discard))
			for b.Loop() {
				b.StopTimer()
				touchAll(b, p, keys[:size.changed])
				b.StartTimer()
				require.NoError(b, p.Checkpoint(discard))
			}
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/op")
		})
	}
}

// BenchmarkBadgerFiveMillionKeys writes the keys and checkpoints them. It reports two peaks of the
// whole process, so run it alone: the memory that it owns, and that plus the pages of Badger's
// mapped files, which the kernel takes back when it needs them.
func BenchmarkBadgerFiveMillionKeys(b *testing.B) {
	const keys = 5_000_000
	peakOwned := watchOwnedMemory(b)
	for b.Loop() {
		p := startTouch(b, state.Badger(b.TempDir()), false)
		store, err := checkpoint.Open(b.TempDir())
		require.NoError(b, err)
		for n := range keys {
			touchAll(b, p, []string{deviceKey(n)})
		}
		require.NoError(b, p.Checkpoint(func(s *state.Snapshot) error {
			require.Equal(b, keys, s.Live)
			_, err := store.Commit(b.Context(), s, 0)
			return err
		}))
		require.NoError(b, store.Close())
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*keys), "ns/key")
	b.ReportMetric(peakOwned(), "peak-owned-MiB")
	b.ReportMetric(memoryMiB("VmHWM"), "peak-resident-MiB")
}

// watchOwnedMemory samples anonymous memory, for which the kernel keeps no peak.
func watchOwnedMemory(b *testing.B) (stop func() (peak float64)) {
	if memoryMiB("RssAnon") == 0 {
		b.Skip("memory is read from Linux's /proc")
	}
	result := make(chan float64)
	go func() {
		for peak, tick := 0.0, time.Tick(20*time.Millisecond); ; {
			select {
			case <-tick:
				peak = max(peak, memoryMiB("RssAnon"))
			case result <- peak:
				return
			case <-b.Context().Done():
				return
			}
		}
	}()
	return func() float64 { return <-result }
}

// memoryMiB reads one figure of this process, or gives 0.
func memoryMiB(field string) float64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), field+":")
	var kib float64
	_, _ = fmt.Sscan(rest, &kib)
	return kib / 1024
}
