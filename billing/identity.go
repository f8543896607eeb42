package billing

import "slices"

type verdict int

const (
	fresh verdict = iota
	// maybeBilled is a heartbeat inside a run whose evidence is gone.
	maybeBilled
	retry
)

// recognise looks for an earlier copy of the heartbeat. A failure to read the history fails the visit.
func (v *visit) recognise(id identity) verdict {
	if id.stamp > v.newest && !id.hasEvent() || v.err != nil {
		return fresh
	}
	if v.isUnbilled(id) {
		return retry
	}
	if v.indexed {
		start, found, err := v.past().Locate(id.fingerprint(v.id))
		v.err = err
		if found && v.billedBetween(id, start, start) == retry {
			return retry
		}
	}
	result := fresh
	for _, r := range v.runs {
		if result == retry || !r.covers(id.stamp, id.boot()) {
			continue
		}
		from, to := id.stamp+r.minLag-v.longestWindow+1, id.stamp+r.maxLag
		result = max(result, v.billedBetween(id, from, to))
		if v.history.Pruned(from) {
			result = max(result, maybeBilled)
		}
	}
	return result
}

// predatesDevice reports that a timestamp is older than all that is remembered of the device.
func (v *visit) predatesDevice(stamp int64) bool {
	return stamp < v.newest && !slices.ContainsFunc(v.runs, func(r run) bool { return r.First <= stamp })
}

// clockRepeats reports that a heartbeat inside a run is new all the same, because the device's clock
// stands still, or was set back and is going over old timestamps.
func (t *track) clockRepeats(b *beat) bool {
	if t.still && b.stamp == t.latest.stamp {
		return true
	}
	// Once the clock is known to repeat, a backlog need not keep its pace.
	if t.repeating && b.boot() == t.latestBoot() && b.stamp > t.latest.stamp && b.arrival-b.stamp >= t.Usual.Millis-tolerance {
		return true
	}
	if t.refused != nil {
		moved, waited := b.stamp-t.refused.stamp, b.arrival-t.refused.arrival
		if moved > 0 && abs(moved-waited) <= min(tolerance, moved/2) {
			// Over less than the tolerance, a burst of retries could pass for the clock's pace.
			return moved > tolerance
		}
	}
	t.refused = &sighting{b.stamp, b.arrival}
	return false
}

// latestBoot is the boot of the heartbeat that the track accepted last.
func (t *track) latestBoot() uint32 {
	if len(t.Waiting) > 0 {
		return t.Waiting[len(t.Waiting)-1].boot()
	}
	return t.Last.Boot
}

// idles reports that a counter with no clock has read the same again, some time later. Taken for a retry,
// that would have the next rise spread over all the time that the device was idle.
func (v *visit) idles(t *track, b *beat) bool {
	unchanged := func(s series) bool {
		return s.name == b.from().counter && s.Base.Bytes == b.bytes() && v.now-s.Base.At > tolerance
	}
	return b.cumulative && b.seq == 0 && !b.hasEvent() && slices.ContainsFunc(t.series, unchanged)
}
