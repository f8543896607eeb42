package billing

import (
	"slices"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/internal/counter"
)

const (
	// By default, a delta that covers at most briefMillis, or a quarter of a window, stays whole.
	briefMillis = 15_000
	// By default, a window's share of a delta is at least the allowance divided by thinnest.
	thinnest = 20
	// A delta that was spread over a gap makes way for that gap's stragglers for overtakenMillis.
	overtakenMillis = 24 * 60 * 60 * 1000
)

// firstDelta is a boot's first, which was billed whole because only the second shows what time it covered.
type firstDelta struct {
	beat
	at, lap int64
	flags   Flags
	window  Window
	// room is the time since the place of the previous boot's last delta. The first cannot cover more.
	// Where that is unknown, it is the longest backlog.
	room int64
}

// predecessor is the place of the delta before, if there was one.
type predecessor struct {
	timeline.Point
	exists bool
}

// markRecorded notes that all which the timeline has placed is recorded.
func (t *track) markRecorded() { t.recorded = predecessor{t.Last, t.Begun()} }

func (v *visit) isLong(millis int64) bool { return millis > max(briefMillis, v.rules.Window/4) }

// spreadsDeltas reports that some or all of a track's deltas are spread.
func (v *visit) spreadsDeltas(t *track) bool {
	source := t.source()
	return !source.Cumulative && (source.Spread || source.SpreadLong && v.settings.Time != ByArrival)
}

// isPlainlyWhole reports that a delta is brief and needs no series, as nearly all are.
func (v *visit) isPlainlyWhole(t *track, b *beat, place *timeline.Place) bool {
	if len(t.series) > 0 || t.source().Spread || b.from().counter != "" {
		return false
	}
	if place.Straggler {
		return !v.isLong(t.Rhythm())
	}
	before := &t.recorded
	if !before.exists {
		// A new device's deltas are placed in a row, which may have shown its rhythm already.
		return t.Rhythm() > 0 && !v.isLong(t.Rhythm())
	}
	since := place.At - before.At
	return before.Boot == b.boot() && !v.isLong(max(since, b.stamp-before.Stamp)) &&
		(since >= 0 && place.Lap == 0 || !v.isLong(t.Rhythm()))
}

// meterDelta spreads a placed delta over the time that it covers. Its results are those of [visit.meter].
func (v *visit) meterDelta(t *track, b *beat, place timeline.Place, reason Reason) (own counter.Bytes, whole rise, flags Flags) {
	replayed := reason.isReplayed()
	if !replayed && v.isPlainlyWhole(t, b, &place) {
		own = v.lessUnnamed(t, b, b.bytes(), idle, idle) // It spans no recovered window.
		return own, rise{Bytes: own}, 0
	}
	r := reading{
		Reading: counter.Reading{Bytes: b.bytes(), At: place.At, Lap: place.Lap, Stamp: b.stamp, Boot: b.boot()},
		Tag:     origination{*b, reasons[reason].flags},
	}
	s, isNew := v.seriesFor(t, &r)
	late := place.Straggler || replayed && b.arrival < s.heard
	s.heard = max(s.heard, heardAt(&r))
	// The timeline knows the delta before, so a device with one series needs none while its deltas stay whole.
	sole := s.name == "" && !slices.ContainsFunc(t.series, func(s series) bool { return s.name != "" })
	if before := t.recorded; sole && before.exists && !late && !replayed && (isNew || s.Base.Lap == 0 && s.Base.At < before.At && r.Lap == 0) {
		s.Base, isNew = counter.Reading{Bytes: counter.Bytes{Up: t.size}, At: before.At, Stamp: before.Stamp, Boot: before.Boot}, false
		s.rate = float64(t.size) / float64(max(t.Rhythm(), 1))
	}

	own, whole = r.Bytes, rise{Bytes: r.Bytes}
	if !late && (isNew || s.Base.Boot != r.Boot) {
		v.beginBoot(t, s, &r, isNew)
	} else {
		own, whole, flags = v.followOn(t, s, &r, late)
	}
	if !s.whole {
		v.noteSpreading()
	} else if sole && !t.source().Spread && s.first == nil && s.Overtaker == nil && r.Lap == 0 && !replayed &&
		(s.lead.millis == 0 || !v.isLong(t.Rhythm())) {
		t.series = nil
	}
	return own, whole, flags
}

// beginBoot notes a boot's first delta, which the caller bills whole.
func (v *visit) beginBoot(t *track, s *series, r *reading, isNew bool) {
	v.settle(t, s)
	room := v.rules.MaxBacklog
	if !isNew && s.Base.Lap == r.Lap {
		room = max(r.At-s.Base.At, 0)
	}
	s.Base, s.first, s.whole, s.rate = r.Reading, nil, true, 0
	if v.limitDelta(t, r.Reading, room) > 0 {
		window, _ := v.locate(r.At, r.Lap)
		s.first = &firstDelta{r.Tag.beat, r.At, r.Lap, r.Tag.flags, window, room}
	}
}

