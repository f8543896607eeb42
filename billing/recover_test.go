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

// Central got the minutes of a counter's last rise, but not the entry that names its reading.
// An old reading that comes again is then the replacement's baseline.
func TestACountersRiseOverRecoveredMinutesIsBilledOnce(t *testing.T) {
	lost := newRig(t, counters)
	lost.deliver(20*second, heartbeat(20*second, 1000*MB))
	snapshot := lost.harness.Snapshot()
	lost.deliver(5*minute+20*second, heartbeat(5*minute+20*second, 1450*MB))
	lost.settle()

	r := newRig(t, counters)
	r.harness.Restore(snapshot)
	r.clock(6*minute, 0)
	for _, c := range lost.closed {
		if c.Heartbeats == 0 {
			r.control(Control{Recovered: &c.Entry})
		}
	}
	require.EqualValues(t, 420*MB, r.total().Bytes)
	r.deliver(6*minute, heartbeat(30*second, 1015*MB))
	r.deliver(6*minute+20*second, heartbeat(6*minute+20*second, 1540*MB))
	require.EqualValues(t, 540*MB, r.settle().total().Bytes)
}
