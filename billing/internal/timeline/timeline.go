// Package timeline chooses the instant at which each heartbeat of one clock is billed.
//
// A heartbeat that is on time is billed on arrival. Late ones are laid, at their own spacing,
// in the stretch that they left empty. Time is never made up, except that a backlog which begins
// just after a start may have more of it than the gateway saw pass.
//
// The caller's duties:
//
//  1. Give each new heartbeat to [Timeline.Receive], in the order of arrival.
//  2. Call [Timeline.Tick] when [Timeline.Due] says.
//  3. Bill what the two return. Each heartbeat comes back exactly once.
//
// All times are milliseconds. Arrivals never run backwards.
package timeline

import (
	"math"
	"slices"
)

const (
	// Tolerance is the delay that is no fault.
	Tolerance int64 = 3000
	// SilentWindows is how long late heartbeats wait for the next one.
	SilentWindows = 3
	// PatientWindows is how long they wait in all, and how long a start is recent.
	PatientWindows = 15
	// LongestWindows is how long they wait if they are catching up with the gateway's clock.
	LongestWindows = 4 * PatientWindows

	// Never is what Due returns while nothing waits.
	Never int64 = math.MaxInt64
)

// Rules are what all timelines share.
type Rules struct {
	Window, MaxBacklog int64
	// Started is when the gateway last started.
	Started int64
}

// Mark is what a timeline needs to know of a heartbeat.
type Mark struct {
	Arrival, Stamp int64
	Boot           uint32
	// Still says that the clock stands: it has given this timestamp before, and not just now.
	Still bool
	// Total is the reading of the counter with this number, or 0 for a delta.
	Counter uint32
	Total   uint64
}

func (m Mark) delay() int64 { return m.Arrival - m.Stamp }

// Beat is the caller's heartbeat.
type Beat interface{ Mark() Mark }

// Kind says how a place was chosen.
type Kind uint8

// The kinds of place.
const (
	// OnTime is on arrival, at the usual delay.
	OnTime Kind = iota
	// First is on arrival, before any delay is known.
	First
	// Spaced is where the heartbeat would have arrived, by a clock that ran on.
	Spaced
	// Estimated is across a step of a clock, or on one that stands.
	Estimated
	// Shrunk is closer to its neighbours than the clock says, because that runs fast.
	Shrunk
	// Extra is in time that the gateway did not see pass.
	Extra
)

// Place is where a heartbeat is billed.
type Place struct {
	At int64
	// Lap is 0 in the gateway's own time. Each stretch of extra time has a number from 1.
	Lap  int64
	Kind Kind
	// Straggler says that the place is in a gap, before heartbeats that were placed earlier.
	Straggler bool
	// Stray says that the timestamp lies outside those of its neighbours, and so tells nothing.
	Stray bool
	// Missing is how many heartbeats the clock's rhythm lacks before this one.
	Missing int64
	// Speed is how many times too fast the clock seems to run, or 0.
	Speed float64
}

// Placed is a heartbeat with its place.
type Placed[B Beat] struct {
	Beat B
	Place
}

// Delay is arrival minus timestamp, within one boot.
type Delay struct {
	Millis int64
	Boot   uint32
	Known  bool
}

func (d Delay) fits(m Mark) bool {
	return d.Known && !m.Still && d.Boot == m.Boot && abs(d.Millis-m.delay()) <= Tolerance
}

// Streak is the latest heartbeats whose delays all agree. Its Delay is the longest of them, and Least the shortest.
type Streak struct {
	Delay
	Since, Least int64
	// Alone says that it began on a clock that stands, over the tolerance after the heartbeat before.
	Alone bool
}

// fits reports that a heartbeat's delay is within the tolerance of every other in the streak.
func (s Streak) fits(m Mark) bool { return s.Delay.fits(m) && m.delay()-s.Least <= Tolerance }

// includes reports that a waiting heartbeat did not come before the streak began.
func (s Streak) includes(m Mark) bool {
	return m.Arrival > s.Since || m.Arrival == s.Since && abs(m.delay()-s.Millis) <= Tolerance
}

// Timeline is what is known of one clock. Start with [New].
type Timeline[B Beat] struct {
	Waiting []B
	// Length is the most time that those which wait can stand for.
	Length int64
	Past
	Usual  Delay
	Streak Streak
	// FirstHeard and LastHeard are arrivals.
	FirstHeard, LastHeard int64
	// Skipped is the time that a backlog's long strides have left empty while it drains.
	// If they were steps of the clock, the rest of the backlog lacks that time, and gets it as extra.
	Skipped int64
	Flow    Flow
	// Burst says that those which wait are a burst that has not ended yet.
	Burst bool
}

