package billing

import (
	"iter"
	"time"

	"github.com/meterd/meterd/internal/counter"
	"github.com/meterd/meterd/internal/storage/wire"
)

// Evidence is the packed heartbeats behind an entry. Its first byte says which kinds of them it has.
type Evidence []byte

// The bits of the first byte.
const (
	hasIndexed = 1 << iota
	hasWithdrawals
)

func (e Evidence) has(kind byte) bool { return len(e) > 0 && e[0]&kind != 0 }

// Observation is one heartbeat's part in an entry.
type Observation struct {
	Heartbeat Heartbeat
	// Arrived is by the gateway's clock.
	Arrived time.Time
	Reason  Reason
	// Up and Down are the bytes that it adds to this entry.
	Up, Down uint64
	// WithdrawnUp and WithdrawnDown are those of its bytes in earlier entries that this one takes back.
	WithdrawnUp, WithdrawnDown uint64
	// Source is the name of the heartbeat's source, or empty where the gateway has only one.
	Source string
	// Placed is the instant that it was billed at, on the clock that labels the windows.
	// It is zero where evidence from an earlier release does not tell.
	Placed time.Time
}

// storedObservation is an Observation as it is stored.
type storedObservation struct {
	identity
	arrived int64
	reason  Reason
	share   counter.Bytes
	source  string
	// indexed says that the device's runs do not lead to it, so History must.
	indexed bool
	// placed is the heartbeat's place, on the clock that labels the windows.
	placed int64
	// metering is zero for a delta that is not spread.
	metering metering
	// rise is the usage that the share is a part of. It is zero where the heartbeat has made none known yet.
	rise rise
}

// metering is how a heartbeat's counts were turned into usage.
type metering struct {
	// source has no name.
	source Source
	// pace, limit and lineRate are 0 where the settings have their defaults.
	pace, limit, lineRate uint64
}

// metering describes usage of the source that was spread.
func (s *Settings) metering(source Source) metering {
	source.Name, source.Spread, source.SpreadLong = "", source.Spread || !source.Cumulative, false
	m := metering{source, s.CounterPace, s.MaxUsage, s.LineRate}
	if m.pace == defaultCounterPace {
		m.pace = 0
	}
	if m.limit == defaultMaxUsage {
		m.limit = 0
	}
	if m.lineRate == defaultLineRate || !source.Cumulative {
		m.lineRate = 0
	}
	return m
}

// rise is usage that was spread over some time before a heartbeat's place.
type rise struct {
	counter.Bytes
	length int64
}

func (e Evidence) add(x *storedObservation, w Window) Evidence {
	if e == nil {
		e = make(Evidence, 1, 96)
	}
	if x.indexed {
		e[0] |= hasIndexed
	}
	if x.reason == reasonWithdrawn {
		e[0] |= hasWithdrawals
	}
	whole := x.share == x.bytes()
	moved, metered := x.placed != x.arrived, x.metering != metering{}
	e = append(wire.Bits(e, whole, x.indexed, x.source != "", moved, metered, x.metering.lineRate != 0), byte(x.reason))
	e = x.append(wire.Ints(e, x.arrived-w.Start), x.arrived)
	if !whole {
		e = wire.Uints(e, x.share.Up, x.share.Down)
	}
	if x.source != "" {
		e = wire.Text(e, x.source)
	}
	if moved {
		e = wire.Ints(e, x.placed-x.arrived)
	}
	if metered {
		e = wire.Uints(x.metering.source.append(e), x.metering.pace, x.metering.limit)
		e = wire.Ints(wire.Uints(e, x.rise.Up-x.share.Up, x.rise.Down-x.share.Down), x.rise.length)
	}
	if x.metering.lineRate != 0 {
		e = wire.Uints(e, x.metering.lineRate)
	}
	return e
}

// observations stops early at malformed bytes, which the store's checksums rule out.
func (e Evidence) observations(w Window) iter.Seq[storedObservation] {
	return func(yield func(storedObservation) bool) {
		for r := wire.Read(e[min(1, len(e)):]); r.More(); {
			var x storedObservation
			var whole, sourced, moved, metered, rated bool
			r.Bits(&whole, &x.indexed, &sourced, &moved, &metered, &rated)
			x.reason, x.arrived = Reason(r.Uint()), w.Start+r.Int()
			x.identity = readIdentity(&r, x.arrived)
			x.share = x.bytes()
			if !whole {
				x.share = readBytes(&r)
			}
			if sourced {
				x.source = r.Text()
			}
			x.placed = x.arrived
			if moved {
				x.placed += r.Int()
			}
			if metered {
				x.metering = metering{source: readSource(&r), pace: r.Uint(), limit: r.Uint()}
				x.rise = rise{sum(x.share, readBytes(&r)), r.Int()}
			}
			if rated {
				x.metering.lineRate = r.Uint()
			}
			if r.Failed() || !yield(x) {
				return
			}
		}
	}
}

// withdrawals yields the observations whose shares are taken back.
func (e Evidence) withdrawals(w Window) iter.Seq[storedObservation] {
	return func(yield func(storedObservation) bool) {
		if !e.has(hasWithdrawals) {
			return
		}
		for x := range e.observations(w) {
			if x.reason == reasonWithdrawn && !yield(x) {
				return
			}
		}
	}
}

// keys yields those of the heartbeats that are placed in the window, and not of those that only have a share in it.
func (e Evidence) keys(w Window) iter.Seq[identity] {
	return func(yield func(identity) bool) {
		for x := range e.observations(w) {
			if x.reason.isPlace() && !yield(x.key()) {
				return
			}
		}
	}
}

// Fingerprints returns those that [History.Locate] must know while this evidence of the entry is kept.
// Only heartbeats with an event id, or whose timestamps repeat, have one, so there are usually none.
func (e Evidence) Fingerprints(entry *Entry) (fingerprints []uint64) {
	if !e.has(hasIndexed) {
		return nil
	}
	for x := range e.observations(entry.Window) {
		if x.indexed {
			fingerprints = append(fingerprints, x.fingerprint(entry.Device))
		}
	}
	return fingerprints
}

// Observations unpacks the entry's evidence.
func (c *Closed) Observations() (observations []Observation) {
	for x := range c.Evidence.observations(c.Window) {
		o := Observation{
			Heartbeat: x.heartbeat(c.Device), Arrived: time.UnixMilli(x.arrived).UTC(),
			Reason: x.reason, Up: x.share.Up, Down: x.share.Down, Source: x.source,
		}
		if x.reason == reasonWithdrawn {
			o.Up, o.Down, o.WithdrawnUp, o.WithdrawnDown = 0, 0, o.Up, o.Down
		} else if x.metering != (metering{}) || floorTo(x.placed, max(c.Window.Length, 1)) == c.Window.Start && x.reason != reasonSpread {
			o.Placed = time.UnixMilli(x.placed).UTC()
		}
		observations = append(observations, o)
	}
	return observations
}

func sum(a, b counter.Bytes) counter.Bytes { return a.Plus(b) }
