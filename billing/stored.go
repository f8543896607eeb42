package billing

import (
	"math"
	"slices"
	"unique"

	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/internal/counter"
	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/state"
)

// packed makes a codec from an append function, and a reader for each version from 1 on.
func packed[T any](name string, write func(T, []byte) []byte, read ...func(*wire.Reader) T) state.Codec[T] {
	return state.Codec[T]{
		Type: "billing." + name, Version: len(read),
		Append: func(dst []byte, v T) ([]byte, error) { return write(v, dst), nil },
		Decode: func(version int, src []byte) (T, error) {
			r := wire.Read(src)
			v := read[version-1](&r)
			return v, r.Close()
		},
	}
}

// A device and its open windows are decoded at each heartbeat, so their codecs allocate nothing then.

func deviceCodec() state.Codec[*device] {
	codec := packed("device", (*device).append, readDeviceV1, readDevice, readDevice)
	codec.DecodeOver = func(old *device, version int, src []byte) (*device, error) {
		if old == nil || version != codec.Version {
			return codec.Decode(version, src)
		}
		r := wire.Read(src)
		return old.read(&r), r.Close()
	}
	return codec
}

func windowCodec() state.Codec[openWindow] {
	codec := packed("window", func(w openWindow, dst []byte) []byte { return w.append(dst) },
		func(r *wire.Reader) openWindow { return readOpenWindow(r, nil) })
	codec.DecodeOver = func(old openWindow, _ int, src []byte) (openWindow, error) {
		r := wire.Read(src)
		return readOpenWindow(&r, old.evidence[:0]), r.Close()
	}
	return codec
}

// appendSteps writes each instant as the step from the one before, which is short between neighbours.
func appendSteps(dst []byte, instants ...*int64) []byte {
	var previous int64
	for _, instant := range instants {
		dst, previous = wire.Ints(dst, *instant-previous), *instant
	}
	return dst
}

func readSteps(r *wire.Reader, instants ...*int64) {
	var previous int64
	for _, instant := range instants {
		previous += r.Int()
		*instant = previous
	}
}

func appendList[T any](dst []byte, list []T, write func(*T, []byte) []byte) []byte {
	dst = wire.Len(dst, len(list))
	for i := range list {
		dst = write(&list[i], dst)
	}
	return dst
}

func (d *device) append(dst []byte) []byte {
	dst = appendSteps(dst, &d.wake, &d.closedTo, &d.newest)
	dst = wire.Bits(wire.Ints(dst, d.longestWindow, int64(d.idleDays)), d.indexed, d.upgrading, d.tallied, d.hold.active, d.hold.old, d.hold.seen != 0, d.unnamed != nil)
	if d.hold.active {
		dst = wire.Ints(dst, d.hold.start-d.wake)
	}
	if h := &d.hold; h.seen != 0 {
		dst = appendSteps(dst, &h.seen, &h.since, &h.from)
	}
	if u := d.unnamed; u != nil {
		dst = wire.Uints(wire.Ints(dst, u.since, u.from, u.to, u.named, u.resumed), u.shares.Up, u.shares.Down, u.mixed.Up, u.mixed.Down)
	}
	dst = appendList(dst, d.runs, func(r *run, dst []byte) []byte {
		return wire.Uints(wire.Ints(dst, r.First-d.newest, r.Last-d.newest, r.minLag, r.maxLag), uint64(r.Boot))
	})
	return appendList(dst, d.tracks, (*track).append)
}

// readDevice reads formats 2 and 3, since the third only added fields that a bit announces.
func readDevice(r *wire.Reader) *device { return new(device).read(r) }

// read overwrites every field, and uses the memory of the old lists.
func (d *device) read(r *wire.Reader) *device {
	readSteps(r, &d.wake, &d.closedTo, &d.newest)
	d.longestWindow, d.idleDays = r.Int(), int32(r.Int())
	var heldOld, recovered bool
	d.hold, d.unnamed = hold{}, nil
	r.Bits(&d.indexed, &d.upgrading, &d.tallied, &d.hold.active, &d.hold.old, &heldOld, &recovered)
	if d.hold.active {
		d.hold.start = d.wake + r.Int()
	}
	if h := &d.hold; heldOld {
		readSteps(r, &h.seen, &h.since, &h.from)
	}
	if recovered {
		d.unnamed = &unnamed{since: r.Int(), from: r.Int(), to: r.Int(), named: r.Int(), resumed: r.Int(), shares: readBytes(r), mixed: readBytes(r)}
	}
	d.readRuns(r)
	count := r.Len()
	for d.tracks = d.tracks[:0]; len(d.tracks) < count && !r.Failed(); {
		d.tracks = slices.Grow(d.tracks, 1)[:len(d.tracks)+1]
		d.tracks[len(d.tracks)-1].read(r)
	}
	return d
}

