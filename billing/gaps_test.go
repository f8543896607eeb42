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
