package protocol

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"
)

// The clients' packets are written by hand, so that they can be wrong, and do not share a codec's mistakes.

var (
	ping    = packet(0xc0)
	goodbye = packet(0xe0)
)

func packet(first byte, parts ...[]byte) []byte { return append([]byte{first}, sized(parts...)...) }

func sized(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.AppendUvarint(nil, uint64(len(body))), body...)
}

func two(n int) []byte     { return binary.BigEndian.AppendUint16(nil, uint16(n)) }
func four(n int) []byte    { return binary.BigEndian.AppendUint32(nil, uint32(n)) }
func text(s string) []byte { return append(two(len(s)), s...) }

func property(id byte, value ...[]byte) []byte { return append([]byte{id}, slices.Concat(value...)...) }
func expiry(seconds int) []byte                { return property(v5.PropSessionExpiryInterval, four(seconds)) }
func alias(n int) []byte                       { return property(v5.PropTopicAlias, two(n)) }

func propertiesIn(version byte, properties ...[]byte) []byte {
	if version != mqtt5 {
		return nil
	}
	return sized(properties...)
}

// login is a CONNECT.
type login struct {
	version          byte
	id, name, secret string
	// resume asks for a session. With MQTT 5 that lasts an hour, unless the properties are given.
	resume    bool
	keepAlive int
	// will is the topic of a will that says "gone".
	will                       string
	properties, willProperties []byte
	moreFlags                  byte
}

func (l login) packet() []byte {
	name, flags, rest := "MQTT", l.moreFlags, text(l.id)
	if l.version == mqtt31 {
		name = "MQIsdp"
	}
	if !l.resume {
		flags |= 0x02
	} else if l.properties == nil {
		l.properties = expiry(3600)
	}
	if l.will != "" {
		flags, rest = flags|0x04, slices.Concat(rest, propertiesIn(l.version, l.willProperties), text(l.will), text("gone"))
	}
	if l.name != "" {
		flags, rest = flags|0xc0, slices.Concat(rest, text(l.name), text(l.secret))
	}
	return packet(0x10, text(name), []byte{l.version, flags}, two(l.keepAlive), propertiesIn(l.version, l.properties), rest)
}

func (c *client) publish(qos byte, id int, topic, payload string, properties ...[]byte) []byte {
	head := text(topic)
	if qos > 0 {
		head = append(head, two(id)...)
	}
	return packet(0x30|qos<<1, head, propertiesIn(c.version, properties...), []byte(payload))
}

// beat is a heartbeat at QoS 1, whose payload is its packet id.
func (c *client) beat(id int) []byte { return c.publish(1, id, "hb", fmt.Sprint(id)) }

func puback(id int) []byte { return packet(0x40, two(id)) }
func pubrel(id int) []byte { return packet(0x62, two(id)) }

func (c *client) subscribe(options byte, filters ...string) []byte {
	body := append(two(1), propertiesIn(c.version)...)
	for _, filter := range filters {
		body = append(append(body, text(filter)...), options)
	}
	return packet(0x82, body)
}

func (c *client) unsubscribe(filter string) []byte {
	return packet(0xa2, two(1), propertiesIn(c.version), text(filter))
}

// next takes a packet of MQTT 5 from what has arrived.
func next[P v5.Packet](c *client) P {
	c.w.Helper()
	arrived := bytes.NewBuffer(c.arrived)
	p, err := v5.ReadPacket(arrived)
	require.NoError(c.w, err)
	c.arrived = arrived.Bytes()
	return p.Content.(P)
}

// answers takes all that has arrived, as a line for each packet.
func (c *client) answers() (lines []string) {
	for len(c.arrived) > 0 {
		if c.version == mqtt5 {
			lines = append(lines, describe(next[v5.Packet](c)))
			continue
		}
		arrived := bytes.NewBuffer(c.arrived)
		p, err := v3.ReadPacket(arrived)
		require.NoError(c.w, err)
		c.arrived, lines = arrived.Bytes(), append(lines, describe(newerForm(p)))
	}
	return lines
}

func newerForm(packet v3.ControlPacket) v5.Packet {
	switch p := packet.(type) {
	case *v3.ConnackPacket:
		return &v5.Connack{ReasonCode: p.ReturnCode, SessionPresent: p.SessionPresent}
	case *v3.PublishPacket:
		return &v5.Publish{Topic: p.TopicName, Payload: p.Payload, PacketID: p.MessageID, QoS: p.Qos, Retain: p.Retain}
	case *v3.PubackPacket:
		return &v5.Puback{PacketID: p.MessageID}
	case *v3.PubrecPacket:
		return &v5.Pubrec{PacketID: p.MessageID}
	case *v3.PubcompPacket:
		return &v5.Pubcomp{PacketID: p.MessageID}
	case *v3.SubackPacket:
		return &v5.Suback{Reasons: p.ReturnCodes}
	case *v3.UnsubackPacket:
		return &v5.Unsuback{}
	case *v3.PingrespPacket:
		return &v5.Pingresp{}
	}
	return nil
}

func describe(packet v5.Packet) string {
	when := func(holds bool, format string, args ...any) string {
		if !holds {
			return ""
		}
		return " " + fmt.Sprintf(format, args...)
	}
	code := func(reason byte) string { return when(reason != 0, "%#02x", reason) }
	switch p := packet.(type) {
	case *v5.Connack:
		return "CONNACK" + code(p.ReasonCode) + when(p.SessionPresent, "present")
	case *v5.Publish:
		return fmt.Sprintf("PUBLISH %s %.20s", p.Topic, p.Payload) + when(p.QoS > 0, "qos=%d id=%d", p.QoS, p.PacketID) + when(p.Retain, "retain")
	case *v5.Puback:
		return fmt.Sprint("PUBACK ", p.PacketID) + code(p.ReasonCode)
	case *v5.Pubrec:
		return fmt.Sprint("PUBREC ", p.PacketID) + code(p.ReasonCode)
	case *v5.Pubcomp:
		return fmt.Sprint("PUBCOMP ", p.PacketID) + code(p.ReasonCode)
	case *v5.Suback:
		return fmt.Sprintf("SUBACK % x", p.Reasons)
	case *v5.Unsuback:
		return "UNSUBACK" + when(slices.Contains(p.Reasons, v5.UnsubackNoSubscriptionFound), "none")
	case *v5.Pingresp:
		return "PINGRESP"
	case *v5.Disconnect:
		return "DISCONNECT" + code(p.ReasonCode)
	}
	return fmt.Sprintf("unexpected %T", packet)
}

func filler(size int) string { return strings.Repeat("x", size) }
