package warehouse_test

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// watchedEngine calls a function before each write, which may fail it.
type watchedEngine struct {
	kv.Engine
	before func(pairs []kv.Pair) error
}

func (e watchedEngine) Write(pairs []kv.Pair) error {
	if err := e.before(pairs); err != nil {
		return err
	}
	return e.Engine.Write(pairs)
}

// watchWrites applies to the stores that are opened until the test ends, and spares them the syncs.
func watchWrites(t *testing.T, before func(e kv.Engine, pairs []kv.Pair) error) {
	open := kv.OpenEngine
	t.Cleanup(func() { kv.OpenEngine = open })
	kv.OpenEngine = func(dir string, options kv.Options) (kv.Engine, error) {
		options.Scratch = true
		engine, err := open(dir, options)
		return watchedEngine{engine, func(pairs []kv.Pair) error { return before(engine, pairs) }}, err
	}
}

// cutShort ends a write as a larger batch could have been: at any pair, except between a node's record and those that it replaces.
func (h *history) cutShort(pairs []kv.Pair) []kv.Pair {
	kept := h.IntN(len(pairs))
	for kept > 0 && pairs[kept].Key[0] == 'n' && pairs[kept].Value == nil && slices.ContainsFunc(pairs[:kept], func(p kv.Pair) bool { return p.Value != nil }) {
		kept--
	}
	return pairs[:kept]
}

func TestInsertsSurviveAFailureAtAnyWrite(t *testing.T) {
	warehouse.Shrink(t)
	h, dir, failures := newHistory(5, 3000), t.TempDir(), 0
	watchWrites(t, func(engine kv.Engine, pairs []kv.Pair) error {
		if h.IntN(8) > 0 {
			return nil
		}
		failures++
		return errors.Join(errors.New("power cut"), engine.Write(h.cutShort(pairs)))
	})
	reopen := func() *warehouse.Badger {
		for {
			store, err := warehouse.OpenBadger(dir, slog.New(slog.DiscardHandler))
			if !errors.Is(err, kv.ErrBroken) {
				require.NoError(t, err)
				return store
			}
		}
	}
	store, confirmed := reopen(), map[billing.EntryID]bool{}
	for _, batch := range h.batches {
		for store.Insert(t.Context(), batch) != nil {
			require.NoError(t, store.Close())
			store = reopen()
			_, orphans := store.Shape(t)
			require.Zero(t, orphans)
			stored, found := list(t, store, books.Filter{}, 10_000), 0
			for _, e := range stored {
				if confirmed[e.ID] {
					found++
				}
			}
			require.Len(t, confirmed, found, "each confirmed entry is there once")
			totals, err := store.Totals(t.Context(), books.Filter{}, books.Grouping{})
			require.NoError(t, err)
			var summed uint64
			for _, total := range totals {
				summed += total.Entries
			}
			require.EqualValues(t, len(stored), summed, "the sums agree with the entries")
		}
		for _, e := range batch {
			confirmed[e.ID] = true
		}
	}
	require.Greater(t, failures, 30)
	for range 10 {
		h.check(t, store)
	}
	require.NoError(t, store.Close())
}

// writeFormat1 stores the rows that a conversion reads, as the first release did. It returns the entries.
func writeFormat1(t *testing.T, dir string) []billing.Entry {
	db, err := kv.Open(dir, kv.Options{Format: 1, Scratch: true})
	require.NoError(t, err)
	entries, batch := season(), db.Batch()
	for i := range entries {
		e := &entries[i]
		e.WithdrawnUp, e.WithdrawnDown = 0, 0
		tariff := entrypack.TariffJSON(e.Tariff)
		row := wire.Text(wire.Text(wire.Text(nil, e.ID.Gateway), e.Device), e.Reason)
		row = wire.Uints(row, xxhash.Sum64(tariff), e.ID.Epoch, e.ID.Seq, uint64(e.Kind), e.Up, e.Down, e.Billable, e.Heartbeats, uint64(e.Flags), uint64(e.Stamps.Boot))
		row = wire.Ints(row, e.Window.Start, e.Window.Length, e.Window.Lap, int64(e.Amount), e.Stamps.First-e.Window.Start, e.Stamps.Last-e.Window.Start)
		batch.Put(kv.Key("t", xxhash.Sum64(tariff)), tariff)
		batch.Put(kv.Key("l"+e.ID.Gateway+"\x00", e.ID.Epoch, e.ID.Seq), row)
	}
	require.NoError(t, errors.Join(batch.Flush(), db.Close()))
	return entries
}

