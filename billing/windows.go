package billing

import (
	"slices"

	"github.com/meterd/meterd/internal/storage/wire"
)

const (
	// maxOpen bounds a device's open windows. Past it, those of a backlog close without waiting.
	maxOpen = 16
	// maxEvidence bounds one entry's evidence. Past it, the window is billed so far, and adjusted later.
	maxEvidence = 1 << 20
	// indexAbove is the size of evidence past which searching it needs a map.
	indexAbove = 1 << 10
)

// openWindow is usage that is placed but not billed yet.
type openWindow struct {
	Window
	usage
	heartbeats uint64
	flags      Flags
	stamps     Stamps
	due        int64
	evidence   Evidence
	index      map[identity]bool // derived from the evidence
}

func (w *openWindow) holds(id identity) bool {
	if w.heartbeats == 0 || id.stamp < w.stamps.First || id.stamp > w.stamps.Last {
		return false
	}
	if len(w.evidence) <= indexAbove {
		return w.evidence.holds(id, w.Window)
	}
	if w.index == nil {
		w.index = map[identity]bool{}
		for x := range w.evidence.exhibits(w.Window) {
			w.index[x.identity] = true
		}
	}
	return w.index[id]
}

func (w *openWindow) append(dst []byte) []byte {
	dst = wire.Ints(dst, w.Start, w.Length, w.Lap, w.stamps.First-w.Start, w.stamps.Last-w.Start, w.due-w.Start)
	return wire.Text(wire.Uints(dst, w.up, w.down, w.heartbeats, uint64(w.flags), uint64(w.stamps.Boot)), w.evidence)
}

func readOpenWindow(r *wire.Reader) (w openWindow) {
	r.Ints(&w.Start, &w.Length, &w.Lap)
	w.stamps.First, w.stamps.Last, w.due = w.Start+r.Int(), w.Start+r.Int(), w.Start+r.Int()
	w.up, w.down, w.heartbeats, w.flags, w.stamps.Boot = r.Uint(), r.Uint(), r.Uint(), Flags(r.Uint()), uint32(r.Uint())
	w.evidence = append(w.evidence, r.Bytes()...)
	return w
}

// locate returns a spot's window, and its time on the gateway's clock.
func (v *visit) locate(s spot) (w Window, label int64) {
	if length := v.settings.window(); s.labelled {
		return Window{floorTo(s.at, length), length, s.lap}, s.at
	}
	w = v.book.windowAt(s.at)
	return w, s.at - w.Lap
}

func (v *visit) findOpen(w Window) *openWindow {
	for i := len(v.open) - 1; i >= 0; i-- {
		if v.open[i].Window == w {
			return &v.open[i]
		}
	}
	return nil
}

// windowFor returns the open window of a spot. The pointer is good until the next call.
func (v *visit) windowFor(s spot) *openWindow {
	w, _ := v.locate(s)
	v.openChanged = true
	if open := v.findOpen(w); open != nil && len(open.evidence) < maxEvidence {
		return open
	}
	current := v.book.windowAt(v.now)
	crowded := len(v.open) >= maxOpen
	v.closeWhere(func(open *openWindow) bool { return open.Window == w || crowded && open.Window != current })

	// Late usage waits for the current window's close, so that it makes one adjustment and not many.
	due := current.Start + current.Lap + current.Length
	switch onDeviceTime := s.labelled && s.lap == 0; {
	case onDeviceTime && w.Start > current.Start:
		due += w.Length
	case w != current && (v.onTimer || v.settings.spreads() && s.reason == reasonSpread):
		due = v.now
	}
	v.open = append(v.open, openWindow{Window: w, due: due})
	v.longestWindow = max(v.longestWindow, w.Length)
	return &v.open[len(v.open)-1]
}

// record bills a heartbeat at its spot.
func (v *visit) record(b *beat, s spot) {
	missing := v.rhythm.follow(b, s)
	share := usage{b.up, b.down}
	if !v.settings.Cumulative {
		v.advise(b)
	}
	if v.settings.spreads() {
		share = v.meterReading(reading{*b, s})
	}
	if !s.labelled {
		v.timing.settled = max(v.timing.settled, s.at)
	}
	_, label := v.locate(s)
	stamps, lag := Stamps{b.stamp, b.stamp, b.boot()}, label-b.stamp
	indexed := b.still || !v.addRun(run{stamps, lag, lag})
	v.indexed = v.indexed || indexed

	w := v.enter(b, s, share, indexed)
	if w.heartbeats++; w.heartbeats > 1 {
		stamps.First, stamps.Last = min(w.stamps.First, b.stamp), max(w.stamps.Last, b.stamp)
		if w.stamps.Boot != stamps.Boot {
			stamps.Boot = 0
		}
	}
	w.stamps = stamps
	if missing > 0 {
		w.flags |= FlagGap
		v.tally.Counts.Missing += missing
	}
}

// enter adds some of a heartbeat's bytes to a window.
func (v *visit) enter(b *beat, s spot, share usage, indexed bool) *openWindow {
	w := v.windowFor(s)
	w.up, w.down, w.flags = w.up+share.up, w.down+share.down, w.flags|reasons[s.reason].flags
	w.evidence = w.evidence.add(&exhibit{b.identity, b.arrival - v.book.shiftAt(b.arrival), s.reason, share, indexed}, w.Window)
	if w.index != nil {
		w.index[b.identity] = true
	}
	return w
}

