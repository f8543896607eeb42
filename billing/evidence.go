package billing

import (
	"iter"
	"time"

	"github.com/meterd/meterd/internal/storage/wire"
)

// Reason says why a heartbeat's bytes are in their window.
type Reason uint8

// The reasons. Their numbers are stored, so they only ever grow at the end.
const (
	reasonLive Reason = iota
	reasonFirst
	reasonArrival
	reasonDeviceTime
	reasonUsualDelay
	reasonNewestDelay
	reasonEarly
	reasonEvenly
	reasonOwnWindows
	reasonWrongClock
	reasonCheaper
	reasonReplayed
	reasonSpread
	reasonUnfollowed
)

var reasons = [...]struct {
	text  string
	flags Flags
}{
	reasonLive:        {"live: billed on arrival", 0},
	reasonFirst:       {"no usual delay yet: billed on arrival", 0},
	reasonArrival:     {"billing.time is arrival", 0},
	reasonDeviceTime:  {"billed at its own timestamp", 0},
	reasonUsualDelay:  {"held up: billed at its timestamp plus the usual delay", FlagHeldUp},
	reasonNewestDelay: {"held up, and no live heartbeat followed: billed at its timestamp plus the newest one's delay", FlagHeldUp | FlagEstimated},
	reasonEarly:       {"held up in a long first backlog: billed at its own timestamp", FlagHeldUp | FlagEstimated},
	reasonEvenly:      {"held up across a clock step: spaced evenly between the live heartbeats around it", FlagHeldUp | FlagEstimated},
	reasonOwnWindows:  {"held up, with no room on the gateway's clock: billed in a window with its own allowance", FlagHeldUp | FlagEstimated | FlagClockStep},
	reasonWrongClock:  {"its timestamp cannot be right: billed on arrival", FlagEstimated},
	reasonCheaper:     {"a straggler or a clock step: billed on arrival, which costs less", FlagEstimated},
	reasonReplayed:    {"rejected at first: billed at its original arrival", FlagReplayed},
	reasonSpread:      {"this window's share of the usage since the previous reading", 0},
	reasonUnfollowed:  {"held up, and no live heartbeat followed: billed at its timestamp plus the usual delay", FlagHeldUp},
}

func (r Reason) String() string {
	if int(r) >= len(reasons) {
		return "unknown"
	}
	return reasons[r].text
}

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
}

// exhibit is an Observation as it is stored.
type exhibit struct {
	identity
	arrived int64
	reason  Reason
	share   usage
	// indexed says that the device's runs do not lead to it, so History must.
	indexed bool
}

type usage struct{ up, down uint64 }

func (u usage) total() uint64 { return u.up + u.down }

// below reports that either direction is lower than in other.
func (u usage) below(other usage) bool { return u.up < other.up || u.down < other.down }

func (e Evidence) add(x *exhibit, w Window) Evidence {
	if e == nil {
		e = make(Evidence, 1, 96)
	}
	if x.indexed {
		e[0] = 1
	}
	whole := x.share == usage{x.up, x.down}
	e = wire.Ints(append(wire.Bits(e, whole, x.indexed), byte(x.reason)), x.arrived-w.Start)
	if e = x.append(e, x.arrived); !whole {
		e = wire.Uints(e, x.share.up, x.share.down)
	}
	return e
}

// exhibits stops early at malformed bytes, which the store's checksums rule out.
func (e Evidence) exhibits(w Window) iter.Seq[exhibit] {
	return func(yield func(exhibit) bool) {
		for r := wire.Read(e[min(1, len(e)):]); r.More(); {
			var x exhibit
			var whole bool
			r.Bits(&whole, &x.indexed)
			x.reason, x.arrived = Reason(r.Uint()), w.Start+r.Int()
			x.identity = readIdentity(&r, x.arrived)
			if x.share = (usage{x.up, x.down}); !whole {
				x.share = usage{r.Uint(), r.Uint()}
			}
			if r.Failed() || !yield(x) {
				return
			}
		}
	}
}

func (e Evidence) holds(id identity, w Window) bool {
	for x := range e.exhibits(w) {
		if x.identity == id {
			return true
		}
	}
	return false
}

// Fingerprints returns those that [History.Locate] must know while this evidence of the entry is kept.
// Only heartbeats whose timestamps repeat have one, so there are usually none.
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
		observations = append(observations, Observation{x.heartbeat(c.Device), time.UnixMilli(x.arrived).UTC(), x.reason, x.share.up, x.share.down})
	}
	return observations
}
