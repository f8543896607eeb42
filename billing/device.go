package billing

import (
	"math"

	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/state"
)

// never is earlier than any instant, yet safe to subtract.
const never int64 = math.MinInt64 / 4

// device is what a meter remembers of one, apart from its open windows and held heartbeats.
type device struct {
	// wake is the time of its one timer.
	wake     int64
	idleDays int64

	// heard is the last heartbeat that was no retry, and last is the last one accepted.
	heard sighting
	last  struct {
		stamp int64
		since int64 // when that timestamp first came
		still bool
	}
	// refused is the one that began the present series of heartbeats inside a run without evidence.
	refused sighting
	// clear says that the last one came over the tolerance after the one before.
	clear bool
	// repeating says that the last one was accepted inside a run without evidence.
	repeating bool

	newest        int64 // the highest timestamp accepted
	closedTo      int64 // the latest start of a billed window
	longestWindow int64
	runs          []run
	indexed       bool // some heartbeat is found by its fingerprint

	timing   timing
	rhythm   rhythm
	counters []counter
}

type sighting struct{ stamp, arrival int64 }

func newDevice(now int64) *device {
	d := &device{wake: never, newest: never, closedTo: never}
	d.heard, d.last.stamp, d.timing.settled = sighting{never, now}, never, now
	return d
}

// instants, numbers and switches list the fields in their stored order, for both directions of the codec.
func (d *device) instants() [15]*int64 {
	t := &d.timing
	return [...]*int64{
		&d.heard.stamp, &d.last.stamp, &d.newest, &d.rhythm.stamp, &t.detour.stamp, &t.detour.at, &d.refused.stamp, &d.refused.arrival,
		&d.wake, &d.heard.arrival, &d.last.since, &d.closedTo, &t.settled, &t.streak.since, &d.rhythm.at,
	}
}

func (d *device) numbers() [12]*int64 {
	t, r := &d.timing, &d.rhythm
	return [...]*int64{&d.idleDays, &d.longestWindow, &t.usual, &t.streak.low, &t.streak.high, &t.detour.lap, &t.detour.laps, &r.interval, &r.stride, &r.width, &r.sharing, &r.rises}
}

func (d *device) switches() [10]*bool {
	t, r := &d.timing, &d.rhythm
	return [...]*bool{&d.last.still, &d.clear, &d.repeating, &d.indexed, &t.known, &t.wasLive, &t.backlog, &t.streak.begun, &r.begun, &r.steady}
}

func (d *device) append(dst []byte) []byte {
	// Neighbouring instants are close, so each is stored as a step from the one before.
	var previous int64
	for _, instant := range d.instants() {
		dst, previous = wire.Ints(dst, *instant-previous), *instant
	}
	for _, number := range d.numbers() {
		dst = wire.Ints(dst, *number)
	}
	var switches [10]bool
	for i, set := range d.switches() {
		switches[i] = *set
	}
	dst = wire.Uints(wire.Bits(dst, switches[:]...), d.rhythm.seq, uint64(d.rhythm.boot), d.rhythm.size)
	dst = wire.Len(dst, len(d.runs))
	for _, r := range d.runs {
		dst = wire.Uints(wire.Ints(dst, r.First-d.newest, r.Last-d.newest, r.minLag, r.maxLag), uint64(r.Boot))
	}
	dst = wire.Len(dst, len(d.counters))
	for i := range d.counters {
		dst = d.counters[i].append(dst)
	}
	return dst
}

func readDevice(r *wire.Reader) *device {
	d := &device{}
	var previous int64
	for _, instant := range d.instants() {
		previous += r.Int()
		*instant = previous
	}
	numbers, switches := d.numbers(), d.switches()
	r.Ints(numbers[:]...)
	r.Bits(switches[:]...)
	d.rhythm.seq, d.rhythm.boot, d.rhythm.size = r.Uint(), uint32(r.Uint()), r.Uint()
	d.runs = wire.List(r, func() (u run) {
		u.First, u.Last, u.minLag, u.maxLag, u.Boot = d.newest+r.Int(), d.newest+r.Int(), r.Int(), r.Int(), uint32(r.Uint())
		return u
	})
	d.counters = wire.List(r, func() counter { return readCounter(r) })
	return d
}

func (c *counter) append(dst []byte) []byte {
	h := &c.hole
	dst = wire.Ints(wire.Bits(c.last.append(dst), c.earlier), c.since, c.fellAt, c.passed, h.from, h.to-h.from, h.at-h.to)
	dst = wire.Len(wire.Uints(dst, uint64(c.formerBoot), c.perSecond, h.low.up, h.low.down, h.high.up, h.high.down), len(c.doubts))
	for i := range c.doubts {
		dst = c.doubts[i].append(dst)
	}
	return dst
}

func readCounter(r *wire.Reader) counter {
	c := counter{last: readReading(r)}
	h := &c.hole
	r.Bits(&c.earlier)
	r.Ints(&c.since, &c.fellAt, &c.passed, &h.from)
	h.to = h.from + r.Int()
	h.at = h.to + r.Int()
	c.formerBoot, c.perSecond, h.low, h.high = uint32(r.Uint()), r.Uint(), usage{r.Uint(), r.Uint()}, usage{r.Uint(), r.Uint()}
	c.doubts = wire.List(r, func() reading { return readReading(r) })
	return c
}

func (r *reading) append(dst []byte) []byte {
	return wire.Bits(wire.Ints(r.beat.append(dst), r.spot.at-r.arrival, r.spot.lap, int64(r.spot.reason)), r.spot.labelled)
}

func readReading(r *wire.Reader) reading {
	b := readBeat(r)
	s := spot{at: b.arrival + r.Int(), lap: r.Int(), reason: Reason(r.Int())}
	r.Bits(&s.labelled)
	return reading{b, s}
}

// packed makes a codec from an append function and its reader.
func packed[T any](name string, write func(T, []byte) []byte, read func(*wire.Reader) T) state.Codec[T] {
	return state.Codec[T]{
		Type: "billing." + name, Version: 1,
		Append: func(dst []byte, v T) ([]byte, error) { return write(v, dst), nil },
		Decode: func(_ int, src []byte) (T, error) {
			r := wire.Read(src)
			v := read(&r)
			return v, r.Close()
		},
	}
}
