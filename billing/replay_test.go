package billing

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// rejectStream is [rig.stream] under a wrong mapping. It returns the replays.
func (r *rig) rejectStream(from, to int64, megabytes uint64, stamp, arrival clock) (replays []func()) {
	for at := from + 5*second; at < to; at += 10 * second {
		replays = append(replays, r.replay(arrival(at), r.distinct(stamp(at), megabytes)))
	}
	return replays
}

// replayAll replays, with a restart half way.
func (r *rig) replayAll(replays []func()) {
	for i, replay := range replays {
		if replay(); i == len(replays)/2 {
			r.restart()
		}
	}
}

func TestAReplayedBacklogIsLaidBackAtItsOwnSpacing(t *testing.T) {
	queuedUntil10 := func(at int64) int64 { return max(at, 10*minute) }
	for _, c := range []struct{ liveBefore, liveAfter bool }{{}, {true, false}, {false, true}, {true, true}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			r, stamp, want := newRig(t), off(-hour), minutesOf(14, 90)
			if c.liveBefore {
				r.stream(0, 2*minute, 15, stamp, onTime)
			} else {
				clear(want[:2])
			}
			replays := r.rejectStream(2*minute, 12*minute, 15, stamp, queuedUntil10)
			if c.liveAfter {
				r.stream(12*minute, 14*minute, 15, stamp, onTime)
			} else {
				clear(want[12:])
			}
			r.clock(hour, 0)
			r.replayAll(replays)
			r.expect("0.00", want...)
			require.Equal(t, []int64{2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, r.flagged(FlagReplayed))
			require.Equal(t, []int64{2, 3, 4, 5, 6, 7, 8, 9}, r.flagged(FlagHeldUp))
		})
	}
}

func TestAReplayedBacklogOfReadingsIsLaidBack(t *testing.T) {
	for name, order := range map[string]func(int64) int64{"oldest first": onTime, "newest first": func(i int64) int64 { return 30 - i }} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, counters)
			var replays []func()
			for i := range int64(31) {
				replays = append(replays, r.replay(5*minute+i, heartbeat(order(i)*10*second, uint64(900+15*order(i))*MB)))
			}
			r.clock(hour, 0)
			r.replayAll(replays)
			require.EqualValues(t, 450*MB, r.settle().total().Bytes)
			require.Zero(t, r.total().Amount)
		})
	}
}

func TestAReplayGivesAFastClockOnlyTheTimeThatWasEmpty(t *testing.T) {
	r := newRig(t)
	r.stream(0, 20*minute, 1, onTime, onTime)
	replays := r.rejectStream(20*minute, 22*minute, 50, func(at int64) int64 { return 20*minute + 6*(at-20*minute) }, stuck(22*minute))
	r.clock(hour, 0)
	r.control(Control{Started: r.harness.Pipeline().Now()})
	r.replayAll(replays)
	minutes := r.settle().megabytes()
	require.EqualValues(t, 6, minutes[18])
	require.EqualValues(t, 606, minutes[19]+minutes[20]+minutes[21]+minutes[22])
	require.Empty(t, r.flagged(FlagClockStep))
	require.GreaterOrEqual(t, r.total().Amount, Money(3e9))
}

func TestAReplayedBacklogOfASlowReporterIsSpreadOverItsOwnTime(t *testing.T) {
	r := newRig(t).reports(5*minute, 20*minute, 5*minute, 450)
	var replays []func()
	for at := 25 * minute; at <= 40*minute; at += 5 * minute {
		replays = append(replays, r.replay(40*minute, r.distinct(at, 450)))
	}
	r.reports(45*minute, 50*minute, 5*minute, 450)
	r.replayAll(replays)
	require.EqualValues(t, 4500*MB, r.settle().total().Bytes)
	require.Zero(t, r.total().Amount)
}

func TestAReplayWaitsForNoMoreThanItsBound(t *testing.T) {
	r := newRig(t)
	const count = maxWaiting + 600
	var replays []func()
	for i := range int64(count) {
		replays = append(replays, r.replay(0, heartbeat((i-count)*10*second, 15*MB)))
	}
	r.clock(hour, 0)
	for _, replay := range replays {
		replay()
	}
	require.EqualValues(t, 600, r.meter.Counts().Held)
	require.EqualValues(t, count*15*MB, r.settle().total().Bytes)
	require.Zero(t, r.total().Amount)
}
