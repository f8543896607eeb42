package ledger

import (
	"crypto/rand"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

func TestOneDevicesBulkPushesOutNoOtherEvidence(t *testing.T) {
	const bulk, minutes = 100_000, 30
	f, tight := newFixture(t), usual
	tight.Budget = 5*bulk + bulk/2
	kept := func(device string) (seen, stored int) {
		closed, err := f.Closed(device, 0, minutes*minute, true)
		require.NoError(t, err)
		require.Len(t, closed, minutes)
		for _, c := range closed {
			seen += min(len(c.Evidence), 1)
		}
		for s, err := range f.Scan(Query{Device: device, Evidence: true}) {
			require.NoError(t, err)
			stored += min(len(s.Evidence), 1)
		}
		return seen, stored
	}
	for at := range int64(minutes) {
		f.add("quiet", at)
		flood := &billing.Closed{
			Entry:    billing.Entry{Device: "flood", Window: billing.Window{Start: at * minute, Length: minute}, Tariff: tariff, Amount: 1},
			Evidence: make(billing.Evidence, bulk),
		}
		_, _ = rand.Read(flood.Evidence[1:]) // It never fails.
		require.NoError(t, f.Write(billing.Output{Closed: flood}))
		f.checkpoint()
		f.runFor(time.Minute, tight, math.MaxUint64)
	}
	seen, stored := kept("quiet")
	require.Equal(t, [2]int{minutes, minutes}, [2]int{seen, stored})
	seen, stored = kept("flood")
	require.Equal(t, [2]int{9, 9}, [2]int{seen, stored}, "the newest minutes stay, whatever the budget")

	f.planAfter(time.Hour, tight, math.MaxUint64)
	seen, stored = kept("flood")
	require.Equal(t, [2]int{5, 9}, [2]int{seen, stored}, "the meter sees at once what will be left")
	f.restart(f.checkpoint())
	f.deleteHidden()
	seen, stored = kept("flood")
	require.Equal(t, [2]int{5, 5}, [2]int{seen, stored})
	require.LessOrEqual(t, f.Extent().Bytes, tight.Budget)
}
