package billing

import (
	"cmp"
	"slices"
)

// spot is where a heartbeat is billed.
type spot struct {
	// at is a steady time or, if labelled is set, already a time on the gateway's clock in the given lap.
	at       int64
	labelled bool
	lap      int64
	reason   Reason
}

// anchor is the live heartbeat after some held ones.
type anchor struct {
	arrival, delay int64
	// running is false on a clock that stands still, where the delay means nothing.
	running bool
}

// detour is a device's latest row of windows with allowances of their own.
type detour struct {
	// lap is negative while the row may go on, and 0 after a live heartbeat.
	lap       int64
	laps      int64
	at, stamp int64 // of the last heartbeat in it
}

// placer holds the rules for held-up heartbeats. Each takes them in order, and returns a spot for each.
type placer struct {
	*timing
	interval   int64 // between the device's heartbeats, or 0
	last       int64 // the timestamp of the last heartbeat placed
	maxBacklog int64
	shift      int64
	cumulative bool
	ledger     interface {
		// overfull reports which spots would put a backlog on top of a window's own heartbeats.
		overfull(held []beat, spots []spot) []bool
		sidestep(spots []spot, delay int64, guessed bool)
		cost(held []beat, spots []spot) Money
	}
}

// before places heartbeats that a live one follows.
func (p placer) before(held []beat, after anchor) []spot {
	switch {
	case !p.wasLive && !after.running:
		return p.untrusted(held, held, reasonFirst)
	case after.running && !anyStill(held) && (!p.wasLive || p.known && near(p.usual, after.delay)):
		spots := p.atDelay(held, after.delay, reasonUsualDelay)
		if !p.wasLive || p.standsInForOne(&held[0], after) {
			return p.cheaperIfLone(held, spots)
		}
		return spots
	}
	return p.cheaperIfLone(held, p.within(held, after.arrival, len(held)+1))
}

// unfollowed places heartbeats that have waited in vain for a live one.
func (p placer) unfollowed(held []beat) []spot {
	newest := slices.MinFunc(held, func(a, b beat) int { return cmp.Compare(a.delay(), b.delay()) })
	var spots []spot
	switch {
	case anyStill(held):
		spots = p.within(held, held[len(held)-1].arrival, len(held))
	case p.detour.lap != 0:
		spots = p.ownWindows(held)
	case p.known && newest.delay() >= p.usual-tolerance:
		spots = p.atDelay(held, p.usual, reasonUnfollowed)
	default:
		spots = p.atDelay(held, newest.delay(), reasonNewestDelay)
	}
	if held[0].stamp < p.last && !p.holdsBacklog(held) {
		// They go over old timestamps at the clock's own pace, as after a reboot.
		if p.cumulative {
			return allOnArrival(held, reasonWrongClock) // A late reading bills nothing anywhere.
		}
		return p.cheaper(held, spots)
	}
	return p.cheaperIfLone(held, spots)
}

// early places the start of a backlog that is too long to keep whole.
func (p placer) early(held []beat) []spot {
	switch {
	case anyStill(held):
		return p.ownWindows(held)
	case p.known:
		return p.atDelay(held, p.usual, reasonUnfollowed)
	}
	return p.atDelay(held, p.shift, reasonEarly)
}

// atDelay places each heartbeat at its timestamp plus the delay, unless that cannot be right:
// in the future, beyond the longest backlog, or on top of a window's own heartbeats.
func (p placer) atDelay(held []beat, delay int64, reason Reason) []spot {
	spots := make([]spot, len(held))
	for i := range held {
		spots[i] = spot{at: held[i].stamp + delay, reason: reason}
	}
	if !p.wasLive {
		p.ledger.sidestep(spots, delay, reason == reasonEarly)
	}
	var doubtful []beat
	var indexes []int
	overfull := p.ledger.overfull(held, spots)
	for i, b := range held {
		if late := b.delay() - delay; late < -tolerance || late > p.maxBacklog || overfull[i] {
			doubtful, indexes = append(doubtful, b), append(indexes, i)
		} else if !spots[i].labelled {
			spots[i].at = min(spots[i].at, b.arrival)
		}
	}
	for i, s := range p.untrusted(doubtful, held, reasonWrongClock) {
		spots[indexes[i]] = s
	}
	return spots
}

// untrusted places heartbeats whose timestamps give no place: on arrival, unless they came in a backlog.
func (p placer) untrusted(held, among []beat, reason Reason) []spot {
	if len(held) == 0 {
		return nil
	}
	spots := allOnArrival(held, reason)
	if p.detour.lap != 0 || p.isBacklog(held) || p.holdsBacklog(among) || slices.Contains(p.ledger.overfull(held, spots), true) {
		return p.ownWindows(held)
	}
	return spots
}

// within spaces heartbeats evenly over the given number of steps from the settled time to end,
// unless they span more than that.
func (p placer) within(held []beat, end int64, steps int) []spot {
	gap := min(max(end-p.settled, 0), p.maxBacklog)
	// The median step measures the span, so that a clock step among them does not count as time.
	strides := p.strides(held)
	slices.Sort(strides)
	room := gap
	if anyStill(held) {
		room += gap / 8 // Their strides are the device's rhythm, which was measured with jitter.
	}
	if p.detour.lap != 0 || len(strides) > 0 && strides[(len(strides)-1)/2]*int64(len(strides)) > room {
		return p.ownWindows(held)
	}
	spots := make([]spot, len(held))
	for i := range spots {
		spots[i] = spot{at: end - gap + gap*int64(i+1)/int64(steps), reason: reasonEvenly}
	}
	return spots
}