func (d *device) readRuns(r *wire.Reader) {
	d.runs = wire.ListOver(r, d.runs, func() (u run) {
		u.First, u.Last, u.minLag, u.maxLag, u.Boot = d.newest+r.Int(), d.newest+r.Int(), r.Int(), r.Int(), uint32(r.Uint())
		return u
	})
}

// instants lists the fields in their stored order, for both directions of the codec.
func (t *track) instants() [9]*int64 {
	return [...]*int64{&t.FirstHeard, &t.LastHeard, &t.Streak.Since, &t.Last.At, &t.Last.Arrival, &t.stoodSince, &t.latest.arrival, &t.latest.stamp, &t.Last.Stamp}
}

func (t *track) append(dst []byte) []byte {
	instants := t.instants()
	dst = appendSteps(t.source().append(dst), instants[:]...)
	dst = appendSteps(dst, &t.Usual.Millis, &t.Streak.Millis, &t.Streak.Least)
	dst = wire.Bits(dst, t.Begun(), t.Usual.Known, t.Streak.Known, t.Proven(), t.Streak.Alone, t.Flow.Fast(), t.Flow.Unfinished(), t.still, t.repeating, t.warnedOfSpeed, t.refused != nil,
		t.Length != 0, t.quota != 0, t.Burst, len(t.replay.beats) > 0)
	dst = wire.Uints(dst, uint64(t.Last.Boot), uint64(t.Usual.Boot), uint64(t.Streak.Boot), uint64(t.lead), t.seq, t.size)
	dst = wire.Ints(dst, t.Laps, t.Skipped, int64(t.rises))
	var previous int64
	for _, stride := range t.Strides {
		dst, previous = wire.Ints(dst, int64(stride)-previous), int64(stride)
	}
	if t.refused != nil {
		dst = wire.Ints(dst, t.refused.stamp, t.refused.arrival)
	}
	if t.Length != 0 {
		dst = wire.Ints(dst, t.Length)
	}
	if t.quota != 0 {
		dst = wire.Ints(dst, int64(t.quota)-refill*t.latest.arrival)
	}
	if len(t.replay.beats) > 0 {
		dst = appendList(wire.Ints(dst, t.replay.due), t.replay.beats, (*beat).append)
	}
	dst = appendList(dst, t.Gaps, appendGap)
	dst = appendList(dst, t.Waiting, (*beat).append)
	dst = appendList(dst, t.series, (*series).append)
	return appendList(dst, t.spreads, (*spread).append)
}

func (t *track) read(r *wire.Reader) {
	if source := readSource(r); t.described == (unique.Handle[Source]{}) || t.source() != source {
		t.described = unique.Make(source)
	}
	instants := t.instants()
	readSteps(r, instants[:]...)
	readSteps(r, &t.Usual.Millis, &t.Streak.Millis, &t.Streak.Least)
	var begun, proven, fast, unfinished, refused, measured, spent, replaying bool
	r.Bits(&begun, &t.Usual.Known, &t.Streak.Known, &proven, &t.Streak.Alone, &fast, &unfinished, &t.still, &t.repeating, &t.warnedOfSpeed, &refused, &measured, &spent, &t.Burst, &replaying)
	t.Phase, t.Flow = timeline.PhaseOf(begun, proven), timeline.FlowOf(fast, unfinished)
	t.Last.Boot, t.Usual.Boot, t.Streak.Boot, t.lead = uint32(r.Uint()), uint32(r.Uint()), uint32(r.Uint()), uint32(r.Uint())
	t.seq, t.size, t.Laps, t.Skipped, t.rises = r.Uint(), r.Uint(), r.Int(), r.Int(), int8(r.Int())
	var stride int64
	for i := range t.Strides {
		stride += r.Int()
		t.Strides[i] = uint32(stride)
	}
	if t.refused = nil; refused {
		t.refused = &sighting{r.Int(), r.Int()}
	}
	if t.Length, t.quota = 0, 0; measured {
		t.Length = r.Int()
	}
	if spent {
		t.quota = windowQuota(refill*t.latest.arrival + r.Int())
	}
	if t.replay = (replay{}); replaying {
		t.replay.due = r.Int()
		t.replay.beats = wire.ListOver(r, nil, func() beat { return readBeat(r) })
	}
	t.Gaps = wire.ListOver(r, t.Gaps, func() timeline.Gap { return readGap(r) })
	t.Waiting = wire.ListOver(r, t.Waiting, func() beat { return readBeat(r) })
	t.series = wire.ListOver(r, t.series, func() series { return readSeries(r) })
	t.spreads = wire.ListOver(r, t.spreads, func() spread { return readSpread(r) })
	t.markRecorded()
}

