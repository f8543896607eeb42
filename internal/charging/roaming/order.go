package roaming

import (
	"cmp"
	"slices"

	"github.com/meterd/meterd/billing"
)

// A timestamp before firstDate counts from the device's boot.
const firstDate = 1e11

// inOrder sorts a counter's readings by what the device said. Gateways' clocks may be wrong, and a gateway
// that was down hears its queue long after newer readings, so arrivals only decide what the device left open.
func inOrder(readings []copies) []copies {
	readings = sortedBy(readings, byArrival)
	byStamp := sortedBy(readings, byTimestamp)
	first, last := byStamp[0][0], byStamp[len(byStamp)-1][0]
	dated := first.Stamp >= firstDate && abs(first.Arrived-first.Stamp-(last.Arrived-last.Stamp)) <= maxRiseLength
	if dated && falls(byStamp) == 0 {
		return byStamp
	}
	fitted := byBoot(byFit(readings))
	byStamp = sortedBy(fitted, byTimestamp)
	// A clock that starts again at each boot puts a restart's low readings first, which spares one fall by mistake.
	if spared := falls(fitted) - falls(byStamp); spared > 1 || spared >= 0 && dated {
		return byStamp
	}
	return fitted
}

// byArrival allows for a gateway's clock that was set back.
func byArrival(a, b *record) int {
	return cmp.Or(cmp.Compare(a.Arrived+max(a.home.Lap, 0), b.Arrived+max(b.home.Lap, 0)), cmp.Compare(a.turn, b.turn))
}

func byTimestamp(a, b *record) int { return cmp.Compare(a.Stamp, b.Stamp) }

func sortedBy(readings []copies, compare func(a, b *record) int) []copies {
	return slices.SortedStableFunc(slices.Values(readings), func(a, b copies) int { return compare(a[0], b[0]) })
}

// byBoot brings each boot's readings together, in the order of seq or else of timestamps, unless the counter then falls more often.
// Without a boot_id, either may start again unseen.
func byBoot(readings []copies) []copies {
	began := map[uint32]int{}
	for i, r := range slices.Backward(readings) {
		began[r[0].Boot] = i
	}
	if _, unnamed := began[0]; unnamed {
		return readings
	}
	sorted := sortedBy(readings, func(a, b *record) int {
		return cmp.Or(cmp.Compare(began[a.Boot], began[b.Boot]), cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Stamp, b.Stamp))
	})
	if falls(sorted) > falls(readings) {
		return readings
	}
	return sorted
}

// byFit orders readings with no trust in any clock. Taken as they arrived, each goes where it adds
// the fewest bytes, but not before one that its own gateway heard earlier, unless it may have been sent again.
func byFit(readings []copies) (order []copies) {
	peaks, known := peaksOf(readings), map[billing.HeartbeatKey]bool{}
	for _, heartbeat := range readings {
		r, at := heartbeat[0], len(order)
		// A restart bills all that the counter then climbs to.
		least, resent := peaks[r], len(heartbeat) > 1 || known[r.Key]
		if at > 0 && r.follows(order[at-1][0]) {
			least, resent = step(order[at-1][0], r), false
		}
		for i := len(order) - 1; i >= 0 && least > 0; i-- {
			if own := order[i].at(r.gateway()); !resent && own != nil && byArrival(own, r) < 0 {
				break
			}
			if added, fits := addedBefore(order, i, r); fits && added < least {
				at, least = i, added
			}
		}
		order, known[r.Key] = slices.Insert(order, at, heartbeat), true
	}
	return order
}

// addedBefore returns the bytes that a reading adds if it goes before order[i], and whether it can.
func addedBefore(order []copies, i int, r *record) (added float64, fits bool) {
	next := order[i][0]
	if i == 0 {
		return step(r, next), next.follows(r)
	}
	before := order[i-1][0]
	if i+1 < len(order) && order[i+1][0].follows(before) && !order[i+1][0].follows(next) {
		return 0, false // The next reading is a spike, so the counter never crossed the gap below it.
	}
	// Where the counter began again, the reading need only belong to one side.
	fits = r.follows(before) && next.follows(r) || !next.follows(before) && (r.follows(before) || next.follows(r))
	return step(before, r) + step(r, next) - step(before, next), fits
}

// peaksOf returns, for each reading, the total that the counter climbs to at that gateway before anything starts again.
func peaksOf(readings []copies) map[*record]float64 {
	peaks, later := map[*record]float64{}, map[string]*record{}
	for _, heartbeat := range slices.Backward(readings) {
		for _, h := range heartbeat {
			peaks[h] = h.total()
			if next := later[h.gateway()]; next != nil && next.follows(h) {
				peaks[h] = peaks[next]
			}
			later[h.gateway()] = h
		}
	}
	return peaks
}

// follows reports that nothing which the device said went backwards since another reading.
func (h *record) follows(before *record) bool {
	return h.Boot == before.Boot && h.Seq >= before.Seq && h.Stamp >= before.Stamp && !h.isBelow(before)
}

func (h *record) isBelow(other *record) bool {
	return h.Value.Up < other.Value.Up || h.Value.Down < other.Value.Down
}

func (h *record) total() float64 { return float64(h.Value.Total()) }

// step returns roughly what a reading bills after another: its rise, or else its value from zero.
func step(from, to *record) float64 {
	if to.follows(from) {
		return to.total() - from.total()
	}
	return to.total()
}

func falls(readings []copies) (count int) {
	for i := 1; i < len(readings); i++ {
		if readings[i][0].isBelow(readings[i-1][0]) {
			count++
		}
	}
	return count
}
