package timeline

import (
	"math"
	"slices"
)

// maxGaps bounds what is remembered.
const maxGaps = 16

// Gap is a stretch of timestamps in which heartbeats are missing, and the places of its two ends.
type Gap struct {
	From, To, Start, End, Lap int64
	Boot                      uint32
	// Unsure says that a timestamp in the stretch may not be one that is missing, as in gaps that were merged.
	// A clock that was set back could pass for stragglers, so the gap takes only those that have no other room.
	Unsure bool
	// Sought says that a heartbeat which waits may go into the gap.
	Sought bool
}

// placeOf measures from the gap's start or, where a clock stepped in it and that overshoots, from its end.
func (g Gap) placeOf(stamp int64) int64 {
	if g.Unsure { // It may be long enough for drift to matter.
		return g.Start + int64(math.Round(float64(stamp-g.From)*float64(g.End-g.Start)/float64(g.To-g.From)))
	}
	if at := g.Start + stamp - g.From; at < g.End {
		return at
	}
	return g.End - (g.To - stamp)
}

func (g Gap) lacks(m Mark) bool {
	return g.Boot == m.Boot && g.From < m.Stamp && m.Stamp < g.To && g.placeOf(m.Stamp) > g.Start
}

// between returns the part of the gap between two timestamps.
func (g Gap) between(from, to, start, end int64) Gap {
	g.From, g.To, g.Start, g.End = from, to, start, end
	return g
}

// distanceTo returns the time that was heard between two gaps, or unknown if no one clock runs through both.
func (g Gap) distanceTo(later Gap) int64 {
	const greatestDrift = 25 // One part in so many.
	stamps, places := later.To-g.From, later.End-g.Start
	if g.Boot != later.Boot || g.Lap != later.Lap || g.To > later.From || g.End > later.Start ||
		abs(stamps-places) > Tolerance+places/greatestDrift && g.End != later.Start {
		return unknown
	}
	return later.Start - g.End
}

// remember adds a gap. To make room, the two nearest become one. Only if no two share a clock does the oldest go.
func (p *Past) remember(gap Gap) {
	if p.Gaps = append(p.Gaps, gap); len(p.Gaps) <= maxGaps {
		return
	}
	first, second, least := 0, 0, unknown
	for i, g := range p.Gaps {
		for j, later := range p.Gaps {
			if distance := g.distanceTo(later); distance < least {
				first, second, least = i, j, distance
			}
		}
	}
	if g, later := p.Gaps[first], &p.Gaps[second]; least != unknown {
		later.From, later.Start, later.Unsure = g.From, g.Start, g.Unsure || later.Unsure || least > 0
	}
	p.Gaps = slices.Delete(p.Gaps, first, first+1)
}

// rememberStep adds a silence in which the clock began again or was set back, once by each of the two clocks.
func (p *Past) rememberStep(from, to Point) {
	if rhythm, length := p.Rhythm(), to.At-from.At; rhythm > 0 && length > 2*rhythm+Tolerance {
		p.remember(Gap{From: from.Stamp, To: from.Stamp + length, Start: from.At, End: to.At, Boot: from.Boot, Unsure: true})
		p.remember(Gap{From: to.Stamp - length, To: to.Stamp, Start: from.At, End: to.At, Boot: to.Boot, Unsure: true})
	}
}

// rememberFirstGaps adds those of a clock's first strides that were no gaps by the former rhythm, and are by the present one.
// The strides must lead back to the first heartbeat, or else the clock has stepped among them.
func (t *Timeline[B]) rememberFirstGaps(former int64) {
	var length int64
	for _, stride := range t.Strides {
		length += int64(stride)
	}
	if abs(t.Last.At-length-t.FirstHeard) > Tolerance {
		return
	}
	rhythm, gap := t.Rhythm(), Gap{To: t.Last.Stamp - length, End: t.FirstHeard, Boot: t.Last.Boot}
	for _, s := range slices.Backward(t.Strides[:]) {
		stride := int64(s)
		gap = gap.between(gap.To, gap.To+stride, gap.End, gap.End+stride)
		known := slices.ContainsFunc(t.Gaps, func(g Gap) bool { return g.From < gap.To && gap.From < g.To })
		if wide(stride, rhythm) && !wide(stride, former) && !known {
			t.remember(gap)
		}
	}
}

// fillGap places a straggler in the gap that it left, which may be an unsure one only if the caller says so.
func (p *Past) fillGap(r *Rules, m Mark, unsure bool) (Place, bool) {
	i := slices.IndexFunc(p.Gaps, func(g Gap) bool { return (unsure || !g.Unsure) && g.lacks(m) })
	if i < 0 {
		return Place{}, false
	}
	gap := p.Gaps[i]
	at := min(gap.placeOf(m.Stamp), m.Arrival)
	if m.Arrival-at > r.MaxBacklog {
		return Place{}, false
	}
	if len(p.Gaps) < maxGaps {
		p.splitGap(i, m.Stamp)
	}
	return Place{At: at, Lap: gap.Lap, Kind: Spaced, Straggler: true}, true
}

// splitGap keeps what is still missing around a straggler, so that a clock which goes over old timestamps
// cannot fill a gap twice. The straggler's own timestamp stays open until the next, for the device's other counters.
func (p *Past) splitGap(i int, stamp int64) {
	g, at, rhythm := p.Gaps[i], p.Gaps[i].placeOf(stamp), p.Rhythm()
	p.Gaps = slices.Replace(p.Gaps, i, i+1, g.between(g.From, stamp, g.Start, at), g.between(stamp, g.To, at, g.End))
	p.Gaps = slices.DeleteFunc(p.Gaps, func(g Gap) bool { return !wide(g.To-g.From, rhythm) })
	p.Gaps = append(p.Gaps, g.between(stamp-1, stamp+1, at-1, at+1))
}

// fillUnsureGaps places the stragglers of a row that has no room for them, and returns the rest of the row.
func (t *Timeline[B]) fillUnsureGaps(r *Rules, late []B, live *Mark, out []Placed[B]) (rest []B, _ []Placed[B]) {
	if len(late) == 0 || !slices.ContainsFunc(t.Gaps, func(g Gap) bool { return g.Unsure }) {
		return late, out
	}
	if w := t.measure(r, late, live); w.ordinaryTime() <= w.end-t.Last.At+Tolerance {
		return late, out
	}
	setBack := t.goOverOldTime(late)
	for i, b := range late {
		if m := b.Mark(); !m.Still && !t.Usual.fits(m) && !setBack[i] {
			if place, found := t.fillGap(r, m, true); found {
				out = append(out, Placed[B]{b, place})
				continue
			}
		}
		rest = append(rest, b)
	}
	return rest, out
}

// goOverOldTime marks the heartbeats that lead without a break to an old timestamp which no gap lacks.
// Stragglers end where their gap does, so these are from a clock that was set back.
func (t *Timeline[B]) goOverOldTime(late []B) []bool {
	marks, rhythm := make([]bool, len(late)), t.Rhythm()
	for i, b := range slices.Backward(late) {
		m := b.Mark()
		marks[i] = m.Boot == t.Last.Boot && m.Stamp < t.Last.Stamp && !slices.ContainsFunc(t.Gaps, func(g Gap) bool { return g.lacks(m) })
		if i+1 < len(late) && marks[i+1] {
			next := late[i+1].Mark()
			marks[i] = marks[i] || m.Boot == next.Boot && m.Stamp <= next.Stamp && !wide(next.Stamp-m.Stamp, rhythm)
		}
	}
	return marks
}
