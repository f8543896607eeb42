package billing

import (
	"iter"
	"time"

	"github.com/meterd/meterd/billing/internal/counter"
	"github.com/meterd/meterd/internal/storage/wire"
)

// Evidence is the packed heartbeats behind an entry. Its first byte says whether any is indexed.
type Evidence []byte

// Observation is one heartbeat's part in an entry.
type Observation struct {
	Heartbeat Heartbeat
	// Arrived is by the gateway's clock.
	Arrived time.Time
	Reason  Reason
	// Up and Down are the bytes that it adds to this entry.
	Up, Down uint64
	// Source is the name of the heartbeat's source, or empty where the gateway has only one.
	Source string
}

// exhibit is an Observation as it is stored.
type exhibit struct {
	identity
	arrived int64
	reason  Reason
	share   counter.Bytes
	source  string
	// indexed says that the device's runs do not lead to it, so History must.
	indexed bool
}

func (e Evidence) add(x *exhibit, w Window) Evidence {
	if e == nil {
		e = make(Evidence, 1, 96)
	}
	if x.indexed {
		e[0] = 1
	}
	whole := x.share == x.bytes()
	e = append(wire.Bits(e, whole, x.indexed, x.source != ""), byte(x.reason))
	e = x.append(wire.Ints(e, x.arrived-w.Start), x.arrived)
	if !whole {
		e = wire.Uints(e, x.share.Up, x.share.Down)
	}
	if x.source != "" {
		e = wire.Text(e, x.source)
	}
	return e
}

// exhibits stops early at malformed bytes, which the store's checksums rule out.
func (e Evidence) exhibits(w Window) iter.Seq[exhibit] {
	return func(yield func(exhibit) bool) {
		for r := wire.Read(e[min(1, len(e)):]); r.More(); {
			var x exhibit
			var whole, sourced bool
			r.Bits(&whole, &x.indexed, &sourced)
			x.reason, x.arrived = Reason(r.Uint()), w.Start+r.Int()
			x.identity = readIdentity(&r, x.arrived)
			x.share = x.bytes()
			if !whole {
				x.share = readBytes(&r)
			}
			if sourced {
				x.source = r.Text()
			}
			if r.Failed() || !yield(x) {
				return
			}
		}
	}
}

// Fingerprints returns those that [History.Locate] must know while this evidence of the entry is kept.
// Only heartbeats with an event id, or whose timestamps repeat, have one, so there are usually none.
func (e Evidence) Fingerprints(entry *Entry) (fingerprints []uint64) {
	if len(e) == 0 || e[0] == 0 {
		return nil
	}
	for x := range e.exhibits(entry.Window) {
		if x.indexed {
			fingerprints = append(fingerprints, x.fingerprint(entry.Device))
		}
	}
	return fingerprints
}

// Observations unpacks the entry's evidence.
func (c *Closed) Observations() (observations []Observation) {
	for x := range c.Evidence.exhibits(c.Window) {
		observations = append(observations, Observation{x.heartbeat(c.Device), time.UnixMilli(x.arrived).UTC(), x.reason, x.share.Up, x.share.Down, x.source})
	}
	return observations
}
