package protocol

import (
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
)

// delayedRoom bounds the wills that wait out a delay. One that does not fit is published at once.
const delayedRoom = 16 << 20

// will is published when its connection ends without a DISCONNECT.
type will struct {
	message v5.Publish
	delay   time.Duration
	size    int

	device string
	due    time.Duration
}

// wills are those that wait for their client to come back, by its session's key.
type wills struct {
	delayed map[string]*will
	bytes   int
}

func willOf(p *v5.Connect) *will {
	if !p.WillFlag {
		return nil
	}
	w := &will{
		message: v5.Publish{Topic: p.WillTopic, Payload: p.WillMessage, QoS: p.WillQOS, Retain: p.WillRetain, Properties: passedOn(p.WillProperties)},
		delay:   time.Duration(valueOr(orNone(p.WillProperties).WillDelayInterval, 0)) * time.Second,
	}
	w.size = overheadOf(&w.message) + len(appendPacket(nil, mqtt5, &w.message))
	return w
}

func (s *Server) leaveWill(c *Conn) {
	w, all := c.will, &s.wills
	w.device, w.due = c.device, s.now+min(w.delay, c.session.lifetime())
	if w.due == s.now || all.bytes+w.size > delayedRoom {
		s.publishWill(w)
		return
	}
	if all.delayed == nil {
		all.delayed = map[string]*will{}
	}
	all.delayed[c.session.Key], all.bytes = w, all.bytes+w.size
}

// endWillDelay publishes a session's delayed will, unless the session has been resumed in time.
func (s *Server) endWillDelay(key string, resumed bool) {
	w := s.wills.delayed[key]
	if w == nil {
		return
	}
	if s.wills.drop(key); !resumed || w.due <= s.now {
		s.publishWill(w)
	}
}

func (w *wills) drop(key string) {
	w.bytes -= w.delayed[key].size
	delete(w.delayed, key)
}

func (s *Server) publishDueWills() {
	for key, w := range s.wills.delayed {
		if w.due <= s.now {
			s.endWillDelay(key, false)
		}
	}
}

func (s *Server) publishWill(w *will) {
	_, _ = s.route(&w.message, 0, w.device, nil) // It fails only while the gateway stops, and nobody is owed an answer.
}
