package protocol

import (
	"bytes"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"
)

// buffered is the memory in the connections' buffers, whatever the server has counted.
func (w *world) buffered() (size int) {
	for c := range w.server.conns {
		size += cap(c.in) + cap(c.out)
	}
	return size
}

func TestABadPacketCostsOnlyItsOwnConnection(t *testing.T) {
	five := &client{version: mqtt5}
	for name, test := range map[string]struct {
		packet []byte
		code   string
	}{
		"type 0":                   {packet(0), "0x81"},
		"five bytes of length":     {[]byte{0x30, 0x80, 0x80, 0x80, 0x80}, "0x81"},
		"reserved flags":           {packet(0x60, two(1)), "0x81"},
		"bytes past the end":       {packet(0xc0, two(1)), "0x81"},
		"topic past the end":       {packet(0x30, two(9)), "0x81"},
		"QoS 3":                    {five.publish(3, 1, "hb", ""), "0x81"},
		"packet id 0":              {five.beat(0), "0x82"},
		"no topic":                 {five.publish(0, 0, "", ""), "0x82"},
		"wildcard in a topic":      {five.publish(0, 0, "hb/+", ""), "0x90"},
		"topic that is no UTF-8":   {five.publish(0, 0, "hb\xff", ""), "0x90"},
		"alias 0":                  {five.publish(0, 0, "hb", "", alias(0)), "0x94"},
		"alias over the maximum":   {five.publish(0, 0, "hb", "", alias(65)), "0x94"},
		"bad user property":        {five.publish(0, 0, "hb", "", property(v5.PropUser, text("k"), text("\xff"))), "0x81"},
		"bad payload format":       {five.publish(0, 0, "hb", "", property(v5.PropPayloadFormat, []byte{2})), "0x82"},
		"bad response topic":       {five.publish(0, 0, "hb", "", property(v5.PropResponseTopic, text("#"))), "0x82"},
		"second CONNECT":           {login{version: mqtt5}.packet(), "0x82"},
		"a server's packet":        {packet(0xd0), "0x82"},
		"AUTH":                     {packet(0xf0), "0x82"},
		"SUBSCRIBE to nothing":     {five.subscribe(0), "0x82"},
		"SUBSCRIBE at QoS 3":       {five.subscribe(3, "a"), "0x81"},
		"SUBSCRIBE with an id":     {packet(0x82, two(1), sized([]byte{v5.PropSubscriptionIdentifier, 1}), text("a"), []byte{0}), "0xa1"},
		"UNSUBSCRIBE from no text": {five.unsubscribe("\xff"), "0x81"},
		"a huge packet's header":   {[]byte{0x82, 0xff, 0xff, 0xff, 0x7f}, "0x95"},
	} {
		t.Run(name, func(t *testing.T) {
			rule(t, func(w *world) {
				watcher, c := w.subscriber(login{version: mqtt5}, "#", 0), w.join(login{version: mqtt5})
				c.send(c.beat(1), test.packet, c.beat(2))
				c.endsWith("PUBACK 1", "DISCONNECT "+test.code)
				watcher.gets("PUBLISH hb 1")
				require.EqualValues(w, 1, w.server.Stats().CutOff[Malformed])
			})
		})
	}
}

func TestTheLogNamesEachCauseAtABoundedRate(t *testing.T) {
	rule(t, func(w *world) {
		for range 100 {
			w.open(mqtt311, "").send([]byte{0x16})
		}
		w.dial(login{version: mqtt311, name: "d", secret: "wrong"})
		require.Equal(t, 10, strings.Count(w.log.String(), "TLS handshake"))
		require.Contains(t, w.log.String(), "the password is wrong")
		w.pass(time.Minute)
		w.open(mqtt311, "").send([]byte("GET /"))
		require.Regexp(t, "HTTP.*total=101", w.log.String())
	})
}

func TestAConnectAndAPacketMustComeInTime(t *testing.T) {
	rule(t, func(w *world) {
		mute, c := w.open(mqtt5, ""), w.join(login{version: mqtt5})
		slow := c.publish(1, 1, "hb", filler(100))
		for i := range int(packetTime/time.Second) + 1 {
			require.Equal(t, time.Duration(i)*time.Second > ConnectTime, mute.closed)
			c.gets()
			c.send(slow[i : i+1])
			w.pass(time.Second)
		}
		c.endsWith("DISCONNECT 0x80")
	})
}

