package billing

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// withStragglers is half an hour of a counter, and then the readings that it lacked, at their original pace.
func withStragglers(start uint64, lacks func(i int) bool) []read {
	var live, late []read
	for i, x := range climb(read{0, 0, start}, 1800) {
		if lacks(i) {
			late = append(late, x)
		} else {
			live = append(live, x)
		}
	}
	for _, x := range late {
		live = append(live, read{1810 + x.stamp - late[0].stamp, x.stamp, x.value})
	}
	return live
}

func TestStragglersAtTheirOriginalPaceBillNoByteTwice(t *testing.T) {
	gaps := map[string]func(int) bool{
		"one gap": func(i int) bool { return 12 < i && i < 72 },
		"46 gaps": func(i int) bool { return 12 < i && i < 150 && i%3 != 0 },
	}
	// Each gives the live readings from an instant on, for a counter that stood at a level at 1800 s.
	sequels := map[string]func(at int64, level uint64) []read{
		"busy meanwhile": func(at int64, level uint64) []read { return climb(read{at, at, level + uint64(at-1800)}, at+30) },
		"idle meanwhile": func(at int64, level uint64) []read { return climb(read{at, at, level + 10}, at+300) },
		"clock paused":   func(at int64, level uint64) []read { return climb(read{at, 1810, level + 10}, at+300) },
		"one reading":    func(at int64, level uint64) []read { return []read{{at, at, level + 10}} },
		"busier, and queued": func(at int64, level uint64) (queued []read) {
			for made := int64(1810); made <= at+300; made += 10 {
				queued = append(queued, read{max(at, made), made, level + uint64(made-1800)*3/2})
			}
			return queued
		},
		"queued": func(at int64, level uint64) []read {
			queued := climb(read{1810, 1810, level + 10}, at+300)
			for i := range queued {
				queued[i].arrival = max(at, queued[i].arrival)
			}
			return queued
		},
	}
	for gap, lacks := range gaps {
		for name, sequel := range sequels {
			for _, start := range []uint64{0, 900, 50_000} {
				t.Run(fmt.Sprint(gap, ", ", name, ", from ", start), func(t *testing.T) {
					before := withStragglers(start, lacks)
					after := sequel(before[len(before)-1].arrival+10, start+1800)
					r := newRig(t, counters).reads(0, before...)
					r.restart()
					r.reads(0, after...).settle()
					require.Equal(t, (after[len(after)-1].value-start)*MB, r.total().Bytes)
					require.Zero(t, r.total().Amount, r.transcript())
				})
			}
		}
	}
}

func TestAFalseLineIsWithdrawnFromNoOtherCounter(t *testing.T) {
	r, before := newRig(t, counters), withStragglers(900, func(i int) bool { return 12 < i && i < 72 })
	for i, x := range slices.Concat(before, climb(read{2400, 2400, 2710}, 2500)) {
		other := heartbeat(x.stamp*second, uint64(i)*MB)
		other.Counter = "other"
		r.reads(0, x).deliver(x.arrival*second, other)
	}
	var withdrawn int
	for _, c := range r.settle().closed {
		for _, o := range c.Observations() {
			if o.WithdrawnUp > 0 {
				withdrawn++
				require.Empty(t, o.Heartbeat.Counter)
			}
		}
	}
	require.Positive(t, withdrawn)
}