// A stored gap's flags are the bits above its boot, where version 2 has none.
const (
	unsureGap = 1 << (32 + iota)
	soughtGap
)

func appendGap(g *timeline.Gap, dst []byte) []byte {
	boot := uint64(g.Boot)
	if g.Unsure {
		boot |= unsureGap
	}
	if g.Sought {
		boot |= soughtGap
	}
	return wire.Uints(wire.Ints(appendSteps(dst, &g.Start, &g.End, &g.From, &g.To), g.Lap), boot)
}

func readGap(r *wire.Reader) (g timeline.Gap) {
	readSteps(r, &g.Start, &g.End, &g.From, &g.To)
	g.Lap = r.Int()
	boot := r.Uint()
	g.Boot, g.Unsure, g.Sought = uint32(boot), boot&unsureGap != 0, boot&soughtGap != 0
	return g
}

func (s *series) append(dst []byte) []byte {
	dst = appendSteps(wire.Text(dst, s.name), &s.began, &s.heard)
	dst = wire.Bits(dst, s.earlier, s.Odd != nil, s.Former != nil, s.Overtaker != nil, s.whole, s.first != nil,
		s.Doubt != nil, s.Ahead != counter.Bytes{}, s.Restarts, s.RestartsAtBoot, s.NearZero, s.lead != lead{}, s.Dip != nil, s.Peak != counter.Bytes{})
	dst = wire.Uints(appendReading(dst, &s.Base), math.Float64bits(s.Pace), math.Float64bits(s.rate))
	if odd := s.Odd; odd != nil {
		dst = wire.Ints(odd.Tag.append(appendReading(dst, &odd.Reading)), odd.Unseen, int64(odd.Tag.flags), s.OddUntil)
	}
	if s.Dip != nil {
		dst = appendReading(dst, s.Dip)
	}
	if f := s.Former; f != nil {
		dst = wire.Uints(appendReading(dst, &f.Reading), f.Since.Up, f.Since.Down)
	}
	if o := s.Overtaker; o != nil {
		dst = wire.Ints(wire.Uints(dst, o.Up, o.Down), o.From, o.To)
	}
	if f := s.first; f != nil {
		dst = wire.Ints(f.append(dst), f.at-f.arrival, f.lap, int64(f.flags), f.room, f.window.Start-f.at, f.window.Length, f.window.Lap)
	}
	if d := s.Doubt; d != nil {
		dst = wire.Uints(appendReading(dst, &d.Line), math.Float64bits(d.Pace), d.Billed.Up, d.Billed.Down, d.Since.Up, d.Since.Down)
		dst = appendList(wire.Ints(dst, int64(d.Jumps), d.Until), s.inDoubt, (*spread).append)
	}
	if s.Peak != (counter.Bytes{}) {
		dst = wire.Uints(dst, s.Peak.Up, s.Peak.Down)
	}
	if s.Ahead != (counter.Bytes{}) {
		dst = wire.Uints(dst, s.Ahead.Up, s.Ahead.Down)
	}
	if l := &s.lead; *l != (lead{}) {
		dst = wire.Ints(appendSteps(dst, &l.at, &l.until), l.millis, l.lap)
	}
	return dst
}

