package billing

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// unbilledSince returns the time before which the meter holds nothing back.
func (r *rig) unbilledSince() int64 {
	now := r.harness.Pipeline().Now()
	since := r.meter.ClosedUntil(now)
	if held := r.meter.UnbilledSince(now); !held.IsZero() && held.Before(since) {
		since = held
	}
	return since.UnixMilli() - epoch
}

// requireHeldUntilBilled lets time pass with no input. No entry may then come for a window that the meter has called complete.
func (r *rig) requireHeldUntilBilled(wait int64) (earliest int64) {
	r.t.Helper()
	earliest = r.unbilledSince()
	complete := earliest
	for step := int64(0); step < wait; step += 5 * second {
		before := len(r.closed)
		r.harness.Advance(5 * time.Second)
		for _, c := range r.closed[before:] {
			require.Greater(r.t, c.Window.Start+c.Window.Length-epoch, complete)
		}
		if step%(5*minute) == 0 {
			r.restart()
		}
		complete = max(complete, r.unbilledSince())
	}
	require.Zero(r.t, r.meter.Counts().Held)
	require.Zero(r.t, r.meter.UnbilledSince(r.harness.Pipeline().Now()))
	return earliest
}

func TestUnbilledUsageHoldsBackTheWindowsThatItMayLandIn(t *testing.T) {
	const back = 10 * hour
	for name, c := range map[string]struct {
		option option
		send   func(r *rig)
		// from is the earliest window that gets usage.
		from int64
	}{
		"late heartbeats": {timeMode(ByProcessing), func(r *rig) {
			r.stream(0, 20*minute, 1, onTime, onTime)
			r.stream(20*minute, 30*minute, 1, onTime, stuck(back))
		}, 20 * minute},
		"a new device's backlog": {timeMode(ByProcessing), func(r *rig) { r.stream(8*hour, back, 1, onTime, stuck(back)) }, 8 * hour},
		"an open window":         {timeMode(ByDevice), func(r *rig) { r.deliver(back, heartbeat(hour, MB)) }, hour},
		"a reading that waits": {counters, func(r *rig) {
			for at := int64(0); at <= 20*minute; at += 10 * second {
				r.readingOf("dev", at, uint64(at/second))
			}
			r.deliver(back, heartbeat(back-minute, 9000*MB))
		}, 20 * minute},
		"a doubtful reading": {counters, func(r *rig) {
			for at := int64(0); at < back; at += hour {
				r.readingOf("dev", at, uint64(at/minute))
			}
			r.readingOf("dev", back, 500_000)
		}, back - hour},
		"a first delta": {func(s *Settings) { s.Spread, s.Time = true, ByDevice }, func(r *rig) { r.deliver(back, heartbeat(hour, MB)) }, hour},
		"a spread": {counters, func(r *rig) {
			for _, at := range []int64{0, minute, 2 * minute, 20 * days} {
				r.readingOf("dev", at, uint64(at/minute))
			}
			r.harness.Advance(burstWait)
			require.True(r.t, r.meter.Busy())
		}, 7 * days},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.option)
			c.send(r)
			earliest := r.requireHeldUntilBilled(4 * hour)
			require.InDelta(t, c.from, earliest, float64(90*minute), "no more is held back than may be needed")
		})
	}
}

func TestWhateverCameIsHeldUntilBilled(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 5))
			r := newRig(t, []option{counters, spreading, func(*Settings) {}}[seed%3], timeMode([]TimeMode{ByProcessing, ByProcessing, ByDevice, ByArrival}[seed%4]))
			var at, stamp int64
			var total uint64
			for range 1 + random.IntN(4) {
				at += random.Int64N(3) * random.Int64N(5*hour)
				stamp += random.Int64N(2) * (random.Int64N(4*hour) - hour)
				gap, stride := random.Int64N(2)*10*second, []int64{10 * second, 10 * second, 5 * minute}[random.IntN(3)]
				for range 1 + random.IntN(30) {
					at, stamp, total = at+gap, stamp+stride, total+uint64(1+random.IntN(2)*random.IntN(2)*5000)
					r.deliver(at, heartbeat(stamp, total*MB))
				}
			}
			r.requireHeldUntilBilled(50 * minute)
		})
	}
}

func TestOneDeviceDoesNotHoldAPeriodBackForEver(t *testing.T) {
	for name, c := range map[string]struct {
		option option
		next   func(at int64) Heartbeat
	}{
		"a slow clock": {timeMode(ByDevice), func(at int64) Heartbeat { return heartbeat(at-9*days, MB) }},
		"first deltas": {func(s *Settings) { s.Spread, s.Time = true, ByDevice }, func(at int64) Heartbeat {
			h := heartbeat(at%hour-9*days, MB)
			h.Counter = fmt.Sprint(at)
			return h
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.option)
			for at := int64(0); at < 5*hour; at += 10 * second {
				r.deliver(at, c.next(at))
				if at < 59*minute {
					require.Less(t, r.unbilledSince(), -8*days)
				} else if at > 70*minute {
					require.Greater(t, r.unbilledSince(), at-5*minute)
				}
			}
			r.deliver(7*hour, c.next(7*hour))
			require.Less(t, r.unbilledSince(), -8*days, "after a pause it holds again")
		})
	}
}

func TestABacklogThatCatchesUpHoldsUntilItHas(t *testing.T) {
	r := newRig(t, timeMode(ByDevice))
	for at := int64(0); at < 4*hour; at += 10 * second {
		stamp := 30*at - 9*days
		r.deliver(at, heartbeat(stamp, MB))
		require.LessOrEqual(t, r.unbilledSince(), stamp)
	}
}
