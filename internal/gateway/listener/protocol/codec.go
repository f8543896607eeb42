package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
)

// The levels of the protocol, as a CONNECT names them.
const (
	mqtt31  = 3
	mqtt311 = 4
	mqtt5   = 5
)

// versionOf reads the start of a CONNECT. A broker that connects as a bridge sets the level's top bit.
func versionOf(body []byte) (version byte, bridge bool, _ *fault) {
	const bridgeBit = 0x80
	rest, named := bytes.CutPrefix(body, []byte("\x00\x04MQTT"))
	oldest := false
	if !named {
		rest, oldest = bytes.CutPrefix(body, []byte("\x00\x06MQIsdp"))
	}
	if !named && !oldest || len(rest) < 2 {
		return 0, false, malformed("its CONNECT does not name MQTT")
	}
	version, bridge = rest[0]&^bridgeBit, rest[0]&bridgeBit != 0
	switch {
	case oldest != (version == mqtt31) || version < mqtt31 || version > mqtt5:
		return mqtt311, false, &fault{Malformed, v5.ConnackUnsupportedProtocolVersion, fmt.Sprintf("it asks for level %d of the protocol; use MQTT 3.1, 3.1.1 or 5", version)}
	case rest[1]&1 != 0:
		return version, false, malformed("its CONNECT sets the reserved flag")
	}
	return version, bridge, nil
}

// isText reports whether MQTT allows a string. The codec for MQTT 5 does not check that.
func isText(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }

// codec gives every packet its form in MQTT 5, which holds all that the older versions can say.
// Their packets have no Properties.
type codec struct{ body bytes.Buffer }

func (d *codec) decode(version, first byte, body []byte) (packet v5.Packet, err error) {
	header := v3.FixedHeader{MessageType: first >> 4, Dup: first&8 != 0, Qos: first >> 1 & 3, Retain: first&1 != 0, RemainingLength: len(body)}
	if !flagsFit(version, first) {
		return nil, fmt.Errorf("it has the flags %04b", first&0xf)
	}
	d.body = *bytes.NewBuffer(body)
	if version == mqtt5 {
		packet, err = d.decode5(header)
	} else {
		packet, err = d.decodeOlder(version, header)
	}
	if err == nil && d.body.Len() > 0 {
		err = errors.New("it has bytes past its end")
	}
	return packet, err
}

func flagsFit(version, first byte) bool {
	switch kind, flags := first>>4, first&0xf; {
	case kind == v5.PUBLISH:
		return flags>>1&3 != 3
	case version == mqtt31:
		return true // It reserves none.
	case kind == v5.PUBREL, kind == v5.SUBSCRIBE, kind == v5.UNSUBSCRIBE:
		return flags == 2
	default:
		return flags == 0
	}
}

func (d *codec) decode5(header v3.FixedHeader) (v5.Packet, error) {
	packet := v5.NewControlPacket(header.MessageType)
	if packet == nil {
		return nil, errors.New("there is no such type")
	}
	switch p := packet.Content.(type) {
	case *v5.Publish:
		p.QoS, p.Retain = header.Qos, header.Retain
	case *v5.Disconnect:
		if header.RemainingLength == 0 { // The specification allows it, and the codec does not.
			return p, nil
		}
	}
	return packet.Content, packet.Content.Unpack(&d.body)
}

