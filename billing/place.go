package billing

import (
	"time"

	"github.com/meterd/meterd/billing/internal/timeline"
)

// Waiting heartbeats are placed early once a track has maxWaiting of them, or has minWaiting
// while all devices together have heldBudget.
const (
	maxWaiting = 16_384
	minWaiting = 12
	heldBudget = 200_000
)

type placed = timeline.Placed[beat]

// place bills a new heartbeat where the time mode says, or lets it wait until that is known.
func (v *visit) place(t *track, b beat, sent time.Time) {
	t.sight(&b)
	if v.settings.Untimed {
		b.still, t.still = false, false
	}
	v.recalled.accepted(v.id, b.identity)

	switch onGateway := b.arrival - v.book.shift(); {
	case v.settings.Time == ByArrival:
		v.record(t, &b, t.Put(&v.rules, b.Mark(), b.arrival), reasonArrival)
	case v.settings.Time != ByDevice:
		t.FollowBoot(b.Mark())
		v.bill(t, t.Receive(&v.rules, b, v.placed[:0]))
		if v.holdsTooMany(len(t.Waiting)) {
			v.bill(t, t.Flush(&v.rules, true, v.placed[:0]))
		}
	case v.settings.Untimed:
		// It comes at its timestamp, or later if the caller laid its boot after another.
		v.record(t, &b, t.Put(&v.rules, b.Mark(), b.stamp+b.arrival-sent.UnixMilli()), reasonDeviceTime)
	case abs(b.stamp-onGateway) <= v.settings.maxBacklog():
		v.record(t, &b, t.Put(&v.rules, b.Mark(), b.stamp), reasonDeviceTime)
	default:
		v.record(t, &b, t.Put(&v.rules, b.Mark(), onGateway), reasonWrongClock)
	}
}

func (v *visit) holdsTooMany(waiting int) bool {
	return waiting >= maxWaiting || waiting >= minWaiting && v.allHeld() > heldBudget
}

// sight makes a heartbeat the track's latest, and marks it if its clock stands still.
func (t *track) sight(b *beat) {
	b.still = t.stands(b)
	t.latest, t.still = sighting{b.stamp, b.arrival}, b.still
}

// stands notes the next heartbeat, and reports that its clock stands still. Several counters that share
// a timestamp show no such thing, and neither do heartbeats that come faster than a coarse clock ticks.
func (t *track) stands(b *beat) bool {
	name := hashName(b.from().counter)
	if b.stamp != t.latest.stamp {
		t.stoodSince = b.arrival
	}
	if b.arrival-t.latest.arrival > tolerance {
		t.lead = name
	}
	return b.arrival-t.stoodSince > tolerance && name == t.lead
}

// bill records the heartbeats that a timeline has placed.
func (v *visit) bill(t *track, all []placed) {
	var live int
	for i := range all {
		if live <= i {
			live = t.nextLive(all, i)
		}
		if v.nextLive = nil; live < len(all) {
			v.nextLive = &all[live]
		}
		v.record(t, &all[i].Beat, all[i].Place, reasonOfKind[all[i].Kind])
	}
	t.markRecorded()
	if cap(all) <= minWaiting {
		v.placed = all
	}
}

// record bills a heartbeat at its place, and remembers it for retries.
func (v *visit) record(t *track, b *beat, place timeline.Place, reason Reason) {
	missing := t.missingBefore(b, place)
	window, left := v.locate(place.At, place.Lap)
	x, flags := storedObservation{reason: reason, share: b.bytes(), placed: window.Start + window.Length - left}, Flags(0)
	switch {
	case t.source().Cumulative:
		x.share, x.rise, flags = v.meter(t, b, place, reason)
	case v.spreadsDeltas(t):
		x.share, x.rise, flags = v.meterDelta(t, b, place, reason)
	default:
		t.series = nil // It would be out of date if spreading were turned on again.
	}
	v.advise(t, b, place)
	if !place.Straggler && !reason.isReplayed() {
		t.recorded = predecessor{timeline.Point{At: place.At, Stamp: b.stamp, Boot: b.boot()}, true}
	}
	stamps, lag := Stamps{b.stamp, b.stamp, b.boot()}, x.placed-b.stamp
	x.indexed = b.still || b.hasEvent() || !v.addRun(run{stamps, lag, lag}, int64(t.Strides[0]))
	v.indexed = v.indexed || x.indexed

	w := v.opened(window, false)
	v.enter(w, t, b, x)
	w.count(stamps)
	w.flags |= flags
	if missing > 0 {
		w.flags |= FlagGap
		v.heard.missing += missing
	}
}

// missingBefore returns how many heartbeats never came before this one: by seq if it has one, else by the rhythm.
func (t *track) missingBefore(b *beat, place timeline.Place) int64 {
	if place.Straggler {
		return 0
	}
	before := t.seq
	// The boot is mixed in, so that a seq is compared only with those of its own boot.
	t.seq = b.seq + uint64(b.boot())<<32
	if skipped := t.seq - before - 1; b.seq > 0 && before > 0 {
		if skipped >= 1<<31 {
			return 0
		}
		return int64(skipped)
	}
	return place.Missing
}
