package timeline

import (
	"cmp"
	"slices"
)

// arrange puts late heartbeats in the order in which they were made. Live ones that passed a backlog go after it.
func (t *Timeline[B]) arrange(r *Rules, late []B, live *Mark) []B {
	if live == nil {
		return t.inOrder(r, late, nil)
	}
	passed, stream := t.untangle(late, *live)
	if len(stream) == 0 {
		return t.inOrder(r, late, live)
	}
	return append(t.inOrder(r, passed, new(stream[0].Mark())), stream...)
}

// untangle parts the unbroken stream of heartbeats that leads up to a live one, at its delay, from those that it passed.
// It returns nothing unless at least two of those came during the stream: one may be a stray.
func (t *Timeline[B]) untangle(late []B, live Mark) (passed, stream []B) {
	next, rhythm, mingled := live, t.Rhythm(), 0
	for _, b := range slices.Backward(late) {
		m, between := b.Mark(), passed[mingled:]
		if m.keepsDelayTo(live) && m.Stamp <= next.Stamp && !wide(next.Stamp-m.Stamp, rhythm) && !leadsIntoBacklog(m, next, between, rhythm) {
			// A live reading that was held up a little stays in the stream. Laid before it, it would make the counter fall.
			passed = passed[:mingled]
			for _, other := range between {
				if o := other.Mark(); m.risesTo(o) && o.risesTo(next) {
					stream, next = append(stream, other), o
				} else {
					passed = append(passed, other)
				}
			}
			stream, next, mingled = append(stream, b), m, len(passed)
		} else {
			passed = append(passed, b)
		}
	}
	if mingled < 2 {
		return nil, nil
	}
	slices.Reverse(passed)
	slices.Reverse(stream)
	return passed, stream
}

// leadsIntoBacklog reports that a reading only happens to have a live one's delay, since the clock was set back after it.
// Those between the two, newest first, go on from it, and pass the live one's timestamp before they reach its value.
func leadsIntoBacklog[B Beat](m, live Mark, between []B, rhythm int64) bool {
	if len(between) == 0 {
		return false
	}
	first := between[len(between)-1].Mark()
	return m.risesTo(first) && !wide(first.Stamp-m.Stamp, rhythm) && slices.ContainsFunc(between, func(b B) bool {
		o := b.Mark()
		return m.risesTo(o) && o.Stamp >= live.Stamp && o.Total < live.Total
	})
}

// liveAmongWaiting returns the index of a recent waiting heartbeat whose delay has held for a window
// while a backlog drained behind it, or -1. Of several, it is the one that waited least.
func (t *Timeline[B]) liveAmongWaiting(r *Rules) int {
	const recent = 64
	found := -1
	for i := len(t.Waiting) - 1; i >= max(len(t.Waiting)-recent, 1); i-- {
		m := t.Waiting[i].Mark()
		leaps := wide(abs(m.Stamp-t.Waiting[i-1].Mark().Stamp), t.Rhythm())
		if !leaps || found >= 0 && m.delay() >= t.Waiting[found].Mark().delay()-Tolerance {
			continue
		}
		if _, stream := t.untangle(t.Waiting[:i], m); len(stream) > 0 && m.Arrival-stream[0].Mark().Arrival >= r.Window {
			found = i
		}
	}
	return found
}

// inOrder sorts by timestamp within each boot, if the clock agrees on both sides, if a third go backwards,
// or if they then keep one rhythm.
func (t *Timeline[B]) inOrder(r *Rules, late []B, live *Mark) []B {
	clock := Delay{t.Last.At - t.Last.Stamp, t.Last.Boot, t.Begun()}
	floor := t.Last.Stamp
	if first := late[0].Mark(); !t.Begun() {
		// A new clock is known by its first heartbeat, which may itself have overtaken a few.
		clock, floor = Delay{first.delay(), first.Boot, true}, first.Stamp-r.Window
	}
	agrees := true
	boots, previous, moves, falls := map[uint32]int{}, map[uint32]Mark{}, 0, 0
	for _, b := range late {
		m := b.Mark()
		agrees = agrees && m.Boot == clock.Boot && m.Stamp >= floor && m.delay() >= clock.Millis-2*Tolerance
		boots[m.Boot] = cmp.Or(boots[m.Boot], len(boots)+1)
		// A counter that rose came later, whatever its timestamp says, and so did one that fell most of the way to zero.
		if p, met := previous[m.Counter]; met && p.Boot == m.Boot && p.Stamp != m.Stamp {
			moves++
			if m.Stamp < p.Stamp && m.Total <= p.Total && p.Total/2 <= m.Total {
				falls++
			}
		}
		previous[m.Counter] = m
	}
	returns := late[0].Mark().keepsDelayTo(late[len(late)-1].Mark())
	// With no heartbeat on time to vouch for the clock, a fall or two may be its steps, unless they fill holes.
	if live != nil {
		agrees = agrees && clock.fits(*live)
	} else {
		agrees = agrees && (falls > 2 || falls > 0 && t.fillsHoles(late) || !t.Begun() && returns)
	}
	if !agrees && falls == 0 {
		return late
	}
	sorted := slices.SortedStableFunc(slices.Values(late), func(a, b B) int {
		x, y := a.Mark(), b.Mark()
		return cmp.Or(cmp.Compare(boots[x.Boot], boots[y.Boot]), cmp.Compare(x.Stamp, y.Stamp))
	})
	switch {
	case agrees || keepsRhythm(sorted, t.Rhythm()):
	case 3*falls <= moves:
		return late
	case falls == 1 && moves > 1 && (live != nil || returns):
		return late // One timestamp was wild.
	case falls > 8 && moves-falls <= 2:
		// The queue drained newest first, and the few that did not fall are its clock's steps.
		copy(sorted, late)
		slices.Reverse(sorted)
	}
	// A queue holds what happened before it began to drain. If that cannot be, the clock is wrong and the order was right.
	if w := t.measure(r, sorted, nil); !agrees && t.Begun() && !t.JustStarted(r, w.began) && w.ordinaryTime() > 2*(w.end-t.Last.At) {
		return late
	}
	return sorted
}

