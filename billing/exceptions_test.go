package billing

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Each test here shows one of the exceptions that docs/billing.md lists.

// plain is 99 MB a minute, which is free unless a minute gains a heartbeat.
func plain(interval, end int64, f faults) *trial {
	return &trial{Interval: interval, Phase: interval / 2, Rate: 1650, End: end, faults: f}
}

func requireRaised(t *testing.T, tr *trial, options ...option) {
	faulty, clean := both(t, tr, options...)
	require.Zero(t, clean.total().Amount)
	require.Positive(t, faulty.total().Amount)
}

func TestExceptionAVerySlowDrain(t *testing.T) {
	requireRaised(t, plain(10*second, 2*hour, faults{OutageFrom: 5 * minute, OutageTo: 7 * minute, Spacing: 9700}))
}

func TestExceptionABacklogThatLooksLikeAFastClock(t *testing.T) {
	requireRaised(t, plain(10*second, 2*hour, faults{OutageTo: 20 * minute, Spacing: 8500}))
}

func TestExceptionAFrozenClock(t *testing.T) {
	for name, tr := range map[string]*trial{
		"with a slow drain":     plain(10*second, hour, faults{OutageFrom: 5 * minute, OutageTo: 9 * minute, Spacing: 8 * second}),
		"with a short interval": plain(second, 6*minute, faults{OutageFrom: 5*minute - 2*second, OutageTo: 5*minute + second}),
	} {
		t.Run(name, func(t *testing.T) {
			tr.Frozen = true
			requireRaised(t, tr)
		})
	}
}

func TestExceptionDisorder(t *testing.T) {
	f := faults{OutageFrom: 5 * minute, OutageTo: 11 * minute, Spacing: 5 * second, Order: newestFirst, DeviceStep: step{650 * second, -2 * minute}}
	requireRaised(t, plain(10*second, 2*hour, f))
}

func TestExceptionASpikeThatNothingFollows(t *testing.T) {
	r := newRig(t, counters).reads(0, read{1, 1, 900}, read{11, 11, 910}, read{21, 21, 5000})
	r.expect("40.00", 4100)
	require.Equal(t, []int64{0}, r.flagged(FlagCounterJump))
}

func TestExceptionSpreadDeltasThatOvertakeTwice(t *testing.T) {
	r := newRig(t, spreading).reads(0, read{0, 0, 0}, read{60, 60, 90}, read{120, 120, 90}, read{180, 180, 90})
	r.reads(0, read{300, 300, 90}, read{420, 420, 90}, read{421, 240, 90}, read{421, 360, 90}, read{480, 480, 90})
	r.expect("0.35", 90, 90, 90, 135, 45, 90, 90, 90)
}

func TestExceptionACounterSmoothsALostStretch(t *testing.T) {
	readings := []read{{0, 0, 0}, {30, 30, 90}, {60, 60, 90}, {90, 90, 135}, {120, 120, 180}}
	newRig(t, counters).reads(0, readings...).expect("0.00", 90, 90)
	newRig(t, counters).reads(0, readings[0], readings[1], readings[4]).expect("0.20", 120, 60)
}

func TestExceptionTiersThatGetCheaper(t *testing.T) {
	play := func(clock, arrival clock) *rig {
		r := live(t, unspread, priced(tier(60, "0.01"), tier(100, "0.001")))
		r.stream(2*minute, 3*minute, 50, clock, arrival)
		r.stream(4*minute, 6*minute, 10, clock, onTime)
		return r
	}
	play(onTime, onTime).expect("0.60", 60, 60, 300, 0, 60, 60)
	play(off(hour), stuck(4*minute)).expect("0.90", 60, 60, 150, 150, 60, 60)
}

func TestExceptionARetryAfterItsDeviceIsForgotten(t *testing.T) {
	r, again := newRig(t), heartbeat(0, MB)
	r.deliver(0, again)
	r.settle().idleFor(90)
	r.harness.Process(Input{Heartbeat: again})
	r.requireCounts(2, 0, 0)
}

func TestExceptionAReplayAtTheOriginalPace(t *testing.T) {
	r := pruned(t, onTime)
	r.sent = 0
	r.stream(0, 5*minute, 10, onTime, off(2*hour))
	r.requireCounts(59, 0, 1)
}

func TestExceptionARebootIntoAGapHidesACountersUsage(t *testing.T) {
	// The first boot's readings from 130 s to 390 s are lost, and the second boot's clock goes over that time.
	r := newRig(t, counters).reads(-epoch, climb(read{0, 0, 0}, 120)...).reads(-epoch, climb(read{400, 400, 400}, 500)...)
	r.reads(-epoch, climb(read{510, 200, 10}, 530)...)
	require.EqualValues(t, 500*MB, r.settle().total().Bytes)
}
