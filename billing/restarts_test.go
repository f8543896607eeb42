package billing

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// rising is so many readings 10 s apart, from the first, that each rise by some MB.
func rising(first read, by uint64, count int) (readings []read) {
	for x := first; len(readings) < count; x = (read{x.arrival + 10, x.stamp + 10, x.value + by}) {
		readings = append(readings, x)
	}
	return readings
}

// These devices send no boot_id, and their clocks may be wrong from a boot until NTP answers.
func TestARestartIsBilledWhateverItsClockDoes(t *testing.T) {
	const in1970 = -epoch/second + 30
	for name, c := range map[string]struct {
		lives [][]read
		want  uint64
	}{
		"it passes the old level as its clock is set": {[][]read{
			rising(read{0, 0, 300}, 1, 121), rising(read{1260, in1970, 50}, 50, 8), rising(read{1340, 1340, 450}, 50, 3),
		}, 120 + 550},
		"it is busy from its boot, and soon over half of the old level": {[][]read{
			rising(read{0, 0, 300}, 1, 121), rising(read{1260, in1970, 150}, 150, 4), rising(read{1300, 1300, 750}, 150, 3),
		}, 120 + 1050},
		"a burst begins just before it": {[][]read{
			rising(read{0, 0, 300}, 1, 121), {{1210, 1210, 480}}, rising(read{1270, in1970, 90}, 90, 3),
		}, 180 + 270},
		"it is busy from its boot, and passes the old level at once": {[][]read{
			rising(read{0, 0, 100}, 1, 121), {{1210, 1210, 90}, {1220, 1220, 390}}, rising(read{1230, 1230, 690}, 300, 2),
		}, 120 + 990},
		"its first readings are stamped in a gap": {[][]read{
			rising(read{0, 0, 100}, 1, 100), rising(read{1100, 1100, 210}, 10, 10),
			rising(read{1260, 1030, 10}, 10, 4), rising(read{1300, 1300, 50}, 10, 3),
		}, 200 + 70},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, counters)
			for _, life := range c.lives {
				r.reads(0, life...).restart()
			}
			require.Equal(t, c.want*MB, r.settle().total().Bytes)
		})
	}
}
