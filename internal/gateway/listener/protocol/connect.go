package protocol

import (
	"crypto/rand"
	"fmt"
	"math"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
)

// topicAliases is how many an MQTT 5 client may set.
const topicAliases = 64

// hello is what a connection keeps of its CONNECT until its session begins.
type hello struct {
	clientID string
	// assigned says that the server has chosen the id.
	assigned, clean bool
	will            *will
}

func (c *Conn) connect(p *v5.Connect, bridge bool) *fault {
	if c.phase != greeting {
		return violation("it sent a second CONNECT")
	}
	s, properties := c.server, orNone(p.Properties)
	c.name = fmt.Sprintf("%.64s", p.ClientID)
	if failure := c.checkConnect(p); failure != nil {
		return failure
	}
	device, err := s.host.Admit(Login{Name: p.Username, Secret: string(p.Password), Certified: c.device})
	if err != nil {
		return &fault{Credentials, v5.ConnackNotAuthorized, err.Error()}
	}
	h := hello{clientID: p.ClientID, assigned: p.ClientID == "", clean: p.CleanStart, will: willOf(p)}
	if h.assigned {
		h.clientID = rand.Text()
	}
	c.session = Session{Key: sessionKey(device, h.clientID), Expiry: valueOr(properties.SessionExpiryInterval, 0)}
	if c.version != mqtt5 && !h.clean {
		c.session.Expiry = neverExpires
	}
	c.outbox = outbox{
		window: min(valueOr(properties.ReceiveMaximum, math.MaxUint16), widestWindow), largest: valueOr(properties.MaximumPacketSize, 0), bridge: bridge,
	}
	c.phase, c.waiting, c.device, c.keepAlive = connected, true, device, time.Duration(p.KeepAlive)*time.Second

	previous := s.clients[c.session.Key]
	if s.clients[c.session.Key] = c; previous == nil {
		c.begin(h)
		return nil
	}
	// What the previous connection has already sent comes first, so that a device's heartbeats stay in order.
	c.queued, previous.successor = true, func() { c.begin(h) }
	previous.shut(errTakenOver)
	return nil
}

func (c *Conn) checkConnect(p *v5.Connect) *fault {
	switch properties := orNone(p.Properties); {
	case !isText(p.ClientID) || !isText(p.Username):
		return malformed("its client id or user name is not UTF-8 without NUL")
	case p.WillQOS > 2, !p.WillFlag && (p.WillQOS > 0 || p.WillRetain) && c.version != mqtt31:
		return malformed("the flags of its will are wrong")
	case p.WillFlag && !isTopic(p.WillTopic):
		return badTopic(p.WillTopic)
	case valueOr(properties.ReceiveMaximum, 1) == 0 || valueOr(properties.MaximumPacketSize, 1) == 0:
		return violation("its Receive Maximum or Maximum Packet Size is 0")
	case properties.AuthMethod != "":
		return &fault{Credentials, v5.ConnackBadAuthenticationMethod, "it asks for enhanced authentication; use a password or a certificate"}
	case p.ClientID == "" && !p.CleanStart && c.version != mqtt5:
		return &fault{Malformed, v5.ConnackInvalidClientID, "it asks for a session, and gives no client id"}
	}
	return checkMessage(p.WillProperties)
}

// begin takes up the session, and answers once that is on disk. A client whose session were gone after a crash might drop its heartbeats.
func (c *Conn) begin(h hello) {
	if c.queued = false; c.phase == ended {
		c.handOver()
		return
	}
	s := c.server
	resumed := c.takeSession(h)
	s.endWillDelay(c.session.Key, resumed)
	c.will = h.will
	c.onceStored(func() {
		properties := &v5.Properties{
			ReceiveMaximum: new(uint16(s.config.Inflight)), TopicAliasMaximum: new(uint16(topicAliases)),
			SharedSubAvailable: new(byte(0)), SubIDAvailable: new(byte(0)),
		}
		if h.assigned {
			properties.AssignedClientID = h.clientID
		}
		c.send(&v5.Connack{SessionPresent: resumed, Properties: properties})
		c.welcomed = true
		s.records.Accepted++
		for _, subscription := range c.session.Subscriptions {
			s.subscribers.add(c, subscription)
		}
		c.watch()
	})
}

func (c *Conn) disconnect(p *v5.Disconnect) *fault {
	if expiry := valueOr(orNone(p.Properties).SessionExpiryInterval, c.session.Expiry); expiry != c.session.Expiry {
		if c.session.Expiry == 0 {
			return violation("its DISCONNECT asks to keep a session that its CONNECT did not")
		}
		c.session.Expiry = expiry
		c.server.sessions.change(c.session)
	}
	if p.ReasonCode == v5.DisconnectNormalDisconnection {
		c.will = nil
	}
	c.ending = nil // It has left by itself, whoever else has its id by now.
	c.end(nil)
	return nil
}
