package crashsim

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
)

// client publishes the devices' messages to the listener, in a persistent session. It forgets a message once that is answered,
// sends the others again after a reconnect, and drops them if it is told that its session is gone.
type client struct {
	s            *simulation
	version, qos byte
	// window is the most messages that it leaves unanswered.
	window int
	// number is in its client id.
	number   int
	packetID uint16
	// releasing has the ids of the messages at QoS 2 that are answered, and await their PUBCOMP.
	releasing []uint16

	socket   *socket // nil while it is not connected
	welcomed bool
	unread   []byte
}

func newClient(s *simulation) *client {
	c := &client{s: s, version: byte(4 + s.IntN(2)), qos: byte(1 + s.IntN(2)), window: []int{1, inflight, 2 * inflight}[s.IntN(3)]}
	if c.version == 5 {
		c.window = min(c.window, inflight) // That is the server's Receive Maximum. An older client is not told, and meets back-pressure.
	}
	s.note("the client speaks level %d of MQTT at QoS %d, with %d in flight", c.version, c.qos, c.window)
	return c
}

func wasSent(q *queued) bool { return q.packetID != 0 }

// deliver sends what its window has room for. It connects only when it has something to send.
func (c *client) deliver() {
	s := c.s
	if c.socket == nil && len(s.broker.queue) > 0 {
		c.connect()
	}
	for q := s.broker.next(c.window); c.welcomed && q != nil; q = s.broker.next(c.window) {
		c.publish(q)
	}
}

func (c *client) connect() {
	s := c.s
	// Only a new session is written to the disk, so the client starts one now and then, and a fault is aimed at that write.
	if s.stormy && len(c.releasing) == 0 && !slices.ContainsFunc(s.broker.queue, wasSent) && s.oneIn(3) {
		s.fault("client takes a new id")
		if c.number++; s.oneIn(2) {
			s.armFuse(2)
		}
	}
	const keepAlive, expiry = 60, 3600
	id := fmt.Sprint("relay.", c.number)
	c.socket = s.gateway.listener.accept(c)
	c.send(
		&v3.ConnectPacket{FixedHeader: v3.FixedHeader{MessageType: v3.Connect}, ProtocolName: "MQTT", ProtocolVersion: 4, ClientIdentifier: id, Keepalive: keepAlive},
		&v5.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: id, KeepAlive: keepAlive, Properties: &v5.Properties{SessionExpiryInterval: new(uint32(expiry))}},
	)
	c.expect(func() bool { return !c.welcomed })
}

func (c *client) publish(q *queued) {
	again := wasSent(q)
	if !again {
		c.packetID++ // A run has far too few messages for it to wrap.
		q.packetID = c.packetID
	}
	q.inFlight = true
	c.s.model.deliver(q.message, c.s.disk)
	topic, payload := q.topic(), []byte(q.payload)
	c.send(
		&v3.PublishPacket{FixedHeader: v3.FixedHeader{MessageType: v3.Publish, Qos: c.qos, Dup: again}, MessageID: q.packetID, TopicName: topic, Payload: payload},
		&v5.Publish{QoS: c.qos, Duplicate: again, PacketID: q.packetID, Topic: topic, Payload: payload, Properties: &v5.Properties{}},
	)
	c.expect(func() bool { return slices.Contains(c.s.broker.queue, q) })
}

func (c *client) release(id uint16) {
	c.send(
		&v3.PubrelPacket{FixedHeader: v3.FixedHeader{MessageType: v3.Pubrel, Qos: 1}, MessageID: id},
		&v5.Pubrel{PacketID: id, Properties: &v5.Properties{}},
	)
	c.expect(func() bool { return slices.Contains(c.releasing, id) })
}

// expect demands an answer on this connection, if it lasts.
func (c *client) expect(stillWaits func() bool) {
	k := c.socket
	c.s.expectAnswer(func() bool { return c.socket == k && stillWaits() })
}

// send takes a packet in the form of each version.
func (c *client) send(older v3.ControlPacket, newer io.WriterTo) {
	var data bytes.Buffer
	var err error
	if c.version == 5 {
		_, err = newer.WriteTo(&data)
	} else {
		err = older.Write(&data)
	}
	c.s.must("write a packet", err)
	c.socket.send(data.Bytes())
}

func (c *client) receive(data []byte) {
	for c.unread = append(c.unread, data...); len(c.unread) > 0; {
		size, sizeBytes := binary.Uvarint(c.unread[1:])
		start, end := 1+sizeBytes, 1+sizeBytes+int(size)
		if sizeBytes == 0 || len(c.unread) < end {
			break
		}
		kind, body := c.unread[0]>>4, c.unread[start:end]
		c.unread = c.unread[end:]
		c.handle(kind, body)
	}
	c.s.deliver()
}

// handle needs no codec: in both versions, each packet that it awaits starts with a packet id, or a CONNACK's flags and code.
func (c *client) handle(kind byte, body []byte) {
	s := c.s
	switch {
	case kind == v5.DISCONNECT: // The socket closes next.
	case s.stormy && s.oneIn(50):
		s.fault("client's connection breaks before an answer")
		c.reconnect()
	case kind == v5.CONNACK && body[1] == v5.ConnackSuccess:
		c.welcome(body[0]&1 != 0)
	case kind == v5.PUBACK && c.qos == 1, kind == v5.PUBREC && c.qos == 2:
		c.forget(binary.BigEndian.Uint16(body))
	case kind == v5.PUBCOMP:
		c.releasing = slices.DeleteFunc(c.releasing, func(id uint16) bool { return id == binary.BigEndian.Uint16(body) })
	default:
		s.violate("the listener sent a packet of type %d with the body %x", kind, body)
	}
}

func (c *client) welcome(sessionPresent bool) {
	b := &c.s.broker
	if c.welcomed = true; !sessionPresent {
		if slices.ContainsFunc(b.queue, wasSent) {
			c.s.fault("client drops messages with its session")
		}
		b.queue, c.releasing = slices.DeleteFunc(b.queue, wasSent), nil
	}
	for _, id := range c.releasing {
		c.release(id)
	}
}

func (c *client) forget(id uint16) {
	b := &c.s.broker
	if len(b.queue) == 0 || !b.queue[0].inFlight || b.queue[0].packetID != id {
		c.s.violate("the listener answered packet %d out of its turn", id)
		return
	}
	if b.queue = b.queue[1:]; c.qos == 2 {
		c.releasing = append(c.releasing, id)
		c.release(id)
	}
}

func (c *client) reconnect() {
	c.s.disconnect()
	c.s.after(c.s.between(10*time.Millisecond, time.Second), c.s.deliver)
}

// hangUp loses what is on its way. Half the time the server does not notice, and the next connection must take over.
func (c *client) hangUp() {
	if k := c.socket; k != nil && c.s.oneIn(2) {
		k.loop.after(0, k.Shut)
	}
	c.socket, c.welcomed, c.unread = nil, false, nil
}
