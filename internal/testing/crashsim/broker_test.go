package crashsim

import (
	"slices"
	"time"
)

const (
	window   = time.Minute
	inflight = 20
	// ackLimit is ample for the linger and a few slow syncs.
	ackLimit = 15 * time.Second
)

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
