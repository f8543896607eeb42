package billing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// live starts a rig with two minutes of 60 MB from a device whose clock is right.
func live(t *testing.T, options ...option) *rig {
	r := newRig(t, options...)
	r.stream(0, 2*minute, 10, onTime, onTime)
	return r
}

func TestTimeModes(t *testing.T) {
	play := func(mode TimeMode) *rig {
		r := newRig(t, timeMode(mode))
		r.stream(minute, 3*minute, 10, off(-minute), onTime)
		r.stream(3*minute, 6*minute, 10, off(-minute), stuck(6*minute))
		r.stream(6*minute, 7*minute, 10, off(-minute), onTime)
		return r
	}
	play(ByProcessing).expect("0.00", 0, 60, 60, 60, 60, 60, 60)
	play(ByArrival).expect("1.40", 0, 60, 60, 0, 0, 0, 240)
	play(ByDevice).expect("0.00", 60, 60, 60, 60, 60, 60)
}

func TestADelayUnderThreeSecondsIsBilledOnArrival(t *testing.T) {
	for delay, want := range map[int64][]uint64{2900: {60, 60, 0, 20}, 3100: {60, 60, 10, 10}} {
		r := live(t)
		r.deliver(3*minute-second+delay, heartbeat(3*minute-second, 10*MB))
		r.stream(3*minute, 3*minute+10*second, 10, onTime, onTime)
		r.expect("0.00", want...)
	}
}

func TestTheUsualDelayFollowsDrift(t *testing.T) {
	r := newRig(t)
	r.stream(0, 30*minute, 10, func(at int64) int64 { return at - at/100 }, onTime)
	require.Empty(t, r.settle().flagged(FlagHeldUp))
	require.Len(t, r.closed, 30)
}

func TestHeldUpAtTheSameDelayIsBilledWhereItWouldHaveArrived(t *testing.T) {
	r := live(t)
	r.stream(2*minute, 3*minute, 25, onTime, stuck(4*minute))
	r.stream(3*minute, 4*minute, 10, onTime, stuck(4*minute))
	require.EqualValues(t, 12, r.meter.Counts().Held)
	r.stream(4*minute, 5*minute, 10, onTime, onTime)
	r.expect("0.50", 60, 60, 150, 60, 60)
	require.Equal(t, []int64{2, 3}, r.flagged(FlagHeldUp))
}

func TestHeldUpWithTheDelayKnownOnlyAfter(t *testing.T) {
	r := newRig(t)
	r.stream(0, 3*minute, 15, off(-9*hour), stuck(3*minute))
	r.stream(3*minute, 5*minute, 15, off(-9*hour), onTime)
	r.expect("0.00", 90, 90, 90, 90, 90)
}

func TestHeldUpAcrossAClockStepIsSpacedEvenly(t *testing.T) {
	for _, by := range []int64{hour, -hour, -90 * second, 400 * days} {
		r := live(t)
		r.stream(2*minute, 3*minute, 15, onTime, stuck(5*minute))
		r.stream(3*minute, 5*minute, 15, off(by), stuck(5*minute))
		r.stream(5*minute, 7*minute, 15, off(by), onTime)
		r.expect("0.00", 60, 60, 90, 90, 90, 90, 90)
		require.Equal(t, []int64{2, 3, 4}, r.flagged(FlagEstimated))
	}
}

func TestHeldUpOnAClockThatStandsStillIsSpacedEvenly(t *testing.T) {
	r := newRig(t)
	r.stream(0, 2*minute, 15, stuck(0), onTime)
	r.stream(2*minute, 5*minute, 15, stuck(0), stuck(5*minute))
	r.stream(5*minute, 6*minute, 15, stuck(0), onTime)
	r.expect("0.00", 90, 90, 90, 90, 90, 90)
	require.Equal(t, []int64{2, 3, 4}, r.flagged(FlagHeldUp))
}

func TestJitterOnAClockThatStandsStillIsNoStaleGatewayClock(t *testing.T) {
	r := newRig(t)
	r.stream(0, 2*minute, 10, stuck(0), func(at int64) int64 { return at + at/(10*second)%2*600 })
	r.stream(2*minute, 12*minute, 10, stuck(0), stuck(12*minute))
	r.stream(12*minute, 14*minute, 10, stuck(0), onTime)
	require.Empty(t, r.settle().flagged(FlagClockStep))
	require.Len(t, r.windows(), 14)
}

