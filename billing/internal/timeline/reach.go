package timeline

// Earliest returns how far back the heartbeats that wait may be placed. There must be some.
func (t *Timeline[B]) Earliest(r *Rules) int64 {
	first := t.Waiting[0].Mark().Arrival
	at := first - t.Length
	switch {
	case t.piled():
		// The clock stands, and its rhythm may be as long as they wait for the next.
		at = first - int64(len(t.Waiting))*SilentWindows*r.Window
	case t.Begun() && (t.JustStarted(r, first) || t.Skipped > 0 || t.outlastsStart()):
		at = min(t.Last.At, at-r.Window) // They may get extra time.
	case t.Begun():
		at = min(t.Last.At, first)
	}
	for _, g := range t.Gaps {
		if g.Sought {
			at = min(at, g.Start)
		}
	}
	return max(at, first-r.MaxBacklog)
}

// Measure works out Length afresh, for a timeline that was stored without it.
func (t *Timeline[B]) Measure(r *Rules) {
	for i := range t.Waiting {
		t.lengthen(r, i)
	}
}

// lengthen adds the i-th waiting heartbeat to Length. A stride backwards counts too, since the row may be sorted.
func (t *Timeline[B]) lengthen(r *Rules, i int) {
	m, before := t.Waiting[i].Mark(), t.Last
	if i > 0 {
		before = t.Waiting[i-1].Mark().point()
	} else if t.Length = 0; !t.Begun() {
		return
	}
	stride := abs(m.Stamp - before.Stamp)
	if m.Still || m.Boot != before.Boot || stride > r.MaxBacklog {
		stride = max(m.Arrival-before.Arrival, t.Rhythm(), t.Length/int64(max(i-1, 1)))
	}
	t.Length = min(t.Length+stride, r.MaxBacklog)
}
