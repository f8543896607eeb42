package ledger

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

func TestALargeRejectionIsStoredSmallButCountsWhole(t *testing.T) {
	for _, repeats := range []int{1, 30_000} {
		want := billing.Rejection{ID: 1, Cause: "c", Payload: bytes.Repeat([]byte("1,"), repeats)}
		data, err := json.Marshal(want)
		require.NoError(t, err)
		stored := packRejection(data)
		require.Less(t, len(stored), compressAbove)
		require.EqualValues(t, len(data), fullSize(stored))

		got, err := unpackRejection(stored, nil)
		require.NoError(t, err)
		require.Equal(t, want, *got)
	}
}

func TestADevicesRejectionsAreFoundWhateverJSONMakesOfItsID(t *testing.T) {
	const device = `<泵"1\>`
	f := newFixture(t)
	for i, r := range []billing.Rejection{
		{Device: device},
		{Topic: "devices/" + device + "/heartbeat"},
		{Device: device, Payload: make([]byte, 2*compressAbove)},
		{Device: device + "0"},
		{Device: "other", Topic: device, Cause: device},
	} {
		r.ID = uint64(i + 1)
		require.NoError(t, f.Write(billing.Output{Rejection: &r}))
	}
	found := func() (ids []uint64) {
		for r, err := range f.RejectionsOf(device, 0) {
			require.NoError(t, err)
			ids = append(ids, r.ID)
		}
		return ids
	}
	require.Equal(t, []uint64{1, 2, 3}, found(), "in memory")
	f.checkpoint()
	require.Equal(t, []uint64{1, 2, 3}, found(), "on disk")
	last, err := f.LastRejection()
	require.NoError(t, err)
	require.EqualValues(t, 5, last)
}
