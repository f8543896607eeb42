package billing

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing/internal/timeline"
)

// read is a counter's reading: its arrival and timestamp in seconds, and its value in MB.
type read struct {
	arrival, stamp int64
	value          uint64
}

func (r *rig) reads(clockFrom int64, readings ...read) *rig {
	for _, x := range readings {
		r.deliver(x.arrival*second, heartbeat(clockFrom+x.stamp*second, x.value*MB))
	}
	return r
}

// climb is a reading each 10 s, from the first up to an arrival, at 60 MB a minute.
func climb(first read, until int64) (readings []read) {
	for x := first; x.arrival <= until; x = (read{x.arrival + 10, x.stamp + 10, x.value + 10}) {
		readings = append(readings, x)
	}
	return readings
}

func TestCounterUsage(t *testing.T) {
	const sinceBoot = -epoch
	for name, c := range map[string]struct {
		clock    int64
		readings []read
		want     uint64
	}{
		"the first reading is a baseline":   {0, []read{{1, 1, 900}}, 0},
		"a fall is a restart from zero":     {0, []read{{1, 1, 900}, {11, 11, 910}, {21, 21, 8}}, 18},
		"unless that is too much to use":    {0, []read{{1, 1, 900}, {11, 11, 910}, {21, 21, 880}, {31, 31, 890}}, 20},
		"a late reading is no restart":      {0, []read{{1, 1, 900}, {21, 21, 920}, {22, 11, 910}, {31, 31, 930}}, 30},
		"nor is one that comes last":        {0, []read{{1, 1, 900}, {21, 21, 920}, {22, 11, 910}}, 20},
		"nor one from before the baseline":  {0, []read{{11, 11, 910}, {12, 1, 900}, {21, 21, 920}}, 20},
		"nor one on a clock from boot":      {sinceBoot, []read{{1, 1, 0}, {21, 21, 20}, {31, 11, 10}}, 20},
		"nor several at their own pace":     {0, []read{{1, 1, 900}, {31, 31, 930}, {41, 11, 910}, {51, 21, 920}, {52, 52, 950}}, 50},
		"nor one from before a restart":     {0, []read{{1, 1, 900}, {21, 21, 5}, {22, 11, 910}, {31, 31, 15}}, 10 + 15},
		"a clock set back is no restart":    {0, []read{{1, 1, 900}, {11, 11, 910}, {21, -3600, 920}}, 20},
		"a reboot resets clock and counter": {sinceBoot, []read{{1, 500, 900}, {11, 510, 910}, {21, 5, 5}, {31, 15, 15}}, 25},
		"even with one reading after it":    {sinceBoot, []read{{1, 500, 900}, {11, 510, 910}, {21, 5, 5}}, 15},
		"or if it resets to a fixed date":   {0, []read{{1, 1, 900}, {11, 11, 910}, {21, -1e8, 5}}, 15},
		"or soon passes the old reading": {
			sinceBoot, append(climb(read{5, 5, 0}, 25), climb(read{35, 5, 5}, 65)...), 20 + 35,
		},
		"or reboots again at once": {
			sinceBoot, []read{{1, 500, 900}, {11, 5, 5}, {21, 15, 15}, {31, 4, 4}, {41, 14, 14}}, 15 + 14,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, counters).reads(c.clock, c.readings...).settle()
			require.Equal(t, c.want*MB, r.total().Bytes)
		})
	}
}

// A gateway that never had the old reading, such as a replacement, cannot know it for a retry.
func TestAReadingFromAnEarlierBootIsNoUsage(t *testing.T) {
	old := func(arrival int64) read { return read{arrival, 48 * hour / second, 40_000} }
	for name, c := range map[string]struct {
		readings []read
		want     uint64
	}{
		"among a new device's first": {slices.Concat(climb(read{0, 0, 10}, 30), []read{old(35)}, climb(read{40, 40, 50}, 200)), 200},
		"among live ones":            {slices.Concat(climb(read{0, 0, 10}, 130), []read{old(135)}, climb(read{140, 140, 150}, 200)), 200},
		"lower, inside a backlog": {
			slices.Concat(climb(read{0, 0, 10}, 130), []read{{400, 200, 210}, {400, -3600, 30}, {400, 210, 220}}, climb(read{400, 400, 410}, 500)), 500,
		},
		"just before another restart": {slices.Concat(climb(read{0, 0, 10}, 130), []read{old(135)}, climb(read{150, 150, 10}, 200)), 130 + 60},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.want*MB, newRig(t, counters).reads(0, c.readings...).settle().total().Bytes)
		})
	}
}

