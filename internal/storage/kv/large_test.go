package kv

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/dgraph-io/badger/v4"
	"github.com/stretchr/testify/require"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // It never fails.
	return data
}

// blocks adds up the disk space of the files that match.
func blocks(t *testing.T, pattern string) (bytes int64) {
	names, err := filepath.Glob(pattern)
	require.NoError(t, err)
	for _, name := range names {
		var stat syscall.Stat_t
		require.NoError(t, syscall.Stat(name, &stat))
		bytes += stat.Blocks * 512
	}
	return bytes
}

func opened(t *testing.T, dir string) *DB {
	db, err := Open(dir, testOptions)
	require.NoError(t, err)
	return db
}

func requireHolds(t *testing.T, view View, want ...Pair) {
	t.Helper()
	defer view.Close()
	var got []Pair
	for pair, err := range view.Scan(Range{}) {
		require.NoError(t, err)
		value, err := view.Get(pair.Key)
		require.NoError(t, err)
		require.Equal(t, pair.Value, value)
		got = append(got, pair)
	}
	require.Equal(t, want, got)
}

func partsIn(t *testing.T, db *DB) (count int) {
	for _, err := range db.Scan(Range{Prefix: partPrefix, KeysOnly: true}) {
		require.NoError(t, err)
		count++
	}
	return count
}

func TestLargeValuesGiveTheirSpaceBack(t *testing.T) {
	value := noise(1, 1<<20)
	for name, write := range map[string]func(db *DB, n uint64) error{
		"overwritten": func(db *DB, _ uint64) error { return db.Write(Pair{Key("k", 0), value}) },
		"deleted":     func(db *DB, n uint64) error { return db.Write(Pair{Key("k", n+1), value}, Pair{Key: Key("k", n)}) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for round := range uint64(2) {
				db, err := Open(dir, Options{Scratch: true})
				require.NoError(t, err)
				for n := range uint64(60) {
					require.NoError(t, write(db, 60*round+n))
				}
				require.Equal(t, 4, partsIn(t, db))
				require.NoError(t, db.Close())
			}
			require.Less(t, blocks(t, dir+"/*.vlog"), int64(64<<10))
			require.Less(t, blocks(t, dir+"/*"), int64(60<<20), "of 120 MiB written")
		})
	}
}

func TestAViewKeepsALargeValueThatIsReplaced(t *testing.T) {
	dir := t.TempDir()
	db := opened(t, dir)
	a, b := Pair{[]byte("a"), noise(1, MaxValue)}, Pair{noise(2, MaxKey), noise(2, maxWriteSize-4)}
	b.Key[0] = 'b'
	require.NoError(t, db.Write(Pair{a.Key, b.Value}, a, b))
	view := db.View()
	small := Pair{a.Key, []byte("small")}
	require.NoError(t, db.Write(small))
	requireHolds(t, view, a, b)
	require.NoError(t, db.Close())

	db = opened(t, dir)
	requireHolds(t, db.View(), small, b)
	require.Equal(t, 2, partsIn(t, db))
	require.NoError(t, db.Close())
}

func TestPartsThatACrashLeftAreDeleted(t *testing.T) {
	dir := t.TempDir()
	db := opened(t, dir)
	kept := Pair{[]byte("k"), noise(1, 2*partSize)}
	require.NoError(t, db.Write(kept))
	for _, key := range []string{"k", "new"} {
		_, err := db.engine.(*badgerEngine).writeParts(Pair{[]byte(key), noise(2, 3*partSize)})
		require.NoError(t, err)
	}
	require.NoError(t, db.Close())

	db = opened(t, dir)
	requireHolds(t, db.View(), kept)
	require.Equal(t, 2, partsIn(t, db))
	require.NoError(t, db.Close())
}

func TestAMissingPartIsDamage(t *testing.T) {
	db := opened(t, t.TempDir())
	require.NoError(t, db.Write(Pair{[]byte("k"), noise(1, 2*partSize)}))
	require.NoError(t, db.Write(Pair{Key: db.engine.(*badgerEngine).large["k"].partKey(1)}))
	_, err := db.Get([]byte("k"))
	require.ErrorIs(t, err, ErrDamaged)
	require.NoError(t, db.Close())
}

func TestOnlyAStoreWithPartsShutsOlderBuildsOut(t *testing.T) {
	dir := t.TempDir()
	for _, size := range []int{1, maxWriteSize, 1} {
		db := opened(t, dir)
		hadParts := partsIn(t, db) > 0
		require.NoError(t, db.Write(Pair{[]byte("k"), make([]byte, size)}))
		require.NoError(t, db.Close())
		mark, err := os.ReadFile(dir + "/MARK")
		require.NoError(t, err)
		require.Equal(t, hadParts || size > 1, mark[len(markMagic)+1] == 1)
		format, err := StoredFormat(dir)
		require.NoError(t, err)
		require.Equal(t, testOptions.Format, format)
	}
}

func TestTheValueLogOfAnOlderBuildIsReclaimed(t *testing.T) {
	dir := t.TempDir()
	db := opened(t, dir)
	// An older build handed large values to Badger whole.
	whole := func(pair Pair) { require.NoError(t, db.engine.(*badgerEngine).commit([]*badger.Entry{seal(pair)})) }
	kept, small := Pair{[]byte("kept"), noise(1, maxWriteSize-4)}, Pair{[]byte("small"), noise(2, maxWriteSize-5)}
	whole(kept)
	whole(small)
	for range 40 {
		whole(Pair{[]byte("intent"), make([]byte, 1<<20)})
	}
	whole(Pair{Key: []byte("intent")})
	killed := t.TempDir()
	require.NoError(t, os.CopyFS(killed, os.DirFS(dir)))
	require.NoError(t, db.Close())

	for _, dir := range []string{dir, killed} {
		require.Greater(t, blocks(t, dir+"/*.vlog"), int64(40<<20))
		for range 2 {
			db = opened(t, dir)
			require.Less(t, blocks(t, dir+"/*.vlog"), int64(64<<10))
			requireHolds(t, db.View(), kept, small)
			require.NoError(t, db.Close())
		}
	}
}
