package billing

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLineRateIsASetting(t *testing.T) {
	for rate, want := range map[uint64]uint64{0: 210, 200e6: 210, 100e6: 10} {
		r := newRig(t, counters, func(s *Settings) { s.LineRate = rate }).reads(0, read{0, 0, 900}, read{1, 1, 1100}, read{11, 11, 1110}).settle()
		require.Equal(t, want*MB, r.total().Bytes, "at %d bit/s", rate)
		r.requireCounts(3, 0, 0)
	}
}

func TestAJumpThatWasBilledIsTakenBack(t *testing.T) {
	before, after := climb(read{0, 0, 900}, 110), climb(read{1500, 1500, 2400}, 1600)
	stuck := climb(read{120, 120, 0}, 1490)
	for i := range stuck {
		stuck[i].value = 9000
	}
	for name, between := range map[string][]read{
		"after a silence":     {{120, 120, 9000}},
		"after it stuck":      stuck,
		"after rises from it": climb(read{120, 120, 9020}, 1490),
		"over lost readings":  climb(read{900, 900, 9800}, 1490),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, counters).reads(0, slices.Concat(before, between)...)
			r.clock(1495*second, 0)
			require.Positive(t, r.total().Amount)
			r.reads(0, after...).settle()
			require.EqualValues(t, 1600*MB, r.total().Bytes)
			require.Zero(t, r.total().Amount)
		})
	}
}

// No gap is open for these readings, since they are from before the first, or from before the clock was set back.
func TestOldReadingsAmongLiveOnesBillNothing(t *testing.T) {
	for name, old := range map[string][]read{
		"from near zero":        climb(read{-890, -890, 10}, -10),
		"stamped later":         climb(read{2710, 2710, 10}, 3590),
		"from before a restart": climb(read{-890, -890, 2500}, -10),
	} {
		for order, size := range map[string]int{"singly": 1, "in threes": 3, "at once": len(old)} {
			for _, mode := range []TimeMode{ByProcessing, ByArrival, ByDevice} {
				t.Run(name+" "+order+" by "+string(mode), func(t *testing.T) {
					r, batches := newRig(t, counters, timeMode(mode)), slices.Collect(slices.Chunk(old, size))
					for i, live := range climb(read{0, 0, 900}, 2200) {
						if r.reads(0, live); 120 <= i && i < 120+len(batches) {
							for _, x := range batches[i-120] {
								r.reads(0, read{live.arrival + 1, x.stamp, x.value})
							}
						}
					}
					require.LessOrEqual(t, r.settle().total().Bytes, uint64(2200*MB))
					if mode == ByProcessing { // The other modes bill each reading before the next live one is known.
						require.EqualValues(t, 2200*MB, r.total().Bytes)
						require.Zero(t, r.total().Amount)
					}
				})
			}
		}
	}
}

func TestABacklogThatGoesOverOldTimestampsIsNotTakenForLateReadings(t *testing.T) {
	// The gateway has lost 205 s, and the device's clock is set back by as much.
	r := newRig(t, counters).reads(0, climb(read{0, 0, 5000}, 300)...)
	for _, x := range climb(read{310, 310, 5310}, 900) {
		if x.stamp > 330 {
			x.stamp -= 205
		}
		x.arrival = max(x.arrival-205, 305)
		r.reads(0, x)
	}
	require.EqualValues(t, 900*MB, r.settle().total().Bytes)
	require.Zero(t, r.total().Amount, r.transcript())
}
