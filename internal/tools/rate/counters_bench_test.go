package rate

import (
	"fmt"
	"strconv"
	"testing"
	"time"
)

// BenchmarkCounters has a fleet report for five minutes: first the bytes of each interval, and then running totals.
func BenchmarkCounters(b *testing.B) {
	const rounds, rise = int(5 * time.Minute / interval), 1_000_000
	for _, devices := range []int{2000, 20_000} {
		for _, form := range []string{"deltas", "counters"} {
			b.Run(fmt.Sprint(form, "/", devices), func(b *testing.B) {
				cumulative := form == "counters"
				try(b, cumulative, func(t *trial) uint64 {
					for n := range rounds * devices {
						round := n / devices
						at, bytes := start.Add(time.Duration(n)*interval/time.Duration(devices)), uint64(min(round, 1))*rise
						if cumulative {
							bytes = uint64(round) * rise
						}
						t.send("dev_"+strconv.Itoa(n%devices), at, at, bytes)
					}
					return uint64((rounds-1)*devices) * rise
				})
			})
		}
	}
}
