package entrypack

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/wire"
)

func extremes() []billing.Entry {
	standard, other := new(billing.DefaultTariff()), new(billing.DefaultTariff())
	other.Name, other.Devices = "cameras", []string{"cam-*"}
	return []billing.Entry{
		{ID: billing.EntryID{Gateway: "gw-1", Epoch: 2, Seq: 9}, Device: "dev_10", Tariff: standard},
		{
			ID: billing.EntryID{Gateway: "gw", Epoch: 1, Seq: math.MaxUint64}, Device: "dev_1é",
			Window: billing.Window{Start: -60_000, Length: 60_000, Lap: -3}, Kind: billing.Adjustment,
			Up: math.MaxUint64, Down: 1, Billable: 2, Heartbeats: 3, Amount: -math.MaxInt64, Tariff: other,
			Flags: billing.FlagCredit, Stamps: billing.Stamps{First: 1 << 47, Last: 5, Boot: math.MaxUint32}, Reason: "our fault",
		},
		{Device: "dev", Tariff: standard},
	}
}

func TestEveryFieldSurvives(t *testing.T) {
	decoded, err := Decode(Encode(extremes()))
	require.NoError(t, err)
	require.Equal(t, extremes(), decoded)
}

func TestAPackThatIsCutShortIsRefused(t *testing.T) {
	data, err := wire.Expand(Encode(extremes()))
	require.NoError(t, err)
	for length := range data {
		_, err := Decode(wire.Compress(data[:length]))
		require.ErrorIs(t, err, wire.ErrMalformed, "%d bytes", length)
	}
}
