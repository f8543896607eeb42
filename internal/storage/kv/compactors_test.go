package kv

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCompactorsRestUntilThereIsANewTable(t *testing.T) {
	db := opened(t, t.TempDir())
	c := &db.engine.(*badgerEngine).compactors
	rests := func() bool {
		c.restIfDone()
		return c.isResting()
	}
	stored := func() (bytes int64) {
		for _, level := range db.Levels()[1:] {
			bytes += level.Bytes
		}
		return bytes
	}
	require.True(t, rests())

	// These are more tables than level 0 takes, so the writes would wait for ever if the compactors slept on.
	const values, size = 200, 250 << 10
	value := noise(1, size)
	for n := range uint64(values) {
		require.NoError(t, db.Write(Pair{Key("k", n), value}))
	}
	require.Eventually(t, func() bool { return stored() > values*size-2*logSize && rests() }, time.Minute, 10*time.Millisecond)

	require.NoError(t, db.Reclaim(t.Context()))
	require.Eventually(t, c.isResting, time.Minute, 10*time.Millisecond)
	first, err := db.Get(Key("k", 0))
	require.NoError(t, err)
	require.Equal(t, value, first)
	require.NoError(t, db.Close())
	c.wake()
	require.True(t, c.isResting(), "a closed store starts none")
}

func TestCompactionsPauseBetweenTables(t *testing.T) {
	var paused atomic.Bool
	BetweenTables(func() { paused.Store(true) })
	t.Cleanup(func() { betweenTables.Store(nil) })
	db := opened(t, t.TempDir())
	require.NoError(t, db.Write(Pair{[]byte("k"), []byte("v")}))
	require.NoError(t, db.Reclaim(t.Context()))
	require.NoError(t, db.Close())
	require.True(t, paused.Load())
}

func (c *compactors) isResting() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.resting
}
