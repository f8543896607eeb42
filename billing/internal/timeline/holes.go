package timeline

import (
	"cmp"
	"slices"
)

// fillsHoles reports that each late heartbeat has a turn of the rhythm to itself, as those of a backlog behind live ones do.
// A clock that was set back goes over turns that are taken.
func (t *Timeline[B]) fillsHoles(late []B) bool {
	marks, rhythm := make([]Mark, len(late)), t.Rhythm()
	for i, b := range late {
		marks[i] = b.Mark()
	}
	slices.SortFunc(marks, func(a, b Mark) int {
		return cmp.Or(cmp.Compare(a.Counter, b.Counter), cmp.Compare(a.Stamp, b.Stamp))
	})
	for i, m := range marks[1:] {
		if before := marks[i]; before.Counter == m.Counter && wide(rhythm, m.Stamp-before.Stamp) {
			return false
		}
	}
	return rhythm > 0
}

// endsDropout reports that several heartbeats are missing before this one. A delay has not held through
// such a silence merely because the heartbeats at its two ends were both late.
func (t *Timeline[B]) endsDropout(r *Rules, m Mark) bool {
	silence := m.Arrival - t.LastHeard
	// Stragglers leave LastHeard as it is, so a streak of theirs is not begun again at each one.
	return t.Proven() && t.Streak.Since <= t.LastHeard && 2*silence > r.Window && silence > 3*t.Rhythm() && t.Rhythm() > 0
}
