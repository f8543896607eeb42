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
// Where the gateway runs its listener, a client takes the broker's place, and works off the same queue.
type broker struct {
	queue []*queued
	down  bool
	// connection changes at each disconnect. An acknowledgement from an earlier one does nothing.
	connection int
}

type queued struct {
	*message
	inFlight bool
	// packetID is 0 until the client has sent it.
	packetID uint16
}

// next returns the first message that is not in flight, if it is among so many.
func (b *broker) next(among int) *queued {
	for _, q := range b.queue[:min(len(b.queue), among)] {
		if !q.inFlight {
			return q
		}
	}
	return nil
}

func (s *simulation) publish(m *message) {
	s.broker.queue = append(s.broker.queue, &queued{message: m})
	s.deliver()
}

func (s *simulation) disconnect() {
	if s.client != nil {
		s.client.hangUp()
	}
	s.broker.connection++
	for _, q := range s.broker.queue {
		q.inFlight = false
	}
}

// deliver sends the next message that the window has room for, and comes back for more.
func (s *simulation) deliver() {
	g, b := s.gateway, &s.broker
	if b.down || g == nil || !g.subscribed {
		return
	}
	if s.client != nil {
		s.client.deliver()
		return
	}
	q, connection, answered := b.next(inflight), b.connection, false
	if q == nil {
		return
	}
	q.inFlight = true
	s.model.deliver(q.message, s.disk)
	g.receive(q.message, func() {
		if answered = true; connection == b.connection {
			s.acknowledged(q, connection)
		}
	})
	s.after(s.between(time.Millisecond, 5*time.Millisecond), s.deliver)
	s.expectAnswer(func() bool { return !answered })
}

func (s *simulation) expectAnswer(stillWaits func() bool) {
	g := s.gateway
	s.after(ackLimit, func() {
		if s.gateway == g && !g.troubled && stillWaits() {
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
