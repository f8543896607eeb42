package protocol

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"
)

func TestAWillIsPublishedUnlessTheClientSaysGoodbye(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		watcher, l := w.subscriber(login{version: version, id: "watcher"}, "will", 0), login{version: version, id: "a", will: "will", keepAlive: 1}
		w.join(l).send(goodbye)
		watcher.gets()
		for _, end := range []func(*client){
			(*client).hangUp,
			func(c *client) { c.send(packet(0)) },
			func(*client) { w.pass(2 * time.Second) },
			func(*client) { w.join(login{version: version, id: "a"}) },
		} {
			end(w.join(l))
			watcher.gets("PUBLISH will gone")
		}
	})
}

func TestADisconnectMayAskForTheWill(t *testing.T) {
	rule(t, func(w *world) {
		w.join(login{version: mqtt5, name: "d", will: "will"}).send(packet(0xe0, []byte{v5.DisconnectDisconnectWithWillMessage}))
		require.Equal(t, []Message{{Topic: "will", Payload: "gone", Size: 4, Device: "d"}}, w.taken)
	})
}

func delayedWill(delay, sessionExpiry int) login {
	return login{version: mqtt5, id: "a", will: "will", resume: true, properties: expiry(sessionExpiry), willProperties: property(v5.PropWillDelayInterval, four(delay))}
}

func TestAWillWaitsForItsDelayOrTheSessionsEnd(t *testing.T) {
	for _, l := range []login{delayedWill(10, 60), delayedWill(60, 10)} {
		rule(t, func(w *world) {
			w.join(l).hangUp()
			w.pass(9 * time.Second)
			require.Empty(t, w.taken)
			w.pass(time.Second)
			require.Len(t, w.taken, 1)
		})
	}
}

func TestResumingInTimeCancelsAWillAndACleanStartPublishesIt(t *testing.T) {
	rule(t, func(w *world) {
		l := delayedWill(10, 60)
		w.join(l).hangUp()
		c := w.join(l)
		w.pass(time.Minute)
		require.Empty(t, w.taken)

		c.hangUp()
		time.Sleep(10 * time.Second)
		w.join(l).hangUp()
		require.Len(t, w.taken, 1, "it was back too late")
		w.join(login{version: mqtt5, id: "a"})
		require.Len(t, w.taken, 2)
	})
}

func TestARevokedDeviceLeavesNoWill(t *testing.T) {
	rule(t, func(w *world) {
		l := delayedWill(10, 60)
		l.name = "away"
		w.join(l).hangUp()
		w.join(login{version: mqtt5, name: "here", will: "will"})
		w.server.Evict([]string{"away", "here"})
		w.pass(time.Minute)
		require.Empty(t, w.taken)
	})
}

func TestDelayedWillsAreBoundedByTheirSizeInMemory(t *testing.T) {
	rule(t, func(w *world) {
		const properties = 50_000 // Each takes 5 bytes in a packet, and 32 in memory.
		l := delayedWill(10, 60)
		l.willProperties = append(l.willProperties, slices.Repeat(property(v5.PropUser, text(""), text("")), properties)...)
		for i := range delayedRoom/(32*properties) + 1 {
			l.id = fmt.Sprint(i)
			w.join(l).hangUp()
		}
		require.NotEmpty(t, w.taken, "a will that does not fit is published at once")
	})
}
