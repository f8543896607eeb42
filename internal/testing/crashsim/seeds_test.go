package crashsim

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/wire"
)

func TestMain(m *testing.M) {
	// zstd makes its channels at first use. Made in a bubble, they would be of no use in the next.
	if _, err := wire.Expand(wire.Compress([]byte("first use"))); err != nil {
		panic(err)
	}
	// One goroutine runs at a time anyway, and handing over between threads would take most of the time.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(1000)
	m.Run()
}

func runSeed(t *testing.T, seed uint64, dir string) (w *world) {
	synctest.Test(t, func(*testing.T) { w = simulate(seed, dir) })
	return w
}

// runSeeds runs them one at a time, since the simulated disk and network stand in for the whole process.
func runSeeds(t *testing.T, first, count uint64) (faults map[string]int, total int) {
	faults, dir := map[string]int{}, t.TempDir()
	var failed []uint64
	for seed := first; seed < first+count; seed++ {
		w := runSeed(t, seed, dir)
		if count == 1 {
			t.Log("\n" + strings.Join(w.trace, "\n"))
		}
		if w.violation != nil {
			t.Errorf("seed %d: %v\nreplay: SEED=%d go test -v -run TestSeeds ./internal/testing/crashsim", seed, w.violation, seed)
			failed = append(failed, seed)
			if os.Getenv("MUTANTS") != "" { // One failure catches a mutant.
				t.FailNow()
			}
		}
		for kind, n := range w.faults {
			faults[kind], total = faults[kind]+n, total+n
		}
		if seed%1000 == 0 {
			t.Logf("up to seed %d: %d faults", seed, total)
		}
	}
	var report strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(faults)) {
		fmt.Fprintf(&report, "\n%9d %s", faults[kind], kind)
	}
	t.Logf("%d seeds, %d faults:%s", count, total, &report)
	if len(failed) > 0 {
		t.Errorf("%d seeds fail: %v", len(failed), failed)
	}
	return faults, total
}

func setting(name string) (uint64, bool) {
	n, err := strconv.ParseUint(os.Getenv(name), 10, 64)
	return n, err == nil
}

func TestSeeds(t *testing.T) {
	if seed, ok := setting("SEED"); ok {
		runSeeds(t, seed, 1)
		return
	}
	faults, _ := runSeeds(t, 1, 300)
	require.Equal(t, 36, len(faults), "every kind of fault must strike")
}

// This seed found two such windows sharing one allowance. A change to the dice makes it an ordinary one.
func TestTwoWindowsWithOneLabelGetATwinEach(t *testing.T) {
	require.NoError(t, runSeed(t, 756, t.TempDir()).violation)
}

func TestSoak(t *testing.T) {
	seeds, ok := setting("SOAK_SEEDS")
	if !ok {
		t.Skip("make soak runs it")
	}
	first, _ := setting("SOAK_FIRST")
	_, total := runSeeds(t, max(first, 1), seeds)
	require.GreaterOrEqual(t, total, 100*int(seeds))
}

// A trace holds every fault and entry, and its time to the nanosecond.
func TestASeedReplaysIdentically(t *testing.T) {
	dir := t.TempDir()
	var previous []string
	replays := uint64(30)
	if seeds, ok := setting("SOAK_SEEDS"); ok {
		replays = seeds / 20
	}
	for seed := range replays {
		trace := runSeed(t, seed, dir).trace
		again := runSeed(t, seed, dir).trace
		for i := range min(len(trace), len(again)) {
			require.Equal(t, trace[i], again[i], "seed %d, after\n%s", seed, strings.Join(trace[max(0, i-8):i], "\n"))
		}
		require.Len(t, again, len(trace))
		require.NotEqual(t, previous, trace[1:])
		previous = trace[1:]
	}
}
