package rate

import (
	"hash/maphash"
	"time"

	"github.com/meterd/meterd/billing"
)

// repeatedHour settles local times that come twice, for bare payloads. Those are sorted by their timestamps
// before the meter sees them, so only the file's order tells the two passes of the hour apart.
// It holds each counter's way through such an hour.
type repeatedHour map[[2]string]*passage

type passage struct {
	newest billing.Heartbeat
	// stride is the longest step that the clock has taken.
	stride time.Duration
	// read has the fingerprint of each heartbeat, as it was settled.
	read map[uint64]struct{}
}

var fingerprintSeed = maphash.MakeSeed()

func fingerprint(h *billing.Heartbeat, at time.Time) uint64 {
	type content struct {
		at            int64
		up, down, seq uint64
		boot          string
	}
	return maphash.Comparable(fingerprintSeed, content{at.UnixNano(), h.Up, h.Down, h.Seq, h.BootID})
}

// settle takes the reading that lets the device's clock run on, and reads a retry as its first copy was read.
func (passages repeatedHour) settle(h *billing.Heartbeat) {
	if h.Repeats == 0 {
		return
	}
	key := [2]string{h.Device, h.Counter}
	p := passages[key]
	if p == nil || h.Timestamp.Sub(p.newest.Timestamp).Abs() > 2*h.Repeats { // It may be another year's.
		p = &passage{newest: *h, read: map[uint64]struct{}{}}
		passages[key] = p
	} else {
		h.Timestamp = p.reading(h)
	}
	h.Repeats = 0
	p.read[fingerprint(h, h.Timestamp)] = struct{}{}
	if step := h.Timestamp.Sub(p.newest.Timestamp); step > 0 {
		p.newest, p.stride = *h, max(p.stride, step)
	}
}

func (p *passage) reading(h *billing.Heartbeat) time.Time {
	earlier, later := h.Timestamp, h.Timestamp.Add(h.Repeats)
	_, readEarlier := p.read[fingerprint(h, earlier)]
	_, readLater := p.read[fingerprint(h, later)]
	step := later.Sub(p.newest.Timestamp)
	steady := h.Up == p.newest.Up && h.Down == p.newest.Down
	// A device may report the same bytes in both passes, and only a seq tells that from a retry.
	runsOn := !h.HasSeq && (steady || step > 0 && 2*step <= 3*p.stride)
	// A device that reports once an hour shows the same time twice, with other counts.
	comesAgain := earlier.Equal(p.newest.Timestamp) && !steady
	switch {
	case readEarlier && !runsOn:
		return earlier
	case readLater || comesAgain || step.Abs() <= earlier.Sub(p.newest.Timestamp).Abs():
		return later
	}
	return earlier
}
