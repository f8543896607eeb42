package billing

import (
	"slices"

	"github.com/meterd/meterd/internal/counter"
)

// withdraw takes back up to so many of the bytes that a heartbeat put into a window, and returns what it took.
// That is less where they were taken before, or their entries are pruned, so a caller that moves bytes must move only those.
// Bytes that are still open just leave. Those that are billed are withdrawn by an adjustment.
func (v *visit) withdraw(t *track, b *beat, window Window, bytes counter.Bytes) counter.Bytes {
	return v.withdrawShare(t, b.identity, b.arrival-v.book.shiftAt(b.arrival), window, bytes)
}

// withdrawShare is withdraw for a heartbeat as its evidence has it, with its arrival by the gateway's clock.
func (v *visit) withdrawShare(t *track, id identity, arrived int64, window Window, bytes counter.Bytes) counter.Bytes {
	unbilled := v.takeFromOpen(t, id, window, bytes)
	billed := v.withdrawable(id, window, less(bytes, unbilled))
	if billed != (counter.Bytes{}) {
		w, source := v.opened(window, true), t.source()
		w.evidence = w.evidence.add(&storedObservation{
			identity: id, arrived: arrived, placed: window.Start, reason: reasonWithdrawn,
			share: billed, rise: rise{Bytes: billed}, source: source.Name, metering: v.settings.metering(source),
		}, window)
	}
	return sum(unbilled, billed)
}

// takesBack, among a spread's flags, makes it withdraw its shares. No entry gets it.
const takesBack Flags = 1 << 31

// unspread takes back all of a spread, which needs only its heartbeat, total, lap and both ends. It waits its turn as any spread does.
func (v *visit) unspread(t *track, p spread) {
	p.flags, p.next, p.until = takesBack, p.from, p.to
	// What is still queued was never given out.
	if i := slices.IndexFunc(t.spreads, func(q spread) bool {
		return q.identity == p.identity && q.to == p.to && q.flags&takesBack == 0
	}); i >= 0 {
		last := p
		p.until, last.next = t.spreads[i].next, t.spreads[i].until
		t.spreads = slices.Delete(t.spreads, i, i+1)
		v.spread(t, last)
	}
	v.spread(t, p)
}

// takeFromOpen lowers a heartbeat's shares in an open window by up to so many bytes, and returns how many.
func (v *visit) takeFromOpen(t *track, id identity, window Window, bytes counter.Bytes) (taken counter.Bytes) {
	w := v.findOpen(window)
	if w == nil {
		return taken
	}
	var kept Evidence
	for x := range w.evidence.observations(window) {
		if part := least(x.share, less(bytes, taken)); x.identity == id && x.reason != reasonWithdrawn && part != (counter.Bytes{}) {
			if x.metering == (metering{}) {
				x.metering, x.rise = v.settings.metering(t.source()), rise{Bytes: x.share} // The delta is no longer whole.
			}
			x.share, taken = less(x.share, part), sum(taken, part)
			if x.share == (counter.Bytes{}) {
				if x.reason == reasonSpread {
					continue
				}
				x.rise = rise{}
			}
		}
		kept = kept.add(&x, window)
	}
	if taken == (counter.Bytes{}) {
		return taken
	}
	w.Bytes, w.evidence, v.openChanged = less(w.Bytes, taken), kept, true
	if kept == nil {
		v.open = slices.DeleteFunc(v.open, func(w openWindow) bool { return w.Window == window })
	}
	return taken
}

// withdrawable returns how many of some bytes a window's entries still bill for a heartbeat.
// An entry without evidence may hold the heartbeat's bytes, and what it withdrew may have been these very ones.
func (v *visit) withdrawable(id identity, window Window, bytes counter.Bytes) counter.Bytes {
	if bytes == (counter.Bytes{}) || window.Start > v.closedTo || v.err != nil {
		return counter.Bytes{}
	}
	var entries []Closed
	entries, v.err = v.past().Closed(v.id, window.Start, window.Start, true)
	var added, withdrawn, maybeWithdrawn counter.Bytes
	for i := range entries {
		c := &entries[i]
		if c.Window != window {
			continue
		}
		if c.Evidence == nil {
			added = sum(added, counter.Bytes{Up: c.Up, Down: c.Down})
			maybeWithdrawn = sum(maybeWithdrawn, counter.Bytes{Up: c.WithdrawnUp, Down: c.WithdrawnDown})
		}
		for x := range c.Evidence.observations(window) {
			switch {
			case x.identity != id:
			case x.reason == reasonWithdrawn:
				withdrawn = sum(withdrawn, x.share)
			default:
				added = sum(added, x.share)
			}
		}
	}
	if w := v.findOpen(window); w != nil {
		for x := range w.evidence.withdrawals(window) {
			if x.identity == id {
				withdrawn = sum(withdrawn, x.share)
			}
		}
	}
	return less(least(bytes, less(added, withdrawn)), maybeWithdrawn)
}

// price completes an entry from its open window: with what that withdraws, and with the difference that it makes to the window's price.
func (e *Entry) price(w *openWindow, billed windowTotal) {
	for x := range w.evidence.withdrawals(w.Window) {
		e.Kind, e.WithdrawnUp, e.WithdrawnDown = Adjustment, counter.Add(e.WithdrawnUp, x.share.Up), counter.Add(e.WithdrawnDown, x.share.Down)
	}
	was, wasBillable := e.Tariff.Price(billed.Bytes)
	is, isBillable := e.Tariff.Price(e.BytesAfter(billed.Bytes))
	// A credit may have given some of the charge back already.
	e.Amount, e.Billable = max(is-was, -max(billed.Amount, 0)), isBillable-min(wasBillable, isBillable)
	if is == maxMoney {
		e.Flags |= FlagCapped
	}
}

func least(a, b counter.Bytes) counter.Bytes { return a.Least(b) }

// less stops at zero in each direction.
func less(a, b counter.Bytes) counter.Bytes { return a.Less(b) }
