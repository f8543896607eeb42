package timeline

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// sent is a heartbeat and the time at which it was made, which is where it belongs.
type sent struct {
	beat
	made int64
}

// steady makes a heartbeat each 10 s until an end in seconds. They are on time, but for what the fault does to each.
func steady(end int64, fault func(second int64, b *beat)) (all []sent) {
	for second := int64(5); second < end; second += 10 {
		s := sent{beat{Arrival: 1000 * second, Stamp: 1000 * second}, 1000 * second}
		fault(second, &s.beat)
		all = append(all, s)
	}
	slices.SortStableFunc(all, func(a, b sent) int { return cmp.Compare(a.Arrival, b.Arrival) })
	return all
}

func placeAll(t *testing.T, all []sent) (placed []Placed[sent]) {
	line := New[sent](all[0].Arrival)
	for _, s := range all {
		placed = line.Receive(&rules, s, placed)
		require.LessOrEqual(t, len(line.Gaps), maxGaps+2)
	}
	placed = line.Tick(&rules, Never-1, placed)
	require.Len(t, placed, len(all))
	return placed
}

// requireWhereMade checks that each heartbeat is placed within some seconds of when it was made.
func requireWhereMade(t *testing.T, all []sent, seconds int64) {
	t.Helper()
	for _, p := range placeAll(t, all) {
		require.InDelta(t, p.Beat.made, p.At, float64(1000*seconds), "%+v", p)
	}
}

// inDropout reports that a second is in one of 60 dropouts, which end by 7800.
func inDropout(second int64) bool { return second > 600 && second < 7800 && second%120 < 40 }

func TestStragglersFindTheirGapsAfterManyDropouts(t *testing.T) {
	for name, arrival := range map[string]func(second int64) int64{
		"at once":           func(s int64) int64 { return 8_000_000 + s },
		"newest first":      func(s int64) int64 { return 8_100_000 - s },
		"between live ones": func(s int64) int64 { return 8_000_000 + 170*s },
		"after the last":    func(s int64) int64 { return 10_000_000 + s },
	} {
		t.Run(name, func(t *testing.T) {
			requireWhereMade(t, steady(10_000, func(second int64, b *beat) {
				if b.Stamp += b.Stamp / 200; inDropout(second) {
					b.Arrival = arrival(second)
				}
			}), 1)
		})
	}
}

func TestAClockThatIsSetBackOverMergedGapsIsOnTime(t *testing.T) {
	all := steady(9000, func(second int64, b *beat) {
		if second > 8000 {
			b.Stamp -= 7_200_000
		}
	})
	requireWhereMade(t, slices.DeleteFunc(all, func(s sent) bool { return inDropout(s.made / 1000) }), 0)
}

func TestAClockThatRunsOnOutOfAnUnsureGapLeavesNoStragglersInIt(t *testing.T) {
	// A reboot leaves such a gap before the timestamp 65 s. The next comes in a backlog, which lacks 200 s of the gateway's time.
	all := steady(800, func(second int64, b *beat) {
		switch {
		case second > 600:
			b.Stamp, b.Arrival = b.Stamp-570_000, max(b.Arrival-200_000, 530_000+second)
		case second > 500:
			b.Stamp, b.Arrival = b.Stamp-200_000, 530_000+second
		case second > 260:
			b.Stamp -= 200_000
		default:
			b.Stamp += 9_000_000
		}
	})
	for _, p := range placeAll(t, slices.DeleteFunc(all, func(s sent) bool { return 200_000 < s.made && s.made < 260_000 })) {
		require.False(t, p.Straggler, "%+v", p)
	}
}
