package months

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/storage/kv"
)

var mayDayFault = rating.Credit{Device: "d", From: day(time.May, 1), To: day(time.May, 2), Reason: "fault"}

func TestACreditOfAnEarlierReleaseHasAnIDAndCanBeRevoked(t *testing.T) {
	r := newRig(t)
	r.use(day(time.May, 1), 120, "d")
	require.NoError(t, r.db.Write(kv.Pair{Key: []byte("books/credit/000000000001"), Value: []byte(`{"device":"d","from":1714521600000,"to":1714608000000,"reason":"fault"}`)}))
	r.restart()
	require.NoError(t, r.months.settler.Settle(t.Context()))
	r.close("2024-05")

	// Operators keep ids in their tickets, so no later build may work out another.
	_, err := r.months.RevokeCredits(t.Context(), []string{"cr-857936583d"}, false)
	require.NoError(t, err)
	require.Equal(t, []string{"carried_over 2024-05: 20"}, r.lines("2024-06"))
}

func TestRevokingARepeatedCreditTakesWhatARestoreHadLeftOfIt(t *testing.T) {
	r := newRig(t)
	r.use(day(time.May, 1), 120, "d")
	survivor := billing.Credit{Device: "d", Window: billing.Window{Start: mayDayFault.From, Length: 60_000}, Reason: mayDayFault.Reason}
	require.NoError(t, r.extend(t.Context(), books.CentralID, []billing.Entry{survivor.Entry(1e9, new(billing.DefaultTariff()))}))
	require.NoError(t, r.months.settler.Settle(t.Context()))
	require.Equal(t, []string{"usage : 0"}, r.lines("2024-05"))

	repeated, err := r.months.Credit(t.Context(), mayDayFault, false)
	require.NoError(t, err)
	done, err := r.months.RevokeCredits(t.Context(), []string{repeated.ID}, false)
	require.NoError(t, err)
	require.Len(t, done.Revoked, 2)
	require.Equal(t, []string{"usage : 20"}, r.lines("2024-05"))
}
