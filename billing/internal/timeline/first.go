package timeline

import "slices"

// This file has what a device's first backlog needs, when nothing is known of its clock yet.

// leastPile is how many heartbeats with one timestamp are a backlog, rather than a few that were made together.
const leastPile = 6

// piled reports that those which wait are a backlog on a clock that stands, and whose rhythm is not known.
func (t *Timeline[B]) piled() bool {
	return t.Strides[0] == 0 && len(t.Waiting) >= leastPile && t.Waiting[0].Mark().Stamp == t.newest().Stamp && t.rounds() >= leastPile
}

// awaitsRhythm reports that a pile has yet to be followed by the two lone heartbeats that show its rhythm.
func (t *Timeline[B]) awaitsRhythm() bool {
	if !t.piled() {
		return false
	}
	before := t.streakStart() - 1
	earlier := before - t.roundLength()
	return earlier < 0 || t.Waiting[before].Mark().Arrival-t.Waiting[earlier].Mark().Arrival <= Tolerance
}

// standStill marks a new clock's heartbeats as still if the live one, which is last, shows that they were.
// It returns the time between the live one and the one before, or 0.
func (t *Timeline[B]) standStill(marks []Mark) (rhythm int64) {
	live := marks[len(marks)-1]
	if t.Strides[0] != 0 || !live.Still || len(marks) <= leastPile {
		return 0
	}
	for i, m := range marks[:len(marks)-1] {
		if m.Stamp == live.Stamp && m.Counter == live.Counter {
			marks[i].Still, rhythm = true, live.Arrival-m.Arrival
		}
	}
	return rhythm
}

// outlastsStart reports that a backlog which was given extra time is still draining, and no fast clock has shown.
func (t *Timeline[B]) outlastsStart() bool { return t.Flow == Draining && t.Laps > 0 }

// patience returns how long the waiting heartbeats wait in all. The rest of a backlog that outlasts its start looks
// like a fast clock until it ends, so it waits longer if its timestamps will reach the gateway's time by then.
func (t *Timeline[B]) patience(r *Rules) int64 {
	if t.outlastsStart() {
		first, last, longest := t.Waiting[0].Mark(), t.newest(), LongestWindows*r.Window
		gained, taken := float64(first.delay()-last.delay()), float64(last.Arrival-first.Arrival)
		if last.delay() >= -r.Window && gained > 0 && float64(first.delay())*taken <= gained*float64(longest) {
			return longest
		}
	}
	return PatientWindows * r.Window
}

// caughtUp reports that a row ran without a step up to the gateway's own time, and is live from there.
// A fast clock would have gone on past it.
func (w *row) caughtUp(r *Rules, live *Mark) bool {
	return live != nil && abs(live.delay()) <= r.Window && slices.Max(w.strides) <= w.typical+r.Window
}
