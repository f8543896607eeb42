package billing

import (
	"cmp"

	"github.com/meterd/meterd/internal/counter"
)

// Part is one heartbeat's part in an entry, with all that central needs to meter it again. Times are milliseconds.
type Part struct {
	// Key is the same for a heartbeat and its retries.
	Key HeartbeatKey
	// Value, Stamp, Seq, Boot and Counter are what the device said. Seq is 1 + its seq, and Boot a hash; each is 0 if it sent none.
	Value           counter.Bytes
	Stamp           int64
	Seq             uint64
	Boot            uint32
	Counter, Source string
	// Arrived and Placed are on the gateway's clock.
	Arrived, Placed int64
	// Share is what the entry bills, or takes back if Withdrawn is set. It is a part of Rise.
	Share counter.Bytes
	Rise  Rise
	// Elsewhere says that the heartbeat is placed in another window, Live that it came on time, and ByArrival that the time mode is that.
	Withdrawn, Elsewhere, Live, ByArrival bool
	// Metered says that the evidence tells how the counts became usage: by Rules and up to Limit, if they are Cumulative.
	Metered, Cumulative bool
	Rules               counter.Rules
	Limit               uint64
}

// HeartbeatKey can only be compared.
type HeartbeatKey struct{ id identity }

// Rise is usage that was spread over Length milliseconds before a heartbeat's place.
type Rise struct {
	counter.Bytes
	Length int64
}

// Parts unpacks the entry's evidence.
func (c *Closed) Parts() (parts []Part) {
	for x := range c.Evidence.observations(c.Window) {
		m := x.metering
		parts = append(parts, Part{
			Key: HeartbeatKey{x.key()}, Value: x.bytes(), Stamp: x.stamp, Seq: x.seq, Boot: x.boot(), Counter: x.from().counter, Source: x.source,
			Arrived: x.arrived, Placed: x.placed, Share: x.share, Rise: Rise{x.rise.Bytes, x.rise.length},
			Withdrawn: x.reason == reasonWithdrawn, Elsewhere: x.reason == reasonSpread, Live: x.reason == reasonLive, ByArrival: x.reason == reasonArrival,
			Metered: m != metering{}, Cumulative: m.source.Cumulative,
			Rules: m.source.counting(&Settings{CounterPace: m.pace, LineRate: m.lineRate}), Limit: cmp.Or(m.limit, defaultMaxUsage),
		})
	}
	return parts
}

// Between returns the bytes that passed between two instants, if the rise ended at a third. It shares them as a gateway does.
func (r Rise) Between(from, to, end int64) counter.Bytes {
	p := spread{total: r.Bytes, from: end - r.Length, to: end}
	return p.between(from, to)
}

// FlagsOf returns the flags of a counter's usage.
func FlagsOf(kind counter.Kind) Flags { return flagOfKind[kind] }
