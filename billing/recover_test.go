package billing

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// The lost gateway billed a last delta, and central got only some of the entries that it made.
func TestASpreadDeltaThatComesAgainAfterALostDiskIsBilledOnce(t *testing.T) {
	for _, interval := range []int64{minute, 5 * minute} {
		for _, boot := range []string{"", "a"} {
			size, last := uint64(90*interval/minute), 4*interval+20*second
			send := func(r *rig, at, stamp int64) {
				h := heartbeat(stamp, size*MB)
				h.BootID = boot
				r.deliver(at, h)
			}
			lost := newRig(t)
			for at := 20 * second; at < last; at += interval {
				send(lost, at, at)
			}
			snapshot, before := lost.harness.Snapshot(), len(lost.closed)
			send(lost, last, last)
			want := lost.settle().total().Bytes + 2*size*MB

			for kept := before + 1; kept < len(lost.closed); kept++ {
				t.Run(fmt.Sprintf("every %d ms, boot %q, %d entries", interval, boot, kept), func(t *testing.T) {
					r := newRig(t)
					r.harness.Restore(snapshot)
					for _, c := range lost.closed[:before] {
						require.NoError(t, r.Write(Output{Closed: &Closed{Entry: c.Entry}}))
					}
					for _, c := range lost.closed[before:kept] {
						r.control(Control{Recovered: &c.Entry})
					}
					r.restart()
					send(r, last+30*second, last)
					send(r, last+interval, last+interval)
					send(r, last+2*interval, last+2*interval)
					require.LessOrEqual(t, r.settle().total().Bytes, want)
					require.GreaterOrEqual(t, r.total().Bytes, want-30*MB, "only the part of a minute is in doubt")
				})
			}
		}
	}
}

func TestARecoveredEntryOfWholeDeltasTakesNothingFromTheNextDelta(t *testing.T) {
	lost := live(t)
	snapshot, before := lost.harness.Snapshot(), len(lost.closed)
	lost.stream(2*minute, 2*minute+30*second, 10, onTime, onTime)
	lost.settle()

	r := replacement(t, snapshot, lost.closed[before:])
	recovered := r.total().Bytes
	r.report(5*minute+25*second, 180)
	require.EqualValues(t, 180*MB, r.settle().total().Bytes-recovered)
}
