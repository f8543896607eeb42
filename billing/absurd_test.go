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

func TestADeltaOfAllOnesIsRejected(t *testing.T) {
	for _, ones := range []Heartbeat{{Up: math.MaxUint32}, {Up: 1, Down: math.MaxUint32}, {Up: math.MaxUint64}} {
		r := newRig(t, func(s *Settings) { s.MaxUsage = math.MaxUint64 })
		failed := heartbeat(10*second, ones.Up)
		failed.Down = ones.Down
		r.deliver(0, heartbeat(0, MB))
		r.deliver(10*second, failed)
		r.deliver(20*second, heartbeat(20*second, MB))
		r.expect("0.00", 2)
		require.Len(t, r.rejections, 1)
		require.Contains(t, r.rejections[0].Cause, "all ones")
	}
}

func TestAJumpFromZeroIsNoUsageIfTheCounterThenIdles(t *testing.T) {
	for _, repeats := range [][]int64{{120, 180}, {1800}} {
		r := newRig(t, counters).reads(0, read{0, 0, 0}, read{60, 60, 30_000})
		for _, at := range repeats {
			r.reads(0, read{at, at, 30_000})
		}
		total := r.settle().total()
		require.Zero(t, total.Bytes, repeats)
		require.Zero(t, total.Amount, repeats)
	}
}
