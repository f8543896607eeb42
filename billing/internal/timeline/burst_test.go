package timeline

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// queued holds up the heartbeats from 1200 s to 1800 s, and those behind them. They drain so many milliseconds apart.
func queued(second, spacing int64, b *beat) {
	if second > 1200 {
		b.Arrival = max(b.Arrival, 1_800_000+(second-1205)/10*spacing)
	}
}

func TestABurstThatFillsASilenceIsItsBacklog(t *testing.T) {
	for name, stamp := range map[string]func(second int64, b *beat){
		"when sent": func(_ int64, b *beat) { b.Stamp = b.Arrival - 50 },
		"when sent, after a reboot": func(second int64, b *beat) {
			if second > 1200 {
				b.Stamp, b.Boot = b.Arrival-1_790_000, 1
			}
		},
		"when the link came back": func(_ int64, b *beat) {
			if b.Arrival > b.Stamp {
				b.Stamp = 1_800_000
			}
		},
		"by a clock that stands": func(second int64, b *beat) { b.Stamp, b.Still = 0, second > 5 },
	} {
		for _, spacing := range []int64{0, 200, 4000} {
			t.Run(fmt.Sprint(name, "/", spacing), func(t *testing.T) {
				requireWhereMade(t, steady(3000, func(second int64, b *beat) {
					queued(second, spacing, b)
					stamp(second, b)
				}), 5)
			})
		}
	}
}

func TestABurstOfSeveralCountersIsCountedInRounds(t *testing.T) {
	threeOfEach := func(all []sent) (tripled []sent) {
		for _, s := range all {
			for s.Counter = 1; s.Counter <= 3; s.Counter++ {
				tripled = append(tripled, s)
			}
		}
		return tripled
	}
	requireWhereMade(t, threeOfEach(steady(3000, func(second int64, b *beat) {
		queued(second, 200, b)
		b.Stamp = b.Arrival
	})), 5)
	lossy := slices.DeleteFunc(steady(3000, func(int64, *beat) {}), func(s sent) bool { return 1_200_000 < s.made && s.made < 1_220_000 })
	requireWhereMade(t, threeOfEach(lossy), 0)
}

func TestABurstOfFarTooFewOrTooManyIsOnTime(t *testing.T) {
	for _, count := range []int64{1, 20, 150} {
		all := steady(1200, func(int64, *beat) {})
		for i := range count {
			at := 1_800_000 + 200*i
			all = append(all, sent{beat{Arrival: at, Stamp: at}, at})
		}
		for _, p := range placeAll(t, all) {
			require.Equal(t, p.Beat.made, p.At, "%d heartbeats", count)
			require.LessOrEqual(t, p.Kind, First)
		}
	}
}