// New returns the timeline of a clock that is first heard now.
func New[B Beat](now int64) Timeline[B] { return Timeline[B]{FirstHeard: now, LastHeard: now} }

// Receive takes a heartbeat, and appends to out those whose places are now known.
func (t *Timeline[B]) Receive(r *Rules, b B, out []Placed[B]) []Placed[B] {
	m := b.Mark()
	if len(t.Waiting) > 0 {
		out = t.Tick(r, m.Arrival, out)
	}
	if t.bursting() && !t.joinsBurst(r, m) {
		out = t.Tick(r, m.Arrival, t.endBurst(r, out))
	}
	if len(t.Waiting) == 0 {
		t.Burst = t.opensBurst(m)
	}
	if t.Burst {
		t.wait(r, b)
		return out
	}
	return t.take(r, b, out)
}

func (t *Timeline[B]) bursting() bool { return t.Burst && len(t.Waiting) > 0 }

func (t *Timeline[B]) newest() Mark { return t.Waiting[len(t.Waiting)-1].Mark() }

func (t *Timeline[B]) wait(r *Rules, b B) {
	t.Waiting = append(t.Waiting, b)
	t.lengthen(r, len(t.Waiting)-1)
	m := b.Mark()
	for i, g := range t.Gaps {
		t.Gaps[i].Sought = g.Sought && len(t.Waiting) > 1 || g.lacks(m)
	}
}

// take places a heartbeat that is on time or a straggler, and lets any other wait.
func (t *Timeline[B]) take(r *Rules, b B, out []Placed[B]) []Placed[B] {
	m := b.Mark()
	onTime := t.Usual.fits(m)
	if !t.Streak.fits(m) || !onTime && t.endsDropout(r, m) {
		t.Streak = streakFrom(m, m.Still && m.Arrival-t.LastHeard > Tolerance)
	}
	t.Streak.Least, t.Streak.Millis = min(t.Streak.Least, m.delay()), max(t.Streak.Millis, m.delay())
	held := m.Arrival-t.Streak.Since >= r.Window
	// If late heartbeats keep the same delay for a whole window, the clock was set back. They are not stragglers.
	if !onTime && !held && !t.succeeds(t.latest(), m) {
		if !t.JustStarted(r, m.Arrival) {
			// A gap in time that the gateway did not see pass is open no longer than such time is granted.
			t.Gaps = slices.DeleteFunc(t.Gaps, func(g Gap) bool { return g.Lap != 0 || g.Start < t.FirstHeard })
		}
		if place, found := t.fillGap(r, m, false); found {
			return append(out, Placed[B]{b, place})
		}
	}
	if held {
		t.Usual = Delay{t.Streak.Least, m.Boot, true}
		t.prove()
	}
	if onTime && len(t.Waiting) == 0 {
		out = t.placeOnTime(r, nil, b, out)
	} else {
		t.wait(r, b)
		if held || onTime && !t.isQueued(len(t.Waiting)-1) {
			out = t.release(r, held, out)
		}
	}
	if held {
		t.Streak, t.Flow, t.Skipped = streakFrom(m, t.Streak.Alone), Live, 0
	}
	t.LastHeard = m.Arrival
	return out
}

// isQueued reports that a waiting heartbeat came in a queue behind the one before. It is then not on time, though
// its delay may fit: the tail of a backlog does, and so does its middle if a clock has stepped.
func (t *Timeline[B]) isQueued(i int) bool {
	if i == 0 {
		return false
	}
	before, m := t.Waiting[i-1].Mark(), t.Waiting[i].Mark()
	stride := abs(m.Stamp - before.Stamp)
	if rhythm := t.Rhythm(); rhythm > 0 {
		stride = min(stride, rhythm) // A longer one may be a clock's step.
	}
	return before.Boot == m.Boot && hurried(m.Arrival-before.Arrival, stride)
}

func streakFrom(m Mark, alone bool) Streak {
	return Streak{Delay{m.delay(), m.Boot, true}, m.Arrival, m.delay(), alone}
}