func TestAStaleGatewayClockGivesABacklogAllowancesOfItsOwn(t *testing.T) {
	r := live(t)
	r.stream(2*minute, 4*minute, 10, onTime, stuck(2*minute))
	r.stream(4*minute, 5*minute, 25, onTime, stuck(2*minute))
	r.stream(5*minute, 12*minute, 10, onTime, stuck(2*minute))
	r.stream(12*minute, 14*minute, 10, onTime, off(-10*minute))
	require.Equal(t, "0.50", r.settle().total().Amount.String(), "the heavy minute stays charged")
	require.Len(t, r.flagged(FlagClockStep), 11, "the first live heartbeat came as close behind as a queued one")
}

func TestWithNoLiveHeartbeatAfterThemHeldOnesWaitThreeWindows(t *testing.T) {
	r := live(t)
	r.stream(2*minute, 4*minute, 15, onTime, stuck(10*minute))
	r.clock(13*minute-1, 0)
	require.Len(t, r.closed, 2)
	r.clock(13*minute, 0)
	require.Len(t, r.closed, 4)
	r.expect("0.00", 60, 60, 90, 90)
}

func TestTheNewestDelayServesWhereTheUsualOneCannot(t *testing.T) {
	t.Run("unknown", func(t *testing.T) {
		r := newRig(t)
		r.stream(0, 3*minute, 15, off(7*hour), stuck(3*minute-5*second))
		r.expect("0.00", 90, 90, 90)
	})
	t.Run("in the future", func(t *testing.T) {
		r := live(t)
		r.stream(2*minute, 5*minute, 15, off(7*hour), stuck(5*minute-5*second))
		r.expect("0.00", 60, 60, 90, 90, 90)
	})
}

func TestAFirstHeartbeatDoesNotWait(t *testing.T) {
	r := newRig(t)
	r.deliver(50*second, heartbeat(-3*hour, 150*MB))
	r.clock(minute, 0)
	require.Len(t, r.closed, 1)
	r.expect("0.50", 150)
}

func TestNothingMovesBackFurtherThanMaxBacklog(t *testing.T) {
	tenMinutes := func(s *Settings) { s.MaxBacklog = 10 * time.Minute }
	for mode, want := range map[TimeMode][]uint64{ByProcessing: {60, 67, 60}, ByDevice: {60, 60, 67}} {
		r := live(t, tenMinutes, timeMode(mode))
		r.deliver(2*minute+second, heartbeat(-9*minute, 7*MB))
		r.stream(2*minute, 3*minute, 10, onTime, onTime)
		r.expect("0.00", want...)
	}
}

func TestALoneHeartbeat(t *testing.T) {
	t.Run("after a clock step is billed as it comes", func(t *testing.T) {
		r := live(t)
		r.deliver(2*minute+5*second, heartbeat(31*second, 50*MB))
		r.expect("0.00", 60, 60, 50)
	})
	t.Run("goes into the gap that it left", func(t *testing.T) {
		r := live(t)
		r.stream(2*minute+10*second, 5*minute, 15, onTime, onTime)
		r.deliver(5*minute, heartbeat(2*minute+5*second, 15*MB))
		r.expect("0.00", 60, 60, 90, 90, 90)
	})
	t.Run("keeps the outage's time for the rest of its backlog", func(t *testing.T) {
		r := live(t)
		r.stream(2*minute, 2*minute+10*second, 15, onTime, stuck(20*minute))
		r.stream(2*minute+10*second, 30*minute, 15, onTime, stuck(30*minute))
		r.stream(30*minute, 31*minute, 15, onTime, onTime)
		require.Zero(t, r.settle().total().Amount)
	})
}

func TestAnOutageThatEndsJustPastAnEdgeChargesNothing(t *testing.T) {
	for _, from := range []int64{30 * second, 5 * minute, 20 * minute} {
		r, back := newRig(t), from-from%minute+4*minute+second
		for at := 9 * second; at < back+3*minute; at += 10 * second {
			arrival := at
			if from < at && at < back {
				arrival = back
			}
			r.deliver(arrival, heartbeat(at, 95*MB/6))
		}
		require.Zero(t, r.settle().total().Amount, "from %d", from)
	}
}

// settled is a device that has been live for longer than a start is recent.
func settled(t *testing.T, options ...option) *rig {
	r := newRig(t, options...)
	r.stream(0, 20*minute, 15, onTime, onTime)
	return r
}