// decodeOlder returns nil for a packet that this server never gets from a client that keeps to the protocol.
func (d *codec) decodeOlder(version byte, header v3.FixedHeader) (v5.Packet, error) {
	packet, err := v3.NewControlPacketWithHeader(header)
	if err == nil {
		err = packet.Unpack(&d.body)
	}
	// MQTT 3.1 lets a CONNECT end before a user name or password that its flags announce.
	if p, is := packet.(*v3.ConnectPacket); is && version == mqtt31 && errors.Is(err, io.EOF) && p.ClientIdentifier != "" && p.WillFlag == (p.WillMessage != nil) {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	switch p := packet.(type) {
	case *v3.PublishPacket:
		return &v5.Publish{Topic: p.TopicName, Payload: p.Payload, PacketID: p.MessageID, QoS: p.Qos, Retain: p.Retain}, nil
	case *v3.ConnectPacket:
		return &v5.Connect{
			ClientID: p.ClientIdentifier, CleanStart: p.CleanSession, KeepAlive: p.Keepalive, Username: p.Username, Password: p.Password,
			WillFlag: p.WillFlag, WillTopic: p.WillTopic, WillMessage: p.WillMessage, WillQOS: p.WillQos, WillRetain: p.WillRetain,
		}, nil
	case *v3.SubscribePacket:
		subscribe := &v5.Subscribe{PacketID: p.MessageID}
		for i, filter := range p.Topics {
			subscribe.Subscriptions = append(subscribe.Subscriptions, v5.SubOptions{Topic: filter, QoS: p.Qoss[i]})
		}
		return subscribe, nil
	case *v3.UnsubscribePacket:
		return &v5.Unsubscribe{PacketID: p.MessageID, Topics: p.Topics}, nil
	case *v3.PubackPacket:
		return &v5.Puback{PacketID: p.MessageID}, nil
	case *v3.PubrelPacket:
		return &v5.Pubrel{PacketID: p.MessageID}, nil
	case *v3.PingreqPacket:
		return &v5.Pingreq{}, nil
	case *v3.DisconnectPacket:
		return &v5.Disconnect{}, nil
	}
	return nil, nil
}

var noProperties v5.Properties

// orNone lets the older versions' packets be read as those of MQTT 5.
func orNone(p *v5.Properties) *v5.Properties {
	if p == nil {
		return &noProperties
	}
	return p
}

// checkMessage refuses properties for which a subscriber that was sent them would have to disconnect.
func checkMessage(p *v5.Properties) *fault {
	switch {
	case p == nil:
	case !isText(p.ContentType) || slices.ContainsFunc(p.User, func(u v5.User) bool { return !isText(u.Key) || !isText(u.Value) }):
		return malformed("a message's content type or user property is not UTF-8 without NUL")
	case valueOr(p.PayloadFormat, 0) > 1 || p.ResponseTopic != "" && !isTopic(p.ResponseTopic):
		return violation("a message's payload format is over 1, or its response topic is no topic")
	}
	return nil
}

// passedOn returns those of a message's properties that go to subscribers.
func passedOn(p *v5.Properties) *v5.Properties {
	if p == nil {
		return nil
	}
	return &v5.Properties{
		PayloadFormat: p.PayloadFormat, MessageExpiry: p.MessageExpiry, ContentType: p.ContentType,
		ResponseTopic: p.ResponseTopic, CorrelationData: p.CorrelationData, User: p.User,
	}
}

// overheadOf is about how much more a message takes in memory than as a packet.
func overheadOf(p *v5.Publish) int {
	const message, properties, userProperty = 192, 384, 32
	if p.Properties == nil {
		return message
	}
	return message + properties + userProperty*cap(p.Properties.User)
}

func valueOr[T any](property *T, otherwise T) T {
	if property == nil {
		return otherwise
	}
	return *property
}

// appendPacket writes a packet in a version's form. It leaves out a refusal for which that version has no code.
func appendPacket(dst []byte, version byte, packet v5.Packet) []byte {
	out := bytes.NewBuffer(dst)
	// Neither can fail: the buffer grows, and all text was checked as it came in.
	if version == mqtt5 {
		_, _ = packet.WriteTo(out)
	} else if older := olderForm(version, packet); older != nil {
		_ = older.Write(out)
	}
	return out.Bytes()
}

var olderConnackCodes = map[byte]byte{
	v5.ConnackSuccess:                    v3.Accepted,
	v5.ConnackUnsupportedProtocolVersion: v3.ErrRefusedBadProtocolVersion,
	v5.ConnackInvalidClientID:            v3.ErrRefusedIDRejected,
	v5.ConnackNotAuthorized:              v3.ErrRefusedNotAuthorised,
}

func olderForm(version byte, packet v5.Packet) interface{ Write(io.Writer) error } {
	of := func(kind byte) v3.FixedHeader { return v3.FixedHeader{MessageType: kind} }
	switch p := packet.(type) {
	case *v5.Puback:
		return &v3.PubackPacket{FixedHeader: of(v3.Puback), MessageID: p.PacketID}
	case *v5.Pubrec:
		return &v3.PubrecPacket{FixedHeader: of(v3.Pubrec), MessageID: p.PacketID}
	case *v5.Pubcomp:
		return &v3.PubcompPacket{FixedHeader: of(v3.Pubcomp), MessageID: p.PacketID}
	case *v5.Pingresp:
		return &v3.PingrespPacket{FixedHeader: of(v3.Pingresp)}
	case *v5.Publish:
		return &v3.PublishPacket{FixedHeader: v3.FixedHeader{MessageType: v3.Publish, Qos: p.QoS}, TopicName: p.Topic, MessageID: p.PacketID, Payload: p.Payload}
	case *v5.Unsuback:
		return &v3.UnsubackPacket{FixedHeader: of(v3.Unsuback), MessageID: p.PacketID}
	case *v5.Suback:
		suback := &v3.SubackPacket{FixedHeader: of(v3.Suback), MessageID: p.PacketID}
		for _, reason := range p.Reasons {
			suback.ReturnCodes = append(suback.ReturnCodes, min(reason, firstFailure))
		}
		return suback
	case *v5.Connack:
		if code, exists := olderConnackCodes[p.ReasonCode]; exists {
			return &v3.ConnackPacket{FixedHeader: of(v3.Connack), ReturnCode: code, SessionPresent: p.SessionPresent && version != mqtt31}
		}
	}
	return nil
}
