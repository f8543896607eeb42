package oldqueue

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

// Session is a client's persistent session.
type Session struct {
	ClientID string
	// Filters holds the QoS of each subscription.
	Filters map[string]byte
}

// storedSession is nats-server's record of a client. Each subscription above QoS 0 has a consumer of the queue.
type storedSession struct {
	ClientID  string              `json:"id"`
	Clean     bool                `json:"clean"`
	Subjects  map[string]byte     `json:"subs"`
	Consumers map[string]consumer `json:"cons"`
	sequence  uint64
}

// consumer is one subscription's place in the queue.
type consumer struct {
	Name   string `json:"durable_name"`
	Filter string `json:"filter_subject"`
	// acknowledged is the sequence up to which it needs no message.
	acknowledged uint64
}

// takes reports whether the subscription matches a subject. In MQTT, no leading wildcard matches a leading $.
func (c consumer) takes(subject string) bool {
	filter := strings.TrimPrefix(c.Filter, queuePrefix)
	reserved := strings.HasPrefix(subject, "$") && !strings.HasPrefix(filter, "$")
	return !reserved && server.SubjectMatchesFilter(subject, filter)
}

// readSessions returns each client's latest record, unless that was removed.
func readSessions(ctx context.Context, s *stream, damaged func(Damage)) (map[string]storedSession, error) {
	latest := map[string]storedSession{}
	err := s.survey(ctx, damaged, func(r record) {
		session := storedSession{sequence: r.sequence}
		if json.Unmarshal(r.payload, &session) == nil {
			latest[session.ClientID] = session
		}
	})
	maps.DeleteFunc(latest, func(_ string, session storedSession) bool { return s.removed.Exists(session.sequence) })
	return latest, err
}

func (s storedSession) session() Session {
	filters := map[string]byte{}
	for subject, qos := range s.Subjects {
		levels := strings.Split(subject, ".")
		for i, level := range levels {
			levels[i] = cmp.Or(wildcards[level], level)
		}
		filters[topicOf(strings.Join(levels, "."))] = qos
	}
	return Session{s.ClientID, filters}
}

var wildcards = map[string]string{"*": "+", ">": "#"}

// topicOf undoes nats-server's spelling of a topic, which has "." between levels, "//" for a dot and "/" for an empty level.
var topicOf = strings.NewReplacer("//", ".", "/.", "/", "/", "", ".", "/").Replace

// readConsumers returns a client's consumers. If damage took its session, their own settings stand in.
func readConsumers(dir, clientID string, session storedSession, damaged func(Damage)) (consumers []consumer, err error) {
	if consumers = slices.Collect(maps.Values(session.Consumers)); len(consumers) == 0 {
		if consumers, err = findConsumers(dir, clientID, damaged); err != nil {
			return nil, err
		}
	}
	for i, c := range consumers {
		path := filepath.Join(dir, c.Name, "o.dat")
		state, err := os.ReadFile(path)
		if unlessMissing(err) != nil {
			return nil, err
		}
		var whole bool
		if consumers[i].acknowledged, whole = ackFloor(state); !whole && len(state) > 0 {
			damaged(Damage{path, len(state)})
		}
	}
	return consumers, nil
}

func findConsumers(dir, clientID string, damaged func(Damage)) (consumers []consumer, _ error) {
	folders, err := list(dir)
	for _, folder := range folders {
		if !strings.HasPrefix(folder.Name(), sessionKey(clientID)+"_") {
			continue
		}
		path := filepath.Join(dir, folder.Name(), "meta.inf")
		settings, err := os.ReadFile(path)
		if unlessMissing(err) != nil {
			return nil, err
		}
		if c := (consumer{}); json.Unmarshal(settings, &c) == nil && c.Name == folder.Name() {
			consumers = append(consumers, c)
		} else {
			damaged(Damage{path, len(settings)})
		}
	}
	return consumers, err
}

// sessionKey is how nats-server shortens a client id. The names of the session's consumers start with it.
func sessionKey(clientID string) string {
	const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	sum := sha256.Sum256([]byte(clientID))
	key := sum[:8]
	for i, b := range key {
		key[i] = digits[int(b)%len(digits)]
	}
	return string(key)
}

// ackFloor reads a consumer's state, which has no checksum. After a mark and a version come four numbers:
// how far all is acknowledged and how far it is delivered, each first by the consumer's count and then by the stream's.
func ackFloor(state []byte) (sequence uint64, whole bool) {
	rest, marked := strings.CutPrefix(string(state), "\x16\x02")
	reader := strings.NewReader(rest)
	var numbers [4]uint64
	for i := range numbers {
		var err error
		if numbers[i], err = binary.ReadUvarint(reader); err != nil {
			return 0, false
		}
	}
	if !marked || numbers[0] > numbers[2] || numbers[1] > numbers[3] {
		return 0, false
	}
	return numbers[1], true
}