// A backlog's first part was taken to end on arrival, which leaves less time than the clock shows for the readings that were lost.
func TestANewCountersLostReadingsCrowdNoMinute(t *testing.T) {
	r := newRig(t, counters)
	queued := func(arrival, from, to int64) {
		for stamp := from; stamp <= to; stamp += 10 {
			r.reads(0, read{arrival, stamp, 900 + uint64(stamp)*3/2})
		}
	}
	queued(400, 0, 70)
	queued(700, 500, 700)
	require.EqualValues(t, 1050*MB, r.settle().total().Bytes)
	r.requireNoWindowOver(105)
}

func TestARebootLeavesEarlierMinutesAlone(t *testing.T) {
	for _, until := range []int64{190, 210, 360} {
		r := newRig(t, counters).reads(-epoch, climb(read{0, 10, 900}, 180)...).reads(-epoch, climb(read{190, 8, 10}, until)...).settle()
		require.EqualValues(t, until*MB, r.total().Bytes)
		for label, mb := range r.megabytes() {
			require.EqualValues(t, min(60, until-60*label), mb, "minute %d of %d s", label, until)
		}
		require.Equal(t, []int64{3}, r.flagged(FlagCounterRestart))
	}
}

func TestARebootDuringAnOutageLosesNothing(t *testing.T) {
	r := newRig(t, counters).reads(-epoch, climb(read{0, 10, 0}, 120)...)
	for _, x := range climb(read{130, 8, 10}, 720) {
		r.reads(-epoch, read{max(x.arrival, 595), x.stamp, x.value})
	}
	require.EqualValues(t, 720*MB, r.settle().total().Bytes)
	require.Zero(t, r.total().Amount)
}

func TestAWrapNeedsEveryCondition(t *testing.T) {
	const top = 1 << 32
	for name, c := range map[string]struct {
		bits     int
		from, to uint64
		stamp    int64
		boot     string
		want     uint64
	}{
		"all hold":              {32, top - 300, 700, 10, "a", 1000},
		"at 64 bits":            {64, math.MaxUint64 - 299, 700, 10, "a", 1000},
		"no counter_bits":       {0, top - 300, 700, 10, "a", 700},
		"too narrow to be real": {1, 1, 0, 10, "a", 0},
		"too far from the top":  {32, top/4*3 - 1, 700, 10, "a", 700},
		"too far from zero":     {32, top - 300, top / 4, 10, "a", 0},
		"the clock was reset":   {32, top - 300, 700, -1e8, "a", 700},
		"a new boot_id":         {32, top - 300, 700, 10, "b", 700},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, counters, func(s *Settings) { s.CounterBits = c.bits })
			from, to := heartbeat(0, c.from), heartbeat(c.stamp*second, c.to)
			from.BootID, to.BootID = "a", c.boot
			r.deliver(0, from)
			r.deliver(10*second, to)
			require.Equal(t, c.want, r.settle().total().Bytes)
		})
	}
}

func TestALateReadingFromTheFormerBootIsNoRestart(t *testing.T) {
	r := newRig(t, counters)
	for i, x := range []struct {
		boot  string
		value uint64
	}{{"a", 900}, {"b", 5}, {"a", 910}, {"b", 15}} {
		h := heartbeat(int64(i)*10*second, x.value*MB)
		h.BootID = x.boot
		r.deliver(int64(i)*10*second, h)
	}
	r.expect("0.00", 10+15)
}

func TestEachCounterOfADeviceHasItsOwnBaseline(t *testing.T) {
	r := newRig(t, counters)
	for i := range uint64(3) {
		at := int64(i) * 10 * second
		wired, radio := heartbeat(at, (900+50*i)*MB), heartbeat(at, (7+25*i)*MB)
		wired.Counter, radio.Counter = "eth0", "wwan0"
		r.deliver(at, wired, radio)
	}
	r.expect("0.50", 150)
}

func TestCountersRecoverWhatABrokerDropped(t *testing.T) {
	r := newRig(t, counters).reads(0, climb(read{0, 0, 900}, 90)...).reads(0, climb(read{270, 270, 1170}, 300)...)
	r.expect("0.00", 60, 60, 60, 60, 60)
}

func TestASpreadMinuteWaitsForTheFirstReadingPastItsEnd(t *testing.T) {
	r := newRig(t, counters).reads(0, climb(read{5, 5, 0}, 115)...)
	r.clock(2*minute+4*second, 0)
	require.Equal(t, map[int64]uint64{0: 55}, r.megabytes())
	r.reads(0, read{125, 125, 120}).clock(2*minute+10*second, 0)
	require.Equal(t, map[int64]uint64{0: 55, 1: 60}, r.megabytes())

	r.clock(5*minute+4*second, 0)
	require.Len(t, r.closed, 2)
	r.clock(5*minute+5*second, 0)
	require.Len(t, r.closed, 3, "three silent windows end the wait")
}

