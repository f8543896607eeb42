package protocol

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASessionAndItsSubscriptionsOutlastACrash(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		l := login{version: version, id: "a", resume: true}
		w.subscriber(l, "news", 1)
		w.restart()
		require.False(w, w.server.Publish("news", []byte("missed"), nil))
		c := w.dial(l)
		if version == mqtt31 { // It has no flag for that.
			c.gets("CONNACK")
		} else {
			c.gets("CONNACK present")
		}
		w.server.Publish("news", []byte("new"), nil)
		w.drain()
		c.gets("PUBLISH news new qos=1 id=1")
	})
}

func TestAChangeToASessionIsAnsweredOnceItIsOnDisk(t *testing.T) {
	rule(t, func(w *world) {
		c := w.open(mqtt311, "")
		w.holdStores = true
		c.send(login{version: mqtt311, id: "a", resume: true}.packet(), c.subscribe(0, "news"), c.unsubscribe("news"))
		for _, answer := range []string{"CONNACK", "SUBACK 00", "UNSUBACK"} {
			c.gets()
			require.True(t, w.finish(&w.stores))
			c.gets(answer)
		}
	})
}

func TestClientsThatConnectTogetherShareAWriteAndComeBackWithoutOne(t *testing.T) {
	rule(t, func(w *world) {
		connectAll := func() {
			for i := range 100 {
				w.dial(login{version: mqtt311, id: fmt.Sprint(i), resume: true})
			}
			w.release()
		}
		w.holdStores = true
		connectAll()
		require.Len(t, w.stored, 100)
		w.restart()
		connectAll()
		w.subscriber(login{version: mqtt311, id: "clean"}, "news", 0).hangUp()
		require.Equal(t, 2, w.writes)
	})
}

func TestACleanStartEndsTheSession(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		w.subscriber(login{version: version, id: "a", resume: true}, "news", 0).hangUp()
		w.dial(login{version: version, id: "a", properties: expiry(3600)}).gets("CONNACK")
		require.False(w, w.server.Publish("news", nil, nil))
		w.restart()
		w.join(login{version: version, id: "a", resume: true})
		require.False(w, w.server.Publish("news", nil, nil))
	})
}

func TestASessionExpiresFromTheEndOfItsConnection(t *testing.T) {
	rule(t, func(w *world) {
		l := login{version: mqtt5, id: "a", resume: true, properties: expiry(10)}
		c := w.join(l)
		w.pass(time.Minute)
		c.hangUp()
		w.pass(10 * time.Second)
		c = w.dial(l)
		c.gets("CONNACK present")
		c.hangUp()
		w.pass(11 * time.Second)
		w.dial(l).gets("CONNACK")
	})
}

func TestAnExpiredSessionLeavesTheDisk(t *testing.T) {
	rule(t, func(w *world) {
		w.join(login{version: mqtt5, id: "brief", properties: expiry(10)}).hangUp()
		w.join(login{version: mqtt5, id: "long", properties: expiry(600)}).hangUp()
		w.join(login{version: mqtt311, id: "lasting", resume: true}).hangUp()
		w.pass(expireEvery)
		require.Len(t, w.stored, 2)
		w.pass(10 * time.Minute)
		require.Len(t, w.stored, 1)
	})
}

func TestAStopDoesNotCountTowardExpiry(t *testing.T) {
	rule(t, func(w *world) {
		l := login{version: mqtt5, id: "a", resume: true, properties: expiry(10)}
		w.join(l).hangUp()
		time.Sleep(time.Hour)
		w.restart()
		w.dial(l).gets("CONNACK present")
	})
}

func TestDisconnectMayEndASessionButNotBeginOne(t *testing.T) {
	rule(t, func(w *world) {
		w.join(login{version: mqtt5, id: "a", resume: true}).send(packet(0xe0, []byte{0}, sized(expiry(0))))
		c := w.join(login{version: mqtt5, id: "b"})
		c.send(packet(0xe0, []byte{0}, sized(expiry(10))))
		c.endsWith("DISCONNECT 0x82")
		require.Empty(t, w.stored)
	})
}

func TestAnUpgradedSessionGoesToWhoeverResumesIt(t *testing.T) {
	rule(t, func(w *world) {
		for _, id := range []string{"device", "anyone"} {
			session := SessionOf(id, []Subscription{{Filter: "hb", QoS: 2}})
			w.stored[session.Key] = session
		}
		w.restart()
		device, anyone := w.dial(login{version: mqtt311, id: "device", name: "d", resume: true}), w.dial(login{version: mqtt311, id: "anyone", resume: true})
		device.send(device.publish(2, 1, "hb", "x"))
		device.gets("CONNACK present", "PUBREC 1")
		anyone.gets("CONNACK present", "PUBLISH hb x qos=1 id=1")
		w.dial(login{version: mqtt311, id: "device", name: "other", resume: true}).gets("CONNACK")
	})
}

func TestTheSessionThatIsAwayLongestMakesRoom(t *testing.T) {
	rule(t, func(w *world) {
		of := func(i int) login { return login{version: mqtt311, id: fmt.Sprint(i), resume: true} }
		const fit = awayRoom / (65535 + 32 + sessionBytes)
		for i := range fit + 1 {
			w.subscriber(of(i), filler(65535), 0).hangUp()
		}
		require.Len(t, w.stored, fit)
		w.dial(of(1)).gets("CONNACK present")
		w.dial(of(0)).gets("CONNACK")
	})
}
