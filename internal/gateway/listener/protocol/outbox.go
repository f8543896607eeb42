package protocol

import v5 "github.com/eclipse/paho.golang/packets"

// widestWindow bounds the messages that a subscriber may leave unacknowledged. Later ones wait behind them.
const widestWindow = 4096

// outbox is the messages on their way to a subscriber. It goes with the connection.
type outbox struct {
	// window and largest are the client's limits on unacknowledged messages and on a packet. A largest of 0 is none.
	window  uint16
	largest uint32
	// bridge says that the client is a broker, which must not get its own messages back.
	bridge bool

	queue []delivery
	bytes int
	// overrun says that a message found no room, so the subscriber is to be cut off.
	overrun bool
	// unacknowledged has the receipt of each packet id in use, and unflushed those of the messages at QoS 0 that wait for the link.
	unacknowledged map[uint16]func()
	unflushed      []func()
	lastID         uint16
}

type delivery struct {
	message v5.Publish
	size    int
	// receipt, if set, is called once the subscriber has the message.
	receipt func()
}

// Publish sends a message of the gateway's own at QoS 1, and reports whether anyone subscribes to it.
// It calls receipt for each subscriber that acknowledges it, or is sent it at QoS 0.
func (s *Server) Publish(topic string, payload []byte, receipt func()) (heard bool) {
	s.readClock()
	return s.forward(&v5.Publish{Topic: topic, Payload: payload, QoS: 1}, nil, receipt)
}

func (s *Server) forward(p *v5.Publish, from *Conn, receipt func()) (heard bool) {
	found := s.subscribers.matching(p.Topic, from)
	if len(found) == 0 {
		return false
	}
	properties := passedOn(p.Properties)
	for c, wants := range found {
		c.deliver(delivery{receipt: receipt, message: v5.Publish{
			Topic: p.Topic, Payload: p.Payload, Properties: properties, QoS: min(p.QoS, wants.QoS, highestGranted), Retain: p.Retain && wants.RetainAsPublished,
		}})
	}
	return true
}

func (c *Conn) deliver(d delivery) {
	s, o := c.server, &c.outbox
	// Each subscriber gets its own copy, so many of them could take any amount of memory before the next Settle.
	if o.overrun = o.overrun || s.held > 2*s.mostHeld(); o.overrun {
		c.touch()
		return
	}
	before := c.backlog()
	// A message that is too large for the client is left out, as the specification says.
	if d.size = len(appendPacket(nil, c.version, &d.message)); o.largest > 0 && uint32(d.size) > o.largest {
		return
	}
	d.size += overheadOf(&d.message)
	o.queue, o.bytes = append(o.queue, d), o.bytes+d.size
	c.sendQueued()
	c.hold(c.held + c.backlog() - before)
}

func (c *Conn) sendQueued() {
	o := &c.outbox
	for c.touch(); len(o.queue) > 0 && (o.queue[0].message.QoS == 0 || len(o.unacknowledged) < int(o.window)); {
		d := o.queue[0]
		o.queue[0] = delivery{}
		o.queue, o.bytes = o.queue[1:], o.bytes-d.size
		if d.message.QoS > 0 {
			d.message.PacketID = o.freeID()
			o.unacknowledged[d.message.PacketID] = d.receipt
		} else if d.receipt != nil {
			o.unflushed = append(o.unflushed, d.receipt)
		}
		if c.send(&d.message); d.receipt != nil {
			c.watch()
		}
	}
}

func (o *outbox) freeID() uint16 {
	if o.unacknowledged == nil {
		o.unacknowledged = map[uint16]func(){}
	}
	for {
		o.lastID++
		if _, taken := o.unacknowledged[o.lastID]; !taken && o.lastID != 0 {
			return o.lastID
		}
	}
}

func (c *Conn) acknowledged(p *v5.Puback) {
	if receipt := c.outbox.unacknowledged[p.PacketID]; receipt != nil && p.ReasonCode < firstFailure {
		receipt()
	}
	delete(c.outbox.unacknowledged, p.PacketID)
	c.sendQueued()
}

func (o *outbox) flushed() {
	for _, receipt := range o.unflushed {
		receipt()
	}
	o.unflushed = nil
}