func TestAHalfSentMessageIsNotTaken(t *testing.T) {
	ruleOfAll(t, func(w *world, version byte) {
		c := w.join(login{version: version, id: "a"})
		half := c.beat(22)
		c.write(c.beat(1), half[:len(half)-1])
		c.hangUp()
		c.endsWith("PUBACK 1", "DISCONNECT 0x81")
		require.Equal(w, []string{"1"}, w.payloads())
	})
}

func TestWhoeverHoldsTheMostMakesRoom(t *testing.T) {
	rule(t, func(w *world) {
		device := w.join(login{version: mqtt311})
		beat := device.beat(1)
		device.send(beat[:3])
		unfinished := packet(0x10, make([]byte, controlLimit))[:controlLimit]
		for range 3 * leastRoom / controlLimit {
			w.open(mqtt311, "").send(unfinished)
		}
		require.Less(t, w.buffered(), 2*leastRoom)
		device.send(beat[3:])
		device.gets("PUBACK 1")
	})
}

func TestAFewBytesDoNotKeepALargeBuffer(t *testing.T) {
	rule(t, func(w *world) {
		s, c := w.subscriber(login{version: mqtt311}, "#", 0), w.join(login{version: mqtt311})
		s.room = 100_000
		c.send(c.publish(0, 0, "hb", filler(100_000)), ping[:1])
		require.Len(t, w.taken, 1)
		require.Less(t, cap(c.conn.in)+cap(s.conn.out), 100)
	})
}

// outcome is what a client's bytes have caused.
type outcome struct {
	Taken []Message
	// Answers are those that wait for a sync. Where the other packets fall among them depends on the timing.
	Answers, Others []string
	Refused, CutOff [causes]int64
}

var waitsForSync = regexp.MustCompile("^PUB(ACK|REC)")

// play gives the server a client's bytes in pieces, with a sync or a store after some, and checks what must always hold.
func play(t *testing.T, data []byte, pieceSize func() int, diskIsDone func() bool) (o outcome) {
	w := newWorld(t, func(c *Config) { c.Inflight, c.QueueSize = 3, 64 })
	c := w.open(mqtt311, "")
	check := func() {
		c.version = c.conn.version
		for _, answer := range c.answers() {
			if waitsForSync.MatchString(answer) {
				o.Answers = append(o.Answers, answer)
			} else {
				o.Others = append(o.Others, answer)
			}
		}
		owed := 0
		for _, m := range w.taken[:w.onDisk] {
			owed += int(min(m.QoS, 1))
		}
		require.LessOrEqual(t, len(o.Answers), owed, "an answer came before its sync")
		require.LessOrEqual(t, cap(c.conn.in), 2*min(len(data), controlLimit+turnSize)+64)
	}
	for rest := data; len(rest) > 0 && !c.closed; {
		size := min(len(rest), pieceSize())
		w.holdSyncs, w.holdStores = !diskIsDone(), !diskIsDone()
		c.send(rest[:size])
		rest = rest[size:]
		check()
	}
	w.release()
	c.hangUp()
	check()
	require.True(t, c.closed)
	w.holdsNothing()
	o.Taken, o.Refused, o.CutOff = w.taken, w.server.Stats().Refused, w.server.Stats().CutOff
	return o
}

func FuzzAnyBytesInAnyPieces(f *testing.F) {
	for _, version := range []byte{mqtt31, mqtt311, mqtt5} {
		c := &client{version: version}
		hello := login{version: version, id: "a", resume: true, keepAlive: 60, will: "hb", willProperties: property(v5.PropWillDelayInterval, four(0))}.packet()
		user := property(v5.PropUser, text("k"), text("v"))
		f.Add(slices.Concat(hello, c.beat(1), c.publish(2, 2, "hb", filler(130), alias(1), user), pubrel(2), ping, c.publish(0, 0, "", "x", alias(1))), uint64(1))
		f.Add(slices.Concat(hello, c.subscribe(1, "#", "a/+"), bytes.Repeat(c.beat(1), 5), puback(1), c.unsubscribe("#"), goodbye), uint64(2))
		f.Add(slices.Concat(login{version: version, name: "d", secret: "s"}.packet(), c.publish(1, 1, "forbidden", ""), []byte{0x32, 0xff, 0xff, 0x7f}), uint64(3))
	}
	f.Fuzz(func(t *testing.T, data []byte, seed uint64) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			whole := play(t, data, func() int { return len(data) }, func() bool { return true })
			cut := play(t, data, func() int { return 1 + random.IntN(4+len(data)/8) }, func() bool { return random.IntN(3) == 0 })
			require.Equal(t, whole, cut)
		})
	})
}
