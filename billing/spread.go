package billing

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/meterd/meterd/billing/internal/counter"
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

// spread is a reading's usage, shared by time and to the byte among the windows from one instant to another.
type spread struct {
	beat
	total    counter.Bytes
	from, to int64
	lap      int64
	flags    Flags
	// The part from next to until is still to be given out.
	next, until int64
}

func (p *spread) rise() rise { return rise{p.total, p.to - p.from} }

// upTo returns the bytes before an instant.
func (p *spread) upTo(at int64) counter.Bytes {
	part, whole := at-p.from, p.to-p.from
	return counter.Bytes{Up: fraction(p.total.Up, part, whole), Down: fraction(p.total.Down, part, whole)}
}

func (p *spread) between(from, to int64) counter.Bytes {
	if p.from == p.to {
		return p.total
	}
	before, after := p.upTo(from), p.upTo(to)
	return counter.Bytes{Up: after.Up - before.Up, Down: after.Down - before.Down}
}

// fraction returns n*part/whole, rounded down, for part up to whole.
func fraction(n uint64, part, whole int64) uint64 {
	hi, lo := bits.Mul64(n, uint64(part))
	quotient, _ := bits.Div64(hi, lo, uint64(whole))
	return quotient
}

// takeLastShare takes out the share of the window that the reading itself is in.
func (v *visit) takeLastShare(p *spread) counter.Bytes {
	w, left := v.locate(p.to, p.lap)
	p.until = max(p.to+left-w.Length, p.from)
	share := p.between(p.until, p.to)
	if p.until == p.from {
		p.total = counter.Bytes{}
	}
	return share
}

// takeShare takes out the next window's share, and reports whether any is left after it.
func (v *visit) takeShare(p *spread) (w Window, share counter.Bytes, more bool) {
	w, left := v.locate(p.next, p.lap)
	end := min(p.next+left, p.until)
	share, p.next = p.between(p.next, end), end
	return w, share, end < p.until
}

// fill gives out the next window's share, and reports whether any is left after it.
func (v *visit) fill(t *track, p *spread) bool {
	window, share, more := v.takeShare(p)
	if share != (counter.Bytes{}) {
		w := v.opened(window, true)
		v.enter(w, t, &p.beat, exhibit{reason: reasonSpread, share: share, placed: v.label(p.to, p.lap), rise: p.rise()})
		w.flags |= p.flags
	}
	return more
}

// spread gives out some usage, or as much of it as there is time for.
func (v *visit) spread(t *track, p spread) {
	if p.total == (counter.Bytes{}) {
		// A new baseline bills nothing, but its window shows it.
		if window, _ := v.locate(p.to, p.lap); p.flags&FlagCounterRestart != 0 {
			v.opened(window, true).flags |= p.flags
		}
		return
	}
	if _, left := v.locate(p.next, p.lap); p.until-p.next <= left+(freeWindows-1)*v.rules.Window {
		for more := true; more; {
			more = v.fill(t, &p)
		}
		return
	}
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
