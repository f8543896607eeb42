package billing

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// firstBoot is a counter on an uptime clock, whose readings from 130 s to 390 s do not come.
func firstBoot() []read {
	return slices.Concat(climb(read{0, 0, 0}, 120), climb(read{400, 400, 400}, 500))
}

func TestACounterWhoseClockRunsIntoAnOldGapIsBilled(t *testing.T) {
	queued := climb(read{510, 105, 10}, 560)
	for i := range queued {
		queued[i].arrival = 560
	}
	for name, secondBoot := range map[string][]read{"live": climb(read{510, 105, 10}, 560), "queued": queued} {
		for _, mode := range []TimeMode{ByProcessing, ByArrival} {
			r := newRig(t, counters, timeMode(mode)).reads(-epoch, firstBoot()...).reads(-epoch, secondBoot...)
			require.EqualValues(t, 560*MB, r.settle().total().Bytes, "%s, by %v", name, mode)
		}
	}
}

func TestALateReadingFromTheEdgeOfAGapMakesNoStragglerLive(t *testing.T) {
	r := newRig(t, counters).reads(-epoch, firstBoot()...)
	r.reads(-epoch, read{501, 120, 121}, read{501, 130, 130}, read{501, 140, 140}, read{501, 150, 150})
	require.EqualValues(t, 500*MB, r.settle().total().Bytes)
}

// uptimeCounter is a device that reads its counter each 10 s, and knows what it has truly used.
type uptimeCounter struct {
	now, uptime int64
	value, used uint64
}

// run returns the readings of so many seconds, each of which arrives at once.
func (c *uptimeCounter) run(seconds int64) (readings []read) {
	for range seconds / 10 {
		c.now, c.uptime, c.value, c.used = c.now+10, c.uptime+10, c.value+10, c.used+10
		readings = append(readings, read{c.now, c.uptime, c.value})
	}
	return readings
}

// Both devices lose their link 20 s after they start, and have it back 30 s later.
func TestExceptionAClockThatJumpsIntoAGapCannotBeToldFromStragglers(t *testing.T) {
	begin := func(c *uptimeCounter) (sent, kept []read) {
		sent, kept = append([]read{{}}, c.run(20)...), c.run(30)
		return append(sent, c.run(450)...), kept
	}

	// One is switched off, and sends the readings that it kept when it is next on.
	var honest uptimeCounter
	input, kept := begin(&honest)
	for _, late := range kept {
		input = append(input, read{550, late.stamp, late.value})
	}

	// The other kept none. It reboots, and its link is up for the third reading of the new boot, and two more.
	var rebooted uptimeCounter
	same, _ := begin(&rebooted)
	rebooted.uptime, rebooted.value = 0, 0
	for _, fresh := range rebooted.run(50)[2:] {
		same = append(same, read{550, fresh.stamp, fresh.value})
	}

	require.Equal(t, input, same)
	require.Equal(t, honest.used+50, rebooted.used)
	r := newRig(t, counters).reads(-epoch, input...)
	require.Equal(t, honest.used*MB, r.settle().total().Bytes, "the customer gets the doubt")
}

func TestHeartbeatsThatWereMissedBeforeTheRhythmWasKnownAreStragglers(t *testing.T) {
	for _, missed := range [][]int64{{1}, {1, 2}, {1, 3}, {1, 2, 4, 5}, {1, 2, 3, 4, 5, 6}} {
		for _, after := range []int64{12, 40, 100} {
			for _, cumulative := range []bool{false, true} {
				r := newRig(t, func(s *Settings) { s.Cumulative = cumulative })
				send := func(n, arrival int64) {
					bytes := uint64(15 * MB)
					if cumulative {
						bytes *= uint64(n)
					}
					r.deliver(arrival, heartbeat((5+10*n)*second, bytes))
				}
				for n := range after + 9 {
					if !slices.Contains(missed, n) {
						send(n, (5+10*n)*second)
					}
					if n == after {
						for i, late := range missed {
							send(late, (6+10*n+int64(i))*second)
						}
					}
				}
				want := (after + 9) * 15 * MB
				if cumulative {
					want -= 15 * MB
				}
				total := r.settle().total()
				require.EqualValues(t, want, total.Bytes, "%v after %d, cumulative: %v", missed, after, cumulative)
				require.Zero(t, total.Amount, "%v after %d, cumulative: %v", missed, after, cumulative)
			}
		}
	}
}

// The late readings lie between ones that were heard, so no gap takes them.
func TestLateReadingsInExtraTimeAreNoRestart(t *testing.T) {
	r := newRig(t, counters).reads(0, climb(read{5, 5, 0}, 85)...)
	r.reads(0, read{86, 10, 5}, read{87, 20, 15}).reads(0, climb(read{95, 95, 90}, 135)...)
	require.EqualValues(t, 130*MB, r.settle().total().Bytes)
}

// The delay grows by 4 s, which is spare time. The backlog ends in a hole, which its stragglers fill.
func TestSpareTimeTakesNoneFromAHoleInTheBacklog(t *testing.T) {
	r := newRig(t, counters).reads(0, climb(read{5, 5, 0}, 1005)...)
	for _, late := range climb(read{1015, 1015, 1010}, 1045) {
		r.reads(0, read{1200, late.stamp, late.value})
	}
	r.reads(0, climb(read{1309, 1305, 1300}, 1409)...)
	require.EqualValues(t, 1400*MB, r.settle().total().Bytes)
	require.Zero(t, r.total().Amount)
}
