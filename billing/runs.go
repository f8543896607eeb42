package billing

import (
	"slices"

	"github.com/meterd/meterd/billing/internal/timeline"
)

const (
	// maxRuns bounds a device's state. Past it, heartbeats are found by their fingerprints.
	maxRuns = 32
	// maxSearch bounds the windows that a run leads to for one timestamp.
	maxSearch = 1500
)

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

// addRun records billed timestamps of a clock with this rhythm. It reports false if the runs cannot lead back to them.
func (v *visit) addRun(added run, rhythm int64) bool {
	window := v.settings.window()
	// This is the longest silence that a run goes on across.
	hole := 3 * max(window, min(rhythm, timeline.PatientWindows*window), tolerance)
	for i, r := range slices.Backward(v.runs) {
		if r.sameClock(added, window) && r.distance(added) <= hole {
			v.runs[i] = r.joined(added)
			return true
		}
	}
	// Timestamps that repeat get no run: each heartbeat would have to search them all.
	if slices.ContainsFunc(v.runs, func(r run) bool { return r.covers(added.First, added.Boot) && r.covers(added.Last, added.Boot) }) {
		return false
	}
	if len(v.runs) == maxRuns && !v.dropRun(hole, added) {
		return false
	}
	v.runs = append(v.runs, added)
	return true
}

// dropRun makes room, by closing the oldest hole, or by joining timestamps that ran on while they
// were billed far apart, or by merging two runs without evidence, or else by forgetting the oldest such run.
func (v *visit) dropRun(hole int64, added run) bool {
	sameClock := func(a, b run) bool { return a.sameClock(b, v.settings.window()) }
	runsOn := func(a, b run) bool {
		joined := a.joined(b)
		return a.Boot == b.Boot && b.First > a.Last && a.distance(b) <= hole && joined.maxLag-joined.minLag <= maxSearch*v.settings.window()
	}
	for _, joins := range []func(a, b run) bool{sameClock, runsOn} {
		for i := range len(v.runs) - 1 {
			if joins(v.runs[i], v.runs[i+1]) {
				v.runs = slices.Replace(v.runs, i, i+2, v.runs[i].joined(v.runs[i+1]))
				return true
			}
		}
	}
	if v.mergePruned(added) {
		return true
	}
	i := slices.IndexFunc(v.runs, v.isPruned)
	if i >= 0 {
		v.runs = slices.Delete(v.runs, i, i+1)
	}
	return i >= 0
}

func (v *visit) isPruned(r run) bool { return v.history.Pruned(r.Last + r.maxLag) }

// mergePruned joins the two nearest runs of one boot that have no evidence. The timestamps between them then count as
// maybe billed, so it joins none across the run that is being added, where the clock is.
func (v *visit) mergePruned(added run) bool {
	first, second, least := 0, 0, idle
	for i, a := range v.runs {
		for j, b := range v.runs[:i] {
			if d := a.distance(b); d < least && a.Boot == b.Boot && a.joined(b).distance(added) > 0 && v.isPruned(a) && v.isPruned(b) {
				first, second, least = j, i, d
			}
		}
	}
	if least == idle {
		return false
	}
	a, b := v.runs[first], v.runs[second]
	merged := a.joined(b)
	// With this lag, every timestamp of the run leads to a window that is pruned, and the search stays short.
	merged.maxLag = min(a.Last+a.maxLag, b.Last+b.maxLag) - merged.Last
	merged.minLag = merged.maxLag
	v.runs[first] = merged
	v.runs = slices.Delete(v.runs, second, second+1)
	return true
}
