package protocol

import (
	"slices"
	"strings"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"
)

func TestAnyClientIDIsWelcome(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		for _, id := range []string{"", "a.b c/+#*>", "zähler", filler(65535)} {
			w.dial(login{version: version, id: id}).gets("CONNACK")
		}
	})
}

func TestConnackStatesTheLimits(t *testing.T) {
	rule(t, func(w *world) {
		require.Equal(t, &v5.Properties{
			ReceiveMaximum: new(uint16(1000)), TopicAliasMaximum: new(uint16(64)), SharedSubAvailable: new(byte(0)), SubIDAvailable: new(byte(0)),
		}, next[*v5.Connack](w.dial(login{version: mqtt5, id: "a"})).Properties)
	})
}

func TestAnAssignedClientIDNamesASession(t *testing.T) {
	rule(t, func(w *world) {
		first, second := w.dial(login{version: mqtt5, resume: true}), w.dial(login{version: mqtt5})
		id := next[*v5.Connack](first).Properties.AssignedClientID
		require.NotEqual(t, id, next[*v5.Connack](second).Properties.AssignedClientID)
		first.hangUp()
		w.dial(login{version: mqtt5, id: id, resume: true}).gets("CONNACK present")
	})
}

func TestABadConnectIsRefused(t *testing.T) {
	for name, test := range map[string]struct {
		login
		want string
	}{
		"wrong password, 3.1":     {login{version: mqtt31, id: "a", name: "d", secret: "wrong"}, "CONNACK 0x05"},
		"wrong password, 3.1.1":   {login{version: mqtt311, name: "d", secret: "wrong"}, "CONNACK 0x05"},
		"wrong password, 5":       {login{version: mqtt5, name: "d", secret: "wrong"}, "CONNACK 0x87"},
		"unknown level":           {login{version: 6}, "CONNACK 0x01"},
		"session without an id":   {login{version: mqtt311, resume: true}, "CONNACK 0x02"},
		"reserved flag, 3.1.1":    {login{version: mqtt311, moreFlags: 1}, ""},
		"reserved flag, 5":        {login{version: mqtt5, moreFlags: 1}, "CONNACK 0x81"},
		"id that is no UTF-8":     {login{version: mqtt5, id: "\xff"}, "CONNACK 0x81"},
		"id with NUL":             {login{version: mqtt311, id: "a\x00"}, ""},
		"missing user name":       {login{version: mqtt311, id: "a", moreFlags: 0x80}, ""},
		"missing will":            {login{version: mqtt31, id: "a", moreFlags: 0x04}, ""},
		"will at QoS 3":           {login{version: mqtt5, will: "w", moreFlags: 0x18}, "CONNACK 0x81"},
		"retain without a will":   {login{version: mqtt5, moreFlags: 0x20}, "CONNACK 0x81"},
		"will with a wildcard":    {login{version: mqtt5, will: "w/#"}, "CONNACK 0x90"},
		"will with a bad text":    {login{version: mqtt5, will: "w", willProperties: property(v5.PropContentType, text("\xff"))}, "CONNACK 0x81"},
		"Receive Maximum of 0":    {login{version: mqtt5, properties: property(v5.PropReceiveMaximum, two(0))}, "CONNACK 0x82"},
		"Maximum Packet Size 0":   {login{version: mqtt5, properties: property(v5.PropMaximumPacketSize, four(0))}, "CONNACK 0x82"},
		"enhanced authentication": {login{version: mqtt5, properties: property(v5.PropAuthMethod, text("SCRAM"))}, "CONNACK 0x8c"},
	} {
		t.Run(name, func(t *testing.T) {
			rule(t, func(w *world) {
				c := w.open(test.version, "")
				c.send(test.packet(), c.beat(1))
				require.Equal(w, test.want, strings.Join(c.answers(), ", "))
				require.True(w, c.closed)
				require.Empty(w, w.taken)
				require.NotEmpty(w, w.server.Stats().LastRefusal)
			})
		})
	}
}

func TestMQTT31MayLeaveOutTheCredentialsThatItAnnounces(t *testing.T) {
	rule(t, func(w *world) { w.dial(login{version: mqtt31, id: "a", moreFlags: 0xc0}).gets("CONNACK") })
}

func TestMessagesNameTheAdmittedDevice(t *testing.T) {
	rule(t, func(w *world) {
		c := w.open(mqtt311, "certified")
		c.send(login{version: mqtt311}.packet(), c.beat(1))
		require.Equal(t, []Message{{Topic: "hb", Payload: "1", Size: 1, Device: "certified", QoS: 1}}, w.taken)
	})
}

