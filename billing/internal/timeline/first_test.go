package timeline

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// fullestMinute returns the most heartbeats that share an allowance.
func fullestMinute(placed []Placed[sent]) (most int) {
	counts := map[[2]int64]int{}
	for _, p := range placed {
		minute := [2]int64{p.Lap, floorTo(p.At, rules.Window)}
		counts[minute]++
		most = max(most, counts[minute])
	}
	return most
}

func TestAFirstBacklogOnAClockThatStandsTakesTheRhythmThatFollows(t *testing.T) {
	for _, back := range []int64{100_000, 600_000, 658_000} {
		for _, spacing := range []int64{0, 50, 1000} {
			t.Run(fmt.Sprint(back, "/", spacing), func(t *testing.T) {
				all := steady(1200, func(second int64, b *beat) {
					b.Arrival = max(b.Arrival, back+second/10*spacing)
					b.Stamp, b.Still = 0, b.Arrival > back+Tolerance
				})
				require.Equal(t, 6, fullestMinute(placeAll(t, all)))
			})
		}
	}
}

func TestAFirstBacklogThatCatchesUpKeepsItsSpacing(t *testing.T) {
	for _, spacing := range []int64{2500, 3300, 5000} {
		all := steady(9000, func(second int64, b *beat) { b.Arrival = max(b.Arrival, 3_600_000+second/10*spacing) })
		require.Equal(t, 6, fullestMinute(placeAll(t, all)), "spacing %d", spacing)
	}
}

func TestAFastClockThatStartsBehindHasExtraTimeOnlyAtFirst(t *testing.T) {
	for name, corrected := range map[string]int64{"never corrected": 1e9, "set forward": 1500, "set back": 2400} {
		t.Run(name, func(t *testing.T) {
			for _, p := range placeAll(t, steady(7200, func(second int64, b *beat) {
				if second < corrected {
					b.Stamp = 3*b.Stamp - 3_600_000
				}
			})) {
				if p.Beat.Arrival > (PatientWindows+1)*rules.Window {
					require.Zero(t, p.Lap, "%+v", p)
				}
			}
		})
	}
}