// followOn spreads any delta but a boot's first.
func (v *visit) followOn(t *track, s *series, r *reading, late bool) (own counter.Bytes, whole rise, flags Flags) {
	rhythm, overtaker := t.Rhythm(), s.Overtaker
	if !late {
		silent := s.Base.Lap == r.Lap && 2*(r.At-s.Base.At) > 3*rhythm && rhythm > 0
		lost := silent && !t.source().Spread && s.isUsual(r, rhythm)
		if s.first != nil {
			covered := abs(r.At-s.Base.At) + v.lacking(t, s, s.Base, r.Reading, rhythm)
			if silent || s.Base.Lap != r.Lap {
				covered = rhythm
			}
			second := covered
			if silent && !lost {
				second = r.At - s.Base.At
			}
			v.spreadFirst(t, s, max(covered, v.outageIn(s.first, r.Total(), second, covered)))
		}
		if lost {
			v.noteSpare(s, s.Base, r.Reading, rhythm)
			s.Base.At, s.Base.Stamp = r.At-rhythm, r.Stamp-rhythm
		}
	}
	v.used = s.Add(*r, late, rhythm, v.used[:0])
	own, whole, flags = v.spreadUsage(t, s, v.used, r)
	if t.source().Spread {
		s.whole = false
		return own, whole, flags
	}
	if !late {
		s.whole = whole.length == 0 && own == r.Bytes
	}
	switch o := s.Overtaker; {
	case o != overtaker && s.whole:
		s.Overtaker = overtaker
	case o != overtaker && whole.length > 0:
		o.From = o.To - whole.length
	case o != nil && r.At > o.To+overtakenMillis:
		s.Overtaker = nil
	}
	return own, whole, flags
}

// isUsual reports that a delta after a silence is too small to hold the silence's usage, which was lost or comes later.
// It may be twice the delta before, but no nearer to what the whole silence would have brought than to that delta.
func (s *series) isUsual(r *reading, rhythm int64) bool {
	recent := float64(s.Base.Total())
	if s.rate > 0 {
		recent = min(recent, s.rate*float64(rhythm)) // The delta before may have covered a silence too.
	}
	intervals := float64(r.At-s.Base.At) / float64(rhythm)
	return float64(r.Total()) <= recent*min(2, (1+intervals)/2)
}

// outageIn returns the time that a first delta would have taken at the pace of the second, which has so many bytes in
// so long a time. It is 0 unless the first is over twice an interval's usage, and is known to follow a silence.
func (v *visit) outageIn(f *firstDelta, bytes uint64, length, interval int64) int64 {
	needed := float64(f.bytes().Total()) * float64(length) / float64(max(bytes, 1))
	if f.room >= v.rules.MaxBacklog || 2*f.room <= 3*interval || needed <= float64(2*interval) {
		return 0
	}
	return int64(min(needed, float64(f.room)))
}

// spreadFirst moves a boot's first delta out of its window, as far as it passed before that.
func (v *visit) spreadFirst(t *track, s *series, covered int64) {
	f := s.first
	s.first = nil
	if window, _ := v.locate(f.at, f.lap); window != f.window {
		return // The windows have another length by now.
	}
	r := reading{Reading: counter.Reading{Bytes: f.bytes(), At: f.at, Lap: f.lap, Stamp: f.stamp, Boot: f.boot()}, Tag: origination{f.beat, f.flags}}
	p := v.stretch(t, s, new(counter.Over(r.Bytes, r, min(covered, f.room))))
	moving := less(r.Bytes, v.takeLastShare(&p))
	if taken := v.withdraw(t, &f.beat, f.window, moving); taken != moving {
		p.total, p.to = taken, p.until // The window's entries are pruned.
	}
	v.spread(t, p)
}

// limitDelta returns how much of the time that a delta covers it is spread over. With 0 it stays whole.
func (v *visit) limitDelta(t *track, r counter.Reading, covered int64) int64 {
	if t.source().Spread {
		return covered
	}
	if !v.isLong(covered) {
		return 0
	}
	w, left := v.locate(r.At, r.Lap)
	edge, bends := v.tariff(v.id, w).firstEdge()
	windows := r.Total() / max(edge/thinnest, 1)
	if !bends || windows == 0 {
		return 0
	}
	if windows <= uint64(covered/w.Length) {
		covered = int64(windows) * w.Length
	}
	if v.catalog != nil {
		// A window has the terms of its start.
		label := w.Start + w.Length - left
		covered = min(covered, label-ceilTo(v.catalog.AssignedSince(v.id, floorTo(label-covered, w.Length), w.Start), w.Length))
	}
	return covered
}

// firstEdge returns the bytes of a window past which the price first changes, which is the allowance if there is one.
// If the price never changes, spreading would change no amount.
func (t *Tariff) firstEdge() (bytes uint64, found bool) {
	var price decimal.Decimal
	for _, tier := range t.Tiers {
		if tier.Above > 0 && !tier.PricePerMB.Equal(price) {
			return tier.Above, true
		}
		price = tier.PricePerMB
	}
	return 0, false
}

// noteSpreading records that some windows wait for the heartbeat after them.
func (v *visit) noteSpreading() {
	if v.isFirstTo(&v.book.Spreads) {
		v.keptBook.Set(v.c, v.book)
	}
}
