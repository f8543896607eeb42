package billing

import (
	"slices"

	"github.com/meterd/meterd/internal/counter"
)

const (
	// maxOpen bounds a device's open windows. Past it, those of a backlog close without waiting.
	maxOpen = 16
	// maxEvidence bounds one entry's evidence. Past it, the window is billed so far, and adjusted later.
	maxEvidence = 1 << 20
	// checkpointAfter entries, a checkpoint is asked for, so that a backlog's do not pile up in memory.
	checkpointAfter = 5000
)

// openWindow is usage that is placed but not billed yet.
type openWindow struct {
	Window
	counter.Bytes
	heartbeats uint64
	flags      Flags
	stamps     Stamps
	due        int64
	evidence   Evidence
}

// locate returns the window that holds an instant of a lap, and the time that is left of it.
// An instant is a steady time or, where devices' clocks choose the window, a time on the gateway's clock.
func (v *visit) locate(at, lap int64) (w Window, left int64) {
	length := v.settings.window()
	switch {
	case lap > 0:
		at -= v.book.shift()
		w = Window{floorTo(at, length), length, -lap}
	case v.settings.Time == ByDevice:
		w = Window{floorTo(at, length), length, 0}
	default:
		w = v.book.windowAt(at)
		at -= w.Lap
	}
	return w, w.Start + length - at
}

func (v *visit) findOpen(w Window) *openWindow {
	for i := len(v.open) - 1; i >= 0; i-- {
		if v.open[i].Window == w {
			return &v.open[i]
		}
	}
	return nil
}

// opened returns the window, open. If it is past and nothing more is expected for it, it closes at once.
// The pointer is good until the next call.
func (v *visit) opened(w Window, complete bool) *openWindow {
	v.openChanged = true
	if open := v.findOpen(w); open != nil && len(open.evidence) < maxEvidence {
		return open
	}
	current := v.book.windowAt(v.now)
	crowded := len(v.open) >= maxOpen
	v.closeWhere(func(open *openWindow) bool {
		return open.Window == w || crowded && open.Window != current
	})

	// Late usage waits for the current window's close, so that it makes one adjustment and not many.
	due := current.Start + current.Lap + current.Length
	switch {
	case v.settings.Time == ByDevice && w.Start > current.Start:
		due += w.Length
	case w != current && (v.onTimer || complete):
		due = v.now
	}
	v.open = append(v.open, openWindow{Window: w, due: due})
	v.longestWindow = max(v.longestWindow, w.Length)
	return &v.open[len(v.open)-1]
}

// label returns an instant of a lap on the clock that labels the windows.
func (v *visit) label(at, lap int64) int64 {
	w, left := v.locate(at, lap)
	return w.Start + w.Length - left
}

// enter adds some of a heartbeat's bytes to a window, with the evidence. The observation need only say how they came there.
func (v *visit) enter(w *openWindow, t *track, b *beat, x storedObservation) {
	w.Bytes = sum(w.Bytes, x.share)
	w.flags |= reasons[x.reason].flags
	source := t.source()
	x.identity, x.arrived = b.identity, b.arrival-v.book.shiftAt(b.arrival)
	x.source = source.Name
	if source.spreads() || x.rise.length > 0 || x.share != b.bytes() || x.reason == reasonSpread {
		x.metering = v.settings.metering(source)
	}
	w.evidence = w.evidence.add(&x, w.Window)
}

// count adds a heartbeat to those that the window is billed for.
func (w *openWindow) count(stamps Stamps) {
	w.heartbeats++
	if w.heartbeats > 1 {
		stamps.First, stamps.Last = min(w.stamps.First, stamps.First), max(w.stamps.Last, stamps.Last)
		if w.stamps.Boot != stamps.Boot {
			stamps.Boot = 0
		}
	}
	w.stamps = stamps
}

// closesAt returns when an open window is to be billed.
func (v *visit) closesAt(w *openWindow) int64 { return max(w.due, v.awaitedUntil(w.Window)) }

// closeWhere bills the open windows that match.
func (v *visit) closeWhere(match func(*openWindow) bool) {
	v.open = slices.DeleteFunc(v.open, func(w openWindow) bool {
		if !match(&w) {
			return false
		}
		closed := &Closed{v.entryFor(&w), w.evidence}
		v.recalled.closed(closed)
		v.c.Emit(Output{Closed: closed})
		v.closedTo, v.openChanged = max(v.closedTo, w.Start), true
		v.emitted++
		if v.emitted == checkpointAfter {
			v.c.RequestCheckpoint()
		}
		return true
	})
}

// entryFor prices an open window: as its bill, or as the difference from what is billed already.
func (v *visit) entryFor(w *openWindow) Entry {
	billed := v.billed(w.Window)
	e := Entry{
		Device: v.id, Window: w.Window, Kind: Adjustment, Up: w.Up, Down: w.Down,
		Heartbeats: w.heartbeats, Tariff: billed.Tariff, Flags: w.flags, Stamps: w.stamps,
	}
	if e.Tariff == nil {
		e.Kind, e.Tariff = Bill, v.tariff(v.id, w.Window)
	}
	e.price(w, billed)
	if w.Lap >= 0 && v.settings.Time != ByDevice && v.book.nearStep(w.Window) {
		e.Flags |= FlagClockStep
	}
	return e
}

// billed totals a window's entries so far. A failure to read them fails the callback.
func (v *visit) billed(w Window) windowTotal {
	if w.Start > v.closedTo || v.err != nil {
		return windowTotal{}
	}
	var entries []Closed
	entries, v.err = v.past().Closed(v.id, w.Start, w.Start, false)
	return totalOf(entries, w)
}
