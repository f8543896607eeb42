package timeline

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABacklogBehindLiveHeartbeatsKeepsItsOrderAcrossAStep(t *testing.T) {
	const from, step, to = 1200, 1500, 1800
	for name, clock := range map[string]func(b *beat){
		"back 2 min":   func(b *beat) { b.Stamp -= 120_000 },
		"back an hour": func(b *beat) { b.Stamp -= 3_600_000 },
		"on an hour":   func(b *beat) { b.Stamp += 3_600_000 },
		"a new boot":   func(b *beat) { b.Stamp, b.Boot = b.Stamp-1000*step, 1 },
	} {
		for _, newestFirst := range []bool{false, true} {
			for _, pause := range []int64{1000, 300_000} {
				if pause > 1000 && (name == "back 2 min" || name == "on an hour") {
					continue // The two clocks' gaps overlap, or the step passes for part of the outage.
				}
				t.Run(fmt.Sprint(name, "/", newestFirst, "/", pause), func(t *testing.T) {
					requireWhereMade(t, steady(3000, func(second int64, b *beat) {
						if b.Counter, b.Total = 1, uint64(10_000+second); second > step {
							clock(b)
						}
						if turn := second - from; from < second && second < to {
							if newestFirst {
								turn = to - second
							}
							b.Arrival = 1000*to + pause + 300*turn
						}
					}), 0)
				})
			}
		}
	}
}

func TestAFirstBacklogBehindLiveHeartbeatsKeepsItsSpacing(t *testing.T) {
	requireWhereMade(t, steady(3000, func(second int64, b *beat) {
		if second < 1200 {
			b.Arrival = 1_201_000 + 300*second
		}
	}), 0)
}

func TestALongBacklogBehindLiveHeartbeatsKeepsItsSpacing(t *testing.T) {
	// Its first heartbeat comes before the first live one, and each live one comes just behind another of it.
	for _, step := range []int64{0, -7_200_000} {
		requireWhereMade(t, steady(8000, func(second int64, b *beat) {
			if second > 3000 {
				b.Stamp += step
			}
			if 1200 < second && second < 4800 {
				b.Arrival = 4_801_000 + 500*(second-1205)
			}
		}), 0)
	}
}

func TestABacklogAcrossAStepBackIsNotSortedIntoADoubleRhythm(t *testing.T) {
	requireWhereMade(t, steady(1500, func(second int64, b *beat) {
		if second > 1360 {
			b.Stamp -= 144_300
		}
		if 1200 < second && second < 1450 {
			b.Arrival = 1_450_000 + second
		}
	}), 10)
}

func TestLiveReadingsThatAreHeldUpStayInTheirStream(t *testing.T) {
	reading := func(arrival, second int64) beat {
		return beat{Arrival: 1000 * arrival, Stamp: 1000 * second, Counter: 1, Total: uint64(second)}
	}
	for name, held := range map[string][]beat{
		"one": {reading(524, 520), reading(530, 530)},
		"two": {reading(535, 520), reading(535, 530)},
	} {
		// A rhythm that was learnt across lost heartbeats lets the stream run on over a hole.
		line := New[beat](0)
		line.Strides[0] = 50_000
		late := append([]beat{reading(500, 500), reading(501, 100), reading(502, 110), reading(510, 510)}, held...)
		var totals []uint64
		for _, b := range line.arrange(&rules, late, new(Mark(reading(540, 540)))) {
			totals = append(totals, b.Total)
		}
		require.Equal(t, []uint64{100, 110, 500, 510, 520, 530}, totals, name)
	}
}

func TestAQueuedReadingThatHappensToHaveTheLiveDelayStaysInItsBacklog(t *testing.T) {
	// The clock is set back by 120 s after the backlog, which drains at 720 s.
	line := New[beat](0)
	line.Strides[0] = 10_000
	var late []beat
	for second := int64(500); second <= 710; second += 10 {
		late = append(late, beat{Arrival: 720_000, Stamp: 1000 * second, Counter: 1, Total: uint64(second)})
	}
	live := Mark{Arrival: 727_000, Stamp: 607_000, Counter: 1, Total: 727}
	require.Equal(t, late, line.arrange(&rules, late, &live))
}