func TestAGatewayClockJumpDoesNotSpreadOneReadingOverDays(t *testing.T) {
	r := newRig(t, counters).reads(0, climb(read{0, 0, 0}, 120)...).reads(0, climb(read{1e6, 130, 130}, 1e6+120)...).settle()
	require.EqualValues(t, 250*MB, r.total().Bytes)
	require.Less(t, len(r.closed), 3*timeline.PatientWindows/2+5)
}

func TestADeviceClockThatStepsForwardMovesNoneOfACountersUsage(t *testing.T) {
	play := func(risesAtTheStep int64) *rig {
		r, total := newRig(t, counters), int64(0)
		for at := int64(0); at <= 6*minute; at += 10 * second {
			if total += 25; at == 3*minute {
				total += risesAtTheStep - 25
			}
			r.deliver(at, heartbeat(step{3 * minute, hour}.read(at), uint64(total*MB)))
		}
		return r.settle()
	}
	play(25).expect("3.00", 150, 150, 150, 150, 150, 150)
	require.Equal(t, "2.75", play(3600).total().Amount.String(), "an hour's usage shows that the gateway was off")
}

func TestALostStretchOnAStaleGatewayClockIsNoStepOfTheDevices(t *testing.T) {
	// Ten minutes at 60 MB pass in five and a half by the gateway's clock.
	r := newRig(t, counters).reads(0, climb(read{0, 0, 0}, 180)...).reads(0, climb(read{510, 780, 780}, 720)...)
	require.Zero(t, r.settle().total().Amount)
	require.NotEmpty(t, r.flagged(FlagClockStep))
}

func TestSpreadSharesADeltaOverTheTimeSinceTheOneBefore(t *testing.T) {
	newRig(t, spreading).reads(0, read{0, 0, 0}, read{300, 300, 450}).expect("0.00", 90, 90, 90, 90, 90)
	newRig(t, unspread).reads(0, read{0, 0, 0}, read{300, 300, 450}).expect("3.50", 0, 0, 0, 0, 0, 450)
}

func TestASpreadDeltaThatOvertakesABacklogRaisesNoBill(t *testing.T) {
	r := newRig(t, spreading).reads(0, read{0, 0, 0}, read{60, 60, 90}, read{120, 120, 90}, read{180, 180, 90})
	r.reads(0, read{360, 360, 90}, read{361, 240, 90}, read{361, 300, 90}, read{420, 420, 90})
	r.expect("0.00", 90, 90, 90, 90, 90, 90, 90)
}

func TestACounterThatRisesPastTheLimitTakesANewBaseline(t *testing.T) {
	r := newRig(t, counters).reads(0, read{1, 1, 5}, read{11, 11, 2e6}, read{21, 21, 2e6 + 7})
	r.expect("0.00", 7)
	r.requireCounts(2, 0, 1)
	require.Contains(t, r.rejections[0].Cause, "limits.usage")
}

func TestReplayedReadingsBillNothingTwice(t *testing.T) {
	replay := func(r *rig, readings []read) {
		for _, x := range readings {
			h := heartbeat(x.stamp*second, x.value*MB)
			h.Arrived = time.UnixMilli(epoch + x.arrival*second)
			r.deliver(6*minute, h)
		}
	}
	all := climb(read{0, 0, 900}, 360)
	t.Run("between live ones", func(t *testing.T) {
		r := newRig(t, counters).reads(0, all[:7]...).reads(0, all[24:]...)
		replay(r, all[7:24])
		r.expect("0.00", 60, 60, 60, 60, 60, 60)
	})
	t.Run("before the baseline", func(t *testing.T) {
		r := newRig(t, counters).reads(0, all[24:]...)
		replay(r, all[:24])
		r.expect("0.00", 60, 60, 60, 50, 60, 60)
	})
}

func TestAClockThatIsSetBackIntoAGapLosesNoBytes(t *testing.T) {
	r := newRig(t, counters).reads(0, climb(read{0, 0, 900}, 120)...).reads(0, climb(read{3600, 3600, 1030}, 3720)...)
	r.reads(0, climb(read{3730, 600, 1160}, 4030)...)
	require.EqualValues(t, (1460-900)*MB, r.settle().total().Bytes)
}

// The counter is past its old level when the outage ends, so the two ends of the gap show no restart.
func TestARestartInABacklogThatFollowsLiveReadingsRaisesNoBill(t *testing.T) {
	for name, liveUntil := range map[string]int64{"more live ones follow": 3900, "the device then sleeps": 3720} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, counters).reads(0, climb(read{0, 0, 100}, 120)...).reads(0, climb(read{3600, 3600, 300}, 3720)...)
			for _, queued := range slices.Concat(climb(read{130, 130, 230}, 3300), climb(read{3310, 3310, 10}, 3590)) {
				r.reads(0, read{3725, queued.stamp, queued.value})
			}
			r.reads(0, climb(read{3730, 3730, 430}, liveUntil)...).settle()
			r.requireNoWindowOver(70)
		})
	}
}
