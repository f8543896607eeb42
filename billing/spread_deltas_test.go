package billing

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// reports sends deltas on time, at an interval from one instant to another.
func (r *rig) reports(from, to, interval int64, megabytes uint64) *rig {
	for at := from; at <= to; at += interval {
		r.deliver(at, r.distinct(at, megabytes))
	}
	return r
}

func (r *rig) reportInBoot(boot string, at int64, megabytes uint64) *rig {
	h := r.distinct(at, megabytes)
	h.BootID = boot
	r.deliver(at, h)
	return r
}

// report sends one delta on time.
func (r *rig) report(at int64, megabytes uint64) *rig {
	r.deliver(at, heartbeat(at, megabytes*MB))
	return r
}

func minutesOf(count int, megabytes uint64) []uint64 {
	return slices.Repeat([]uint64{megabytes}, count)
}

func TestTheSettingChoosesWhichDeltasAreSpread(t *testing.T) {
	for name, c := range map[string]struct {
		options     []option
		slow, brief string
	}{
		"by default":            {nil, "0.00", "0.50"},
		"all":                   {[]option{spreading}, "0.00", "0.00"},
		"none":                  {[]option{unspread}, "4.00", "0.50"},
		"on arrival by default": {[]option{timeMode(ByArrival)}, "4.00", "0.50"},
		"all on arrival":        {[]option{timeMode(ByArrival), spreading}, "0.00", "0.00"},
		"by the device's clock": {[]option{timeMode(ByDevice)}, "0.00", "0.50"},
	} {
		t.Run(name, func(t *testing.T) {
			slow := newRig(t, c.options...).report(5*minute, 300).report(10*minute, 300)
			require.Equal(t, c.slow, slow.settle().total().Amount.String())
			brief := newRig(t, c.options...).report(53*second, 0).report(68*second, 150)
			require.Equal(t, c.brief, brief.settle().total().Amount.String())
		})
	}
}

func TestADeltaWithinAQuarterOfALongWindowStaysWhole(t *testing.T) {
	hourly := func(s *Settings) { s.Window *= 60 }
	newRig(t, hourly).report(50*minute, 0).report(65*minute, 160).expect("0.60", append(minutesOf(60, 0), 160)...)
	require.Zero(t, newRig(t, hourly).report(50*minute, 0).report(66*minute, 160).settle().total().Amount)
}

func TestADeltaAfterASilence(t *testing.T) {
	before := func() *rig { return newRig(t).reports(0, 2*minute, 10*second, 10) }
	t.Run("covers it if it is large", func(t *testing.T) {
		r := before().report(12*minute, 600).settle()
		require.Zero(t, r.total().Amount)
		require.EqualValues(t, 60, r.megabytes()[7])
	})
	t.Run("covers the usual interval if it is usual", func(*testing.T) {
		before().report(12*minute, 20).expect("0.00", 60, 60, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 20)
	})
	t.Run("covers it though the one before covered another", func(t *testing.T) {
		require.Zero(t, before().report(12*minute, 600).report(22*minute, 600).settle().total().Amount)
	})
	t.Run("covers one missed report if it is twice the usual", func(t *testing.T) {
		r := newRig(t).report(5*minute, 400).report(10*minute, 400).report(15*minute, 400).report(25*minute, 800)
		r.expect("0.00", minutesOf(25, 80)...)
	})
	t.Run("gives a slow reporter's lost reports no allowance", func(t *testing.T) {
		r := newRig(t).report(2*minute, 400).report(4*minute, 400).report(6*minute, 400).report(12*minute, 400)
		r.expect("8.00", 200, 200, 200, 200, 200, 200, 0, 0, 0, 0, 200, 200)
	})
	t.Run("makes way for the backlog that it overtook", func(t *testing.T) {
		r := newRig(t).reports(5*second, 125*second, 10*second, 16).report(245*second, 60)
		for at := 135 * second; at < 4*minute; at += 10 * second {
			r.deliver(246*second, r.distinct(at, 16))
		}
		require.Zero(t, r.settle().total().Amount)
		require.EqualValues(t, (24*16+60)*MB, r.total().Bytes)
	})
}

func TestADeltaIsSpreadNoThinnerThanATwentiethOfTheAllowance(t *testing.T) {
	newRig(t).report(0, 0).report(10*minute, 15).expect("0.00", 0, 0, 0, 0, 0, 0, 0, 5, 5, 5)
	newRig(t, priced(tier(20, "0.01"))).report(0, 0).report(5*minute, 15).expect("0.00", 3, 3, 3, 3, 3)
}

func TestSmallSlowDeltasMakeOneEntryEach(t *testing.T) {
	const sensors, hours = 500, 4
	r := newRig(t)
	for n := range int64(sensors * hours) {
		h := heartbeat(n*hour/sensors, 50)
		h.Device = fmt.Sprint(n % sensors)
		r.deliver(n*hour/sensors, h)
	}
	require.Len(t, r.settle().closed, sensors*hours)
}

func TestADeltaStaysWholeWhereEveryByteCostsTheSame(t *testing.T) {
	for amount, tariff := range map[string]option{
		"6.00": priced(tier(0, "0.01"), tier(100, "0.01")),
		"0.00": priced(tier(0, "0")), // A monthly tariff's windows are free.
	} {
		newRig(t, tariff).report(minute, 300).report(3*minute, 300).expect(amount, 0, 300, 0, 300)
	}
}

