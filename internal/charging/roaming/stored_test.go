package roaming

import (
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

func TestACorrectionStoredWithOnlyAHashOfItsGatewayStillCounts(t *testing.T) {
	window, central := billing.Window{Length: 60_000}, billing.EntryID{Gateway: books.CentralID}
	allowances := Allowances([]billing.Entry{
		{ID: billing.EntryID{Gateway: "gw-a"}, Window: window, Up: 100},
		{ID: central, Window: window, WithdrawnUp: 30, Stamps: billing.Stamps{Boot: uint32(xxhash.Sum64String("gw-a")) | 1}},
		{ID: central, Window: window, WithdrawnUp: 5, Corrects: "gw-a"},
	})
	require.Len(t, allowances, 1)
	require.Equal(t, []string{"gw-a"}, allowances[0].Gateways)
	require.EqualValues(t, 65, allowances[0].Bytes)
}
