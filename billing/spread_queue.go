package billing

import (
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// One reading may stand for a month of windows. They are filled in turns, so that neither the time
// between two heartbeats nor the entries that wait for a checkpoint grow with the length of an outage.
const (
	// A spread over freeWindows at most, as a regular reading makes, is filled at once and costs no quota.
	freeWindows = 2
	// maxGathered spreads may wait for those of the device's other counters.
	maxGathered = 2 * maxSeries
	// Each share of a longer one takes windowMicros of the meter's time, of which burstMicros may be spent ahead.
	windowMicros = 50
	burstMicros  = 10_000 * windowMicros
	// turnMillis is the least time between a device's turns.
	turnMillis = 50
)

// enqueue adds a long spread to its track's queue, and fills as much of that as there is time for.
func (v *visit) enqueue(t *track, p spread) {
	i, _ := slices.BinarySearchFunc(t.spreads, &p, func(queued spread, p *spread) int {
		return cmp.Or(cmp.Compare(queued.lap, p.lap), cmp.Compare(queued.next, p.next), -1)
	})
	t.spreads = slices.Insert(t.spreads, i, p)
	if !v.gathers(t) {
		v.goOnSpreading(t, 0)
	} else if len(t.spreads) > maxGathered {
		v.goOnSpreading(t, maxGathered)
	}
}

// gathers reports that a track's spreads wait for a timer, because its other counters may have usage for the same windows.
func (v *visit) gathers(t *track) bool { return len(t.series) > 1 && !v.settings.Untimed }

// spreadsAt returns when a track's queue is next to be filled. It gathers until the device pauses, or for a window.
func (v *visit) spreadsAt(t *track) int64 {
	if len(t.spreads) == 0 {
		return idle
	}
	if !v.gathers(t) {
		return v.affordsAt(t)
	}
	gathered := t.latest.arrival + tolerance
	for i := range t.spreads {
		gathered = min(gathered, t.spreads[i].arrival+v.rules.Window)
	}
	return max(gathered, v.affordsAt(t))
}

// goOnSpreading takes the device's turn, until only so many spreads are left.
// It goes by the present time, so timers that fire late make no larger turns.
func (v *visit) goOnSpreading(t *track, keep int) {
	v.takeTurn()
	now := v.c.Now().UnixMicro()
	turn := max(burstMicros/windowMicros/max(v.tally.Spreading, 1), maxOpen)
	for len(t.spreads) > keep && turn > 0 && v.tally.SpreadUntil < now+burstMicros && v.affordsAt(t) <= v.now {
		v.payForWindow(t)
		shares := int64(v.fillEarliest(t))
		v.tally.SpreadUntil = max(v.tally.SpreadUntil, now) + shares*windowMicros
		turn -= shares
	}
	if len(t.spreads) == 0 {
		t.spreads = nil
	}
}

// fillEarliest gives the queue's first window its share of every spread, so that they make one entry. It returns how many had one.
func (v *visit) fillEarliest(t *track) (shares int) {
	from, lap := t.spreads[0].next, t.spreads[0].lap
	_, left := v.locate(from, lap)
	for ; shares < len(t.spreads); shares++ {
		p := &t.spreads[shares]
		if p.lap != lap || p.next >= from+left {
			break
		}
		v.fill(t, p)
	}
	// The unfinished ones move up to the rest of the queue, which may be long.
	going := slices.DeleteFunc(t.spreads[:shares], func(p spread) bool { return p.next >= p.until })
	t.spreads = t.spreads[shares-len(going):]
	copy(t.spreads, going)
	return shares
}

// nextTurn spaces devices' turns out, so that however many wait, about a thousand wake in a second.
func (v *visit) nextTurn() int64 {
	const longest = 60_000
	if v.wake > v.now && v.spreading > 0 {
		return v.wake // A busy device's heartbeats must not put its turn off.
	}
	crowd := uint64(min(max(v.tally.Spreading, 1), longest))
	return v.c.Now().UnixMilli() + turnMillis + int64(crowd/2+xxhash.Sum64String(v.id)%crowd)
}
