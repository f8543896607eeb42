package exchange_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/exchange"
)

func TestASmallChangeToAnEditionChangesFewPieces(t *testing.T) {
	content := slices.Concat(noise(4<<20), make([]byte, 1<<20))
	before := exchange.Publish("before", content)
	var joined []byte
	for _, id := range before.Pieces {
		require.Less(t, len(before.Compressed[id]), exchange.MaxMessage/2)
		piece, err := id.Expand(before.Compressed[id])
		require.NoError(t, err)
		joined = append(joined, piece...)
	}
	require.True(t, bytes.Equal(content, joined))
	_, err := before.Pieces[0].Expand(before.Compressed[before.Pieces[1]])
	require.Error(t, err)

	after := exchange.Publish("after", slices.Insert(content, 100_000, []byte("one more device")...))
	fresh := slices.DeleteFunc(after.Pieces, func(id exchange.PieceID) bool { return before.Compressed[id] != nil })
	require.NotEmpty(t, fresh)
	require.LessOrEqual(t, len(fresh), 2)
}
