package billing

import (
	"cmp"
	"slices"

	"github.com/meterd/meterd/internal/counter"
)

// maxFalseWindows bounds the work of one leap back. What a longer false line billed comes off later rises.
const maxFalseWindows = 1440

// falseLine is the time from a counter's false fall to its leap back, on the clock that labels the windows.
type falseLine struct {
	from, to int64
	// truth is set if the line was of late readings, which tell nothing of when the bytes since the fall were used.
	// It gathers those bytes, to be spread evenly over that time.
	truth *spread
}

// noteLeapBack remembers, until the visit ends, if a reading undid a fall. It is given the base before that reading,
// the usage that the reading made known, and whether it left the counter further ahead.
func (v *visit) noteLeapBack(s *series, fall *counter.Fall, before counter.Reading, r *reading, all []used, ahead bool) {
	if s.falseLine != nil && s.falseLine.truth != nil {
		return // What is left ahead comes off that line's bytes too.
	}
	line := falseLine{from: v.label(fall.At, fall.Lap), to: v.label(r.At, r.Lap)}
	resumed := s.Base
	if len(all) > 0 {
		resumed = all[len(all)-1].From
	}
	if length := before.At - fall.At; before.Stamp < fall.Stamp && resumed.Stamp == fall.Stamp && resumed.At == fall.At &&
		fall.Lap == 0 && before.Lap == 0 && 0 < length && length <= maxFalseWindows*v.rules.Window {
		line.truth = &spread{beat: r.Tag.beat, from: fall.At, to: before.At, flags: FlagEstimated}
	} else if !ahead {
		return
	}
	s.falseLine, v.leaptBack = &line, true
}

// gather adds to the line's truth the usage that comes with the leap back, and reports that it has.
// A backlog of the true line's readings would otherwise be crowded into what time the late ones left it.
func (line *falseLine) gather(u *used) bool {
	if line == nil || line.truth == nil || u.Kind != counter.Ordinary || u.InDoubt > 0 || u.To.Lap != 0 ||
		u.From.At > line.truth.to || u.To.OnTime && u.From.At != line.truth.from {
		return false
	}
	p := line.truth
	p.beat, p.total, p.to = u.To.Tag.beat, sum(p.total, u.Bytes), max(p.to, u.To.At)
	return true
}

// withdrawFalseLines takes back what counters billed twice before they leapt back.
// It comes last in a visit, so that a backlog of the true line's readings has first made up for what it can.
func (v *visit) withdrawFalseLines() {
	for i := range v.tracks {
		t := &v.tracks[i]
		for j := range t.series {
			if s := &t.series[j]; s.falseLine != nil {
				v.withdrawLine(t, s, *s.falseLine)
				s.falseLine = nil
			}
		}
	}
}

// withdrawLine withdraws what a counter is ahead by, the latest bytes first. Those whose evidence is gone stay ahead.
// A line of late readings is withdrawn whole, and what the counter owes of it is spread again.
func (v *visit) withdrawLine(t *track, s *series, line falseLine) {
	if s.Ahead == (counter.Bytes{}) && line.truth == nil {
		return
	}
	line.from = max(line.from, line.to-maxFalseWindows*v.rules.Window)
	var owed counter.Bytes
	for _, x := range slices.Backward(v.sharesIn(line)) {
		if x.from().counter != s.name || x.source != t.source().Name {
			continue
		}
		if line.truth == nil {
			x.share = least(x.share, s.Ahead)
		}
		taken := v.withdrawShare(t, x.identity, x.arrived, x.window, x.share)
		owed, s.Ahead = sum(owed, less(taken, s.Ahead)), less(s.Ahead, taken)
	}
	if p := line.truth; p != nil {
		p.total, s.Ahead = less(sum(p.total, owed), s.Ahead), less(s.Ahead, p.total)
		v.fitToQueue(t, p)
		p.next, p.until = p.from, p.to
		v.spread(t, *p)
	}
}

// windowShare is an observation with the window that it is in.
type windowShare struct {
	storedObservation
	window Window
}

// sharesIn returns the shares of the readings that were placed on a false line, billed or open, the earliest window first.
func (v *visit) sharesIn(line falseLine) (shares []windowShare) {
	collect := func(w Window, evidence Evidence) {
		for x := range evidence.observations(w) {
			if x.reason != reasonWithdrawn && x.share != (counter.Bytes{}) && line.from < x.placed && x.placed <= line.to {
				shares = append(shares, windowShare{x, w})
			}
		}
	}
	var entries []Closed
	if v.err == nil {
		entries, v.err = v.past().Closed(v.id, line.from-v.rules.Window, line.to, true)
	}
	for i := range entries {
		collect(entries[i].Window, entries[i].Evidence)
	}
	for i := range v.open {
		collect(v.open[i].Window, v.open[i].evidence)
	}
	slices.SortStableFunc(shares, func(a, b windowShare) int {
		return cmp.Or(cmp.Compare(a.window.Start, b.window.Start), cmp.Compare(a.window.Lap, b.window.Lap))
	})
	return shares
}
