package timeline

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOneWildTimestampMovesNoHeartbeat(t *testing.T) {
	for _, by := range []int64{15, -15, 45, -45, 3600, -3600, 80_000, 1e9, -1e9} {
		for _, wild := range []int64{15, 25, 45, 65, 305} {
			for name, link := range map[string]func(b *beat){
				"live":            func(*beat) {},
				"a first backlog": func(b *beat) { b.Arrival = max(b.Arrival, 400_000) },
			} {
				t.Run(fmt.Sprint(name, "/", by, "/", wild), func(t *testing.T) {
					all := steady(600, func(second int64, b *beat) {
						if link(b); second == wild {
							b.Stamp += 1000 * by
						}
					})
					for _, p := range placeAll(t, all) {
						// A timestamp that is only a little off may be right, and its heartbeat merely out of order.
						if p.Beat.made != 1000*wild || abs(by) > 600 {
							require.Equal(t, p.Beat.made, p.At, "%+v", p)
						}
					}
				})
			}
		}
	}
}

func TestAWildTimestampAtTheEndMovesNoHeartbeat(t *testing.T) {
	for _, last := range []int64{25, 45} {
		requireWhereMade(t, steady(last+1, func(second int64, b *beat) {
			if second == last {
				b.Stamp += 3_600_000
			}
		}), 0)
	}
}

func TestOneOvertakenHeartbeatMovesNoOther(t *testing.T) {
	for _, overtaken := range []int64{5, 15, 25, 35} {
		for _, by := range []int64{11_000, 21_000} {
			t.Run(fmt.Sprint(overtaken, "/", by), func(t *testing.T) {
				requireWhereMade(t, steady(300, func(second int64, b *beat) {
					if b.Counter, b.Total = 1, uint64(1000+second); second == overtaken {
						b.Arrival += by
					}
				}), 0)
			})
		}
	}
}
