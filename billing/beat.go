package billing

import (
	"time"
	"unique"

	"github.com/cespare/xxhash/v2"

	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/internal/counter"
	"github.com/meterd/meterd/internal/storage/wire"
)

// identity is what a heartbeat says, apart from its device.
type identity struct {
	stamp    int64
	up, down uint64
	seq      uint64                // 1 + the seq, or 0
	origin   unique.Handle[origin] // zero without boot_id, counter and event id
	nanos    uint32                // of the timestamp, below a millisecond
}

type origin struct{ boot, counter, event string }

func intern(o origin) unique.Handle[origin] {
	if o == (origin{}) {
		return unique.Handle[origin]{}
	}
	return unique.Make(o)
}

func identify(h *Heartbeat) identity {
	id := identity{
		stamp: h.Timestamp.UnixMilli(), nanos: uint32(h.Timestamp.Nanosecond() % 1e6),
		up: h.Up, down: h.Down, origin: intern(origin{h.BootID, h.Counter, h.EventID}),
	}
	if h.HasSeq {
		id.seq = h.Seq + 1
	}
	return id
}

func (id identity) from() origin {
	if id.origin == (unique.Handle[origin]{}) {
		return origin{}
	}
	return id.origin.Value()
}

func (id identity) hasEvent() bool { return id.from().event != "" }

// key is the same for a heartbeat and its retries.
func (id identity) key() identity {
	if id.hasEvent() {
		return identity{origin: id.origin}
	}
	return id
}

func (id identity) bytes() counter.Bytes { return counter.Bytes{Up: id.up, Down: id.down} }
func (id identity) boot() uint32         { return hashName(id.from().boot) }

// hashName is 0 only for the empty name.
func hashName(name string) uint32 {
	if name == "" {
		return 0
	}
	return uint32(xxhash.Sum64String(name)) | 1
}

func (id identity) heartbeat(device string) Heartbeat {
	o := id.from()
	return Heartbeat{
		Device: device, Timestamp: time.UnixMilli(id.stamp).Add(time.Duration(id.nanos)).UTC(), Up: id.up, Down: id.down,
		Seq: max(id.seq, 1) - 1, HasSeq: id.seq > 0, BootID: o.boot, Counter: o.counter, EventID: o.event,
	}
}

func (id identity) fingerprint(device string) uint64 {
	return xxhash.Sum64(id.key().append(wire.Text(make([]byte, 0, 128), device), 0))
}

// append writes the timestamp relative to base, which keeps it short.
func (id identity) append(dst []byte, base int64) []byte {
	o := id.from()
	plain := id.seq == 0 && id.nanos == 0 && o == origin{}
	dst = wire.Uints(wire.Ints(wire.Bits(dst, plain, o.event != ""), id.stamp-base), id.up, id.down)
	if !plain {
		dst = wire.Text(wire.Text(wire.Uints(dst, id.seq, uint64(id.nanos)), o.boot), o.counter)
	}
	if o.event != "" {
		dst = wire.Text(dst, o.event)
	}
	return dst
}

func readIdentity(r *wire.Reader, base int64) identity {
	var plain, event bool
	r.Bits(&plain, &event)
	id := identity{stamp: base + r.Int(), up: r.Uint(), down: r.Uint()}
	if plain {
		return id
	}
	id.seq, id.nanos = r.Uint(), uint32(r.Uint())
	o := origin{boot: r.Text(), counter: r.Text()}
	if event {
		o.event = r.Text()
	}
	id.origin = intern(o)
	return id
}

// beat is an accepted heartbeat.
type beat struct {
	identity
	arrival int64
	// still says that the device's clock stands. See [timeline.Mark].
	still      bool
	cumulative bool
}

// Mark makes a beat a [timeline.Beat].
func (b beat) Mark() timeline.Mark {
	m := timeline.Mark{Arrival: b.arrival, Stamp: b.stamp, Boot: b.boot(), Still: b.still}
	if b.cumulative {
		m.Counter, m.Total = hashName(b.from().counter), b.bytes().Total()
	}
	return m
}

// append leaves the second bit clear, where format 1 kept one that is no longer needed.
func (b *beat) append(dst []byte) []byte {
	return wire.Bits(b.identity.append(wire.Ints(dst, b.arrival), b.arrival), b.still, false, b.cumulative)
}

func readBeat(r *wire.Reader) (b beat) {
	b.arrival = r.Int()
	b.identity = readIdentity(r, b.arrival)
	r.Bits(&b.still, new(bool), &b.cumulative)
	return b
}
