package billing

import "fmt"

// rhythm follows a device's heartbeats in the order they are placed.
type rhythm struct {
	stamp, at int64
	seq       uint64
	boot      uint32
	begun     bool
	// interval is the time between heartbeats, and steady says that two in a row have confirmed it.
	interval int64
	steady   bool
	stride   int64 // the latest
	// width is how many heartbeats shared the previous timestamp, as a device's several interfaces do. sharing counts for this one.
	width, sharing int64
	// rises counts the heartbeats since the first that each reported more than the one before. It is -1 after a fall.
	rises int64
	size  uint64
}

// follow notes the next heartbeat, and returns how many are missing before it.
func (r *rhythm) follow(b *beat, s spot) (missing int64) {
	stride, placed := b.stamp-r.stamp, s.at-r.at
	if b.still {
		stride = placed
	}
	if r.begun && stride < 0 && placed < 0 {
		return 0 // A straggler.
	}
	switch {
	case !r.begun:
	case b.seq > 0 && r.seq > 0:
		if b.boot() == r.boot && b.seq > r.seq {
			missing = int64(min(b.seq-r.seq-1, 1<<31))
		}
	case r.steady && !b.still && near(stride, placed) && 4*stride > 7*r.interval && stride > r.interval+tolerance:
		missing = (stride+r.interval/2)/r.interval - 1
	}
	// Where timestamps and places disagree a clock stepped. Estimated places would only confirm themselves.
	// A backlog that comes in pieces has holes, so it changes no steady rhythm.
	if r.begun && stride > 0 && near(stride, placed) && (s.reason <= reasonDeviceTime || !b.still && !r.steady) {
		r.measure(stride)
	}
	if b.stamp != r.stamp || b.still {
		r.width, r.sharing = r.sharing, 0
	}
	r.sharing++
	r.stamp, r.at, r.seq, r.boot, r.begun = b.stamp, s.at, b.seq, b.boot(), true
	return missing
}

func (r *rhythm) measure(stride int64) {
	if confirmed := 5*abs(stride-r.stride) <= stride; confirmed || r.interval == 0 {
		r.interval, r.steady = stride, confirmed
	}
	r.stride = stride
}

// advise warns, once for all devices, of deltas that the settings would bill wrongly.
func (v *visit) advise(b *beat) {
	r, size := &v.rhythm, b.up+b.down
	if size > r.size && r.rises >= 0 {
		r.rises++
	} else if size < r.size {
		r.rises = -1
	}
	r.size = size
	// By chance, one device in 720 starts with six rising deltas. That is worth a warning only where it costs.
	if !v.warnedOfCounters && (r.rises >= 12 || r.rises >= 6 && size > 100*megabyte) {
		v.warnedOfCounters = true
		v.c.Emit(Output{Warning: fmt.Sprintf(
			`the bytes of device %q have only ever risen, as a counter's do; if so, set payload.mode = "cumulative"`, v.id)})
	}
	if !v.warnedOfSparse && !v.settings.Spread && r.steady && 20*r.interval >= 19*v.settings.window() {
		v.warnedOfSparse = true
		v.c.Emit(Output{Warning: fmt.Sprintf(
			"device %q reports once a window or less often, so one window may be billed for several; set billing.spread = true", v.id)})
	}
}
