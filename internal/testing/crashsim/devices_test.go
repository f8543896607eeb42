package crashsim

import (
	"fmt"
	"time"
)

const interval = 10 * time.Second

// Six deltas of about this size come to the allowance, so one too many in a window shows in its price.
// Counters, slow reporters and patchy devices use as much in each interval, so that their true usage is even.
const typicalUp, typicalDown = 12e6, 3e6

// largestDelta is the most that a device uses in an interval.
const largestDelta = 2 * (typicalUp + typicalDown)

// device sends heartbeats at a steady pace.
type device struct {
	id    string
	every time.Duration
	// counts says that it reports a counter, and restless that it reboots and its clock steps.
	counts, restless bool
	// offset is how far its clock is from the true time.
	offset time.Duration
	// boots is the number in its boot_id, or 0 if it sends none.
	boots    int
	offUntil time.Time
	up, down uint64
	sent     []*message
	// stuck is an old heartbeat that it sends again now and then.
	stuck *message
	// patchy says that its own link drops out. Until cutUntil, its heartbeats go into its backlog.
	patchy   bool
	cutUntil time.Time
	backlog  []*message
}

func (d *device) isSlow() bool { return d.every > interval }

func (s *simulation) startDevices() {
	for i := range devices {
		s.startDevice(&device{id: fmt.Sprint("dev", i), every: interval})
	}
	if s.plan.counters {
		s.startDevice(&device{id: "counter", every: interval, counts: true, restless: s.plan.restless, up: s.Uint64N(50e9), down: s.Uint64N(50e9)})
	}
	if s.plan.restless {
		s.startDevice(&device{id: "restless", every: interval, restless: true})
	}
	if s.plan.slow {
		s.startSlowReporters()
	}
	if s.plan.patchy {
		s.startPatchyDevices()
	}
}

func (s *simulation) startDevice(d *device) {
	if s.oneIn(2) && s.plan.wrongDeviceClocks {
		d.offset = s.between(-48*time.Hour, 48*time.Hour).Truncate(time.Millisecond)
	}
	if d.restless {
		d.boots = s.IntN(2)
	}
	s.devices = append(s.devices, d)
	var beat func()
	beat = func() {
		switch {
		case s.silent:
			return
		case time.Now().Before(d.offUntil):
		case d.counts || d.isSlow() || d.patchy:
			intervals := d.every.Seconds() / interval.Seconds()
			s.report(d, uint64(typicalUp*intervals)+s.Uint64N(1000), uint64(typicalDown*intervals)+s.Uint64N(1000))
		default:
			s.report(d, 4e6+s.Uint64N(20e6), s.Uint64N(2*typicalDown))
		}
		if d.restless && s.stormy {
			s.disturb(d)
		}
		s.after(d.every+s.between(-50*time.Millisecond, 50*time.Millisecond), beat)
	}
	s.after(s.between(0, interval), beat)
}

// report publishes the usage since the device's last heartbeat.
func (s *simulation) report(d *device, up, down uint64) {
	m := &message{device: d.id, counts: d.counts, boot: d.boots, sent: time.Now(), stamp: time.Now().Add(d.offset).UnixMilli(), up: up, down: down}
	if d.counts {
		m.restarts = d.up == 0
		d.up, d.down = d.up+up, d.down+down
		up, down, m.level = d.up, d.down, d.up+d.down
	}
	boot := ""
	if d.boots > 0 {
		boot = fmt.Sprintf(`,"boot_id":"b%d"`, d.boots)
	}
	m.payload = fmt.Sprintf(`{"device_id":%q,"timestamp":%d,"up_bytes":%d,"down_bytes":%d%s}`, d.id, m.stamp, up, down, boot)
	d.sent, s.model.heartbeats[d.id] = append(d.sent, m), append(s.model.heartbeats[d.id], m)
	s.send(d, m)
}

// disturb now and then reboots a device, or steps its clock.
func (s *simulation) disturb(d *device) {
	switch s.IntN(40) {
	case 0:
		s.fault("device reboots")
		d.offUntil, d.up, d.down = time.Now().Add(s.between(0, window)), 0, 0
		if d.boots > 0 {
			d.boots++
		}
		if s.oneIn(2) {
			d.offset = -time.Since(time.Unix(0, 0)) // It has no battery, and starts from 1970.
		}
	case 1:
		s.fault("device's clock steps")
		reach := []time.Duration{20 * time.Second, 5 * window, 30 * time.Hour}[s.IntN(3)]
		d.offset += s.between(-reach, reach)
		if time.Now().Add(d.offset).Unix() < 0 {
			d.offset = 0 // NTP has answered.
		}
	default:
		return
	}
	s.note("the clock of %s is off by %v", d.id, d.offset)
}

func (s *simulation) retry() {
	d := s.devices[s.IntN(len(s.devices))]
	if len(d.sent) == 0 || len(d.backlog) > 0 {
		return
	}
	if d.stuck == nil {
		d.stuck = d.sent[s.IntN(len(d.sent))]
	}
	s.fault("device sends a heartbeat again")
	m := []*message{d.stuck, d.sent[len(d.sent)-1]}[s.IntN(2)]
	if m.excused && m.boot == d.boots && m.stamp > time.Now().Add(d.offset).UnixMilli() {
		m.aheadOfClock = true
	}
	s.publish(m)
}

func (s *simulation) sendJunk() {
	m := &message{device: "junk", payload: fmt.Sprint("junk ", len(s.model.junk))}
	s.model.junk = append(s.model.junk, m)
	s.fault("malformed payload")
	s.publish(m)
}