// closesAt returns when an open window is to be billed.
func (v *visit) closesAt(w *openWindow) int64 {
	if v.settings.spreads() {
		return max(w.due, v.awaitedUntil(w.Window))
	}
	return w.due
}

// closeWhere bills the open windows that match.
func (v *visit) closeWhere(match func(*openWindow) bool) {
	v.open = slices.DeleteFunc(v.open, func(w openWindow) bool {
		if !match(&w) {
			return false
		}
		v.c.Emit(Output{Closed: &Closed{v.entryFor(&w), w.evidence}})
		v.closedTo, v.openChanged = max(v.closedTo, w.Start), true
		return true
	})
}

// entryFor prices an open window: as its bill, or as the difference from what is billed already.
func (v *visit) entryFor(w *openWindow) Entry {
	billed := v.billed(w.Window)
	e := Entry{
		Device: v.id, Window: w.Window, Kind: Adjustment, Up: w.up, Down: w.down,
		Heartbeats: w.heartbeats, Tariff: billed.Tariff, Flags: w.flags, Stamps: w.stamps,
	}
	if e.Tariff == nil {
		e.Kind, e.Tariff = Bill, v.book.tariff(v.id, w.Window)
	}
	was, wasBillable := e.Tariff.Price(billed.Bytes)
	is, isBillable := e.Tariff.Price(billed.Bytes + w.total())
	e.Amount, e.Billable = is-was, isBillable-wasBillable
	if is == maxMoney {
		e.Flags |= FlagCapped
	}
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
	entries, v.err = v.history.Closed(v.id, w.Start, w.Start, false)
	return totalOf(entries, w)
}

// sofar is billed plus what is open.
func (v *visit) sofar(w Window) windowTotal {
	total := v.billed(w)
	if open := v.findOpen(w); open != nil {
		total = total.plus(&Entry{Up: open.up, Down: open.down, Heartbeats: open.heartbeats, Stamps: open.stamps, Tariff: total.Tariff})
	}
	return total
}

// cost is what heartbeats would add to the bill at their spots. A counter's reading has no cost of its own.
func (v *visit) cost(held []beat, spots []spot) (cost Money) {
	if v.settings.Cumulative {
		return 0
	}
	for w, indexes := range v.byWindow(spots) {
		total, added := v.sofar(w), uint64(0)
		if total.Tariff == nil {
			total.Tariff = v.book.tariff(v.id, w)
		}
		for i := range v.held { // Those still held are about to be found live.
			if b := &v.held[i]; v.book.windowAt(b.arrival) == w {
				total.Bytes += b.up + b.down
			}
		}
		for _, i := range indexes {
			added += held[i].up + held[i].down
		}
		was, _ := total.Tariff.Price(total.Bytes)
		is, _ := total.Tariff.Price(total.Bytes + added)
		cost += is - was
	}
	return cost
}

// overfull marks the spots in windows that would get over two heartbeats more than the device's rhythm puts in one.
// A window is taken on trust if it has none of its own, and the held ones' timestamps never fall.
func (v *visit) overfull(held []beat, spots []spot) []bool {
	marks := make([]bool, len(spots))
	if !v.rhythm.steady {
		return marks
	}
	for w, indexes := range v.byWindow(spots) {
		elapsed := min(max(v.now-w.Start-w.Lap, 0), w.Length)
		limit := uint64(((elapsed+tolerance)/v.rhythm.interval + 2) * max(v.rhythm.width, 1))
		if own := v.sofar(w).Heartbeats; own+uint64(len(indexes)) > limit && (own > 0 || held[0].turn != inTurn) {
			for _, i := range indexes {
				marks[i] = true
			}
		}
	}
	return marks
}

// sidestep keeps a new device's guessed heartbeats apart from its others, by moving spots to a twin of their
// window that has an allowance of its own. The spots are at the given delay, which may be a guess too.
func (v *visit) sidestep(spots []spot, delay int64, guessed bool) {
	d := &v.timing.detour
	windows, before := v.byWindow(spots), d.laps
	// Across a clock step two windows may share a label, and then their twins must not.
	var laps []int64
	for w := range windows {
		laps = append(laps, w.Lap)
	}
	slices.Sort(laps)
	laps = slices.Compact(laps)
	for w, indexes := range windows {
		if liveMayFollow := w == v.book.windowAt(v.now); guessed && liveMayFollow || holdsStrangers(w, v.sofar(w), delay) {
			lap := -before - 1 - int64(slices.Index(laps, w.Lap))
			d.laps = max(d.laps, -lap)
			for _, i := range indexes {
				spots[i] = spot{spots[i].at - w.Lap, true, lap, reasonOwnWindows}
			}
		}
	}
}

// holdsStrangers reports that a window has usage which, at the given delay, belongs in other windows.
func holdsStrangers(w Window, own windowTotal, delay int64) bool {
	start := w.Start + w.Lap
	return own.Bytes > 0 && own.Heartbeats > 0 && (own.First+delay < start-tolerance || own.Last+delay >= start+w.Length+tolerance)
}

// byWindow returns the indexes of the spots in each window.
func (v *visit) byWindow(spots []spot) map[Window][]int {
	indexes := map[Window][]int{}
	for i, s := range spots {
		w, _ := v.locate(s)
		indexes[w] = append(indexes[w], i)
	}
	return indexes
}
