package billing

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/state"
)

const patience = timeline.PatientWindows * minute

var seeds = flag.Uint64("seeds", 100, "trials of each property")

// forSeeds runs a property as subtests that are named by their seed, so that -run repeats one.
func forSeeds(t *testing.T, count uint64, property func(*testing.T, *trial, *rand.Rand)) {
	for seed := range count {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			tr, random := newTrial(seed)
			t.Parallel()
			defer func() {
				if t.Failed() {
					t.Logf("%+v", tr)
				}
			}()
			property(t, &tr, random)
		})
	}
}

// both plays a trial with and without its faults, and checks promise 1: each byte is billed once.
func both(t *testing.T, tr *trial, options ...option) (faulty, clean *rig) {
	if tr.Counters {
		options = append(options, counters)
	}
	faulty, clean = tr.play(newRig(t, options...), nil), tr.faultless().play(newRig(t, options...), nil)
	require.Empty(t, faulty.rejections)
	require.Equal(t, clean.total().Heartbeats, faulty.total().Heartbeats, "heartbeats")
	require.Equal(t, clean.total().Bytes, faulty.total().Bytes, "bytes")
	return faulty, clean
}

// edgeAllowance is the most that a trial may cost if each delay under 3 s carries heartbeats the dearest way.
func edgeAllowance(tr *trial) (amount Money) {
	bytes, tariff := map[int64]uint64{}, DefaultTariff()
	for _, d := range tr.faultless().deliveries() {
		for start := floorTo(d.due-tolerance, minute); start <= d.due+tolerance; start += minute {
			bytes[start] += d.bytes
		}
	}
	for _, b := range bytes {
		price, _ := tariff.Price(b)
		amount += price
	}
	return amount
}

// requireGain checks that no window has more than the fullest one without faults, plus so much time's usage.
func requireGain(t *testing.T, tr *trial, faulty, clean *rig, gain int64) {
	var fullest uint64
	for _, total := range clean.windows() {
		fullest = max(fullest, total.Bytes)
	}
	for w, total := range faulty.windows() {
		require.LessOrEqual(t, total.Bytes, fullest+tr.Rate*uint64(gain), "minute %d, lap %d", (w.Start-epoch)/minute, w.Lap)
	}
}

// wholeDeltas keeps a slow reporter's deltas whole, as the default keeps the others'.
func (t *trial) wholeDeltas(s *Settings) { s.SpreadLong = t.Interval <= briefMillis }

// twoHeartbeats is what a minute may gain where a clock steps, with what delays under 3 s carry over its two edges.
func (t *trial) twoHeartbeats() int64 {
	if t.Counters {
		return 2*t.Interval + 2*tolerance
	}
	return 2*t.Interval + floorTo(2*tolerance, t.Interval)
}

func TestAnOutageRaisesNoBill(t *testing.T) {
	forSeeds(t, 3**seeds, func(t *testing.T, tr *trial, random *rand.Rand) {
		if tr.Bursty = pick(random, false, true); pick(random, false, false, true) {
			tr.End = tr.OutageTo // No live heartbeat follows.
		}
		faulty, _ := both(t, tr)
		require.LessOrEqual(t, faulty.total().Amount, edgeAllowance(tr))
	})
}

func TestAnOutageLeavesEveryMinuteAsItWas(t *testing.T) {
	forSeeds(t, *seeds, func(t *testing.T, tr *trial, _ *rand.Rand) {
		// No heartbeat is within 3 s of a minute's edge, so there is nothing to allow for.
		if tr.Bursty, tr.Jitter, tr.Phase = true, min(tr.Jitter, 600), 5*second; tr.Interval == second {
			tr.Interval, tr.Spacing = 10*second, 10*tr.Spacing
		}
		faulty, clean := both(t, tr, tr.wholeDeltas)
		require.Equal(t, clean.megabytes(), faulty.megabytes())
		require.Equal(t, clean.total().Amount, faulty.total().Amount)
	})
}

func TestAnOutageRaisesNoBillOnAFrozenClock(t *testing.T) {
	forSeeds(t, *seeds, func(t *testing.T, tr *trial, _ *rand.Rand) {
		tr.Frozen, tr.LiveFirst, tr.Interval, tr.Spacing = true, false, max(tr.Interval, 10*second), min(tr.Spacing, second)
		faulty, clean := both(t, tr)
		requireGain(t, tr, faulty, clean, tr.Interval)
	})
}

func TestAnOutageRaisesNoSpreadBill(t *testing.T) {
	forSeeds(t, 2**seeds, func(t *testing.T, tr *trial, random *rand.Rand) {
		tr.Counters = pick(random, false, true)
		gain := 2 * tolerance
		if !tr.Counters && tr.Order == shuffled {
			gain += tr.Interval // See TestExceptionSpreadDeltasThatOvertakeTwice.
		}
		faulty, clean := both(t, tr, spreading)
		requireGain(t, tr, faulty, clean, gain)
		if !tr.Counters && tr.Interval > briefMillis {
			faulty, clean = both(t, tr)
			requireGain(t, tr, faulty, clean, gain)
		}
	})
}

