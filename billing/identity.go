package billing

import (
	"slices"
	"time"
)

// maxRuns bounds a device's state. Past it, heartbeats are found by their fingerprints.
const maxRuns = 32

// run is a stretch of a device's own timestamps that were billed. It says which windows to search
// for a retry and, once their evidence is gone, that a heartbeat inside it may have been billed.
type run struct {
	Stamps
	// A heartbeat of the run was billed at its timestamp plus a lag in this range.
	minLag, maxLag int64
}

func (r run) covers(stamp int64, boot uint32) bool {
	return r.First <= stamp && stamp <= r.Last && (r.Boot == 0 || r.Boot == boot)
}

func (r run) joined(other run) run {
	return run{Stamps{min(r.First, other.First), max(r.Last, other.Last), r.Boot}, min(r.minLag, other.minLag), max(r.maxLag, other.maxLag)}
}

// distance is the stretch of timestamps between two runs. It is negative where they overlap.
func (r run) distance(other run) int64 { return max(r.First-other.Last, other.First-r.Last) }

// sameClock reports that no clock stepped between two runs, so that joining them keeps the search short.
func (r run) sameClock(other run, window int64) bool {
	joined := r.joined(other)
	return r.Boot == other.Boot && joined.maxLag-joined.minLag <= max(2*window, 4*tolerance)
}

// hole is the longest silence that a run goes on across.
func (v *visit) hole() int64 { return 3 * max(v.settings.window(), v.rhythm.interval, tolerance) }

// addRun records billed timestamps. It reports false if the runs cannot lead back to them.
func (v *visit) addRun(added run) bool {
	window := v.settings.window()
	for i, r := range slices.Backward(v.runs) {
		if r.sameClock(added, window) && r.distance(added) <= v.hole() {
			v.runs[i] = r.joined(added)
			return true
		}
	}
	// Timestamps that repeat get no run: each heartbeat would have to search them all.
	if slices.ContainsFunc(v.runs, func(r run) bool { return r.covers(added.First, added.Boot) && r.covers(added.Last, added.Boot) }) {
		return false
	}
	if len(v.runs) == maxRuns && !v.dropRun() {
		return false
	}
	v.runs = append(v.runs, added)
	return true
}

// dropRun makes room, by closing the oldest hole, or by joining timestamps that ran on while they
// were billed far apart, or else by forgetting the oldest run without evidence.
func (v *visit) dropRun() bool {
	sameClock := func(a, b run) bool { return a.sameClock(b, v.settings.window()) }
	runsOn := func(a, b run) bool { return a.Boot == b.Boot && b.First > a.Last && a.distance(b) <= v.hole() }
	for _, joins := range []func(a, b run) bool{sameClock, runsOn} {
		for i := range len(v.runs) - 1 {
			if joins(v.runs[i], v.runs[i+1]) {
				v.runs = slices.Replace(v.runs, i, i+2, v.runs[i].joined(v.runs[i+1]))
				return true
			}
		}
	}
	i := slices.IndexFunc(v.runs, func(r run) bool { return v.history.Pruned(r.Last + r.maxLag) })
	if i >= 0 {
		v.runs = slices.Delete(v.runs, i, i+1)
	}
	return i >= 0
}

type verdict int

const (
	fresh verdict = iota
	retry
	// maybeBilled is a heartbeat inside a run whose evidence is gone.
	maybeBilled
)

// recognise looks for an earlier copy of the heartbeat.
func (v *visit) recognise(id identity) (verdict, error) {
	if id.stamp > v.newest {
		return fresh, nil
	}
	if slices.ContainsFunc(v.held, func(b beat) bool { return b.identity == id }) {
		return retry, nil
	}
	for i := range v.open {
		if v.open[i].holds(id) {
			return retry, nil
		}
	}
	if v.indexed {
		start, found, err := v.history.Locate(id.fingerprint(v.id))
		if err != nil {
			return fresh, err
		}
		if found {
			if result, err := v.billedBetween(id, start, start); result == retry || err != nil {
				return result, err
			}
		}
	}
	result := fresh
	for _, r := range v.runs {
		if !r.covers(id.stamp, id.boot()) {
			continue
		}
		from, to := id.stamp+r.minLag-v.longestWindow+1, id.stamp+r.maxLag
		found, err := v.billedBetween(id, from, to)
		if found == retry || err != nil {
			return found, err
		}
		if found == maybeBilled || v.history.Pruned(from) {
			result = maybeBilled
		}
	}
	return result, nil
}

// billedBetween searches the entries of the windows that start between two times.
func (v *visit) billedBetween(id identity, from, to int64) (verdict, error) {
	if from > v.closedTo {
		return fresh, nil
	}
	result := fresh
	entries, err := v.history.Closed(v.id, from, to, true)
	for i := range entries {
		switch c := &entries[i]; {
		case c.Heartbeats == 0 || id.stamp < c.Stamps.First || id.stamp > c.Stamps.Last:
		case c.Evidence == nil:
			// History.Pruned goes by the gateway's clock, which a window's label may be ahead of.
			result = maybeBilled
		case c.Evidence.holds(id, c.Window):
			return retry, nil
		}
	}
	return result, err
}

// clockRepeats reports that a heartbeat inside a run is new all the same, because the device's clock
// stands still, or was set back and is going over old timestamps.
func (v *visit) clockRepeats(b *beat) bool {
	if v.last.still && b.stamp == v.last.stamp {
		return true
	}
	// Once it is known to, a backlog need not keep the pace.
	if v.repeating && b.stamp > v.last.stamp && b.delay() >= v.timing.usual-tolerance {
		return true
	}
	moved, waited := b.stamp-v.refused.stamp, b.arrival-v.refused.arrival
	if moved <= 0 || abs(moved-waited) > min(tolerance, moved/2) {
		v.refused = sighting{b.stamp, b.arrival}
		return false
	}
	// Over less than the tolerance, a burst of retries could pass for the clock's pace.
	return moved > tolerance
}

// readTimestamp settles a guess of seconds: a clock that counts milliseconds from boot
// stays so when it runs on past 10^9. A retry is read as its first copy was, whatever the guess is by now.
func (v *visit) readTimestamp(h *Heartbeat) error {
	if !h.GuessedSeconds {
		return nil
	}
	other := *h
	other.Timestamp = time.UnixMilli(h.Timestamp.Unix()).Add(time.Duration(h.Timestamp.Nanosecond() / 1000))
	if v.uptimeReaches(other.Timestamp.UnixMilli()) {
		h.Timestamp, other.Timestamp = other.Timestamp, h.Timestamp
	}
	found, err := v.recognise(identify(&other))
	if found != fresh {
		h.Timestamp = other.Timestamp
	}
	return err
}

// uptimeReaches reports that the device's clock counts from boot, and can have come as far as stamp.
func (v *visit) uptimeReaches(stamp int64) bool {
	const slack, firstDate = int64(time.Hour / time.Millisecond), 1e11
	reached := v.heard.stamp
	if v.newest < firstDate {
		reached = v.newest // The last one heard may be a straggler.
	}
	if reached >= firstDate {
		return false
	}
	if !v.settings.Untimed {
		reached += v.now - v.heard.arrival
	}
	return stamp <= reached+slack
}