// keepsRhythm reports that the first counter's heartbeats are evenly spaced, apart from a few that are missing,
// and no closer than the rhythm that is known.
// Sorting across a clock's step would crowd some together, or leave a long hole.
func keepsRhythm[B Beat](sorted []B, rhythm int64) bool {
	var strides []int64
	before := sorted[0].Mark()
	for _, b := range sorted[1:] {
		if m := b.Mark(); m.Counter == before.Counter {
			strides, before = append(strides, m.Stamp-before.Stamp), m
		}
	}
	typical := middle(strides)
	return len(strides) > 2 && !wide(max(typical, rhythm), slices.Min(strides)) && slices.Max(strides) < 3*typical
}

// mendStrays gives each heartbeat whose timestamp lies outside those of its two neighbours one between them.
// Its strides would otherwise push the others away.
func (t *Timeline[B]) mendStrays(marks []Mark, followed bool) {
	before, known := Mark{Arrival: t.Last.At, Stamp: t.Last.Stamp, Boot: t.Last.Boot}, t.Begun()
	for i := range len(marks) - 1 {
		m, next := &marks[i], marks[i+1]
		span := straysOver(before, *m, next)
		if known && span > 0 && leavesHole(marks, i, span) {
			m.Stamp = before.Stamp + span/2
			if before.keepsDelayTo(next) {
				m.Stamp = min(max(m.Arrival-before.delay(), before.Stamp), next.Stamp)
			}
		}
		before, known = *m, true
	}
	// A new device's row is laid back from its last heartbeat, which has only the two before it to be judged by.
	if n := len(marks); !t.Begun() && !followed && n > 2 {
		if a, b, last := marks[n-3], marks[n-2], &marks[n-1]; a.keepsDelayTo(b) && b.Arrival-a.Arrival > Tolerance &&
			wide(last.Stamp-b.Stamp, b.Stamp-a.Stamp) && last.delay() < b.delay() {
			last.Stamp = last.Arrival - b.delay()
		}
	}
}

// straysOver returns the time between a heartbeat's neighbours if it is stamped outside them, and else 0.
func straysOver(before, m, next Mark) int64 {
	if before.Boot != m.Boot || m.Boot != next.Boot || before.Stamp <= m.Stamp && m.Stamp <= next.Stamp {
		return 0
	}
	return max(next.Stamp-before.Stamp, 0)
}

// leavesHole reports that the span between the neighbours of the i-th heartbeat has room for it, to judge by the strides
// beside them. Of two that have changed places, only the one that leaves the wider hole does.
func leavesHole(marks []Mark, i int, span int64) bool {
	beside := unknown
	if i+2 < len(marks) {
		if straysOver(marks[i], marks[i+1], marks[i+2]) > span {
			return false
		}
		beside = abs(marks[i+2].Stamp - marks[i+1].Stamp)
	}
	if i >= 2 {
		beside = min(beside, abs(marks[i-1].Stamp-marks[i-2].Stamp))
	}
	return beside == unknown || wide(span, beside)
}

func (m Mark) keepsDelayTo(later Mark) bool { return Delay{m.delay(), m.Boot, true}.fits(later) }

// risesTo reports that another reading of the same counter is later, by its timestamp and by its value.
func (m Mark) risesTo(later Mark) bool {
	return m.Boot == later.Boot && m.Counter == later.Counter && m.Stamp < later.Stamp && m.Total < later.Total
}
