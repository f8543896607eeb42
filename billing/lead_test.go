package billing

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// reporter is a device with even usage, whose reports keep their order.
type reporter struct {
	every, count int64
	// perMinute is in MB, for each of the counters.
	perMinute uint64
	counters  []string
	delay     func(report int64) int64
	stamp     clock
}

func (d reporter) play(t *testing.T, mode option) *rig {
	r, arrival := newRig(t, mode), int64(0)
	for i := range d.count {
		made, bytes := hour+7*second+i*d.every, d.perMinute*MB*uint64(d.every)/uint64(minute)
		if arrival = max(arrival, made+d.delay(i)); r.settings.Cumulative {
			bytes *= uint64(i + 100)
		}
		for _, name := range d.counters {
			h := heartbeat(d.stamp(made), bytes)
			h.Counter = name
			r.deliver(arrival, h)
		}
		r.restart()
	}
	r.harness.Advance(day)
	return r.settle()
}

func lateBy(delay, from, to int64) func(int64) int64 {
	return func(report int64) int64 {
		if from <= report && report < to {
			return delay
		}
		return 0
	}
}

var reportModes = map[string]option{"counter": counters, "deltas": func(*Settings) {}, "spread": spreading}

func TestLateReportsThatPassForPunctualSqueezeNoOther(t *testing.T) {
	for name, mode := range reportModes {
		for _, every := range []int64{10 * second, 20 * second, 45 * second, 150 * second, 5 * minute, hour} {
			if every == 10*second && name == "deltas" {
				continue // They stay whole.
			}
			held, settled := 2+2*minute/every, 4+20*minute/every
			for fault, delay := range map[string]func(int64) int64{
				"the first":         lateBy(every/2, 0, 1),
				"the first, by far": lateBy(every*9/10, 0, 1),
				"the first few":     lateBy(every/2, 0, held),
				"the second":        lateBy(every/2, 1, 2),
				"some later":        lateBy(every/2, settled, settled+held),
				"by a lot":          lateBy(min(3*every, 10*minute), settled, settled+held+3),
				"again and again":   func(i int64) int64 { return min(every/2, 10*minute) * (i / held % 2) },
				"less and less":     func(i int64) int64 { return max(3-i, 0) * every / 4 },
			} {
				t.Run(fmt.Sprint(name, " every ", every/second, " s, ", fault), func(t *testing.T) {
					d := reporter{every, settled + 4*held, 93, []string{""}, delay, off(-5 * hour)}
					late := d.play(t, mode)
					d.delay = lateBy(0, 0, 0)
					require.Equal(t, d.play(t, mode).total().Bytes, late.total().Bytes)
					require.Zero(t, late.total().Amount, late.transcript())
				})
			}
		}
	}
}

func TestAWrongClockGainsNoMoreThanAnInterval(t *testing.T) {
	for name, mode := range reportModes {
		for fault, stamp := range map[string]clock{
			"twice too fast":  func(at int64) int64 { return 2 * at },
			"steps on":        func(at int64) int64 { return at + at/hour*4*minute },
			"steps both ways": func(at int64) int64 { return at + at/hour%2*4*minute },
		} {
			t.Run(name+", "+fault, func(t *testing.T) {
				d := reporter{5 * minute, 100, 600, []string{""}, lateBy(0, 0, 0), onTime}
				owed := d.play(t, mode).total().Amount
				d.stamp = stamp
				require.InEpsilon(t, float64(owed), float64(d.play(t, mode).total().Amount), 0.01)
			})
		}
	}
}

func TestSqueezedCountersShareTheirAllowances(t *testing.T) {
	d := reporter{10 * minute, 12, 90, []string{"a", "b", "c"}, lateBy(0, 0, 0), onTime}
	owed := d.play(t, counters).total().Amount
	d.delay = lateBy(5*minute, 0, 1)
	paid := d.play(t, counters).total().Amount
	require.LessOrEqual(t, paid, owed)
	require.InEpsilon(t, float64(owed), float64(paid), 0.02)
}