// Due returns when Tick next has something to do.
func (t *Timeline[B]) Due(r *Rules) int64 {
	if len(t.Waiting) == 0 {
		return Never
	}
	patience := t.Waiting[0].Mark().Arrival + t.patience(r)
	if t.Burst {
		return min(t.newest().Arrival+t.burstGap(r)+1, patience)
	}
	return min(t.streakDue(r), t.LastHeard+SilentWindows*r.Window, patience)
}

// streakDue returns when the streak is on time without having held for a window. On a clock that stands,
// that is once no other heartbeat is near. A new clock that shows no backlog waits only for its window's end.
func (t *Timeline[B]) streakDue(r *Rules) int64 {
	switch {
	case t.awaitsRhythm():
		return Never
	case t.Streak.Alone:
		return t.Streak.Since + Tolerance + 1
	case !t.Begun() && t.Streak.includes(t.Waiting[0].Mark()):
		return floorTo(t.Streak.Since, r.Window) + r.Window
	}
	return Never
}

// streakStart returns the index of the first waiting heartbeat that is in the streak.
func (t *Timeline[B]) streakStart() int {
	start, _ := slices.BinarySearchFunc(t.Waiting, t.Streak, func(b B, s Streak) int {
		if s.includes(b.Mark()) {
			return 1
		}
		return -1
	})
	return start
}

// Tick appends to out the heartbeats whose wait is over.
func (t *Timeline[B]) Tick(r *Rules, now int64, out []Placed[B]) []Placed[B] {
	switch {
	case now < t.Due(r):
		return out
	case t.Burst:
		return t.Tick(r, now, t.endBurst(r, out))
	case now < t.streakDue(r):
		if i := t.liveAmongWaiting(r); i >= 0 {
			return t.Tick(r, now, t.releaseUpTo(r, i, out))
		}
		return t.Flush(r, now < t.LastHeard+SilentWindows*r.Window, out)
	case !t.Streak.Alone:
		t.Usual = Delay{t.Streak.Least, t.Streak.Boot, true}
	}
	return t.release(r, true, out)
}

// Flush places all that wait, with none on time to follow them. If more may be coming, it leaves them the spare time.
func (t *Timeline[B]) Flush(r *Rules, draining bool, out []Placed[B]) []Placed[B] {
	if t.bursting() {
		out = t.endBurst(r, out)
	}
	late := t.Waiting
	t.Waiting, t.Length = nil, 0
	out = t.layOut(r, late, nil, draining, out)
	t.Flow = FlowOf(t.Flow.Fast(), draining)
	return out
}

// release takes the newest heartbeat to be on time, or the whole streak, and lays out those before.
func (t *Timeline[B]) release(r *Rules, streak bool, out []Placed[B]) []Placed[B] {
	waiting, start := t.Waiting, len(t.Waiting)-1
	if streak {
		start = min(start, t.streakStart())
	}
	for start < len(waiting)-1 && t.isQueued(start) {
		start++
	}
	t.Waiting, t.Length = nil, 0
	late := waiting[:start]
	for _, b := range waiting[start:] {
		out, late = t.placeOnTime(r, late, b, out), nil
	}
	return out
}

// releaseUpTo takes the i-th waiting heartbeat to be on time, lays out those before, and takes those after again.
func (t *Timeline[B]) releaseUpTo(r *Rules, i int, out []Placed[B]) []Placed[B] {
	waiting, m := t.Waiting, t.Waiting[i].Mark()
	t.Waiting, t.Length, t.Streak, t.LastHeard = nil, 0, streakFrom(m, false), m.Arrival
	t.Usual = t.Streak.Delay
	out = t.placeOnTime(r, waiting[:i], waiting[i], out)
	for _, b := range waiting[i+1:] {
		out = t.take(r, b, out)
	}
	return out
}

func (t *Timeline[B]) placeOnTime(r *Rules, late []B, b B, out []Placed[B]) []Placed[B] {
	m := b.Mark()
	place := Place{At: m.Arrival}
	if !t.Proven() && !m.Still {
		place.Kind = First
	}
	if len(late) > 0 {
		out = t.layOut(r, late, new(m), false, out)
	}
	t.Flow = FlowOf(t.Flow.Fast(), false)
	return append(out, Placed[B]{b, t.advance(r, m, place)})
}

// hurried reports that a heartbeat came sooner after the one before than its stride, as those in a queue do.
func hurried(gap, stride int64) bool { return stride != unknown && 20*gap < 19*stride }

func floorTo(n, step int64) int64 { return n - (n%step+step)%step }

func abs(n int64) int64 { return max(n, -n) }
