package protocol

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/ingest"
)

func TestASubscriberGetsEachMessageOnceAtUpToQoS1(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		s, c := w.subscriber(login{version: version, id: "s"}, "#", 0), w.join(login{version: mqtt5})
		s.send(s.subscribe(2, "hb/+"))
		c.send(c.publish(2, 7, "hb/a", "x"), c.publish(0, 0, "hb/a", "y"), c.publish(1, 8, "other", "z"), c.publish(0, 0, "forbidden", ""))
		s.gets("SUBACK 01", "PUBLISH hb/a x qos=1 id=1", "PUBLISH hb/a y", "PUBLISH other z")
		s.send(s.unsubscribe("#"))
		c.send(c.publish(0, 0, "other", "z"))
		s.gets("UNSUBACK")
	})
}

func TestSomeSubscriptionsAreRefused(t *testing.T) {
	rule(t, func(w *world) {
		s, older, device := w.join(login{version: mqtt5}), w.join(login{version: mqtt311}), w.join(login{version: mqtt5, name: "d"})
		s.send(s.subscribe(0, "a/#/b", "", "$share/g/a", "a"), s.unsubscribe("b"))
		s.gets("SUBACK 8f 8f 9e 00", "UNSUBACK none")
		older.send(older.subscribe(0, "a+", filler(65535), "y"+filler(65534), "z"+filler(65534)))
		require.Regexp(t, "^SUBACK 80 00 .. 80$", older.answers()[0])
		device.send(device.subscribe(0, "#"))
		device.gets("SUBACK 87")
		for i := 1; i < mostFilters; i++ {
			s.send(s.subscribe(0, fmt.Sprint(i)))
			s.gets("SUBACK 00")
		}
		s.send(s.subscribe(1, "more", "a"))
		s.gets("SUBACK 97 01")
	})
}

func TestNothingIsRetained(t *testing.T) {
	rule(t, func(w *world) {
		const retainAsPublished = 0x08
		plain, asPublished := w.subscriber(login{version: mqtt5}, "#", 0), w.subscriber(login{version: mqtt5}, "#", retainAsPublished)
		c := w.join(login{version: mqtt311})
		retained := c.beat(1)
		retained[0] |= 1
		c.send(retained)
		c.gets("PUBACK 1")
		plain.gets("PUBLISH hb 1")
		asPublished.gets("PUBLISH hb 1 retain")
		w.subscriber(login{version: mqtt5}, "#", 0).gets()
	})
}

func TestNoLocalAndBridgesLeaveOutAClientsOwnMessages(t *testing.T) {
	rule(t, func(w *world) {
		const noLocal, bridgeBit = 0x04, 0x80
		s, bridge := w.subscriber(login{version: mqtt5}, "#", noLocal), w.subscriber(login{version: mqtt311 | bridgeBit}, "#", 0)
		s.send(s.beat(1))
		bridge.send(bridge.beat(2))
		s.gets("PUBACK 1", "PUBLISH hb 2")
		bridge.gets("PUBLISH hb 1", "PUBACK 2")
	})
}

func TestPropertiesArePassedOnWithoutTheAlias(t *testing.T) {
	rule(t, func(w *world) {
		s, c := w.subscriber(login{version: mqtt5}, "#", 0), w.join(login{version: mqtt5})
		c.send(c.publish(0, 0, "hb", "", alias(1), property(v5.PropContentType, text("json")), property(v5.PropUser, text("k"), text("v"))))
		require.Equal(t, &v5.Properties{ContentType: "json", User: []v5.User{{Key: "k", Value: "v"}}}, next[*v5.Publish](s).Properties)
	})
}

func TestASubscribersOwnLimitsHold(t *testing.T) {
	rule(t, func(w *world) {
		limits := slices.Concat(property(v5.PropReceiveMaximum, two(1)), property(v5.PropMaximumPacketSize, four(30)))
		s, c := w.subscriber(login{version: mqtt5, properties: limits}, "#", 1), w.join(login{version: mqtt5})
		c.send(c.beat(1), c.publish(1, 2, "hb", filler(22)), c.publish(1, 3, "hb", filler(21)))
		s.gets("PUBLISH hb 1 qos=1 id=1")
		s.send(puback(1))
		require.Len(t, s.arrived, 30)
	})
}

