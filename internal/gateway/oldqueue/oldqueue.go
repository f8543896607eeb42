// Package oldqueue reads what the MQTT broker that earlier releases embedded, nats-server 2.15, left on disk.
// It starts no server and writes nothing, and it holds only a few blocks in memory at a time.
package oldqueue

import (
	"context"
	"iter"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	queuePrefix = "$MQTT.msgs."
	// releasePrefix and a held message's sequence are the id of its copy in the queue.
	releasePrefix = "q2-"
	// heldPrefix, a client id, a dot and a packet id are a held message's subject.
	heldPrefix = "$MQTT.qos2.in."
	// abandonedAfter is how long a client without a persistent session may take to release a message. The broker kept
	// an abandoned one for good. Billed long after the readings that followed it, it could look like a counter's reset.
	abandonedAfter = time.Minute
)

// Damage is a file's bytes that could not be read.
type Damage struct {
	Path  string
	Bytes int
}

// Position is how far the messages have been read. The zero value is the start.
type Position struct {
	Queued uint64 `json:"queued"`
	Held   uint64 `json:"held"`
}

// Message is one that the broker took for the gateway, and that the gateway did not acknowledge.
type Message struct {
	Topic, Payload string
	// Position is just past the message.
	Position Position
}

// Queue is a stopped broker's store.
type Queue struct {
	// Sessions are those of all clients but the gateway.
	Sessions []Session

	// queued kept a message until all subscribers had acknowledged it.
	// held kept one at QoS 2 from its PUBREC, after which the client never sends it again, until its PUBREL.
	queued, held stream
	own          []consumer
}

// Open reads through the broker's jetstream folder once, and reports the damage that it passes over. clientID is the gateway's.
func Open(ctx context.Context, dir, clientID string, damaged func(Damage)) (*Queue, error) {
	named := func(name string) stream { return stream{dir: filepath.Join(dir, "$G", "streams", name)} }
	q := &Queue{queued: named("$MQTT_msgs"), held: named("$MQTT_qos2in")}
	sessions, err := readSessions(ctx, new(named("$MQTT_sess")), damaged)
	if err != nil {
		return nil, err
	}
	for id, stored := range sessions {
		if id != clientID && !stored.Clean {
			q.Sessions = append(q.Sessions, stored.session())
		}
	}
	if q.own, err = readConsumers(filepath.Join(q.queued.dir, "obs"), clientID, sessions[clientID], damaged); err != nil {
		return nil, err
	}
	// A crash may have come between queueing a released message and removing its held copy.
	err = q.queued.survey(ctx, damaged, func(r record) {
		if id, released := strings.CutPrefix(r.header("Nats-Msg-Id"), releasePrefix); released {
			if sequence, err := strconv.ParseUint(id, 10, 64); err == nil {
				q.held.removed.Insert(sequence)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return q, q.held.survey(ctx, damaged, func(r record) {
		sender, _, _ := strings.Cut(strings.TrimPrefix(string(r.subject), heldPrefix), ".")
		session, found := sessions[sender]
		if (!found || session.Clean) && time.Duration(q.queued.ended-r.stored) > abandonedAfter {
			q.held.removed.Insert(r.sequence)
		}
	})
}

// Subscribed reports whether the gateway had any subscription. Without one, no message is its own.
func (q *Queue) Subscribed() bool { return len(q.own) > 0 }

// After yields the messages past a position. Held ones come among the queued by when they arrived,
// because a counter's readings must keep their order.
func (q *Queue) After(ctx context.Context, at Position) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		nextHeld, stop := iter.Pull2(q.held.after(ctx, at.Held))
		defer stop()
		held, heldErr, more := nextHeld()
		yieldHeldUpTo := func(stored int64) bool {
			for ; more && (heldErr != nil || held.stored <= stored); held, heldErr, more = nextHeld() {
				if heldErr != nil {
					yield(Message{}, heldErr)
					return false
				}
				at.Held = held.sequence
				subject := held.header("Nmqtt-Subject")
				wanted := slices.ContainsFunc(q.own, func(c consumer) bool { return c.takes(subject) })
				if wanted && !yield(Message{topicOf(subject), string(held.payload), at}, nil) {
					return false
				}
			}
			return true
		}
		for r, err := range q.queued.after(ctx, at.Queued) {
			if err != nil {
				yield(Message{}, err)
				return
			}
			if !yieldHeldUpTo(r.stored) {
				return
			}
			at.Queued = r.sequence
			subject := strings.TrimPrefix(string(r.subject), queuePrefix)
			owed := slices.ContainsFunc(q.own, func(c consumer) bool { return r.sequence > c.acknowledged && c.takes(subject) })
			if owed && !yield(Message{topicOf(subject), string(r.payload), at}, nil) {
				return
			}
		}
		yieldHeldUpTo(math.MaxInt64)
	}
}
