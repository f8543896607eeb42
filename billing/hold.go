package billing

import (
	"maps"
	"time"

	"github.com/meterd/meterd/billing/internal/timeline"
)

const (
	// A device may hold back what is over holdWindows old for holdWindows. It may again after as long a pause.
	holdWindows = 4 * timeline.PatientWindows
	// A backlog that catches up catchUp times faster than time passes goes on holding.
	catchUp = 10
	// maxDoubt bounds the interval of a slow counter for which its doubtful reading holds longer.
	maxDoubt = int64(day / time.Millisecond)
)

// hold is how a device keeps a period from being complete, while it has usage that may still be billed in it.
type hold struct {
	// start is that of the earliest window that may get the usage. It counts only while active is set.
	start  int64
	active bool
	// The device has held old windows for as long as from since to seen, which is when it last did. At first the oldest was from.
	since, seen, from int64
	// old says that it still was at its last visit.
	old bool
}

// holds counts the devices whose holds have each start.
type holds map[int64]int64

func (h *holds) add(start, devices int64) {
	if *h == nil {
		*h = holds{}
	}
	if (*h)[start] += devices; (*h)[start] == 0 {
		delete(*h, start)
	}
}

func (h *holds) addAll(other holds) {
	for start, devices := range other {
		h.add(start, devices)
	}
}

// UnbilledSince returns the start of the earliest window that may still get usage which the meter has taken in,
// other than the current window's own. It returns the zero time if there is none.
func (m *Meter) UnbilledSince(now time.Time) (since time.Time) {
	if m.book == nil {
		return since
	}
	all := maps.Clone(m.tally.Holds)
	for _, subtask := range m.subtasks {
		all.addAll(subtask.holds)
	}
	// A device that an earlier release stored has no hold until its next visit.
	if s := &m.book.Settings; m.tally.Counts.Held > m.tally.HeldWithHolds && now.UnixMilli() < m.book.Started+holdWindows*s.window() {
		all.add(m.book.windowAt(m.book.Started-s.maxBacklog()).Start, 1)
	}
	for start := range all {
		if at := time.UnixMilli(start).UTC(); since.IsZero() || at.Before(since) {
			since = at
		}
	}
	return since
}

// updateHold brings the device's hold up to date, and returns when to do so again if nothing else happens.
func (v *visit) updateHold() (review int64) {
	start, patience := v.earliestUnbilled()
	// A spread that is paid for will end, however long a crowd makes it take. One that waits for quota holds no longer than other usage.
	paid := idle
	for i := range v.tracks {
		t := &v.tracks[i]
		queued, _ := t.covered(0, 0, 0)
		earliest := &paid
		if queued > v.quotaLeft(t) {
			earliest = &start
		}
		for j := range t.spreads {
			*earliest = min(*earliest, v.windowStart(t.spreads[j].next, t.spreads[j].lap))
		}
	}
	start, review = v.limitHold(start, patience)
	start = min(start, paid)
	h := &v.hold
	if active := start != idle; active != h.active || active && start != h.start {
		if h.active {
			v.holds.add(h.start, -1)
		}
		if h.start, h.active = 0, active; active {
			h.start = start
			v.holds.add(start, 1)
		}
	}
	return review
}

// limitHold returns the start, or idle if the device has held old windows for too long, and when that may change.
func (v *visit) limitHold(start, patience int64) (_, review int64) {
	h, limit := &v.hold, holdWindows*v.rules.Window
	if h.old {
		h.seen, h.old = v.now, false
	}
	if start == idle {
		return idle, idle
	}
	if age := v.now - v.book.shift() - start; age < limit {
		return start, v.now + limit - age
	}
	pause := v.now - h.seen
	h.since += pause // Only the time that it holds counts.
	if pause > limit || h.since < v.rules.Started || start-h.from > catchUp*max(v.now-h.since, limit) {
		h.since, h.from = v.now, start
	}
	h.seen, h.old = v.now, true
	if end := h.since + limit + patience; v.now < end {
		return start, end
	}
	return idle, idle
}

// earliestUnbilled returns the start of the earliest window that may get usage which is open, waits or is doubtful,
// or else idle. The patience is how much longer than usual an honest device may take to settle it.
func (v *visit) earliestUnbilled() (start, patience int64) {
	start = idle
	for i := range v.open {
		if w := &v.open[i]; w.Start+w.Length <= v.now-v.book.shift() {
			start = min(start, w.Start)
		}
	}
	for i := range v.tracks {
		t := &v.tracks[i]
		if t.held() == 0 {
			continue
		}
		waits, deltas := len(t.Waiting) > 0, v.spreadsDeltas(t)
		reach := func(from, to, lap int64) {
			start = min(start, v.windowStart(max(from, to-v.rules.MaxBacklog), lap))
		}
		if beats := t.replay.beats; len(beats) > 0 {
			reach(never, beats[0].arrival, 0)
		}
		var first int64
		if waits {
			first = t.Earliest(&v.rules)
			reach(first, first, 0)
			if deltas || t.source().Cumulative {
				reach(first-v.firstCover(t), first, 0)
			}
		}
		for j := range t.series {
			s := &t.series[j]
			if waits {
				reach(s.Base.At, first, s.Base.Lap)
			}
			if f := s.first; waits && f != nil {
				reach(f.at-min(abs(v.now-f.at)+t.Length, f.room), f.at, f.lap)
			}
			switch {
			case s.Odd != nil && deltas:
				reach(s.Odd.At-max(t.Length, timeline.PatientWindows*v.rules.Window), s.Odd.At, s.Odd.Lap)
			case s.Odd != nil:
				reach(min(s.Base.At, s.Odd.At-t.Rhythm(), s.Odd.At-v.unseen(s.Base, s.Odd.Reading)), s.Odd.At, s.Odd.Lap)
				patience = max(patience, timeline.SilentWindows*min(t.Rhythm(), s.Odd.Tag.arrival-s.began, maxDoubt))
			}
		}
	}
	return start, patience
}

// firstCover returns how much time before its own place the usage of the earliest heartbeat that waits may be spread over.
// A boot's first delta covers as much as passes until the second. Usage that begins extra time or is squeezed covers a rhythm,
// which those that wait may set.
func (v *visit) firstCover(t *track) int64 {
	cover := t.Rhythm()
	if t.Begun() {
		cover = max(cover, min(t.Length, (timeline.LongestWindows+timeline.PatientWindows)*v.rules.Window, t.Waiting[0].stamp-t.Last.Stamp))
	}
	if n := len(t.Waiting); n > 1 {
		cover = max(cover, t.Length/int64(n-1), min(abs(t.Waiting[1].stamp-t.Waiting[0].stamp), t.Length))
	}
	if !t.source().spreads() && !v.isLong(cover) {
		return 0
	}
	return cover
}

func (v *visit) windowStart(at, lap int64) int64 {
	w, _ := v.locate(at, lap)
	return w.Start
}
