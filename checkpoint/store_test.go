package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/state"
)

// table maps stored keys to encoded rows. In a change, an empty row is a deletion.
type table map[string]string

// noiseRows makes rows that do not compress, so that sizes mean something.
func noiseRows(seed byte, count, size int) table {
	random, made := rand.NewChaCha8([32]byte{seed}), table{}
	for n := range count {
		row := make([]byte, size)
		_, _ = random.Read(row)
		made[fmt.Sprintf("op\x00%05d", n)] = string(row)
	}
	return made
}

func (changes table) snapshot(full bool, live int) *state.Snapshot {
	var records []rows.Record
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		records = append(records, rows.Record{Key: []byte(key), Value: []byte(changes[key])})
	}
	return &state.Snapshot{Records: rows.Stream(records), Full: full, Live: live}
}

func tableOf(snapshot *state.Snapshot) (table, error) {
	all := table{}
	for record, err := range snapshot.Records {
		if err != nil {
			return nil, err
		}
		all[string(record.Key)] = string(record.Value)
	}
	return all, nil
}

// storeRig is a store, and the rows that it should hold.
type storeRig struct {
	*Store
	t    *testing.T
	dir  string
	want table
}

func newStoreRig(t *testing.T) *storeRig {
	r := &storeRig{t: t, dir: t.TempDir(), want: table{}}
	require.NoError(t, r.reopen())
	t.Cleanup(func() {
		if r.Store != nil {
			require.NoError(t, r.Close())
		}
	})
	return r
}

func (r *storeRig) reopen() (err error) {
	if r.Store != nil {
		require.NoError(r.t, r.Close())
	}
	r.Store, err = Open(r.dir)
	return err
}

func (r *storeRig) commit(changes table) (size int64) {
	maps.Copy(r.want, changes)
	maps.DeleteFunc(r.want, func(_, row string) bool { return row == "" })
	size, err := r.Commit(r.t.Context(), changes.snapshot(r.current().Number == 0, len(r.want)), r.end.Load())
	require.NoError(r.t, err)
	return size
}

func (r *storeRig) append(batches ...string) {
	for _, batch := range batches {
		_, err := r.Append([]byte(batch))
		require.NoError(r.t, err)
	}
}

func (r *storeRig) journal() (batches []string, err error) {
	for batch, err := range r.Journal() {
		if err != nil {
			return nil, err
		}
		batches = append(batches, string(batch))
	}
	return batches, nil
}

func (r *storeRig) rows() (table, error) {
	latest, err := r.Latest()
	require.NoError(r.t, err)
	return tableOf(latest)
}

// verify reopens the store and compares every row.
func (r *storeRig) verify() {
	r.t.Helper()
	require.NoError(r.t, r.reopen())
	got, err := r.rows()
	require.NoError(r.t, err)
	require.True(r.t, maps.Equal(r.want, got), "want %d rows, got %d or other ones", len(r.want), len(got))
}

func (r *storeRig) stored(prefix string) (pairs, size int) {
	for pair, err := range r.db.Scan(kv.Range{Prefix: prefix}) {
		require.NoError(r.t, err)
		pairs, size = pairs+1, size+len(pair.Value)
	}
	return pairs, size
}

func TestACheckpointWritesOnlyWhatChanged(t *testing.T) {
	r := newStoreRig(t)
	full := r.commit(noiseRows(1, 10_000, 100))
	assert.Greater(t, full, int64(1_000_000))
	assert.Less(t, r.commit(noiseRows(2, 100, 100)), full/50)
	assert.Zero(t, r.commit(nil))
	r.verify()
}

func TestCompactionBoundsSegmentsAndSparesTheLarge(t *testing.T) {
	r := newStoreRig(t)
	r.commit(noiseRows(0, 1, 100)) // A task's first checkpoint is nearly empty.
	r.commit(noiseRows(0, 1000, 100))
	large := r.current().Segments[1]
	for round := range byte(40) {
		changes := noiseRows(round+1, 10, 100)
		changes[fmt.Sprintf("op\x00%05d", 500+int(round))] = "" // It must go on hiding the large segment's row.
		r.commit(changes)
		require.LessOrEqual(t, len(r.current().Segments), mergeAbove)
	}
	assert.Equal(t, large, r.current().Segments[1])
	r.verify()
}

func TestCompactionKeepsEveryRowWhateverTheSizesOfTheChanges(t *testing.T) {
	r, random := newStoreRig(t), rand.New(rand.NewPCG(1, 2))
	for round := range 200 {
		changes := table{}
		for range 1 << random.IntN(8) {
			changes[fmt.Sprintf("op\x00%05d", random.IntN(1000))] = []string{"", fmt.Sprint(round)}[min(random.IntN(5), 1)]
		}
		r.commit(changes)
		require.LessOrEqual(t, len(r.current().Segments), mergeAbove)
		if round%20 == 0 {
			r.verify()
		}
	}
}