func TestAnAlertIsDeliveredOnceAcknowledgedOrSentAtQoS0(t *testing.T) {
	rule(t, func(w *world) {
		receipts := 0
		alert := func(topic string) bool {
			defer w.drain()
			return w.server.Publish(topic, nil, func() { receipts++ })
		}
		require.False(t, alert("one"))
		one, zero := w.subscriber(login{version: mqtt5}, "one", 1), w.subscriber(login{version: mqtt5}, "zero", 0)
		zero.room = 0
		for _, topic := range []string{"one", "one", "zero"} {
			require.True(t, alert(topic))
		}
		one.send(packet(0x40, two(1), []byte{v5.PubackUnspecifiedError}))
		require.Zero(t, receipts)
		one.send(puback(2), puback(2))
		require.Equal(t, 1, receipts)
		zero.room = math.MaxInt
		zero.conn.Writable()
		w.drain()
		require.Equal(t, 2, receipts)
	})
}

func TestASlowLinkGetsEveryByte(t *testing.T) {
	rule(t, func(w *world) {
		s, c := w.subscriber(login{version: mqtt5}, "#", 0), w.join(login{version: mqtt5})
		for i := range 20 {
			s.room = 3
			s.conn.Writable()
			if w.drain(); i < 3 {
				c.send(c.beat(i + 1))
			}
		}
		s.gets("PUBLISH hb 1", "PUBLISH hb 2", "PUBLISH hb 3")
	})
}

func TestOnlyASubscriberThatFallsBehindIsCutOff(t *testing.T) {
	rule(t, func(w *world) {
		stalled, silent := w.subscriber(login{version: mqtt5, id: "stalled"}, "#", 0), w.subscriber(login{version: mqtt5, properties: property(v5.PropReceiveMaximum, two(1))}, "#", 1)
		prompt := w.subscriber(login{version: mqtt5}, "#", 0)
		stalled.room = 0
		for range 3 {
			w.server.Publish("news", []byte(filler(leastRoom/6)), nil)
		}
		w.drain()
		require.True(t, stalled.closed && silent.closed)
		require.False(t, prompt.closed)
		require.Len(t, prompt.answers(), 3)
	})
}

func TestManySubscribersCannotMultiplyAMessageWithoutBound(t *testing.T) {
	rule(t, func(w *world) {
		for range 100 {
			w.subscriber(login{version: mqtt311}, "#", 0).room = 0
		}
		w.server.Publish("news", []byte(filler(1<<20)), nil)
		require.Less(t, w.buffered(), 3*leastRoom)
		w.drain()
		require.Less(t, w.buffered(), leastRoom+1<<20)
	})
}

func TestSubscribersMatchAsMatchTopicDoes(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		path := func(levels ...string) string {
			picked := make([]string, 1+random.IntN(4))
			for i := range picked {
				picked[i] = levels[random.IntN(len(levels))]
			}
			return strings.Join(picked, "/")
		}
		type entry struct {
			conn   *Conn
			filter string
		}
		var index subscribers
		conns, model := []*Conn{{}, {}, {}, {}}, map[entry]byte{}
		for range 500 {
			switch e := (entry{conns[random.IntN(len(conns))], path("a", "", "$s", ".", "+", "#")}); {
			case ingest.CheckTopic(e.filter) != nil:
			case random.IntN(2) == 0:
				index.remove(e.conn, e.filter)
				delete(model, e)
			default:
				model[e] = byte(random.IntN(2))
				index.add(e.conn, Subscription{Filter: e.filter, QoS: model[e]})
			}
			topic := path("a", "b", "", "$s", ".")
			if topic == "" {
				continue
			}
			found := index.matching(topic, nil)
			for i, c := range conns {
				var want Subscription
				matches := false
				for e, qos := range model {
					if e.conn == c && ingest.MatchTopic(e.filter, topic) {
						want.QoS, matches = max(want.QoS, qos), true
					}
				}
				got, matched := found[c]
				require.True(t, matched == matches && got == want, "seed %d, topic %q, connection %d", seed, topic, i)
			}
		}
		for e := range model {
			index.remove(e.conn, e.filter)
		}
		require.Zero(t, len(index.byFilter)+len(index.shapes), "seed %d", seed)
	}
}
