package kv_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/kv"
)

// Each size wastes the most of a table builder's buffer in its own way. Run it with GOARCH=386 too.
func TestTablesSurviveCompactionWithValuesOfAnySize(t *testing.T) {
	for _, size := range []int{100, 4400, 8800, 200 << 10, 280 << 10} {
		dir, count := t.TempDir(), min(14<<20/size, 60_000)
		value := func(n int) []byte {
			data := make([]byte, []int{size, 1}[n%2])
			_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(data) // It never fails.
			return data
		}
		db, err := kv.Open(dir, kv.Options{Scratch: true})
		require.NoError(t, err)
		batch := db.Batch()
		for _, n := range rand.New(rand.NewPCG(1, 2)).Perm(2 * count) {
			batch.Put(kv.Key("k", uint64(n)), value(n))
		}
		require.NoError(t, batch.Flush())
		require.NoError(t, db.Close())

		db, err = kv.Open(dir, kv.Options{Scratch: true})
		require.NoError(t, err, size)
		n := 0
		for pair, err := range db.Scan(kv.Range{Prefix: "k"}) {
			require.NoError(t, err, size)
			require.Equal(t, kv.Pair{Key: kv.Key("k", uint64(n)), Value: value(n)}, pair)
			n++
		}
		require.Equal(t, 2*count, n)
		require.NoError(t, db.Close())
	}
}
