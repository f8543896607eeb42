package billing

import (
	"cmp"
	"slices"

	"github.com/meterd/meterd/billing/internal/counter"
)

// maxFalseWindows bounds the work of one leap back. What a longer false line billed comes off later rises.
const maxFalseWindows = 1440

// falseLine is the time from a counter's false fall to its leap back, on the clock that labels the windows.
type falseLine struct{ from, to int64 }

// noteLeapBack remembers, until the visit ends, that a reading undid a fall.
func (v *visit) noteLeapBack(s *series, fall *counter.Fall, r counter.Reading) {
	s.falseLine, v.leaptBack = &falseLine{v.label(fall.At, fall.Lap), v.label(r.At, r.Lap)}, true
}

// withdrawFalseLines takes back what counters billed twice before they leapt back.
// It comes last in a visit, so that a backlog of the true line's readings has first made up for what it can.
func (v *visit) withdrawFalseLines() {
	for i := range v.tracks {
		t := &v.tracks[i]
		for j := range t.series {
			if s := &t.series[j]; s.falseLine != nil {
				v.withdrawAhead(t, s, *s.falseLine)
				s.falseLine = nil
			}
		}
	}
}

// withdrawAhead withdraws what a counter is ahead by, the latest bytes first. Those whose evidence is gone stay ahead.
func (v *visit) withdrawAhead(t *track, s *series, line falseLine) {
	if s.Ahead == (counter.Bytes{}) {
		return
	}
	line.from = max(line.from, line.to-maxFalseWindows*v.rules.Window)
	for _, x := range slices.Backward(v.sharesIn(line)) {
		if x.from().counter == s.name && x.source == t.source().Name {
			s.Ahead = less(s.Ahead, v.withdrawShare(t, x.identity, x.arrived, x.window, least(x.share, s.Ahead)))
		}
	}
}

// windowShare is an exhibit with the window that it is in.
type windowShare struct {
	exhibit
	window Window
}

// sharesIn returns the shares of the readings that were placed on a false line, billed or open, the earliest window first.
func (v *visit) sharesIn(line falseLine) (shares []windowShare) {
	collect := func(w Window, evidence Evidence) {
		for x := range evidence.exhibits(w) {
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
