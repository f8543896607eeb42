package crashsim

import (
	"time"
)

// slowIntervals are those of slow reporters. Each is long enough for its deltas to be spread by default.
var slowIntervals = []time.Duration{20 * time.Second, 45 * time.Second, window, 150 * time.Second}

// startSlowReporters adds a device that sends deltas and one that counts.
func (s *simulation) startSlowReporters() {
	every := func() time.Duration { return slowIntervals[s.IntN(len(slowIntervals))] }
	s.startDevice(&device{id: "slow", every: every()})
	s.startDevice(&device{id: "slow-counter", every: every(), counts: true, up: s.Uint64N(50e9), down: s.Uint64N(50e9)})
}

// startPatchyDevices adds a device that sends deltas and one that counts, each on a link of its own that drops out.
func (s *simulation) startPatchyDevices() {
	s.startDevice(&device{id: "patchy", every: interval, patchy: true})
	s.startDevice(&device{id: "patchy-counter", every: interval, patchy: true, counts: true, up: s.Uint64N(50e9), down: s.Uint64N(50e9)})
}

// send publishes a new heartbeat, or keeps it while the device's own link is down.
// Once the link is back, new heartbeats go first, and a few of the backlog follow each.
func (s *simulation) send(d *device, m *message) {
	if time.Now().Before(d.cutUntil) {
		m.heldBack, d.backlog = true, append(d.backlog, m)
		return
	}
	s.publish(m)
	if len(d.backlog) > 0 {
		s.after(s.between(100*time.Millisecond, 5*time.Second), func() { s.drain(d, 2+s.IntN(8)) })
	} else if d.patchy && s.stormy && s.oneIn(12) {
		s.fault("backlog behind live heartbeats")
		d.cutUntil = time.Now().Add(s.between(2*interval, 3*window))
	}
}

// drain publishes up to so many of the backlog, oldest first.
func (s *simulation) drain(d *device, most int) {
	count := min(most, len(d.backlog))
	for _, m := range d.backlog[:count] {
		s.publish(m)
	}
	d.backlog = d.backlog[count:]
}

func (s *simulation) hasBacklog() bool {
	for _, d := range s.devices {
		if len(d.backlog) > 0 {
			return true
		}
	}
	return false
}