func readSeries(r *wire.Reader) series {
	s := series{name: r.Text()}
	readSteps(r, &s.began, &s.heard)
	var odd, former, overtaker, first, doubt, ahead, leads, dip, peak bool
	r.Bits(&s.earlier, &odd, &former, &overtaker, &s.whole, &first, &doubt, &ahead, &s.Restarts, &s.RestartsAtBoot, &s.NearZero, &leads, &dip, &peak)
	s.Base, s.Pace, s.rate = readReading(r), math.Float64frombits(r.Uint()), math.Float64frombits(r.Uint())
	if odd {
		s.Odd = &reading{Reading: readReading(r), Tag: origination{beat: readBeat(r)}}
		s.Odd.Unseen, s.Odd.Tag.flags, s.OddUntil = r.Int(), Flags(r.Int()), r.Int()
	}
	if dip {
		s.Dip = new(readReading(r))
	}
	if former {
		s.Former = &counter.Fall{Reading: readReading(r), Since: readBytes(r)}
	}
	if overtaker {
		s.Overtaker = &counter.Overtaker{Bytes: readBytes(r), From: r.Int(), To: r.Int()}
	}
	if first {
		f := &firstDelta{beat: readBeat(r)}
		f.at, f.lap, f.flags, f.room = f.arrival+r.Int(), r.Int(), Flags(r.Int()), r.Int()
		s.first, f.window = f, Window{f.at + r.Int(), r.Int(), r.Int()}
	}
	if doubt {
		s.Doubt = &counter.Doubt{Line: readReading(r), Pace: math.Float64frombits(r.Uint()), Billed: readBytes(r), Since: readBytes(r), Jumps: int(r.Int()), Until: r.Int()}
		s.inDoubt = wire.ListOver(r, nil, func() spread { return readSpread(r) })
	}
	if peak {
		s.Peak = readBytes(r)
	}
	if ahead {
		s.Ahead = readBytes(r)
	}
	if l := &s.lead; leads {
		readSteps(r, &l.at, &l.until)
		r.Ints(&l.millis, &l.lap)
	}
	return s
}

func appendReading(dst []byte, x *counter.Reading) []byte {
	return wire.Ints(wire.Uints(appendSteps(dst, &x.At, &x.Stamp), x.Up, x.Down, uint64(x.Boot)), x.Lap)
}

func readReading(r *wire.Reader) (x counter.Reading) {
	readSteps(r, &x.At, &x.Stamp)
	x.Bytes, x.Boot, x.Lap = readBytes(r), uint32(r.Uint()), r.Int()
	return x
}

func readBytes(r *wire.Reader) counter.Bytes { return counter.Bytes{Up: r.Uint(), Down: r.Uint()} }

func (p *spread) append(dst []byte) []byte {
	dst = appendSteps(p.beat.append(dst), &p.from, &p.next, &p.until, &p.to)
	return wire.Ints(wire.Uints(dst, p.total.Up, p.total.Down, uint64(p.flags)), p.lap)
}

func readSpread(r *wire.Reader) spread {
	p := spread{beat: readBeat(r)}
	readSteps(r, &p.from, &p.next, &p.until, &p.to)
	p.total, p.flags, p.lap = readBytes(r), Flags(r.Uint()), r.Int()
	return p
}

func (w *openWindow) append(dst []byte) []byte {
	dst = wire.Ints(dst, w.Start, w.Length, w.Lap, w.stamps.First-w.Start, w.stamps.Last-w.Start, w.due-w.Start)
	return wire.Text(wire.Uints(dst, w.Up, w.Down, w.heartbeats, uint64(w.flags), uint64(w.stamps.Boot)), w.evidence)
}

func readOpenWindow(r *wire.Reader, room Evidence) (w openWindow) {
	r.Ints(&w.Start, &w.Length, &w.Lap)
	w.stamps.First, w.stamps.Last, w.due = w.Start+r.Int(), w.Start+r.Int(), w.Start+r.Int()
	w.Bytes, w.heartbeats, w.flags, w.stamps.Boot = readBytes(r), r.Uint(), Flags(r.Uint()), uint32(r.Uint())
	if evidence := r.Bytes(); len(evidence) > 0 {
		room = append(room, evidence...)
		w.evidence = room
	}
	return w
}