// ownWindows lays heartbeats out at their own pace, in windows that nothing else is billed in.
func (p placer) ownWindows(held []beat) []spot {
	strides, first, d := p.strides(held), &held[0], &p.detour
	switch moved := first.stamp - d.stamp; {
	case d.lap != 0 && first.still:
		d.at += p.interval
	case d.lap != 0 && moved >= 0 && moved <= p.maxBacklog:
		d.at += moved
	case p.known && !first.still && abs(first.delay()-p.usual) <= p.maxBacklog:
		// The old clock's windows group the heartbeats as if nothing had happened.
		d.open(first.stamp + p.usual - p.shift)
	default:
		d.open(first.arrival - p.shift - min(sum(strides), p.maxBacklog))
	}
	spots := make([]spot, len(held))
	for i := range spots {
		if i > 0 && held[i].turn == inTurn {
			d.at += strides[i-1]
		} else if i > 0 {
			d.at += max(strides[i-1], p.interval) // Sorting interleaves the two sides of a step back.
		}
		spots[i] = spot{d.at, true, d.lap, reasonOwnWindows}
	}
	d.stamp = held[len(held)-1].stamp
	return spots
}

func (d *detour) open(at int64) {
	d.laps++
	d.lap, d.at = -d.laps, at
}

// cheaper bills heartbeats on arrival, as after a clock step, if that costs less than at their spots as stragglers.
func (p placer) cheaper(held []beat, spots []spot) []spot {
	if stepped := allOnArrival(held, reasonCheaper); p.ledger.cost(held, stepped) < p.ledger.cost(held, spots) {
		return stepped
	}
	return spots
}

func (p placer) cheaperIfLone(held []beat, spots []spot) []spot {
	if len(held) == 1 {
		return p.cheaper(held, spots)
	}
	return spots
}

// standsInForOne reports that the live heartbeats around b lack one between them, and that b's
// timestamp is not that one's. The device's clock may then have stepped away and back.
func (p placer) standsInForOne(b *beat, after anchor) bool {
	next := after.arrival - after.delay
	return p.interval > 0 && 2*(next-p.last) > 3*p.interval && (b.stamp < p.last || b.stamp > next)
}

// isBacklog reports that the heartbeats span more time than their arrivals do.
func (p placer) isBacklog(held []beat) bool {
	span := sum(p.strides(held))
	if !anyStill(held) {
		// Strides count the time around a straggler twice.
		span = min(span, extent(held, stampOf))
	}
	return span > extent(held, arrivalOf)+tolerance
}

// isReversed reports deltas whose timestamps mostly fall, and span more than their arrivals do.
// isBacklog reads a fall or two as a clock step, but among so few they may as well be a queue.
func (p placer) isReversed(held []beat) bool {
	span := extent(held, stampOf)
	return !p.cumulative && 2*countFalls(held) >= len(held) && span > extent(held, arrivalOf)+tolerance && span <= p.maxBacklog
}

func stampOf(b *beat) int64   { return b.stamp }
func arrivalOf(b *beat) int64 { return b.arrival }

func countFalls(held []beat) (falls int) {
	for i := 1; i < len(held); i++ {
		if held[i].stamp < held[i-1].stamp {
			falls++
		}
	}
	return falls
}

func extent(held []beat, instant func(*beat) int64) int64 {
	first, last := instant(&held[0]), instant(&held[0])
	for i := range held {
		first, last = min(first, instant(&held[i])), max(last, instant(&held[i]))
	}
	return last - first
}

// holdsBacklog reports that the heartbeats are a backlog, or that some in a row are.
func (p placer) holdsBacklog(held []beat) bool {
	var ahead int64
	for i, stride := range p.strides(held) {
		if ahead = max(ahead+stride-abs(held[i+1].arrival-held[i].arrival), 0); ahead > tolerance {
			return true
		}
	}
	return p.isBacklog(held)
}

// strides estimates the time from each heartbeat to the next: by their timestamps where those
// can be right, and otherwise by the device's rhythm.
func (p placer) strides(held []beat) []int64 {
	strides := make([]int64, len(held)-1)
	for i := range strides {
		a, b := &held[i], &held[i+1]
		if strides[i] = b.stamp - a.stamp; b.still || strides[i] < 0 || strides[i] > p.maxBacklog {
			strides[i] = max(b.arrival-a.arrival, p.interval)
		}
	}
	return strides
}

// inOrder sorts a backlog that drained out of order. A timestamp that falls once or twice
// among many is a clock step, and then the order of arrival is the true one.
func inOrder(held []beat, followed bool) []beat {
	falls := countFalls(held)
	if falls == 0 {
		return held
	}
	sorts := falls > 2 || falls == len(held)-1 && held[falls].arrival-held[0].arrival <= tolerance
	if sorts {
		slices.SortStableFunc(held, func(a, b beat) int { return cmp.Compare(a.stamp, b.stamp) })
	}
	for i := range held {
		if held[i].turn = mixed; sorts && (followed || held[i].stamp < held[len(held)-1].stamp) {
			held[i].turn = resorted
		}
	}
	return held
}

func onArrival(b *beat, reason Reason) spot { return spot{at: b.arrival, reason: reason} }

func allOnArrival(held []beat, reason Reason) []spot {
	spots := make([]spot, len(held))
	for i := range held {
		spots[i] = onArrival(&held[i], reason)
	}
	return spots
}

func anyStill(held []beat) bool {
	return slices.ContainsFunc(held, func(b beat) bool { return b.still })
}

func sum(values []int64) (total int64) {
	for _, v := range values {
		total += v
	}
	return total
}