func TestCompactionBoundsSpace(t *testing.T) {
	r := newStoreRig(t)
	full := r.commit(noiseRows(0, 1000, 100))
	for round := range byte(10) {
		r.commit(noiseRows(round+1, 900, 100))
		_, size := r.stored(chunkPrefix)
		require.LessOrEqual(t, int64(size), maxStaleFactor*full)
	}
	r.verify()

	r.commit(noiseRows(0, 1000, 0))
	chunks, _ := r.stored(chunkPrefix)
	assert.Zero(t, chunks)
	r.verify()
}

func TestRowsLargerThanAChunk(t *testing.T) {
	r := newStoreRig(t)
	r.commit(noiseRows(1, 3, 3*chunkSize+1))
	r.commit(noiseRows(2, 1, chunkSize))
	r.verify()
	for _, id := range r.manifest.chunks() {
		chunk, err := r.chunk(id)
		require.NoError(t, err)
		assert.Less(t, len(chunk), chunkSize+1024)
	}
}

func TestExpiredRowsAreLeftOutAlthoughTheyDidNotChange(t *testing.T) {
	row := func(stamp int64) string {
		return string(rows.StoredRow{Cells: []rows.StoredCell{{Name: "seen", Version: 1, Items: []rows.Item{{Stamp: stamp}}}}}.Encode())
	}
	r := newStoreRig(t)
	r.commit(table{"op\x00old": row(0), "op\x00new": row(1)})
	later := table{}.snapshot(false, 2)
	later.Time, later.States = 100, []rows.Declaration{{Operator: "op", Name: "seen", TTL: 100}}
	_, err := r.Commit(t.Context(), later, 0)
	require.NoError(t, err)
	delete(r.want, "op\x00old")
	r.verify()
}

func TestASinkTokenMayOutgrowBadgersLargestValue(t *testing.T) {
	r := newStoreRig(t)
	snapshot := table{}.snapshot(true, 0)
	snapshot.Sinks = map[string][]byte{"large": bytes.Repeat([]byte("output"), 3<<20), "small": []byte("token")}
	_, err := r.Commit(t.Context(), snapshot, 0)
	require.NoError(t, err)
	require.NoError(t, r.reopen())
	latest, err := r.Latest()
	require.NoError(t, err)
	assert.True(t, maps.EqualFunc(snapshot.Sinks, latest.Sinks, bytes.Equal))

	r.commit(nil)
	chunks, _ := r.stored(chunkPrefix)
	assert.Zero(t, chunks)
}

func TestTheJournalHoldsWhatCameAfterTheCheckpoint(t *testing.T) {
	r := newStoreRig(t)
	assert.True(t, r.empty())
	r.append("1", "2", "", "3")
	assert.False(t, r.empty())
	_, err := r.Commit(t.Context(), table{}.snapshot(true, 0), 2)
	require.NoError(t, err)
	require.NoError(t, r.reopen())
	r.append("4")

	batches, err := r.journal()
	require.NoError(t, err)
	assert.Equal(t, []string{"3", "4"}, batches)
	kept, _ := r.stored(journalPrefix)
	assert.Equal(t, 2, kept)
}

func TestAFailedCommitChangesNothing(t *testing.T) {
	r := newStoreRig(t)
	_, err := r.Commit(t.Context(), table{}.snapshot(false, 1), 0)
	require.ErrorContains(t, err, "only changes")
	r.append("1")
	r.commit(noiseRows(1, 10, 100))
	r.append("2")

	large, errCut := noiseRows(2, 10, chunkSize).snapshot(true, 10), errors.New("cut short")
	_, err = r.Commit(t.Context(), &state.Snapshot{Full: true, Records: func(yield func(rows.Record, error) bool) {
		large.Records(yield)
		yield(rows.Record{}, errCut)
	}}, 2)
	require.ErrorIs(t, err, errCut)
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = r.Commit(canceled, large, 2)
	require.ErrorIs(t, err, context.Canceled)
	for _, position := range []uint64{0, 3} {
		_, err = r.Commit(t.Context(), large, position)
		require.ErrorContains(t, err, "outside the journal")
	}

	r.verify()
	batches, err := r.journal()
	require.NoError(t, err)
	assert.Equal(t, []string{"2"}, batches)
	r.commit(nil)
	chunks, _ := r.stored(chunkPrefix)
	assert.Equal(t, 1, chunks, "the next commit collects the orphans")
}

