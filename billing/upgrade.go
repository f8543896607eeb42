package billing

import (
	"math"
	"unique"

	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/internal/counter"
	"github.com/meterd/meterd/internal/storage/wire"
)

// readDeviceV1 reads a device of format 1 as one with a single track. It cannot know the settings,
// or the heartbeats in the state "held", so the device's next visit finishes with [visit.upgrade].
func readDeviceV1(r *wire.Reader) *device {
	d := &device{upgrading: true, tracks: []track{{described: unique.Make(Source{})}}}
	t := &d.tracks[0]
	var refused sighting
	var settled, placed, idleDays, interval, rises, unused int64
	var begun, proven, steady, unneeded bool
	readSteps(r, &unused, &t.latest.stamp, &d.newest, &t.Last.Stamp, &unused, &unused, &refused.stamp, &refused.arrival,
		&d.wake, &t.latest.arrival, &t.stoodSince, &d.closedTo, &settled, &unused, &placed)
	r.Ints(&idleDays, &d.longestWindow, &t.Usual.Millis, &unused, &unused, &unused, &t.Laps, &interval, &unused, &unused, &unused, &rises)
	r.Bits(&t.still, &unneeded, &t.repeating, &d.indexed, &t.Usual.Known, &proven, &unneeded, &unneeded, &begun, &steady)
	t.Phase = timeline.PhaseOf(begun, proven)
	t.seq, t.Last.Boot, t.size = r.Uint(), uint32(r.Uint()), r.Uint()
	d.readRuns(r)
	t.series = wire.List(r, func() series { return readSeriesV1(r) })

	d.idleDays, t.rises = int32(idleDays), int8(min(rises, 12))
	t.Last.At, t.Last.Arrival, t.Usual.Boot = min(placed, settled), min(placed, settled), t.Last.Boot
	if t.Proven() {
		t.Last.At, t.Last.Arrival = settled, settled
	}
	t.FirstHeard, t.LastHeard = t.Last.At, t.Last.At
	t.seq += uint64(t.Last.Boot) << 32
	t.Strides[0] = uint32(min(interval, math.MaxUint32))
	if steady {
		t.Strides[1] = t.Strides[0]
	}
	if refused != (sighting{}) {
		t.refused = &refused
	}
	return d
}

func readSeriesV1(r *wire.Reader) series {
	last := readReadingV1(r)
	s := series{name: last.Tag.from().counter, heard: last.Tag.arrival}
	var unused int64
	r.Bits(&s.earlier)
	r.Ints(&s.began, &unused, &unused, &unused, &unused, &unused)
	r.Uint() // The former boot.
	s.Base, s.Pace = last.Reading, float64(r.Uint())/1000
	s.rate = s.Pace
	readBytes(r) // The two ends of a hole.
	readBytes(r)
	// The latest doubtful reading stands for all of them: a counter holds what came before.
	if doubts := wire.List(r, func() reading { return readReadingV1(r) }); len(doubts) > 0 {
		s.Odd = &doubts[len(doubts)-1]
		s.Odd.Tag.cumulative, s.heard = true, s.Odd.Tag.arrival
	}
	return s
}

func readReadingV1(r *wire.Reader) reading {
	b := readBeat(r)
	at, lap := b.arrival+r.Int(), -r.Int()
	r.Int()  // The reason.
	r.Uint() // Whether the place was on the gateway's clock.
	return reading{Reading: counter.Reading{Bytes: b.bytes(), At: at, Lap: lap, Stamp: b.stamp, Boot: b.boot()}, Tag: origination{beat: b}}
}

// upgrade gives a device of format 1 its source and its gaps, and hands its held heartbeats to the timeline.
func (v *visit) upgrade() {
	t, held, source := &v.tracks[0], v.heldV1.Get(v.c), v.book.firstSource()
	v.upgrading, t.described = false, unique.Make(source)
	t.markRecorded()
	v.held = int64(len(held)) // Format 1 counted these, and no doubtful reading.
	if !source.spreads() {
		t.series = nil
	}
	for i := range t.series {
		if !source.Cumulative {
			t.series[i].Odd = nil
		}
	}
	for i := 1; i < len(v.runs); i++ {
		if a, b := v.runs[i-1], v.runs[i]; a.sameClock(b, v.rules.Window) && a.Last < b.First {
			lag := a.minLag + v.book.shift()
			t.FirstHeard = min(t.FirstHeard, a.First+lag)
			t.Gaps = append(t.Gaps, timeline.Gap{From: a.Last, To: b.First, Start: a.Last + lag, End: b.First + lag, Boot: a.Boot})
		}
	}
	for _, b := range held {
		b.cumulative = source.Cumulative
		v.bill(t, t.Receive(&v.rules, b, v.placed[:0]))
	}
	v.heldV1.Clear(v.c)
}