func TestTimeIsMadeUpOnlyAfterTheGatewayStarts(t *testing.T) {
	for _, started := range []bool{true, false} {
		r := settled(t)
		if started {
			r.control(Control{Started: time.UnixMilli(epoch + 20*minute)})
		}
		r.stream(20*minute, 30*minute, 15, onTime, stuck(20*minute+second))
		r.stream(30*minute, 33*minute, 15, onTime, off(-10*minute))
		got := r.settle().total().Amount
		if started {
			require.Zero(t, got)
		} else {
			require.Greater(t, got, Money(7e9), "to the meter, the device's clock ran fast")
		}
	}
}

func TestAFastClockIsFlaggedAndNamedOnce(t *testing.T) {
	for speed, advice := range map[int64]string{6: "6.0 times", 1000: "payload.timestamp_unit"} {
		r := newRig(t)
		r.stream(0, hour, 100, func(at int64) int64 { return speed * at }, onTime)
		require.Greater(t, r.settle().total().Amount, Money(44*5e9), "all but the first 15 minutes")
		require.Contains(t, r.flagged(FlagFastClock), int64(30))
		require.Len(t, r.warnings, 1)
		require.Contains(t, r.warnings[0], advice)
	}
}

func TestASlowClockRaisesNoBill(t *testing.T) {
	for _, slowness := range []int64{2, 1000} {
		r := newRig(t)
		r.stream(0, hour, 15, func(at int64) int64 { return at / slowness }, onTime)
		require.Zero(t, r.settle().total().Amount)
		require.Len(t, r.windows(), 60)
	}
}

func TestAClockStepInABacklogThatIsPlacedInPiecesRaisesNoBill(t *testing.T) {
	r, stepped := settled(t), step{At: hour, By: hour}.read
	const back = 3 * hour
	r.stream(20*minute, 6*hour, 15, stepped, func(at int64) int64 { return max(at, back+(at-20*minute)/5) })
	require.Zero(t, r.settle().total().Amount)
}

func TestARebootJustBeforeSilenceIsNoBacklog(t *testing.T) {
	r := newRig(t)
	r.stream(0, 3*minute, 15, off(-epoch), onTime)
	r.stream(3*minute, 3*minute+20*second, 15, off(-epoch-3*minute), onTime)
	r.expect("0.00", 90, 90, 90, 30)
}

func TestABatchIsBilledWhereEachHeartbeatWouldHaveArrived(t *testing.T) {
	r := newRig(t)
	for end := 2*minute - 5*second; end < 6*minute; end += 2 * minute {
		for at := end - 110*second; at <= end; at += 10 * second {
			r.deliver(end, heartbeat(at, 15*MB))
		}
	}
	r.expect("0.00", 90, 90, 90, 90, 90, 90)
}

func TestSeveralHeartbeatsWithOneTimestampAreNoOverload(t *testing.T) {
	r := newRig(t)
	for at := 5 * second; at < 5*minute; at += 10 * second {
		arrival := at
		if at > 2*minute+30*second {
			arrival = max(at, 4*minute)
		}
		r.deliver(arrival, r.distinct(at, 10), r.distinct(at, 10))
	}
	r.expect("1.00", 120, 120, 120, 120, 120)
}

func TestAGatewayClockThatStepsBackRepeatsLabelsButNotAllowances(t *testing.T) {
	r := live(t)
	r.stream(2*minute, 4*minute, 15, onTime, off(-2*minute))
	r.clock(2*minute, 0)
	require.Len(t, r.closed, 4, "minutes keep closing")
	r.expect("0.00", 150, 150)
	require.Len(t, r.windows(), 4)
	require.Equal(t, []int64{0, 1}, r.flagged(FlagClockStep))
}

func TestAGatewayClockThatStepsForwardFlagsItsEntries(t *testing.T) {
	r := live(t)
	r.clock(10*minute-4*second, 8*minute)
	r.stream(2*minute, 5*minute, 15, onTime, off(8*minute))
	r.expect("0.00", 60, 60, 0, 0, 0, 0, 0, 0, 0, 0, 90, 90, 90)
	require.Contains(t, r.flagged(FlagClockStep), int64(1))
}

func TestALongBacklogIsPlacedEarly(t *testing.T) {
	r := live(t)
	const end = 4 * days
	for at := 2 * minute; at < end; at += hour {
		r.stream(at, min(at+hour, end), 10, onTime, stuck(end))
		require.Less(t, r.meter.Counts().Held, int64(maxWaiting))
	}
	for w, total := range r.settle().windows() {
		require.EqualValues(t, 60*MB, total.Bytes, "%v", w)
	}
	require.Len(t, r.windows(), int(end/minute))
}
