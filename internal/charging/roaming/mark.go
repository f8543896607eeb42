package roaming

import (
	"cmp"
	"math"
	"slices"

	"github.com/meterd/meterd/billing"
)

// Stretch is the windows that start from From, and before To.
type Stretch struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Holds reports whether a window that starts then is in the stretch.
func (s Stretch) Holds(start int64) bool { return s.From <= start && start < s.To }

// Overlaps reports whether two stretches have a window in common.
func (s Stretch) Overlaps(other Stretch) bool { return s.From < other.To && other.From < s.To }

func (s Stretch) join(other Stretch) Stretch {
	return Stretch{min(s.From, other.From), max(s.To, other.To)}
}

func (s Stretch) padded(by int64) Stretch { return Stretch{s.From - by, s.To + by} }

func windowOf(e *billing.Entry) Stretch { return Stretch{e.Window.Start, e.Window.Start + 1} }

// Mark is some windows of a device that need a [Look], since their new entries may have to do with another gateway's.
type Mark struct {
	Device  string  `json:"device"`
	Changed Stretch `json:"changed"`
}

// MarkFor returns the mark of an entry's window.
func MarkFor(e *billing.Entry) Mark { return Mark{e.Device, windowOf(e)} }

// Join sorts marks by device and time, and joins those that are near each other.
// It makes none longer than two hours, so that evidence is asked for only near a move.
func Join(marks []Mark) (joined []Mark) {
	slices.SortFunc(marks, func(a, b Mark) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Changed.From, b.Changed.From))
	})
	for _, m := range marks {
		if last := len(joined) - 1; last >= 0 && joined[last].Device == m.Device && joined[last].Changed.padded(30*oneMinute).Overlaps(m.Changed) {
			if both := joined[last].Changed.join(m.Changed); both.To-both.From <= 2*oneHour {
				joined[last].Changed = both
				continue
			}
		}
		joined = append(joined, m)
	}
	return joined
}

// Trail is what a device's last [Look] leaves for its next entries, so that they cost no search of its history.
// The zero value knows nothing.
type Trail struct {
	// Gateway is the one that the device stays at. It is empty while the device is on the move.
	Gateway string
	// From is the earliest window start that bears on later ones, and Stamp the device's time when it came to stay.
	From, Stamp int64
}

// FirstTrail is that of a device which only one gateway has ever billed.
func FirstTrail(gateway string) Trail { return Trail{gateway, math.MinInt64, math.MinInt64} }

// Follow returns the trail after a gateway's new entry. The entry needs a mark unless it goes on, in order, where the device stays.
func (t Trail) Follow(e *billing.Entry) (_ Trail, needsMark bool) {
	switch {
	case !isUsage(e), e.ID.Gateway == t.Gateway && e.Window.Start >= t.From && (e.Heartbeats == 0 || e.Stamps.First > t.Stamp):
		return t, false
	case t.Gateway == "":
		return t, true
	}
	return Trail{}, true
}
