package kv

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

var testOptions = Options{Format: 1}

// crashed returns a copy of a store taken while it was open, as kill -9 would leave it.
func crashed(t *testing.T, writes int) string {
	t.Helper()
	live, image := t.TempDir(), t.TempDir()
	db, err := Open(live, testOptions)
	require.NoError(t, err)
	for i := range uint64(writes) {
		require.NoError(t, db.Write(Pair{Key("k", i), Key("value", i)}))
	}
	require.NoError(t, os.CopyFS(image, os.DirFS(live)))
	require.NoError(t, db.Close())
	return image
}

func flip(t *testing.T, pattern string, near []byte) {
	t.Helper()
	names, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.Len(t, names, 1)
	data, err := os.ReadFile(names[0])
	require.NoError(t, err)
	at := bytes.Index(data, near)
	require.GreaterOrEqual(t, at, 0)
	data[at+1] ^= 1
	require.NoError(t, os.WriteFile(names[0], data, 0o600))
}

func TestCrashKeepsEveryWrite(t *testing.T) {
	dir := crashed(t, 50)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "00099.mem"), nil, 0o600))
	db, err := Open(dir, testOptions)
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	var count uint64
	for pair, err := range db.Scan(Range{}) {
		require.NoError(t, err)
		require.Equal(t, Pair{Key("k", count), Key("value", count)}, pair)
		count++
	}
	require.EqualValues(t, 50, count)
}

func TestDamageIsRefused(t *testing.T) {
	flushed := func(t *testing.T, dir string) {
		db, err := Open(dir, testOptions)
		require.NoError(t, err)
		require.NoError(t, db.Close())
	}
	for name, damage := range map[string]func(t *testing.T, dir string){
		"bit in the log":  func(t *testing.T, dir string) { flip(t, dir+"/*.mem", Key("value", 10)) },
		"bit in the mark": func(t *testing.T, dir string) { flip(t, dir+"/MARK", []byte(markMagic)) },
		"no mark":         func(t *testing.T, dir string) { require.NoError(t, os.Remove(dir+"/MARK")) },
		"no manifest":     func(t *testing.T, dir string) { require.NoError(t, os.Remove(dir+"/MANIFEST")) },
		"no log":          func(t *testing.T, dir string) { require.NoError(t, os.Remove(dir+"/00001.mem")) },
		"bit in a table": func(t *testing.T, dir string) {
			flushed(t, dir)
			flip(t, dir+"/*.sst", Key("value", 10))
		},
		"cut manifest": func(t *testing.T, dir string) {
			flushed(t, dir)
			require.NoError(t, os.Truncate(dir+"/MANIFEST", 20))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := crashed(t, 50)
			damage(t, dir)
			_, err := Open(dir, testOptions)
			require.ErrorIs(t, err, ErrDamaged)
		})
	}
}

func TestHoleInTheWritesIsRefused(t *testing.T) {
	dir := t.TempDir()
	db, err := Open(dir, testOptions)
	require.NoError(t, err)
	require.NoError(t, db.Write())
	db.engine.(*badgerEngine).mark.writes += 5 // The next write follows five that Badger no longer has.
	require.NoError(t, db.Write())
	require.NoError(t, db.Close())
	_, err = Open(dir, testOptions)
	require.ErrorContains(t, err, "writes after number 1 are missing")
}

func TestLockAndNewerFormat(t *testing.T) {
	dir := t.TempDir()
	db, err := Open(dir, Options{Format: 2})
	require.NoError(t, err)
	_, err = Open(dir, Options{Format: 2})
	require.ErrorIs(t, err, ErrLocked)
	require.NoError(t, db.Close())
	_, err = Open(dir, Options{Format: 1})
	require.ErrorIs(t, err, ErrNewer)
}

func TestBatchOutgrowsATransaction(t *testing.T) {
	db, err := Open(t.TempDir(), Options{Scratch: true})
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	sizes := map[uint64]int{7: 3 << 20, 8: maxWriteSize - 200, 9: maxWriteSize - 1, 10: 300 << 10, 11: 300 << 10}
	batch := db.Batch()
	for i := range uint64(30_000) {
		batch.Put(Key("k", i), make([]byte, sizes[i]))
	}
	require.NoError(t, batch.Flush())
	var count uint64
	for pair, err := range db.Scan(Range{Prefix: "k"}) {
		require.NoError(t, err)
		require.Len(t, pair.Value, sizes[count])
		count++
	}
	require.EqualValues(t, 30_000, count)
}

func TestAWriteThatIsTooLargeBreaksNothing(t *testing.T) {
	db, err := Open(t.TempDir(), Options{Scratch: true})
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	for _, size := range []int{0, 1000, 100 << 10, maxWriteSize - 5} {
		var pairs []Pair
		for err = nil; err == nil; {
			for range 1 + len(pairs)/100 {
				pairs = append(pairs, Pair{Key("k", uint64(len(pairs))), make([]byte, size)})
			}
			err = db.Write(pairs...)
		}
		require.ErrorContains(t, err, "too large")
		require.NoError(t, db.Err())
	}
}
