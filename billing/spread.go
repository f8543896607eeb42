package billing

import (
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/meterd/meterd/billing/internal/counter"
)

// One reading may stand for a month of windows. They are filled in turns, so that neither the time
// between two heartbeats nor the entries that wait for a checkpoint grow with the length of an outage.
const (
	// freeWindows of each reading are filled at once: those that regular readings touch.
	freeWindows = 2
	// Each further window takes windowMicros of the meter's time, of which burstMicros may be spent ahead.
	windowMicros = 50
	burstMicros  = 10_000 * windowMicros
	// turnMillis is the least time between a device's turns.
	turnMillis = 50
)

// spread is a reading's usage, shared by time and to the byte among the windows from one instant to another.
type spread struct {
	beat
	total    counter.Bytes
	from, to int64
	lap      int64
	flags    Flags
	// The part from next to until is still to be given out.
	next, until int64
}

func (p *spread) rise() rise { return rise{p.total, p.to - p.from} }

// upTo returns the bytes before an instant.
func (p *spread) upTo(at int64) counter.Bytes {
	part, whole := at-p.from, p.to-p.from
	return counter.Bytes{Up: fraction(p.total.Up, part, whole), Down: fraction(p.total.Down, part, whole)}
}

func (p *spread) between(from, to int64) counter.Bytes {
	if p.from == p.to {
		return p.total
	}
	before, after := p.upTo(from), p.upTo(to)
	return counter.Bytes{Up: after.Up - before.Up, Down: after.Down - before.Down}
}

// fraction returns n*part/whole, rounded down, for part up to whole.
func fraction(n uint64, part, whole int64) uint64 {
	hi, lo := bits.Mul64(n, uint64(part))
	quotient, _ := bits.Div64(hi, lo, uint64(whole))
	return quotient
}

// takeLastShare takes out the share of the window that the reading itself is in.
func (v *visit) takeLastShare(p *spread) counter.Bytes {
	w, left := v.locate(p.to, p.lap)
	p.until = max(p.to+left-w.Length, p.from)
	share := p.between(p.until, p.to)
	if p.until == p.from {
		p.total = counter.Bytes{}
	}
	return share
}

// takeShare takes out the next window's share, and reports whether any is left after it.
func (v *visit) takeShare(p *spread) (w Window, share counter.Bytes, more bool) {
	w, left := v.locate(p.next, p.lap)
	end := min(p.next+left, p.until)
	share, p.next = p.between(p.next, end), end
	return w, share, end < p.until
}

// fill gives out the next window's share, and reports whether any is left after it.
func (v *visit) fill(t *track, p *spread) bool {
	window, share, more := v.takeShare(p)
	if share != (counter.Bytes{}) {
		w := v.opened(window, true)
		v.enter(w, t, &p.beat, exhibit{reason: reasonSpread, share: share, placed: v.label(p.to, p.lap), rise: p.rise()})
		w.flags |= p.flags
	}
	return more
}

// spread gives out some usage, or as much of it as there is time for.
func (v *visit) spread(t *track, p spread) {
	if p.total == (counter.Bytes{}) {
		// A new baseline bills nothing, but its window shows it.
		if window, _ := v.locate(p.to, p.lap); p.flags&FlagCounterRestart != 0 && v.affordPlace(t, p.to, p.lap, reasonSpread) {
			v.opened(window, true).flags |= p.flags
		}
		return
	}
	for range freeWindows {
		if !v.fill(t, &p) {
			return
		}
	}
	t.spreads = append(t.spreads, p)
	v.goOnSpreading(t)
}

// goOnSpreading takes the device's turn. It goes by the present time, so timers that fire late make no larger turns.
func (v *visit) goOnSpreading(t *track) {
	if len(t.spreads) == 0 {
		return
	}
	v.takeTurn()
	now := v.c.Now().UnixMicro()
	turn := max(burstMicros/windowMicros/max(v.tally.Spreading, 1), maxOpen)
	for ; len(t.spreads) > 0 && turn > 0 && v.tally.SpreadUntil < now+burstMicros; turn-- {
		v.tally.SpreadUntil = max(v.tally.SpreadUntil, now) + windowMicros
		if !v.fill(t, &t.spreads[0]) {
			t.spreads = t.spreads[1:]
		}
	}
	if len(t.spreads) == 0 {
		t.spreads = nil
	}
}

// nextTurn spaces devices' turns out, so that however many wait, about a thousand wake in a second.
func (v *visit) nextTurn() int64 {
	const longest = 60_000
	if v.wake > v.now && v.spreading > 0 {
		return v.wake // A busy device's heartbeats must not put its turn off.
	}
	crowd := uint64(min(max(v.tally.Spreading, 1), longest))
	return v.c.Now().UnixMilli() + turnMillis + int64(crowd/2+xxhash.Sum64String(v.id)%crowd)
}

// unspread is the time that the track's usage is still to be spread over.
func (t *track) unspread() (length int64) {
	for i := range t.spreads {
		length += t.spreads[i].until - t.spreads[i].next
	}
	return length
}
