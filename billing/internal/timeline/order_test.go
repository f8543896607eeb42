package timeline

import (
	"fmt"
	"testing"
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
