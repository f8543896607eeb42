package billing

// A device chooses its timestamps, and so could choose to have any number of entries. Each track therefore pays for the
// windows that it opens, other than the current one. Usage that it cannot pay for is billed in fewer windows, or on arrival.
// Amounts are lengths of time, in whole windows.
const (
	// refill is how many windows a track earns in each that passes. An honest device with a slow clock needs two.
	refill = 3
	// recentWindows stay open and paid for, until a timer closes any. As many fit among the other open ones, for a spread that waits its turn.
	recentWindows = maxOpen - 4
)

// windowQuota is what a track has spent on windows. The zero value has spent nothing.
type windowQuota struct {
	// repaid is when all will be earned back, as refill times a steady time.
	repaid int64
	recent windowSpan
}

// windowSpan is the windows of one lap from an instant, and before another.
type windowSpan struct{ from, to, lap int64 }

func (s windowSpan) length() int64 { return s.to - s.from }

// fullQuota is one backlog, and a little for the windows that are opened twice while it drains.
func (v *visit) fullQuota() int64 {
	return v.rules.MaxBacklog + v.rules.MaxBacklog/32 + 4*maxOpen*v.rules.Window
}

// isFree reports that usage at an instant makes no further entry.
func (v *visit) isFree(at, lap int64) bool {
	w, _ := v.locate(at, lap)
	return v.findOpen(w) != nil || w == v.currentWindow()
}

// newestOpenHolds spares a live heartbeat the divisions that locate its window.
func (v *visit) newestOpenHolds(from, to int64) bool {
	if len(v.open) == 0 {
		return false
	}
	w := &v.open[len(v.open)-1]
	return w.Lap >= 0 && w.Start+w.Lap <= from && to < w.Start+w.Lap+w.Length
}

// isRecent reports that a window is among those that a track has paid for last.
func (v *visit) isRecent(w Window) bool {
	for i := range v.tracks {
		recent := v.tracks[i].quota.recent
		if first, _ := v.locate(recent.from, recent.lap); first.Lap == w.Lap && first.Start <= w.Start && w.Start < first.Start+recent.length() {
			return true
		}
	}
	return false
}

// present returns the instant at which usage is billed on arrival.
func (v *visit) present() int64 {
	if v.settings.Time == ByDevice {
		return v.now - v.book.shift()
	}
	return v.now
}

func (v *visit) currentWindow() Window {
	w, _ := v.locate(v.present(), 0)
	return w
}

// afford pays for the windows from one instant to another, or for as many of the last as it can. It returns where those
// begin, or false if it can pay for none. A series, if given, pays first with the time that it has really lasted,
// so that a device with many counters can spread each of them.
func (v *visit) afford(t *track, s *series, from, to, lap int64) (int64, bool) {
	// No time passes in a file, however long a time it covers.
	if v.settings.Untimed || lap == 0 && v.newestOpenHolds(from, to) {
		return from, true
	}
	window, endsFree := v.rules.Window, v.isFree(to, lap)
	wanted := windowSpan{floorTo(from, window), floorTo(to, window) + window, lap}
	if endsFree {
		wanted.to -= window
	}
	if wanted.length() > 0 && v.isFree(from, lap) {
		wanted.from += window
	}
	if wanted.length() <= 0 {
		return from, true
	}

	q, earned := &t.quota, int64(0)
	if s != nil {
		s.spent = max(s.spent, v.now-s.began-v.rules.MaxBacklog)
		earned = floorTo(max(v.now-s.began-s.spent, 0), window)
	}
	q.repaid = max(q.repaid, refill*v.now)
	funds := earned + floorTo(max(v.fullQuota()-(q.repaid-refill*v.now), 0), window)
	paid, cost := q.recent.join(wanted, recentWindows*window)
	if cost > funds {
		cost = min(funds, wanted.length())
		paid = windowSpan{wanted.to - cost, wanted.to, lap}
		if from = max(from, paid.from); cost == 0 {
			return from, endsFree
		}
	}
	if s != nil {
		s.spent += min(cost, earned)
	}
	q.repaid += max(cost-earned, 0)
	paid.from = max(paid.from, wanted.to-recentWindows*window)
	paid.to = min(paid.to, paid.from+recentWindows*window)
	q.recent = paid
	return from, true
}

// join returns the span that is paid for once another is too, and what that costs. Spans that are near become one.
func (s windowSpan) join(other windowSpan, near int64) (_ windowSpan, cost int64) {
	if s.length() == 0 || s.lap != other.lap || max(s.from-other.to, other.from-s.to) >= near {
		return other, other.length()
	}
	both := windowSpan{min(s.from, other.from), max(s.to, other.to), s.lap}
	return both, both.length() - s.length()
}

// affordPlace pays for a heartbeat's own window, and reports whether it could.
func (v *visit) affordPlace(t *track, at, lap int64, reason Reason) bool {
	if reason == reasonReplayed {
		return true // The operator asked for it.
	}
	if recent := &t.quota.recent; reason == reasonOwnWindows && t.Draining && recent.lap != lap {
		// The gateway cut the backlog into pieces, and the device must not pay twice for the window at each cut.
		start := floorTo(at, v.rules.Window)
		*recent = windowSpan{start, start + v.rules.Window, lap}
	}
	_, ok := v.afford(t, nil, at, at, lap)
	return ok
}

// fitToQuota shortens a spread to what can be paid for, or else moves it to the present.
func (v *visit) fitToQuota(t *track, s *series, p *spread) {
	from, ok := v.afford(t, s, p.from, p.to, p.lap)
	if !ok {
		from, p.to, p.lap = v.present(), v.present(), 0
	}
	if !ok || from != p.from {
		p.flags |= FlagEstimated
	}
	p.from = from
}
