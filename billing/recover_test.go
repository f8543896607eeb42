package billing

import (
	"fmt"
	"slices"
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

// Central got the minutes of a counter's last rise, but not the entry that names its reading. An old reading is then the
// replacement's baseline. Nothing tells how much of the rise came before it, so all those minutes may be in the next.
func TestACountersRiseOverRecoveredMinutesIsBilledOnce(t *testing.T) {
	lost := newRig(t, counters)
	lost.deliver(20*second, heartbeat(20*second, 1000*MB))
	snapshot := lost.harness.Snapshot()
	lost.deliver(5*minute+20*second, heartbeat(5*minute+20*second, 1450*MB))
	lost.settle()

	for _, before := range []uint64{0, 15 * MB} {
		r := newRig(t, counters)
		r.harness.Restore(snapshot)
		r.clock(6*minute, 0)
		for _, c := range lost.closed {
			if c.Heartbeats == 0 {
				r.control(Control{Recovered: &c.Entry})
			}
		}
		require.EqualValues(t, 420*MB, r.total().Bytes)
		r.deliver(6*minute, heartbeat(30*second, 1000*MB+before))
		r.deliver(6*minute+20*second, heartbeat(6*minute+20*second, 1540*MB))
		require.Equal(t, 540*MB-before, r.settle().total().Bytes)
	}
}

// replacedAt is a replacement without a snapshot, which starts at some time with the given entries.
func replacedAt(t *testing.T, at int64, entries []Closed, options ...option) *rig {
	r := newRig(t, options...)
	r.clock(at, 0)
	for _, c := range entries {
		r.control(Control{Recovered: &c.Entry})
	}
	return r
}

func TestARecoveredByteComesOffOneRiseOnly(t *testing.T) {
	lost := newRig(t, counters, timeMode(ByDevice))
	lost.deliver(0, heartbeat(0, 1000*MB))
	lost.deliver(10*second, heartbeat(10*second, 1005*MB))

	r := replacedAt(t, 5*minute, lost.settle().closed, counters, timeMode(ByDevice))
	for i := range int64(4) {
		r.deliver(5*minute, heartbeat((2+i)*10*second, uint64(1010+10*i)*MB))
	}
	require.EqualValues(t, 30*MB, r.settle().total().Bytes, "5 recovered, and 30 less those 5")
}

func TestABacklogsReadingIsNoBaselineForMinutesThatAreRecovered(t *testing.T) {
	lost := newRig(t, counters, timeMode(ByDevice))
	for _, at := range []int64{0, 3 * minute, 4 * minute, 5 * minute} {
		lost.deliver(at, heartbeat(at, uint64(1000+at/second)*MB))
	}

	r := replacedAt(t, 6*minute, lost.settle().closed, counters, timeMode(ByDevice))
	r.deliver(6*minute, heartbeat(minute, 1060*MB), heartbeat(6*minute, 1360*MB))
	r.deliver(7*minute, heartbeat(7*minute, 1420*MB))
	require.EqualValues(t, 360*MB, r.settle().total().Bytes, "only the minute before the first live reading is lost")
}

// Central got a share of a delta, but not the entry that names it. The delta comes again behind later ones, and stays whole.
func TestADeltaThatComesAgainBehindLaterOnesIsBilledOnce(t *testing.T) {
	lost := live(t)
	snapshot, before := lost.harness.Snapshot(), len(lost.closed)
	lost.deliver(4*minute+30*second, heartbeat(4*minute+30*second, 200*MB))
	shares := slices.DeleteFunc(slices.Clone(lost.settle().closed[before:]), func(c Closed) bool {
		return c.Window.Start > lost.closed[before].Window.Start+minute
	})
	require.Zero(t, shares[len(shares)-1].Heartbeats)

	billed := func(again ...Heartbeat) uint64 {
		r := replacement(t, snapshot, shares)
		for at := 10 * minute; at < 12*minute; at += 10 * second {
			r.deliver(at, heartbeat(at, MB))
		}
		r.restart()
		r.deliver(12*minute, again...)
		return r.settle().total().Bytes
	}
	var recovered uint64
	for _, c := range shares {
		if c.Heartbeats == 0 {
			recovered += c.Up
		}
	}
	require.Equal(t, 200*MB-recovered, billed(heartbeat(4*minute+30*second, 200*MB))-billed())
}

// Central got one minute from the middle of a rise. The backlog that the rise covered then comes to the replacement.
func TestABacklogAddsNothingToARecoveredMinuteOfARise(t *testing.T) {
	lost := newRig(t, counters, timeMode(ByDevice))
	lost.deliver(0, heartbeat(0, 1000*MB))
	lost.deliver(5*minute, heartbeat(5*minute, 1300*MB))
	kept := slices.DeleteFunc(lost.settle().closed, func(c Closed) bool { return c.Window.Start != epoch && c.Window.Start != epoch+4*minute })
	require.Len(t, kept, 3, "the baseline, its minute, and the last whole one")

	for _, entries := range [][]Closed{kept, kept[2:]} {
		r := replacedAt(t, 6*minute, entries, counters, timeMode(ByDevice))
		for at := minute; at <= 6*minute; at += 30 * second {
			r.deliver(6*minute, heartbeat(at, uint64(1000+2*at/second)*MB))
		}
		require.EqualValues(t, 60*MB, r.settle().windows()[kept[2].Window].Bytes)
	}
}

// The counter's first reading went with a disk, and comes again within a backlog that has room for the time since.
func TestALostReadingThatComesAgainInABacklogIsNoRestart(t *testing.T) {
	r := newRig(t, counters)
	var backlog []Heartbeat
	for i := int64(10); i < 60; i++ {
		stamp := i * 10 * second
		if i > 28 {
			stamp -= 155 * second // Its clock is set back.
		}
		if backlog = append(backlog, heartbeat(stamp, uint64(15*i)*MB)); i == 40 {
			backlog = append(backlog, heartbeat(10*second, 15*MB))
		}
	}
	r.deliver(10*minute, backlog...)
	require.EqualValues(t, 49*15*MB, r.settle().total().Bytes)
}
