package kv_test

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/kv"
)

func TestReclaimWaitsForOlderViewsAndThenFreesWhatWasDeleted(t *testing.T) {
	dir := t.TempDir()
	db, err := kv.Open(dir, kv.Options{Format: 1, Scratch: true})
	require.NoError(t, err)
	batch, value := db.Batch(), make([]byte, 50_000)
	_, _ = rand.Read(value)
	for n := range uint64(200) {
		batch.Put(kv.Key("k", n), value)
	}
	require.NoError(t, batch.Flush())
	older := db.View()
	batch.DeleteRange(kv.Range{Prefix: "k", From: kv.Key("k", 1)}, nil)
	require.NoError(t, batch.Flush())

	briefly, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, db.Reclaim(briefly), context.DeadlineExceeded)
	older.Close()
	require.NoError(t, db.Reclaim(t.Context()))
	var stored int64
	for _, level := range db.Levels() {
		stored += level.Bytes
	}
	require.InDelta(t, len(value), stored, 10_000)

	require.NoError(t, db.Close())
	require.Error(t, db.Reclaim(t.Context()))
	db, err = kv.Open(dir, kv.Options{Format: 1})
	require.NoError(t, err)
	for pair, err := range db.Scan(kv.Range{}) {
		require.NoError(t, err)
		require.Equal(t, kv.Pair{Key: kv.Key("k", 0), Value: value}, pair)
	}
	require.NoError(t, db.Close())
}
