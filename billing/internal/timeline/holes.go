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
