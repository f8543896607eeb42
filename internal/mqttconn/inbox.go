package mqttconn

import (
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
)

// vouchEvery is well inside the 10 s that paho waits for the answer to a ping.
const vouchEvery = 2 * time.Second

var errShortMessage = errors.New("the broker sent a message that is shorter than its topic")

// Inbox takes a connection's messages in paho's place, which would pass each through three goroutines.
type Inbox struct {
	// MaxPacket must be the client's limit. A larger message is left to paho, which refuses it.
	MaxPacket int
	// Receive takes the messages at QoS 0 and 1, in order. Ack is nil at QoS 0.
	Receive func(topic, payload string, retained bool, ack func())
}

// sifted is a connection from which paho reads everything but the inbox's messages.
type sifted struct {
	*buffered
	inbox Inbox

	// greeted says that the first packet, which answers the login, has gone to paho.
	greeted bool
	// passing counts the bytes of the present packet that paho has still to read.
	passing int
	// vouch is what is left of an answer to a ping. Paho sees no messages, so it gets one of these while they flow.
	vouch   []byte
	vouched time.Time
}

func (s *sifted) Read(p []byte) (int, error) {
	for s.passing == 0 && len(s.vouch) == 0 {
		if err := s.sift(); err != nil {
			return 0, err
		}
	}
	if len(s.vouch) > 0 {
		n := copy(p, s.vouch)
		s.vouch = s.vouch[n:]
		return n, nil
	}
	n, err := s.reader.Read(p[:min(len(p), s.passing)])
	s.passing -= n
	return n, err
}

// sift delivers the next packet if it is a message, and otherwise leaves it for paho.
func (s *sifted) sift() error {
	head, size, err := s.peekHead()
	if err != nil {
		return err
	}
	kind, qos, retained := head[0]>>4, head[0]>>1&3, head[0]&1 != 0
	if !s.greeted || kind != packets.Publish || qos > 1 || size > s.inbox.MaxPacket {
		s.greeted, s.passing = true, len(head)+size
		return nil
	}
	packet, err := s.take(len(head) + size)
	if err != nil {
		return err
	}
	if err := s.deliver(packet[len(head):], qos, retained); err != nil {
		return err
	}
	if time.Since(s.vouched) > vouchEvery {
		s.vouch, s.vouched = []byte{packets.Pingresp << 4, 0}, time.Now()
	}
	return nil
}

// peekHead returns a packet's fixed header, and the size of the rest.
func (s *sifted) peekHead() (head []byte, size int, err error) {
	const longestHead = 5
	for length := 2; length <= longestHead; length++ {
		if head, err = s.reader.Peek(length); err != nil {
			return nil, 0, err
		}
		if size, n := binary.Uvarint(head[1:]); n > 0 {
			return head, int(size), nil
		}
	}
	return nil, 0, errors.New("the broker sent a packet whose length is malformed")
}

// take returns the next bytes, which are good until the next read.
func (s *sifted) take(size int) ([]byte, error) {
	if size > s.reader.Size() {
		packet := make([]byte, size)
		_, err := io.ReadFull(s.reader, packet)
		return packet, err
	}
	packet, err := s.reader.Peek(size)
	if err == nil {
		_, err = s.reader.Discard(size)
	}
	return packet, err
}

// deliver reads a message's body: the topic with its length, an id at QoS 1, and the payload.
func (s *sifted) deliver(body []byte, qos byte, retained bool) error {
	if len(body) < 2 {
		return errShortMessage
	}
	topicEnd := 2 + int(binary.BigEndian.Uint16(body))
	payloadStart := topicEnd + 2*int(qos)
	if len(body) < payloadStart {
		return errShortMessage
	}
	var ack func()
	if qos == 1 {
		id := binary.BigEndian.Uint16(body[topicEnd:])
		var once sync.Once // The broker may by then have given the id to another message.
		ack = func() { once.Do(func() { s.acknowledge(id) }) }
	}
	text := string(body)
	s.inbox.Receive(text[2:topicEnd], text[payloadStart:], retained, ack)
	return nil
}

// acknowledge writes a whole packet at once, as paho does, so the two never mix their bytes.
func (s *sifted) acknowledge(id uint16) {
	if _, err := s.Write([]byte{packets.Puback << 4, 2, byte(id >> 8), byte(id)}); err != nil {
		_ = s.Conn.Close() // The reader then reports the loss, and the broker sends the message again.
	}
}