func TestADeltaStaysWithinItsAssignment(t *testing.T) {
	r := newRig(t)
	r.meter.catalog = oneAssignment{new(DefaultTariff()), epoch + 2*minute + second}
	r.report(0, 0).report(5*minute, 300).expect("1.00", 0, 0, 0, 150, 150)
}

func TestEachCounterNameHasDeltasOfItsOwn(t *testing.T) {
	r := newRig(t)
	for at := 5 * minute; at <= 15*minute; at += 5 * minute {
		for _, name := range []string{"", "eth0", "wwan0"} {
			h := heartbeat(at, 150*MB)
			h.Counter = name
			r.deliver(at, h)
		}
	}
	r.expect("0.00", minutesOf(15, 90)...)
}

func TestABootsFirstDeltaIsBilledAtOnceAndPutRightByTheSecond(t *testing.T) {
	for name, mode := range map[string]option{"by default": timeMode(ByProcessing), "spread": spreading} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mode).report(30*minute, 1800)
			r.clock(31*minute, 0)
			require.Equal(t, "17.00", r.total().Amount.String())
			r.restart()
			r.report(hour, 1800).expect("0.00", minutesOf(60, 60)...)
		})
	}
}

func TestAFirstDeltaCoversNoTimeOfTheBootBefore(t *testing.T) {
	r := newRig(t).reportInBoot("a", 0, 1).reportInBoot("b", 2*minute, 300).reportInBoot("b", 7*minute, 300).settle()
	require.InDelta(t, 151, r.megabytes()[0], 1)
	require.NotContains(t, r.megabytes(), int64(-1))
}

func TestAFirstDeltaThatIsFarLargerThanTheSecond(t *testing.T) {
	// The first boot ends at 115 s, and the second begins with a large delta.
	play := func(t *testing.T, mode option, clock clock, at int64, first, next uint64) *rig {
		r := newRig(t, mode)
		for at := 5 * second; at < 2*minute; at += 10 * second {
			r.reportInBoot("a", at, 15)
		}
		for i, size := range append([]uint64{first}, minutesOf(18, next)...) {
			at := at + int64(i)*10*second
			h := heartbeat(clock(at), size*MB)
			h.BootID = "b"
			r.deliver(at, h)
		}
		require.Equal(t, (12*15+first+18*next)*MB, r.settle().total().Bytes)
		return r
	}
	for name, c := range map[string]struct {
		mode  option
		clock clock
	}{
		"by default":         {timeMode(ByProcessing), onTime},
		"on an uptime clock": {timeMode(ByProcessing), off(-epoch - 100*second)},
		"spread":             {spreading, onTime},
	} {
		t.Run("covers an outage "+name, func(t *testing.T) {
			require.Zero(t, play(t, c.mode, c.clock, 715*second, 900, 15).total().Amount)
			require.Zero(t, play(t, c.mode, c.clock, 715*second, 900, 0).total().Amount)
		})
		t.Run("covers only what the second's pace needs "+name, func(t *testing.T) {
			r := play(t, c.mode, c.clock, 715*second, 300, 50)
			require.Zero(t, r.megabytes()[9])
			require.InDelta(t, 25, r.megabytes()[10], 1)
		})
		t.Run("covers no more than the silence "+name, func(t *testing.T) {
			require.InDelta(t, 450, play(t, c.mode, c.clock, 235*second, 900, 15).megabytes()[2], 1)
		})
		t.Run("is a burst without a silence "+name, func(t *testing.T) {
			require.GreaterOrEqual(t, play(t, c.mode, c.clock, 135*second, 900, 15).megabytes()[2], uint64(675))
		})
	}
	t.Run("is a burst from a new device", func(t *testing.T) {
		newRig(t).report(15*second, 900).report(25*second, 15).expect("8.15", 915)
	})
}

func TestDeltasOfANewBootEachStayWhole(t *testing.T) {
	for _, mode := range []option{timeMode(ByProcessing), spreading} {
		newRig(t, mode).reportInBoot("a", 0, 150).reportInBoot("b", 2*minute, 150).reportInBoot("c", 4*minute, 150).expect("1.50", 150, 0, 150, 0, 150)
	}
}

func TestANewBootOnAClockThatKeptItsTimeIsBilledOnArrival(t *testing.T) {
	r := newRig(t).reportInBoot("a", 5*second, 150).reportInBoot("b", 10*minute, 150).reportInBoot("c", 11*minute, 150)
	require.Zero(t, r.meter.Counts().Held)
	r.expect("1.50", 150, 0, 0, 0, 0, 0, 0, 0, 0, 0, 150, 150)
}

func TestADeviceFromBeforeTheDefaultGoesOnWithoutAFirstDelta(t *testing.T) {
	r := newRig(t, unspread).report(0, 60).report(minute, 60).report(2*minute, 60)
	r.restart()
	r.reload(func(s *Settings) { s.SpreadLong = true })
	r.report(7*minute, 200).expect("0.00", 60, 60, 100, 40, 40, 40, 40)
}

func TestBriefDeltasStoreNoMoreThanUnspreadOnes(t *testing.T) {
	stored := func(options ...option) (sizes []int) {
		r := newRig(t, options...)
		r.stream(0, 5*minute, 10, onTime, onTime)
		for _, c := range r.closed {
			sizes = append(sizes, len(c.Evidence))
		}
		return append(sizes, len(r.meter.scratch.append(nil)))
	}
	require.Equal(t, stored(unspread), stored())
}
