package oldqueue

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// These tests write the states that a real broker leaves only by chance. The end-to-end tests read a real one's files.

func writeStream(t *testing.T, dir, name string, records ...record) {
	var block []byte
	for _, r := range records {
		head := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, r.sequence), uint64(r.stored))
		sum := checksum(name + "-1")
		sum.Write(slices.Concat(head, r.subject, r.headers, r.payload))
		body, flag := slices.Concat(binary.LittleEndian.AppendUint16(head, uint16(len(r.subject))), r.subject), uint32(0)
		if r.headers != nil {
			body, flag = binary.LittleEndian.AppendUint32(body, uint32(len(r.headers))), hasHeaders
		}
		body = sum.Sum(slices.Concat(body, r.headers, r.payload))
		block = append(binary.LittleEndian.AppendUint32(block, uint32(4+len(body))|flag), body...)
	}
	writeFile(t, filepath.Join(dir, "$G", "streams", name, "msgs", "1.blk"), block)
}

func writeFile(t *testing.T, path string, data []byte) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func message(sequence uint64, minute time.Duration, subject, header, payload string) record {
	return record{sequence, int64(minute * time.Minute), []byte(subject), []byte("NATS/1.0\r\n" + header + "\r\n\r\n"), []byte(payload)}
}

func TestOnlyWhatIsOwedComesInOrderFromAnyPosition(t *testing.T) {
	dir := t.TempDir()
	writeStream(t, dir, "$MQTT_sess",
		record{sequence: 1, payload: []byte(`{"id":"gw","cons":{"a":{"durable_name":"own","filter_subject":"$MQTT.msgs.*.up"}}}`)},
		record{sequence: 2, payload: []byte(`{"id":"away","subs":{"a//b.*.>":1}}`)},
		record{sequence: 3, payload: []byte(`{"id":"brief","clean":true}`)})
	writeFile(t, filepath.Join(dir, "$G", "streams", "$MQTT_msgs", "obs", "own", "o.dat"), []byte{22, 2, 1, 1, 3, 3, 0, 0})
	const up, qos1, heldUp = queuePrefix + "a.up", "Nmqtt-Pub:1", "Nmqtt-Subject:a.up"
	writeStream(t, dir, "$MQTT_msgs",
		message(1, 10, up, qos1, "acknowledged"),
		message(2, 11, up, qos1, "removed"),
		message(3, 12, up, qos1, "second"),
		record{sequence: 2 | isTombstone},
		message(4|isErased, 0, up, qos1, "erased"),
		message(5, 13, queuePrefix+"a.down", qos1, "a guest's"),
		message(6, 13, queuePrefix+"$SYS.up", qos1, "reserved"),
		message(7, 15, up, "Nats-Msg-Id: q2-4", "fourth"))
	writeStream(t, dir, "$MQTT_qos2in",
		message(1, 1, heldPrefix+"away.1", heldUp, "first"),
		message(2, 1, heldPrefix+"brief.1", heldUp, "abandoned"),
		message(3, 13, heldPrefix+"away.2", heldUp, "third"),
		message(4, 14, heldPrefix+"away.3", heldUp, "released"),
		message(5, 16, heldPrefix+"brief.2", heldUp, "fifth"))

	q, err := Open(t.Context(), dir, "gw", func(d Damage) { t.Error(d) })
	require.NoError(t, err)
	require.Equal(t, []Session{{"away", map[string]byte{"a.b/+/#": 1}}}, q.Sessions)
	var from Position
	for want := []string{"first", "second", "third", "fourth", "fifth"}; len(want) > 0; want = want[1:] {
		var got []string
		for m, err := range q.After(t.Context(), from) {
			require.NoError(t, err)
			require.Equal(t, "a/up", m.Topic)
			if got = append(got, m.Payload); len(got) == 1 {
				from = m.Position
			}
		}
		require.Equal(t, want, got)
	}
}

func TestSubjectsBecomeTheirTopics(t *testing.T) {
	for subject, topic := range map[string]string{"a.b": "a/b", "/.a": "/a", "a./": "a/", "a./.b": "a//b", "a//b.c": "a.b/c", "/./": "/", "a//.b": "a./b"} {
		require.Equal(t, topic, topicOf(subject))
	}
}
