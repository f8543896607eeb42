package kv

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// closed returns a store whose writes are all in one table.
func closed(t *testing.T, writes int) string {
	t.Helper()
	dir := crashed(t, writes)
	db, err := Open(dir, testOptions)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	return dir
}

// Badger reads a table's lengths before its checksums, on goroutines where a panic ends the process.
func TestAnyFlipOrCutOfATableIsRefused(t *testing.T) {
	dir := closed(t, 100)
	tables, err := filepath.Glob(dir + "/*.sst")
	require.NoError(t, err)
	require.Len(t, tables, 1)
	whole, err := os.ReadFile(tables[0])
	require.NoError(t, err)
	for at := len(whole) - 1; at >= 0; at-- {
		if at < len(whole)-1000 && at%13 != 0 {
			continue // The end holds the last block's lengths, the index and the footer.
		}
		flipped := slices.Clone(whole)
		flipped[at] ^= 0x40
		for _, damaged := range [][]byte{flipped, whole[:at]} {
			require.NoError(t, os.WriteFile(tables[0], damaged, 0o600))
			_, err := Open(dir, testOptions)
			require.ErrorIs(t, err, ErrDamaged, "offset %d", at)
			require.ErrorContains(t, err, filepath.Base(tables[0]))
		}
	}
}

func TestEachOfManyTablesIsChecked(t *testing.T) {
	dir := t.TempDir()
	db, err := Open(dir, testOptions)
	require.NoError(t, err)
	value := noise(1, 250<<10)
	for n := range uint64(20 * tableReaders) {
		require.NoError(t, db.Write(Pair{Key("k", n), value}))
	}
	require.NoError(t, db.Close())
	tables, err := filepath.Glob(dir + "/*.sst")
	require.NoError(t, err)
	require.Greater(t, len(tables), tableReaders)
	for _, path := range tables {
		whole, err := os.ReadFile(path)
		require.NoError(t, err)
		whole[len(whole)/2] ^= 1
		require.NoError(t, os.WriteFile(path, whole, 0o600))
		_, err = Open(dir, testOptions)
		require.ErrorContains(t, err, filepath.Base(path)+" fails its checksum")
		whole[len(whole)/2] ^= 1
		require.NoError(t, os.WriteFile(path, whole, 0o600))
	}

	options, reported := testOptions, make([]int, len(tables))
	options.Checking = func(table, of int) { reported[table-1] = of }
	db, err = Open(dir, options)
	require.NoError(t, err)
	require.NoError(t, db.Close())
	require.Equal(t, slices.Repeat([]int{len(tables)}, len(tables)), reported)
}

func TestLosingTheFirstWritesIsRefused(t *testing.T) {
	dir, image := closed(t, 50), t.TempDir()
	db, err := Open(dir, testOptions)
	require.NoError(t, err)
	require.NoError(t, db.Write(Pair{[]byte("later"), []byte("in the log")}))
	require.NoError(t, os.CopyFS(image, os.DirFS(dir)))
	require.NoError(t, db.Close())

	require.NoError(t, os.Truncate(image+"/MANIFEST", 20)) // It forgets the table, and the log is whole.
	_, err = Open(image, testOptions)
	require.ErrorContains(t, err, "its first writes are missing")
}
