package entrypack

import (
	"encoding/hex"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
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

// released is extremes, as the first release packed them, before compression.
const released = "0302587b226e616d65223a227374616e64617264222c2263757272656e6379223a22434e59222c227469657273223a5b7b2261626f7665223a31303030303030" +
	"30302c2270726963655f7065725f6d62223a22302e3031227d5d7d6b7b226e616d65223a2263616d65726173222c2263757272656e6379223a22434e59222c22" +
	"64657669636573223a5b2263616d2d2a225d2c227469657273223a5b7b2261626f7665223a3130303030303030302c2270726963655f7065725f6d62223a2230" +
	"2e3031227d5d7d10000467772d31041202000113000001020e00066465765f31300502c3a9030011000000bfa907c0a90705c0a907bfa9070618000000000001" +
	"034001096f7572206661756c7400000000000f0000ffffffffffffffffff010100000f000002fdffffffffffffffff01000019000000c0a98780808040f5ffff" +
	"ffffff3ffeffffff1f000000"

func TestEntriesWithoutNewerFieldsPackAsReleased(t *testing.T) {
	data, err := wire.Expand(Encode(extremes()))
	require.NoError(t, err)
	require.Equal(t, released, hex.EncodeToString(data))
}

func TestANewerVersionIsRefusedByName(t *testing.T) {
	_, err := Decode(append([]byte{byte(len(lastColumn) + 1)}, Encode(extremes())...))
	require.ErrorIs(t, err, kv.ErrNewer)
}
