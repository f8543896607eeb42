package protocol

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAnswersFollowTheSyncInOrder(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		c := w.join(login{version: version, id: "a"})
		w.holdSyncs = true
		c.send(c.beat(9), c.publish(2, 3, "hb", ""), c.publish(0, 0, "hb", ""), c.beat(5))
		c.send(c.beat(1), ping)
		c.gets("PINGRESP")
		w.finish(&w.syncs)
		c.gets("PUBACK 9", "PUBREC 3", "PUBACK 5") // The last came too late for that sync.
		w.finish(&w.syncs)
		c.gets("PUBACK 1")
	})
}

func TestQoS2KeepsNoIDs(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		c := w.join(login{version: version, id: "a"})
		c.send(c.publish(2, 1, "hb", "x"), c.publish(2, 1, "hb", "x"))
		c.send(pubrel(1), pubrel(7))
		c.gets("PUBREC 1", "PUBREC 1", "PUBCOMP 1", "PUBCOMP 7")
		require.Len(w, w.taken, 2)
	})
}

func TestAPubcompWaitsOnlyForTheSyncOfItsOwnMessage(t *testing.T) {
	rule(t, func(w *world) {
		c := w.join(login{version: mqtt311})
		c.send(c.publish(2, 1, "hb", ""))
		w.holdSyncs = true
		c.send(c.publish(2, 2, "hb", ""), pubrel(1), pubrel(2))
		c.gets("PUBREC 1", "PUBCOMP 1")
		w.release()
		c.gets("PUBREC 2", "PUBCOMP 2")
	})
}

func TestQoS0IsSyncedFromAClientThatLeavesAtOnce(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		c := w.open(version, "")
		c.write(login{version: version, id: "a", resume: true}.packet(), slices.Repeat(c.publish(0, 0, "hb", "x"), 5), goodbye)
		c.hangUp()
		c.endsWith("CONNACK")
		require.Equal(w, 5, w.onDisk)
	}, func(c *Config) { c.Inflight = 2 })
}

func TestMQTT5IsToldWhatBecameOfAMessage(t *testing.T) {
	rule(t, func(w *world) {
		c := w.join(login{version: mqtt5})
		c.send(c.publish(1, 1, "forbidden", ""), c.publish(2, 2, "forbidden", ""), c.publish(1, 3, "stray", ""))
		c.gets("PUBACK 1 0x87", "PUBREC 2 0x87", "PUBACK 3 0x10")
		require.Equal(t, "stray", w.server.Stats().LastUnmatched)
	})
}

func TestAMessageThatTheJournalDoesNotTakeIsNotAnswered(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		c := w.join(login{version: version, id: "a"})
		w.takeFails = true
		c.send(c.beat(1))
		c.endsWith("DISCONNECT 0x8b")
	})
}

func TestAnAliasStandsForItsLatestTopicOnOneConnection(t *testing.T) {
	rule(t, func(w *world) {
		l := login{version: mqtt5, id: "a", resume: true}
		c := w.join(l)
		c.send(c.publish(0, 0, "hb/a", "", alias(64)), c.publish(0, 0, "hb/b", "", alias(64)), c.publish(0, 0, "", "", alias(64)))
		require.Equal(t, "hb/b", w.taken[2].Topic)
		c = w.join(l)
		c.send(c.publish(0, 0, "", "", alias(64)))
		c.endsWith("DISCONNECT 0x82")
	})
}

func TestAnOversizedPayloadIsSkippedAndThenAnswered(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		const size = 2 * leastRoom
		watcher, c := w.subscriber(login{version: version, id: "watcher"}, "#", 0), w.join(login{version: version, id: "a"})
		huge := c.publish(1, 1, "hb", filler(size))
		c.send(huge[:len(huge)-1])
		c.gets()
		c.send(huge[len(huge)-1:], c.beat(2))
		c.gets("PUBACK 1", "PUBACK 2")
		require.Equal(w, size, w.taken[0].Size)
		require.Less(w, len(w.taken[0].Payload), w.server.publishLimit())
		watcher.gets("PUBLISH hb 2")
	})
}

func TestTheLargestPayloadFitsWhateverTheQueuesSize(t *testing.T) {
	const size = leastRoom + 1<<20
	rule(t, func(w *world) {
		c := w.join(login{version: mqtt311})
		c.send(c.publish(1, 1, "hb"+filler(65533), filler(size)))
		c.gets("PUBACK 1")
		require.Equal(t, size, len(w.taken[0].Payload))
	}, func(c *Config) { c.MaxPayload, c.QueueSize = size, 1<<10 })
}

func TestInflightStopsTheReadingOfOneConnection(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		flood, other := w.join(login{version: version, id: "a"}), w.join(login{version: version, id: "b"})
		w.holdSyncs = true
		flood.send(flood.beat(1), flood.beat(2), flood.beat(3))
		other.send(other.beat(9))
		require.Equal(w, Unread, flood.attention)
		require.Equal(w, []string{"1", "2", "9"}, w.payloads())
		w.release()
		flood.gets("PUBACK 1", "PUBACK 2", "PUBACK 3")
	}, func(c *Config) { c.Inflight = 2 })
}

func TestAFullQueueIsSharedInTurn(t *testing.T) {
	rule(t, func(w *world) {
		flood, other := w.join(login{version: mqtt311}), w.join(login{version: mqtt311})
		w.holdSyncs = true
		flood.send(slices.Repeat(flood.publish(0, 0, "hb", filler(510)), 1000))
		other.send(other.beat(9))
		require.Len(t, w.taken, 2)
		w.release()
		other.gets("PUBACK 9")
		require.Equal(t, 2, slices.Index(w.payloads(), "9"))
		require.Equal(t, 1001, w.onDisk)
	}, func(c *Config) { c.QueueSize = 1 << 10 })
}

func TestAFleetWithBacklogsIsHeldBackAndNotCutOff(t *testing.T) {
	rule(t, func(w *world) {
		const fleet, backlog = 2 * leastRoom / turnSize, 8
		for i := range fleet {
			w.join(login{version: mqtt311, id: fmt.Sprint(i)})
		}
		for _, c := range w.clients {
			c.write(slices.Repeat(c.publish(0, 0, "hb", filler(4000)), backlog))
		}
		w.drain()
		require.Equal(t, fleet*backlog, w.onDisk)
	}, func(c *Config) { c.Inflight = 1 })
}

func TestStatsTellTheTimeToAnAnswer(t *testing.T) {
	rule(t, func(w *world) {
		c := w.join(login{version: mqtt311})
		w.holdSyncs = true
		c.send(c.beat(1), c.beat(2))
		w.pass(time.Second)
		w.release()
		require.Equal(t, Stats{Connections: 1, Accepted: 1, Syncs: 1, Answers: 2, AnswerTime: 2 * time.Second, SlowestAnswer: time.Second}, w.server.Stats())
		w.pass(2 * recently)
		require.Zero(t, w.server.Stats().SlowestAnswer)
	})
}
