package timeline

import "slices"

// latest returns the newest heartbeat that was no straggler.
func (t *Timeline[B]) latest() Point {
	if len(t.Waiting) > 0 {
		return t.newest().point()
	}
	return t.Last
}

// succeeds reports that a counter's reading is the next by its clock after one that was no straggler.
// It is then no straggler either, even in a gap: the clock was set back, and has run into that gap.
// The heartbeat at a gap's start proves no such thing, since true stragglers follow on from it too.
func (p *Past) succeeds(before Point, m Mark) bool {
	stride := m.Stamp - before.Stamp
	return len(p.Gaps) > 0 && m.Total > 0 && m.Boot == before.Boot && stride >= 0 && !wide(stride, p.Rhythm()) &&
		!slices.ContainsFunc(p.Gaps, func(g Gap) bool { return g.From == before.Stamp })
}