func TestAMissingOrAlteredChunkIsDamage(t *testing.T) {
	for finding, value := range map[string][]byte{"is missing": nil, "does not match its hash": []byte("other")} {
		r := newStoreRig(t)
		r.commit(noiseRows(1, 3, chunkSize))
		require.NoError(t, r.db.Write(kv.Pair{Key: chunkKey(r.manifest.chunks()[1]), Value: value}))
		_, err := r.rows()
		assert.ErrorIs(t, err, ErrDamaged)
		assert.ErrorContains(t, err, finding)
	}
}

func TestChunksOfTheFirstFormatAreReadUntilTheyAreReplaced(t *testing.T) {
	r := newStoreRig(t)
	r.commit(noiseRows(1, 10, 100))
	for _, id := range r.manifest.chunks() {
		chunk, err := r.chunk(id)
		require.NoError(t, err)
		require.NoError(t, r.db.Write(kv.Pair{Key: chunkKey(id)}, kv.Pair{Key: []byte(chunkPrefixV1 + id), Value: chunk}))
	}
	require.NoError(t, r.reopen())
	r.commit(noiseRows(2, 1, 100))
	r.verify()
	for seed := range byte(maxStaleFactor) {
		r.commit(noiseRows(3+seed, 10, 100))
	}
	r.verify()
	old, _ := r.stored(chunkPrefixV1)
	require.Zero(t, old)
}

func TestWhatACrashLeftUndeletedGoesWithTheNextCheckpoint(t *testing.T) {
	r := newStoreRig(t)
	r.append("1", "2", "3")
	r.commit(noiseRows(1, 10, 100))
	unused := chunkKey(identify([]byte("unused")))
	require.NoError(t, r.db.Write(kv.Pair{Key: unused, Value: []byte("unused")}, kv.Pair{Key: kv.Key(journalPrefix, 2), Value: []byte("2")}))
	require.NoError(t, r.reopen())
	r.commit(noiseRows(2, 1, 100))
	r.verify()
	batches, _ := r.stored(journalPrefix)
	require.Zero(t, batches)
	_, err := r.db.Get(unused)
	require.ErrorIs(t, err, kv.ErrNotFound)
}

func TestAMissingJournalBatchIsDamage(t *testing.T) {
	for _, missing := range []uint64{1, 2} {
		r := newStoreRig(t)
		r.append("1", "2", "3")
		require.NoError(t, r.db.Write(kv.Pair{Key: kv.Key(journalPrefix, missing)}))
		_, whileOpen := r.journal()
		for _, err := range []error{whileOpen, r.reopen()} {
			assert.ErrorIs(t, err, ErrDamaged)
			assert.ErrorContains(t, err, fmt.Sprintf("journal batch %d is missing", missing))
		}
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	db, err := kv.Open(dir, kv.Options{Format: storeFormat + 1})
	require.NoError(t, err)
	require.NoError(t, db.Close())
	_, err = Open(dir)
	assert.ErrorIs(t, err, ErrNewer)

	r := newStoreRig(t)
	require.NoError(t, kv.PutJSON(r.db, manifestKey, manifest{Format: format + 1, Number: 1}))
	assert.ErrorIs(t, r.reopen(), ErrNewer)

	_, err = NewImage(fmt.Appendf(nil, `{"format": %d}`, format+1), nil)
	assert.ErrorIs(t, err, ErrNewer)
}

func TestAStoreOpensOnceAtATime(t *testing.T) {
	_, err := Open(newStoreRig(t).dir)
	assert.ErrorIs(t, err, ErrLocked)
}

// doubtfulEngine stores a write and then reports a failure, as a failed sync may.
type doubtfulEngine struct {
	kv.Engine
	failing *bool
}

func (e doubtfulEngine) Write(pairs []kv.Pair) error {
	if err := e.Engine.Write(pairs); err != nil || !*e.failing {
		return err
	}
	return errors.New("the sync failed")
}

// A task that restarted from the older checkpoint would have its sink discard output that the newer one counts.
func TestAfterAFailedWriteOnlyReopeningTellsTheLatestCheckpoint(t *testing.T) {
	badger, failing := kv.OpenEngine, false
	t.Cleanup(func() { kv.OpenEngine = badger })
	kv.OpenEngine = func(dir string, options kv.Options) (kv.Engine, error) {
		engine, err := badger(dir, options)
		return doubtfulEngine{engine, &failing}, err
	}
	r := newStoreRig(t)
	r.commit(nil)
	failing = true
	_, err := r.Commit(t.Context(), table{}.snapshot(false, 0), 0)
	require.ErrorContains(t, err, "the sync failed")
	_, err = r.Latest()
	require.ErrorContains(t, err, "the sync failed")

	require.NoError(t, r.reopen())
	require.EqualValues(t, 2, r.current().Number)
}
