package billing

import (
	"time"
	"unique"

	"github.com/cespare/xxhash/v2"

	"github.com/meterd/meterd/internal/storage/wire"
)

// identity is what makes two heartbeats of a device the same one.
type identity struct {
	stamp    int64
	up, down uint64
	seq      uint64                // 1 + the seq, or 0
	origin   unique.Handle[origin] // zero without boot_id and counter
	nanos    uint32                // of the timestamp, below a millisecond
}

type origin struct{ boot, counter string }

func intern(o origin) unique.Handle[origin] {
	if o == (origin{}) {
		return unique.Handle[origin]{}
	}
	return unique.Make(o)
}

func identify(h *Heartbeat) identity {
	id := identity{
		stamp: h.Timestamp.UnixMilli(), nanos: uint32(h.Timestamp.Nanosecond() % 1e6),
		up: h.Up, down: h.Down, origin: intern(origin{h.BootID, h.Counter}),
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

// boot is a hash of the boot_id, and 0 only without one.
func (id identity) boot() uint32 {
	if boot := id.from().boot; boot != "" {
		return uint32(xxhash.Sum64String(boot)) | 1
	}
	return 0
}

func (id identity) heartbeat(device string) Heartbeat {
	return Heartbeat{
		Device: device, Timestamp: time.UnixMilli(id.stamp).Add(time.Duration(id.nanos)).UTC(), Up: id.up, Down: id.down,
		Seq: max(id.seq, 1) - 1, HasSeq: id.seq > 0, BootID: id.from().boot, Counter: id.from().counter,
	}
}

func (id identity) fingerprint(device string) uint64 {
	return xxhash.Sum64(id.append(wire.Text(make([]byte, 0, 128), device), 0))
}

// append writes the timestamp relative to base, which keeps it short.
func (id identity) append(dst []byte, base int64) []byte {
	o := id.from()
	plain := id.seq == 0 && id.nanos == 0 && o == origin{}
	dst = wire.Uints(wire.Ints(wire.Bits(dst, plain), id.stamp-base), id.up, id.down)
	if plain {
		return dst
	}
	return wire.Text(wire.Text(wire.Uints(dst, id.seq, uint64(id.nanos)), o.boot), o.counter)
}

func readIdentity(r *wire.Reader, base int64) identity {
	var plain bool
	r.Bits(&plain)
	id := identity{stamp: base + r.Int(), up: r.Uint(), down: r.Uint()}
	if !plain {
		id.seq, id.nanos, id.origin = r.Uint(), uint32(r.Uint()), intern(origin{r.Text(), r.Text()})
	}
	return id
}

// beat is an accepted heartbeat.
type beat struct {
	identity
	arrival int64
	// still says that the device's clock has stood at this timestamp for longer than the tolerance.
	still      bool
	superseded bool
	// turn is known only while a backlog is being placed, and is not stored.
	turn turn
}

// turn says how far a held heartbeat's place in its backlog can be trusted.
type turn uint8

const (
	inTurn turn = iota
	// mixed is in a backlog whose timestamps fall somewhere.
	mixed
	// resorted is in one that had to be sorted, and a newer heartbeat follows it.
	resorted
)

func (b *beat) delay() int64 { return b.arrival - b.stamp }

func (b *beat) append(dst []byte) []byte {
	return wire.Bits(b.identity.append(wire.Ints(dst, b.arrival), b.arrival), b.still, b.superseded)
}

func readBeat(r *wire.Reader) (b beat) {
	b.arrival = r.Int()
	b.identity = readIdentity(r, b.arrival)
	r.Bits(&b.still, &b.superseded)
	return b
}
