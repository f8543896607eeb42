package billing

import (
	"cmp"
	"fmt"
	"math/bits"

	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/internal/counter"
)

var flagOfKind = [...]Flags{counter.Jump: FlagCounterJump, counter.Restart: FlagCounterRestart, counter.TooFast: 0}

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

// spreadUsage gives a series' usage to the windows that it passed in. If a reading is being recorded, the share of its
// own window is returned instead, with the rise which that is a part of.
func (v *visit) spreadUsage(t *track, s *series, all []used, r *reading) (own counter.Bytes, whole rise, flags Flags) {
	for i := range all {
		if all[i].Kind == counter.TakeBack {
			v.takeBack(t, s, all[i].Bytes)
			continue
		}
		if !v.overLimit(all[i].Bytes) && s.falseLine.gather(&all[i]) {
			continue
		}
		p := v.stretch(t, s, &all[i])
		s.keepInDoubt(&all[i], p)
		if r != nil && all[i].To.Reading == r.Reading && p.lap == r.Lap && p.to == r.At {
			whole, flags = p.rise(), flags|p.flags
			own = sum(own, v.takeLastShare(&p))
		}
		v.spread(t, p)
	}
	if s.Doubt == nil {
		s.inDoubt = nil
	}
	return own, whole, flags
}

// stretch chooses the time that some usage is spread over.
func (v *visit) stretch(t *track, s *series, u *used) spread {
	from, to, rhythm := u.From, u.To.Reading, t.Rhythm()
	p := spread{beat: u.To.Tag.beat, total: u.Bytes, to: to.At, lap: cmp.Or(to.Lap, from.Lap), flags: u.To.Tag.flags | flagOfKind[u.Kind]}
	if v.overLimit(u.Bytes) {
		v.heard.accepted--
		h := p.heartbeat(v.id)
		h.Source = new(t.source())
		v.rejectHeartbeat(&h, FormFinal, fmt.Sprintf("the counter rose by more than limits.usage (%d bytes); it is the new baseline", v.settings.MaxUsage))
		p.total = counter.Bytes{}
	} else if u.Kind == counter.TooFast {
		v.refuseTooFast(&p)
	}
	length, size, unseen := to.At-from.At, float64(p.total.Total()), v.unseen(from, to)
	if length < 0 || to.Lap != 0 && to.Lap != from.Lap {
		length = rhythm // The two places cannot be compared.
		if !t.Steady() {
			length = min(length, timeline.PatientWindows*v.rules.Window)
		}
	}
	v.noteSpare(s, from, to, rhythm)
	var lacks int64
	switch stride := to.Stamp - from.Stamp; {
	case unseen > 2*max(rhythm, tolerance) && (t.Proven() || t.Steady()) && t.JustStarted(&v.rules, p.arrival) &&
		size > max(s.rate, t.source().counting(v.settings).Pace)*float64(length+rhythm):
		// So much usage shows that the time did pass, and that the device's clock did not merely step.
		t.Laps++
		length, p.lap = stride, t.Laps
	case stride > 0 && stride <= 2*rhythm:
		// No reading is missing. A gateway's clock that jumped by days must not make an entry for each window.
		length = min(length, stride+timeline.PatientWindows*v.rules.Window)
		fallthrough
	default:
		if lacks = v.lacking(t, s, from, to, rhythm); lacks > 0 && !v.costsMore(s, &p, length, lacks) {
			lacks = 0
		}
	}
	length = min(length+lacks, v.rules.MaxBacklog)
	s.rate = size / float64(max(length, 1))
	if !p.cumulative {
		if length = v.limitDelta(t, counter.Reading{Bytes: p.total, At: to.At, Lap: to.Lap}, length); length == 0 {
			p.lap = to.Lap
		}
	}
	if from.Lap != 0 && to.Lap == 0 && p.lap == from.Lap {
		// The gateway's clock may have stepped since, and the old lap's windows would then be met again.
		t.Laps++
		p.lap = t.Laps
	}
	if p.from = to.At - length; lacks > 0 && length > max(to.At-from.At, 0) {
		v.lend(t, s, &p, from.At, lacks)
	}
	if p.lap != 0 {
		p.flags |= reasons[reasonOwnWindows].flags
	}
	if v.skipUnnamed(t, &p, from.Stamp); p.total != (counter.Bytes{}) {
		v.fitToQueue(t, &p)
	}
	p.next, p.until = p.from, p.to
	return p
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
	if p.flags&takesBack != 0 {
		v.withdraw(t, &p.beat, window, share)
	} else if share != (counter.Bytes{}) {
		w := v.opened(window, true)
		v.enter(w, t, &p.beat, storedObservation{reason: reasonSpread, share: share, placed: v.label(p.to, p.lap), rise: p.rise()})
		w.flags |= p.flags
	}
	return more
}

// spread gives out some usage, or as much of it as there is time for.
func (v *visit) spread(t *track, p spread) {
	if p.total == (counter.Bytes{}) {
		// A new baseline bills nothing, but its window shows it.
		if window, _ := v.locate(p.to, p.lap); p.flags&FlagCounterRestart != 0 {
			v.opened(window, true).flags |= p.flags
		}
		return
	}
	if _, left := v.locate(p.next, p.lap); p.until-p.next <= left+(freeWindows-1)*v.rules.Window {
		for more := true; more; {
			more = v.fill(t, &p)
		}
		return
	}
	v.enqueue(t, p)
}