func requireConverted(t *testing.T, dir string, entries []billing.Entry) {
	t.Helper()
	store := openBadger(t, dir)
	requireSame(t, listed(entries, books.Filter{}), list(t, store, books.Filter{}, 1000), "after the conversion")
	require.NoError(t, store.Close())
	left, err := filepath.Glob(dir + "*")
	require.NoError(t, err)
	require.Equal(t, []string{dir}, left)
	_, err = kv.Open(dir, kv.Options{Format: 1})
	require.ErrorIs(t, err, kv.ErrNewer, "the first release refuses it")
}

func TestAConversionSurvivesKillsPartWay(t *testing.T) {
	warehouse.Shrink(t)
	if dir := os.Getenv("CONVERT_DIR"); dir != "" {
		left, _ := strconv.Atoi(os.Getenv("CONVERT_WRITES"))
		watchWrites(t, func(kv.Engine, []kv.Pair) error {
			if left--; left < 0 {
				return syscall.Kill(os.Getpid(), syscall.SIGKILL)
			}
			return nil
		})
		openBadger(t, dir)
	}
	dir := filepath.Join(t.TempDir(), "entries")
	entries := writeFormat1(t, dir)
	for _, writes := range []int{0, 1, 7, 14} {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "CONVERT_DIR="+dir, fmt.Sprint("CONVERT_WRITES=", writes))
		require.EqualError(t, child.Run(), "signal: killed")
		require.DirExists(t, dir+".draft")
		old, err := kv.Open(dir, kv.Options{Format: 1})
		require.NoError(t, err, "the first release can still open its store")
		require.NoError(t, old.Close())
	}
	requireConverted(t, dir, entries)
}

func TestAConversionIsFinishedFromEachStepOfItsSwap(t *testing.T) {
	for name, directories := range map[string]struct{ released, converted, empty string }{
		"the draft is whole":           {released: "entries", converted: "entries.draft"},
		"the old store is renamed":     {released: "entries.replaced", converted: "entries.draft"},
		"an older build then ran":      {released: "entries.replaced", converted: "entries.draft", empty: "entries"},
		"the draft is renamed":         {released: "entries.replaced", converted: "entries"},
		"the old store is partly gone": {converted: "entries", empty: "entries.replaced"},
	} {
		t.Run(name, func(t *testing.T) {
			parent, scratch := t.TempDir(), filepath.Join(t.TempDir(), "entries")
			entries := writeFormat1(t, scratch)
			require.NoError(t, openBadger(t, scratch).Close())
			require.NoError(t, os.Rename(scratch, filepath.Join(parent, directories.converted)))
			if directories.released != "" {
				writeFormat1(t, filepath.Join(parent, directories.released))
			}
			if directories.empty != "" {
				db, err := kv.Open(filepath.Join(parent, directories.empty), kv.Options{Format: 1})
				require.NoError(t, err)
				require.NoError(t, db.Close())
			}
			requireConverted(t, filepath.Join(parent, "entries"), entries)
		})
	}
}

func TestAFailedConversionLeavesTheOldStore(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "entries")
	entries, failure := writeFormat1(t, dir), error(syscall.EIO)
	watchWrites(t, func(kv.Engine, []kv.Pair) error { return failure })
	_, err := warehouse.OpenBadger(dir, slog.New(slog.DiscardHandler))
	require.ErrorIs(t, err, syscall.EIO)
	require.NoDirExists(t, dir+".draft")
	failure = nil
	requireConverted(t, dir, entries)
}

func TestALaterEntryReplacesAStrayWithItsID(t *testing.T) {
	store := openBadger(t, t.TempDir())
	entries := season()[:90]
	require.NoError(t, store.Insert(t.Context(), entries))
	entries[40].Device, entries[40].Up = "another", 7
	require.NoError(t, store.Insert(t.Context(), entries[40:41]))
	requireSame(t, listed(entries, books.Filter{}), list(t, store, books.Filter{}, 1000), "all")
	require.NoError(t, store.Close())
}

func TestAStoreThatSomeoneMovedAsideIsLeftAlone(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "entries")
	writeFormat1(t, dir+".old")
	require.NoError(t, openBadger(t, dir).Close())
	require.DirExists(t, dir+".old")
}
