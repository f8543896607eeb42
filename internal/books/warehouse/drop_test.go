package warehouse_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func (h *history) insert(t *testing.T, store warehouse.Store, batches [][]billing.Entry) {
	for _, batch := range batches {
		require.NoError(t, store.Insert(t.Context(), batch))
	}
}

// checkWithout is check for a store that has dropped the entries in a filter.
func (h *history) checkWithout(t *testing.T, store warehouse.Store, dropped books.Filter) {
	h.dropped = dropped.Matcher()
	defer func() { h.dropped = nil }()
	require.Equal(t, asJSON(t, h.listed(books.Filter{})), asJSON(t, list(t, store, books.Filter{}, 10_000)))
	for range 4 {
		h.check(t, store)
	}
}

// firstPart selects the windows of the first tenths of the history, but for the very first.
func (h *history) firstPart(tenths int) books.Filter {
	return books.Filter{From: spring.Add(historyStep), To: spring.Add(time.Duration(len(h.entries)/50*tenths) * historyStep), Within: h.end}
}

func TestTheEmbeddedStoreDropsExactlyWhatItIsAsked(t *testing.T) {
	warehouse.Shrink(t)
	watchWrites(t, func(kv.Engine, []kv.Pair) error { return nil })
	h, dir := newHistory(7, 4000), t.TempDir()
	store := openBadger(t, dir)
	h.insert(t, store, h.batches)
	early := h.firstPart(4)
	early.Within = books.Frontier{"gw.1": h.end["gw.1"] / 2, "b.1": h.end["b.1"]}
	for _, f := range []books.Filter{early, early, h.firstPart(7), {Within: h.end}} {
		require.NoError(t, store.Drop(t.Context(), f))
		require.NoError(t, store.Close())
		store = openBadger(t, dir)
		h.checkWithout(t, store, f)
	}
	nodes, orphans := store.Shape(t)
	require.Zero(t, nodes)
	require.Zero(t, orphans)

	// Restoring an older backup brings dropped entries back, twice over.
	h.insert(t, store, h.batches)
	require.NoError(t, store.Drop(t.Context(), h.firstPart(5)))
	h.insert(t, store, slices.Collect(slices.Chunk(h.entries, 500)))
	h.checkWithout(t, store, books.Filter{Within: books.Frontier{}})
	require.NoError(t, store.Close())
}

func TestADropSurvivesAFailureAtAnyWrite(t *testing.T) {
	warehouse.Shrink(t)
	h, dir, failures, armed := newHistory(8, 3000), t.TempDir(), 0, false
	watchWrites(t, func(engine kv.Engine, pairs []kv.Pair) error {
		if !armed || h.IntN(5) > 0 {
			return nil
		}
		failures, armed = failures+1, false
		return errors.Join(errors.New("power cut"), engine.Write(h.cutShort(pairs)))
	})
	store, f := openBadger(t, dir), h.firstPart(6)
	h.insert(t, store, h.batches)
	kept := books.Filter{From: f.To, Within: h.end}
	for armed = true; store.Drop(t.Context(), f) != nil; armed = true {
		require.NoError(t, store.Close())
		store = openBadger(t, dir)
		require.Len(t, list(t, store, kept, 10_000), len(h.listed(kept)))
		h.checkSums(t, store, kept)
	}
	armed = false
	require.Greater(t, failures, 10)
	h.checkWithout(t, store, f)
	_, orphans := store.Shape(t)
	require.Zero(t, orphans)
	require.NoError(t, store.Close())
}

const perDay = 50_000

// bulkyDay returns a day's entries, which hardly compress.
func bulkyDay(day int) (entries []billing.Entry) {
	random := rand.New(rand.NewPCG(uint64(day), 2))
	for i := range perDay {
		e := entry("gw", uint64(day*perDay+i+1), deviceID(i%100), spring.AddDate(0, 0, day).Add(time.Duration(i/100)*time.Minute))
		e.Up, e.Down, e.Billable, e.Heartbeats = random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64()
		entries = append(entries, e)
	}
	return entries
}

// withEightDays returns an open store in a directory.
func withEightDays(t *testing.T, dir string) *warehouse.Badger {
	store := openBadger(t, dir)
	for day := range 8 {
		require.NoError(t, store.Insert(t.Context(), bulkyDay(day)))
	}
	return store
}

func firstDays(count int) books.Filter {
	return books.Filter{To: spring.AddDate(0, 0, count), Within: books.Frontier{"gw.1": 8 * perDay}}
}

func TestADropGivesTheDiskBackWhileInsertsGoOn(t *testing.T) {
	dir := t.TempDir()
	store := withEightDays(t, dir)
	before, dropped := testenv.DiskUse(t, dir), make(chan error)
	go func() { dropped <- store.Drop(t.Context(), firstDays(7)) }()
	for entries := range slices.Chunk(bulkyDay(8)[:2000], 100) {
		require.NoError(t, store.Insert(t.Context(), entries))
	}
	require.NoError(t, <-dropped)
	require.Less(t, testenv.DiskUse(t, dir), before/3)
	require.NoError(t, store.Close())
	store = openBadger(t, dir)
	require.Len(t, list(t, store, books.Filter{}, 100_000), perDay+2000)
	require.NoError(t, store.Close())
}

func TestADropThatIsKilledLosesNothingElse(t *testing.T) {
	if dir := os.Getenv("DROP_DIR"); dir != "" {
		days, _ := strconv.Atoi(os.Getenv("DROP_DAYS"))
		store := openBadger(t, dir)
		// The later kills fall in the compaction that gives the disk back.
		time.AfterFunc(time.Millisecond<<days, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
		require.NoError(t, store.Drop(t.Context(), firstDays(days)))
		time.Sleep(time.Minute)
	}
	dir := t.TempDir()
	require.NoError(t, withEightDays(t, dir).Close())
	before := testenv.DiskUse(t, dir)
	for days := 1; days <= 7; days++ {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "DROP_DIR="+dir, fmt.Sprint("DROP_DAYS=", days))
		require.EqualError(t, child.Run(), "signal: killed")
	}
	store := openBadger(t, dir)
	require.NoError(t, store.Drop(t.Context(), firstDays(7)))
	left := list(t, store, books.Filter{}, 100_000)
	require.Len(t, left, perDay)
	for i, e := range listed(bulkyDay(7), books.Filter{}) {
		e.Tariff = left[i].Tariff
		require.True(t, e == left[i], e.ID)
	}
	require.NoError(t, store.Close())
	require.Less(t, testenv.DiskUse(t, dir), before/4)
}
