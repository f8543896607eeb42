package mqttconn

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"
)

// scriptedConn reads a script one byte at a time, and keeps what is written.
type scriptedConn struct {
	net.Conn
	script  io.Reader
	written bytes.Buffer
}

func (c *scriptedConn) Read(p []byte) (int, error)  { return c.script.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error) { return c.written.Write(p) }

type received struct {
	topic, payload string
	retained       bool
	ack            func()
}

const testLimit = 3 * bufferSize

func siftScript(t *testing.T, script []byte, got *[]received) (*sifted, *scriptedConn) {
	end, _ := net.Pipe()
	conn := &scriptedConn{Conn: end, script: iotest.OneByteReader(bytes.NewReader(script))}
	s := &sifted{buffered: buffer(conn), inbox: Inbox{testLimit, func(topic, payload string, retained bool, ack func()) {
		*got = append(*got, received{topic, payload, retained, ack})
	}}}
	t.Cleanup(func() { _ = s.Close() })
	return s, conn
}

func encoded(t *testing.T, all ...packets.ControlPacket) []byte {
	var out bytes.Buffer
	for _, packet := range all {
		require.NoError(t, packet.Write(&out))
	}
	return out.Bytes()
}

func publish(qos byte, id uint16, payload string) packets.ControlPacket {
	head := packets.FixedHeader{MessageType: packets.Publish, Qos: qos, Dup: id%2 == 0, Retain: id%2 == 0}
	return &packets.PublishPacket{FixedHeader: head, TopicName: "a/b", MessageID: id, Payload: []byte(payload)}
}

func TestTheInboxTakesMessagesAndLeavesTheRestToPaho(t *testing.T) {
	payloads := []string{"small", "", strings.Repeat("m", 200), strings.Repeat("l", 2*bufferSize)}
	var got []received
	s, conn := siftScript(t, encoded(t,
		packets.NewControlPacket(packets.Connack), publish(1, 0x1234, payloads[0]), publish(0, 0, payloads[1]), packets.NewControlPacket(packets.Unsuback),
		publish(1, 2, payloads[2]), publish(1, 3, payloads[3]), publish(2, 4, "twice"), publish(1, 5, strings.Repeat("x", testLimit)),
	), &got)

	var passed []string
	packet, err := packets.ReadPacketWithLimit(s, testLimit)
	for ; err == nil; packet, err = packets.ReadPacketWithLimit(s, testLimit) {
		kind, _, _ := strings.Cut(packet.String(), ":")
		if kind != "PINGRESP" || len(passed) == 1 { // A slow machine may vouch more than once.
			passed = append(passed, kind)
		}
	}
	require.True(t, IsOversized(err), err)
	require.Equal(t, []string{"CONNACK", "PINGRESP", "UNSUBACK", "PUBLISH"}, passed)
	require.Len(t, got, len(payloads))
	for i, m := range got {
		require.Equal(t, []string{"a/b", payloads[i]}, []string{m.topic, m.payload})
		require.Equal(t, i < 3, m.retained, "those with even ids are retained")
	}

	require.Nil(t, got[1].ack)
	require.NoError(t, s.flush())
	require.Zero(t, conn.written.Len(), "nothing is acknowledged unasked")
	got[0].ack()
	got[0].ack() // Only the first counts.
	require.NoError(t, s.flush())
	puback := &packets.PubackPacket{FixedHeader: packets.FixedHeader{MessageType: packets.Puback}, MessageID: 0x1234}
	require.Equal(t, encoded(t, puback), conn.written.Bytes())
}

func TestTheInboxDeliversNoMessageThatIsCutOrMalformed(t *testing.T) {
	whole := encoded(t, publish(1, 1, "payload"))
	scripts := [][]byte{{0x32, 1, 0}, {0x32, 4, 0, 9, 'a', 'b'}, {0x32, 4, 0, 1, 'a', 0}, {0x32, 0xff, 0xff, 0xff, 0xff, 1}}
	for cut := range whole {
		scripts = append(scripts, whole[:cut])
	}
	for _, script := range scripts {
		var got []received
		s, _ := siftScript(t, script, &got)
		s.greeted = true
		_, err := s.Read(make([]byte, 1))
		require.Error(t, err, "%x", script)
		require.Empty(t, got, "%x", script)
	}
}
