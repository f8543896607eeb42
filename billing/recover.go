package billing

import (
	"slices"

	"github.com/meterd/meterd/billing/internal/counter"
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
	v.recovered.include(e.Window)
	if len(v.tracks) == 0 {
		v.trackFor(v.settings.soleSource()) // It keeps the place of the last entry for the first source that is heard.
	}
	var rhythm int64
	var still bool
	for i := range v.tracks {
		t := &v.tracks[i]
		v.recoverTrack(t, e)
		t.markRecorded()
		rhythm, still = max(rhythm, t.Rhythm()), still || t.still
	}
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
	for i := range t.spreads {
		v.skipShare(&t.spreads[i], w)
	}
	t.Laps = max(t.Laps, -w.Lap)
	if e.Heartbeats == 0 {
		// A share belongs to another source, if there is one, rather than to deltas that are usually whole.
		if len(t.spreads) == 0 && (t.source().spreads() || v.spreadsDeltas(t) && (len(v.tracks) == 1 || v.isLong(t.Rhythm()))) {
			t.Waiting, t.replay = nil, replay{} // The entry is a share of one of them, and does not say which.
		}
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

// skipShare passes over a window, if that is the next to which the spread gives anything.
func (v *visit) skipShare(p *spread, billed Window) {
	for rest, more := *p, true; more; {
		var w Window
		var share counter.Bytes
		w, share, more = v.takeShare(&rest)
		if w == billed {
			*p = rest
		}
		if w.Start >= billed.Start || share != (counter.Bytes{}) {
			return
		}
	}
}

// period is the time from one window's start to another's end. The zero period has no window.
type period struct{ from, to int64 }

func (p *period) include(w Window) {
	if *p == (period{}) {
		*p = period{w.Start, w.Start}
	}
	p.from, p.to = min(p.from, w.Start), max(p.to, w.Start+w.Length)
}

// maybeRecovered returns the bytes in a window that a lost gateway may have billed for some spread usage. Only the entry of a
// heartbeat's own window names it, so if that entry was lost, it is accepted again. It may then be a counter's new baseline.
func (v *visit) maybeRecovered(t *track, p *spread, w Window) (bytes counter.Bytes) {
	if w.Start < v.recovered.from || w.Start >= v.recovered.to || v.err != nil {
		return bytes
	}
	var entries []Closed
	entries, v.err = v.past().Closed(v.id, w.Start, w.Start, true)
	// The window of a whole delta does not wait for the next, whose share is then an entry without heartbeats.
	waited := p.cumulative || t.source().Spread || v.isLong(t.Rhythm())
	for i := range entries {
		if c := &entries[i]; c.Window == w && c.Evidence == nil && (c.Heartbeats == 0 || waited) {
			bytes = sum(bytes, counter.Bytes{Up: c.Up, Down: c.Down})
		}
	}
	return bytes
}
