package crashsim

import (
	"fmt"
	"slices"
	"time"
)

const (
	window   = time.Minute
	interval = 10 * time.Second
	inflight = 20
	// ackLimit is ample for the linger and a few slow syncs.
	ackLimit = 15 * time.Second
)

// device sends a heartbeat at each interval, by a clock that is wrong but steady.
type device struct {
	id     string
	offset time.Duration
	sent   []*message
	// stuck is an old heartbeat that it sends again now and then.
	stuck *message
}

func (s *simulation) startDevice(id string) {
	d := &device{id: id}
	if s.oneIn(2) && s.plan.wrongDeviceClocks {
		d.offset = s.between(-48*time.Hour, 48*time.Hour).Truncate(time.Millisecond)
	}
	s.devices = append(s.devices, d)
	var beat func()
	beat = func() {
		if s.silent {
			return
		}
		// Six of these come to about the allowance, so one too many in a window shows in its price.
		m := &message{device: id, sent: time.Now(), stamp: time.Now().Add(d.offset).UnixMilli(), up: 4e6 + s.Uint64N(20e6), down: s.Uint64N(6e6)}
		m.payload = fmt.Sprintf(`{"device_id":%q,"timestamp":%d,"up_bytes":%d,"down_bytes":%d}`, id, m.stamp, m.up, m.down)
		d.sent, s.model.heartbeats[id] = append(d.sent, m), append(s.model.heartbeats[id], m)
		s.publish(m)
		s.after(interval+s.between(-50*time.Millisecond, 50*time.Millisecond), beat)
	}
	s.after(s.between(0, interval), beat)
}

func (s *simulation) retry() {
	d := s.devices[s.IntN(len(s.devices))]
	if len(d.sent) == 0 {
		return
	}
	if d.stuck == nil {
		d.stuck = d.sent[s.IntN(len(d.sent))]
	}
	s.fault("device sends a heartbeat again")
	s.publish([]*message{d.stuck, d.sent[len(d.sent)-1]}[s.IntN(2)])
}

func (s *simulation) sendJunk() {
	m := &message{device: "junk", payload: fmt.Sprint("junk ", len(s.model.junk))}
	s.model.junk = append(s.model.junk, m)
	s.fault("malformed payload")
	s.publish(m)
}

// broker is a persistent QoS 1 session. It loses nothing, and delivers again what is not acknowledged.
type broker struct {
	queue []*queued
	down  bool
	// connection changes at each disconnect. An acknowledgement from an earlier one does nothing.
	connection int
}

type queued struct {
	*message
	inFlight bool
}

func (s *simulation) publish(m *message) {
	s.broker.queue = append(s.broker.queue, &queued{message: m})
	s.deliver()
}

func (s *simulation) disconnect() {
	s.broker.connection++
	for _, q := range s.broker.queue {
		q.inFlight = false
	}
}

// deliver sends the next message that the window has room for, and comes back for more.
func (s *simulation) deliver() {
	g, b := s.gateway, &s.broker
	next := slices.IndexFunc(b.queue[:min(len(b.queue), inflight)], func(q *queued) bool { return !q.inFlight })
	if b.down || g == nil || !g.subscribed || next < 0 {
		return
	}
	q, connection, answered := b.queue[next], b.connection, false
	q.inFlight, q.reached = true, s.disk
	g.receive(q.message, func() {
		if answered = true; connection == b.connection {
			s.acknowledged(q, connection)
		}
	})
	s.after(s.between(time.Millisecond, 5*time.Millisecond), s.deliver)
	s.after(ackLimit, func() {
		if !answered && s.gateway == g && !g.troubled {
			s.violate("promise 5: a healthy gateway has not acknowledged a message for %v", ackLimit)
		}
	})
}

func (s *simulation) acknowledged(q *queued, connection int) {
	if s.stormy && s.oneIn(25) {
		s.fault("acknowledgement to the broker lost")
		s.after(s.between(time.Second, 30*time.Second), func() {
			if connection == s.broker.connection {
				q.inFlight = false
				s.deliver()
			}
		})
		return
	}
	s.broker.queue = slices.DeleteFunc(s.broker.queue, func(other *queued) bool { return other == q })
	s.after(s.between(time.Millisecond, 5*time.Millisecond), s.deliver)
}

func (s *simulation) brokerOutage() {
	if s.broker.down {
		return
	}
	s.fault("broker out of reach")
	s.broker.down = true
	s.disconnect()
	s.after(s.outage(), func() { s.broker.down = false; s.deliver() })
}
