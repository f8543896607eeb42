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

		var got billing.Rejection
		require.NoError(t, unpackRejection(stored, &got))
		require.Equal(t, want, got)
	}
}
