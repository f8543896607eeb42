package alertlist

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/kv"
)

func TestProgressIsSharedWithABuildThatOnlyDeliversInOrder(t *testing.T) {
	db, err := kv.Open(t.TempDir(), kv.Options{Format: 1, Scratch: true})
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	reopen := func(deliveredInOrder uint64) *List {
		require.NoError(t, kv.PutJSON(db, []byte("alert/delivered"), map[string]uint64{"topic": deliveredInOrder}))
		list, err := Open(db)
		require.NoError(t, err)
		return list
	}
	list := reopen(2)
	require.Equal(t, Progress{Furthest: 2}, list.Progress("topic"))
	require.NoError(t, list.SetDelivered("topic", []uint64{3, 5, 8}))
	inOrder, err := kv.GetJSON[map[string]uint64](db, []byte("alert/delivered"))
	require.NoError(t, err)
	require.Equal(t, map[string]uint64{"topic": 3}, inOrder)

	require.Equal(t, Progress{8, []uint64{4, 6, 7}}, reopen(3).Progress("topic"))
	require.Equal(t, Progress{8, []uint64{7}}, reopen(6).Progress("topic"))
	require.Equal(t, Progress{Furthest: 9}, reopen(9).Progress("topic"))
}