func TestAClockStepAddsTwoHeartbeatsAtMost(t *testing.T) {
	for name, stepClocks := range map[string]func(*trial, *rand.Rand){
		"device":  func(tr *trial, random *rand.Rand) { tr.DeviceStep = tr.drawStep(random) },
		"gateway": func(tr *trial, random *rand.Rand) { tr.GatewayStep = tr.drawStep(random) },
		"both": func(tr *trial, random *rand.Rand) {
			tr.DeviceStep, tr.GatewayStep = tr.drawStep(random), tr.drawStep(random)
		},
		"stale": func(tr *trial, _ *rand.Rand) {
			tr.GatewayDown, tr.GatewayStep = true, step{tr.OutageTo, tr.OutageFrom - tr.OutageTo}
		},
	} {
		for _, kind := range []string{"deltas", "counters"} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				forSeeds(t, *seeds, func(t *testing.T, tr *trial, random *rand.Rand) {
					tr.Counters = kind == "counters"
					stepClocks(tr, random)
					if tr.drained()-tr.OutageTo > patience {
						tr.Spacing = tr.Interval / 2 // See TestExceptionDisorder.
					}
					if tr.DeviceStep.By < 0 {
						tr.Order = oldestFirst // See TestExceptionDisorder.
					}
					tr.LiveFirst = tr.LiveFirst && !tr.Counters
					faulty, clean := both(t, tr)
					requireGain(t, tr, faulty, clean, tr.twoHeartbeats())
				})
			})
		}
	}
}

func TestAFirstBacklogRaisesNoBill(t *testing.T) {
	forSeeds(t, *seeds, func(t *testing.T, tr *trial, random *rand.Rand) {
		tr.OutageFrom = pick(random, 0, random.Int64N(minute))
		if pick(random, false, true) {
			tr.OutageTo = ceilTo(tr.OutageTo, minute) - 1 // The minute closes on a few, which look like no backlog yet.
		}
		if tr.drained()-tr.OutageTo > patience {
			tr.Spacing = tr.Interval / 2 // See TestExceptionABacklogThatLooksLikeAFastClock.
		}
		tr.End = tr.drained() + 5*minute
		faulty, clean := both(t, tr)
		gain := floorTo(2*tolerance, tr.Interval)
		if tr.Interval > briefMillis {
			gain = 2 * tolerance // Its deltas are spread, so a delay carries a part of one over an edge.
		}
		if tr.Order != oldestFirst && tr.Spacing > 0 {
			gain += tr.Interval // See TestExceptionDisorder.
		}
		requireGain(t, tr, faulty, clean, gain)
	})
}

func TestAFleetsBacklogIsPlacedInPiecesAndRaisesNoBill(t *testing.T) {
	const devices, end = 2000, 20 * minute
	r := newRig(t)
	for at := 5 * second; at < end+3*minute; at += 10 * second {
		for n := range int64(devices) {
			h, arrival := heartbeat(at+(n%41-20)*17*second, 16*MB), max(at, end)
			h.Device = fmt.Sprint(n)
			r.deliver(arrival, h)
		}
		require.Less(t, r.meter.Counts().Held, int64(heldBudget+devices*minWaiting))
	}
	require.EqualValues(t, devices*23*96*MB, r.settle().total().Bytes)
	require.Zero(t, r.total().Amount)
}

func TestTheDaemonAndRateAgreeOnACapture(t *testing.T) {
	forSeeds(t, *seeds, func(t *testing.T, tr *trial, random *rand.Rand) {
		tr.DeviceStep, tr.Bursty, tr.Frozen = tr.drawStep(random), true, random.IntN(5) == 0
		mode := pick(random, spreading, timeMode(ByProcessing))
		tr.Daemon = true
		daemon := tr.play(newRig(t, mode), nil)
		tr.Daemon = false
		require.Equal(t, daemon.closed, tr.play(newRig(t, mode), nil).closed)
	})
}

func TestRestartsAndBackendsChangeNothing(t *testing.T) {
	for name, count := range map[string]uint64{"memory": *seeds, "packed": *seeds / 4, "badger": *seeds / 25} {
		t.Run(name, func(t *testing.T) {
			forSeeds(t, count, func(t *testing.T, tr *trial, random *rand.Rand) {
				tr.DeviceStep, tr.GatewayStep, tr.Bursty, tr.Frozen = tr.drawStep(random), tr.drawStep(random), true, random.IntN(5) == 0
				mode := pick(random, counters, spreading, timeMode(ByProcessing), timeMode(ByProcessing), timeMode(ByDevice))
				backend, restarts := state.Backend{}, 60
				switch name {
				case "badger":
					backend, restarts = state.Backend{Dir: t.TempDir(), CachedKeys: 1}, 3
				case "packed":
					backend, restarts = state.Backend{CachedKeys: 1}, 3
				}
				steady, restarted := newRig(t, mode), newRigOn(t, backend, mode)
				tr.Counters = steady.settings.Cumulative
				// A second device takes the one cached place, so that the first is spilled or packed.
				other := func(r *rig) { r.harness.Process(Input{Heartbeat: Heartbeat{Device: "other"}}) }
				other(steady)
				other(restarted)
				tr.play(steady, func() { other(steady) })
				tr.play(restarted, func() {
					if other(restarted); random.IntN(int(tr.End/tr.Interval)) < restarts {
						restarted.restart()
					}
				})
				require.Equal(t, steady.meter.Counts(), restarted.meter.Counts())
				require.Len(t, restarted.closed, len(steady.closed))
				for i, want := range steady.closed {
					require.Equal(t, want, restarted.closed[i])
				}
			})
		})
	}
}
