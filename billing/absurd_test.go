package billing

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAWindowPast64BitsStopsCountingAndIsNeverRefunded(t *testing.T) {
	const huge = 1 << 62
	r := newRig(t, timeMode(ByDevice), func(s *Settings) { s.MaxUsage = huge })
	for n := range int64(5) {
		r.deliver(n*second, heartbeat(n*second, huge))
	}
	r.settle()
	r.deliver(30*minute, heartbeat(9*second, huge))
	r.settle()
	require.Len(t, r.closed, 2)
	bill, adjustment := r.closed[0], r.closed[1]
	require.Equal(t, uint64(math.MaxUint64), bill.Bytes())
	require.Equal(t, maxMoney, bill.Amount)
	require.Zero(t, adjustment.Amount)
	require.Zero(t, adjustment.Billable)
}