func TestKeepAliveAllowsHalfAsLongAgain(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		c, without := w.join(login{version: version, id: "a", keepAlive: 10}), w.join(login{version: version, id: "b"})
		w.pass(15 * time.Second)
		c.send(ping)
		w.pass(15 * time.Second)
		c.gets("PINGRESP")
		w.pass(time.Second)
		c.endsWith("DISCONNECT 0x8d")
		w.pass(time.Hour)
		without.gets()
	})
}

func TestKeepAliveDoesNotCountTheServersOwnDelay(t *testing.T) {
	rule(t, func(w *world) {
		paused, calm := w.join(login{version: mqtt5, keepAlive: 1}), w.join(login{version: mqtt5, keepAlive: 1})
		w.holdSyncs = true
		paused.send(paused.beat(1), paused.beat(2))
		calm.write(ping)
		time.Sleep(2 * time.Minute)
		w.drain()
		calm.gets("PINGRESP")
		w.release()
		w.pass(time.Second)
		paused.gets("PUBACK 1", "PUBACK 2")
	}, func(c *Config) { c.Inflight = 1 })
}

func TestASecondConnectionFollowsWhatTheFirstHasSent(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		l := login{version: version, id: "a"}
		first, second := w.join(l), w.open(version, "")
		first.write(first.beat(1))
		second.send(l.packet(), second.beat(2))
		first.endsWith("PUBACK 1", "DISCONNECT 0x8e")
		second.gets("CONNACK", "PUBACK 2")
		require.Equal(w, []string{"1", "2"}, w.payloads())
	})
}

func TestTheLastOfManyConnectionsKeepsTheID(t *testing.T) {
	rule(t, func(w *world) {
		l := login{version: mqtt5, id: "a", resume: true}
		w.holdStores = true
		first, second, third := w.dial(l), w.dial(l), w.dial(l)
		w.release()
		first.endsWith("CONNACK", "DISCONNECT 0x8e")
		second.endsWith("CONNACK present", "DISCONNECT 0x8e")
		third.gets("CONNACK present")
	})
}

func TestAFloodCannotPutOffItsTakeover(t *testing.T) {
	rule(t, func(w *world) {
		l := login{version: mqtt5, id: "a"}
		flood := w.join(l)
		flood.write(slices.Repeat(flood.publish(0, 0, "hb", filler(8<<10)), 3000))
		w.dial(l).gets("CONNACK")
		flood.endsWith("DISCONNECT 0x8e")
		require.NotEmpty(t, flood.unread)
	})
}

func TestATakeoverDoesNotWaitForALinkThatNeverEnds(t *testing.T) {
	rule(t, func(w *world) {
		l := login{version: mqtt5, id: "a"}
		first, second := w.join(l), w.open(mqtt5, "")
		second.conn.Receive(l.packet())
		first.shut = false
		w.pass(shutTime + SweepEvery)
		first.endsWith("DISCONNECT 0x8e")
		second.gets("CONNACK")
	})
}

func TestOnlyTheSameDeviceTakesOverAClientID(t *testing.T) {
	rule(t, func(w *world) {
		c := w.join(login{version: mqtt5, id: "a", name: "one", resume: true})
		w.dial(login{version: mqtt5, id: "a", name: "two", resume: true}).gets("CONNACK")
		w.dial(login{version: mqtt5, id: "a", name: "one", secret: "wrong"}).endsWith("CONNACK 0x87")
		c.gets()
	})
}

func TestEvictEndsTheNamedAndTheNameless(t *testing.T) {
	rule(t, func(w *world) {
		revoked, nameless, other := w.join(login{version: mqtt5, name: "a"}), w.join(login{version: mqtt5}), w.join(login{version: mqtt5, name: "b"})
		revoked.write(revoked.beat(1))
		w.server.Evict([]string{"a"})
		w.drain()
		revoked.endsWith("DISCONNECT 0x87")
		nameless.endsWith("DISCONNECT 0x87")
		other.gets()
		require.Empty(t, w.taken)
	})
}

func TestAStopAnswersWhatWasSent(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		c := w.join(login{version: version, id: "a", will: "will"})
		w.open(version, "")
		c.write(c.beat(1))
		w.server.Shut()
		w.drain()
		c.endsWith("PUBACK 1", "DISCONNECT 0x8b")
		require.Equal(w, []string{"1"}, w.payloads())
		require.Zero(w, w.server.Stats().Connections)
		require.Empty(w, w.log.String())
	})
}
