package billing

import (
	"slices"

	"github.com/meterd/meterd/internal/counter"
)

// recover takes in an entry that a lost gateway billed after the snapshot that this one started from.
func (v *visit) recover(e *Entry) {
	if e.Flags&FlagCredit != 0 {
		return
	}
	v.meet()
	v.recalled.forget(v.id)
	// What the snapshot had open in this window went into the entry.
	v.open, v.openChanged = slices.DeleteFunc(v.open, func(w openWindow) bool { return w.Window == e.Window }), true
	v.closedTo, v.longestWindow = max(v.closedTo, e.Window.Start), max(v.longestWindow, e.Window.Length)
	if len(v.tracks) == 0 {
		v.trackFor(v.settings.soleSource()) // It keeps the place of the last entry for the first source that is heard.
	}
	var rhythm int64
	var still bool
	unexplained := counter.Bytes{Up: e.Up, Down: e.Down}
	for i := range v.tracks {
		t := &v.tracks[i]
		for j := range t.spreads {
			unexplained = less(unexplained, v.skipShare(&t.spreads[j], e.Window))
		}
		v.recoverTrack(t, e)
		t.markRecorded()
		rhythm, still = max(rhythm, t.Rhythm()), still || t.still
	}
	v.noteUnnamed(e, unexplained)
	if e.Heartbeats == 0 {
		return
	}
	s := e.Stamps
	v.newest = max(v.newest, s.Last)
	if s.First == s.Last && e.Heartbeats > 1 && still {
		return // A clock that stands still leaves no run.
	}
	stretches := []Stamps{s}
	if reach := e.Window.Length + 2*tolerance; v.settings.Time != ByArrival && e.Flags&FlagFastClock == 0 && s.Last-s.First > 2*reach {
		// The clock stepped within the window. What lies between its two ends was never billed.
		stretches = []Stamps{{s.First, s.First + reach, s.Boot}, {s.Last - reach, s.Last, s.Boot}}
	}
	for _, stretch := range stretches {
		// A window that was billed on arrival may hold a whole backlog, and so more of the device's time than its length.
		lag, excess := e.Window.Start-stretch.First, stretch.Last-stretch.First-e.Window.Length+1
		if excess < 0 || excess > v.rules.MaxBacklog { // No backlog is so long: the clock stepped.
			excess = 0
		}
		v.addRun(run{stretch, lag - excess, lag}, rhythm)
	}
}

// recoverTrack drops what the entry may have billed. An entry does not name its sources, so each track does.
func (v *visit) recoverTrack(t *track, e *Entry) {
	w, s := e.Window, e.Stamps
	t.series = nil // The counters have moved on.
	t.Laps = max(t.Laps, -w.Lap)
	if e.Heartbeats == 0 {
		return
	}
	billed := func(b beat) bool { return s.First <= b.stamp && b.stamp <= s.Last }
	t.Waiting, t.replay.beats = slices.DeleteFunc(t.Waiting, billed), slices.DeleteFunc(t.replay.beats, billed)
	// Otherwise a backlog could be laid over the windows that were billed since the snapshot.
	at := w.Start + w.Lap + min(s.Last-s.First, w.Length-1)
	if usual := s.Last + t.Usual.Millis; t.Usual.Known && at < usual && usual < w.Start+w.Lap+w.Length {
		at = usual
	}
	if w.Lap >= 0 && v.settings.Time == ByProcessing && at > t.Last.At {
		t.Last.At, t.Last.Arrival, t.Last.Stamp = at, at, s.Last
		t.Begin()
	}
}

// skipShare passes over a window, if that is the next to which the spread gives anything. It returns that share.
func (v *visit) skipShare(p *spread, billed Window) counter.Bytes {
	for rest, more := *p, true; more; {
		var w Window
		var share counter.Bytes
		if w, share, more = v.takeShare(&rest); w == billed {
			*p = rest
			return share
		}
		if w.Start >= billed.Start || share != (counter.Bytes{}) {
			break
		}
	}
	return counter.Bytes{}
}
