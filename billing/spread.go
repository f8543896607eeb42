package billing

import "math/bits"

// stretch is the time that some usage is spread over.
type stretch struct {
	end    spot
	length int64
}

func (u usage) perSecond(length int64) uint64 { return fraction(u.total(), 1000, max(length, 1000)) }

// stretchBetween returns the time from one reading of a counter to the next, and notes the counter's pace in it.
func (v *visit) stretchBetween(c *counter, from, to *reading, used usage) stretch {
	s, byClock := stretch{to.spot, to.spot.at - from.spot.at}, to.stamp-from.stamp
	if byClock <= 0 || byClock > v.settings.maxBacklog() {
		byClock = v.rhythm.interval
	}
	if byClock = max(byClock, c.passed*v.rhythm.interval); from.spot.lap != to.spot.lap || from.spot.labelled != to.spot.labelled || s.length < -tolerance {
		// The two places cannot be compared, so only one interval is sure to be free.
		if s.length = byClock; v.settings.Time == ByProcessing {
			s.length = min(byClock, max(v.rhythm.interval, tolerance))
		}
	}
	// No time is missing between two live readings, whatever the device's clock says, if the usage is at most one interval's too much.
	ordinary := from.spot.reason == reasonLive && to.spot.reason == reasonLive && c.passed == 0 &&
		used.perSecond(s.length+v.rhythm.interval) <= c.perSecond
	c.perSecond = used.perSecond(max(s.length, byClock))
	switch {
	case v.settings.Time == ByProcessing && !ordinary && byClock > s.length+max(tolerance, 2*v.rhythm.interval):
		// More time passed than the gateway's clock shows.
		own := detour{laps: v.timing.detour.laps}
		_, label := v.locate(to.spot)
		own.open(label)
		v.timing.detour.laps = own.laps
		s = stretch{spot{own.at, true, own.lap, reasonOwnWindows}, byClock}
	case to.stamp > from.stamp && !v.skipsAny(from, to):
		// No reading is missing. A gateway's clock that jumped by days must not make an entry for each window.
		s.length = min(s.length, byClock+patientWindows*v.settings.window())
	}
	s.length = min(max(s.length, 0), v.settings.maxBacklog())
	return s
}

// spreadDelta spreads a delta over the time since the one before, and returns its own window's share.
func (v *visit) spreadDelta(c *counter, r *reading) usage {
	from, used := c.last, r.value()
	if r.spot.at >= from.spot.at || r.spot.lap != from.spot.lap {
		if c.last = *r; v.skipsAny(&from, r) && !from.spot.labelled && !r.spot.labelled {
			c.hole = hole{from: from.stamp, to: r.stamp, at: r.spot.at, high: used}
		}
		return v.spread(used, v.stretchBetween(c, &from, r, used), r, false)
	}
	interval := v.rhythm.interval
	if h := &c.hole; h.spans(r) && !r.spot.labelled {
		// The delta that overtook this one was spread over its time too. This one pays that back, in the other's time.
		part, whole := min(interval, h.to-h.from), h.to-h.from
		owed := usage{min(used.up, fraction(h.high.up, part, whole)), min(used.down, fraction(h.high.down, part, whole))}
		v.spread(owed, stretch{spot{at: h.at, reason: r.spot.reason}, interval}, r, true)
		used = usage{used.up - owed.up, used.down - owed.down}
	}
	return v.spread(used, stretch{r.spot, interval}, r, false)
}

// spread shares a reading's usage among the windows of a stretch, by time, to the byte. It returns the
// share of the reading's own window for the caller to record, unless told to record that too.
func (v *visit) spread(used usage, over stretch, to *reading, recordAll bool) (home usage) {
	end, span := over.end, over.length
	homeWindow, _ := v.locate(to.spot)
	var given usage
	for at := end.at - span; given != used; {
		part := spot{at, end.labelled, end.lap, reasonSpread}
		window, label := v.locate(part)
		at = min(at+window.Start+window.Length-label, end.at)
		sofar := usage{fraction(used.up, span-(end.at-at), span), fraction(used.down, span-(end.at-at), span)}
		share := usage{sofar.up - given.up, sofar.down - given.down}
		if given = sofar; window == homeWindow && !recordAll {
			home = share
		} else if share != (usage{}) {
			v.enter(&to.beat, part, share, false).flags |= reasons[end.reason].flags
		}
	}
	return home
}

// fraction returns n*part/whole, rounded down, for part up to whole.
func fraction(n uint64, part, whole int64) uint64 {
	if part == whole {
		return n
	}
	hi, lo := bits.Mul64(n, uint64(part))
	quotient, _ := bits.Div64(hi, lo, uint64(whole))
	return quotient
}

// awaitedUntil returns how long a window must wait for each counter's first reading past its end.
func (v *visit) awaitedUntil(w Window) (until int64) {
	for i := range v.counters {
		last := &v.counters[i].last
		if lastWindow, label := v.locate(last.spot); lastWindow.Lap == w.Lap && label < w.Start+w.Length {
			until = max(until, last.arrival+silentWindows*w.Length)
		}
	}
	return until
}
