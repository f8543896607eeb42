package roaming_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/roaming"
)

func TestWithdrawalsAreTracedToTheirHeartbeats(t *testing.T) {
	for name, source := range sources {
		t.Run(name, func(t *testing.T) {
			r := newRoad(t, source, clocks["is right"])
			r.stay(r.a, 8)
			r.b.Hear(r.now.Add(time.Second), r.sent[5:]...)
			r.stay(r.b, 8)
			entries := r.entries()
			var withdrawn, traced uint64
			for _, correction := range r.corrections(entries) {
				withdrawn += correction.Withdrawn()
				for part, w := range roaming.Withdrawals([]billing.Entry{correction}, entries) {
					require.Equal(t, "b", part.Entry.Gateway)
					require.Equal(t, "a", w.CopyOf)
					traced += w.Bytes
				}
				unsettled := billing.Entry{ID: billing.EntryID{Gateway: "b"}, Window: correction.Window}
				require.Empty(t, roaming.Withdrawals([]billing.Entry{unsettled}, entries), "nothing is withdrawn before its correction")
			}
			require.GreaterOrEqual(t, withdrawn, uint64(80*mb))
			require.Equal(t, withdrawn, traced)
		})
	}
}
