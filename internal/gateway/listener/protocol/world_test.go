package protocol

import (
	"bytes"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	testRest = 250 * time.Millisecond
	turnSize = 32 << 10
)

// world is a server, its host, and the loop that does the caller's duties.
//
// Its host admits a client as the device in its user name, unless the password is "wrong". Topics that begin with "hb"
// are metered, and the topic "forbidden" is that.
type world struct {
	*testing.T
	config Config
	server *Server
	log    bytes.Buffer

	taken []Message
	// onDisk is how many of taken are synced.
	onDisk int
	stored map[string]Session
	writes int
	// Syncs and stores end in the loop's next turn, unless they are held.
	syncs, stores         []func()
	holdSyncs, holdStores bool
	takeFails             bool

	clients   []*client
	restUntil time.Time
}

func newWorld(t *testing.T, settings ...func(*Config)) *world {
	w := &world{T: t, stored: map[string]Session{}}
	w.config = Config{Inflight: 1000, QueueSize: leastRoom, MaxPayload: 1 << 10, Rest: testRest, Logger: slog.New(slog.NewTextHandler(&w.log, nil))}
	for _, set := range settings {
		set(&w.config)
	}
	w.restart()
	return w
}

// rule runs a test on a clock of its own.
func rule(t *testing.T, test func(*world), settings ...func(*Config)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newWorld(t, settings...)) })
}

// ruleOfAll runs a test for each version of MQTT.
func ruleOfAll(t *testing.T, test func(w *world, version byte), settings ...func(*Config)) {
	t.Helper()
	for version, name := range map[byte]string{mqtt31: "3.1", mqtt311: "3.1.1", mqtt5: "5"} {
		t.Run(name, func(t *testing.T) { rule(t, func(w *world) { test(w, version) }, settings...) })
	}
}

// restart is a crash: only the stored sessions are left.
func (w *world) restart() {
	w.server = New(w.config, w, slices.Collect(maps.Values(w.stored)))
	w.clients, w.syncs, w.stores = nil, nil, nil
}

func (w *world) Admit(login Login) (string, error) {
	if login.Secret == "wrong" {
		return "", errors.New("the password is wrong")
	}
	return login.Certified + login.Name, nil
}

func (w *world) Take(m Message) (Verdict, error) {
	if w.takeFails {
		return Metered, errors.New("stopped")
	}
	switch w.taken = append(w.taken, m); {
	case strings.HasPrefix(m.Topic, "hb"):
		return Metered, nil
	case m.Topic == "forbidden":
		return Forbidden, nil
	}
	return Unmetered, nil
}

func (w *world) Sync(done func()) {
	taken := len(w.taken)
	w.syncs = append(w.syncs, func() { w.onDisk = taken; done() })
}

func (w *world) Store(sessions []Session, done func()) {
	w.stores = append(w.stores, func() {
		w.writes++
		for _, session := range sessions {
			if w.stored[session.Key] = session; session.Expiry == 0 {
				delete(w.stored, session.Key)
			}
		}
		done()
	})
}

func (w *world) payloads() (payloads []string) {
	for _, m := range w.taken {
		payloads = append(payloads, m.Payload)
	}
	return payloads
}

// finish ends the first of the pending writes, if there is one.
func (w *world) finish(pending *[]func()) bool {
	if len(*pending) == 0 {
		return false
	}
	done := (*pending)[0]
	*pending = (*pending)[1:]
	done()
	w.server.Settle()
	return true
}

// read gives a turn to each connection that has at least so much attention.
func (w *world) read(least Attention) (some bool) {
	for _, c := range w.clients {
		if c.attention >= least && c.takeTurn() {
			some = true
		}
	}
	return some
}

// catchUp does all that needs no round.
func (w *world) catchUp() {
	for busy := true; busy; {
		busy = w.read(Eager)
		w.server.Settle()
		busy = !w.holdSyncs && w.finish(&w.syncs) || !w.holdStores && w.finish(&w.stores) || busy
	}
}

func (w *world) round() (busy bool) {
	rest := w.server.Round(0, func() bool { busy = w.read(Calm); return busy })
	w.restUntil = time.Now().Add(rest)
	w.catchUp()
	return busy
}

// drain runs rounds until all is read, without letting time pass.
func (w *world) drain() {
	w.catchUp()
	for w.round() {
	}
}

// release lets the disk go on.
func (w *world) release() {
	w.holdSyncs, w.holdStores = false, false
	w.drain()
}

// pass lets time go by, with a round each second.
func (w *world) pass(d time.Duration) {
	for ; d > 0; d -= SweepEvery {
		time.Sleep(min(d, SweepEvery))
		w.drain()
	}
}

// client is a device and its socket, which is the server's Link.
type client struct {
	w       *world
	conn    *Conn
	version byte

	// unread is on its way to the server, and arrived has come from it. The socket takes room more bytes.
	unread, arrived      []byte
	room                 int
	attention            Attention
	hungUp, shut, closed bool
}

func (w *world) open(version byte, certified string) *client {
	c := &client{w: w, version: version, room: math.MaxInt}
	c.conn, w.clients = w.server.Open(c, certified), append(w.clients, c)
	w.server.Settle()
	return c
}

// dial sends a CONNECT.
func (w *world) dial(l login) *client {
	c := w.open(l.version, "")
	c.send(l.packet())
	return c
}

// join connects, and reads the welcome.
func (w *world) join(l login) *client {
	w.Helper()
	c := w.dial(l)
	require.Contains(w, [][]string{{"CONNACK"}, {"CONNACK present"}}, c.answers())
	return c
}

// subscriber joins, and subscribes.
func (w *world) subscriber(l login, filter string, options byte) *client {
	w.Helper()
	c := w.join(l)
	c.send(c.subscribe(options, filter))
	require.Len(w, c.answers(), 1)
	return c
}

func (c *client) Write(data []byte) int {
	require.False(c.w, c.closed, "a write to a closed link")
	taken := min(len(data), c.room)
	c.arrived, c.room = append(c.arrived, data[:taken]...), c.room-taken
	return taken
}

func (c *client) Attend(attention Attention) { c.attention = attention }
func (c *client) Shut()                      { c.shut = true }
func (c *client) Remote() string             { return "192.0.2.1:1" }

func (c *client) Close() {
	require.False(c.w, c.closed, "a link was closed twice")
	c.closed, c.attention = true, Unread
}

func (c *client) takeTurn() bool {
	if len(c.unread) == 0 && !c.hungUp && !c.shut || !c.conn.Readable() {
		return false
	}
	if len(c.unread) == 0 {
		c.conn.Lost()
		return true
	}
	buffer := bytes.Clone(c.unread[:min(len(c.unread), turnSize)])
	c.unread = c.unread[len(buffer):]
	c.conn.Receive(buffer)
	clear(buffer) // The listener reads the next connection into it.
	return true
}

// write leaves packets in the socket, and send lets the server handle them too.
func (c *client) write(packets ...[]byte) { c.unread = append(c.unread, slices.Concat(packets...)...) }

func (c *client) send(packets ...[]byte) {
	c.write(packets...)
	c.w.drain()
}

func (c *client) hangUp() {
	c.hungUp = true
	c.w.drain()
}

// gets checks all that has come since the last check, and that the connection is open.
func (c *client) gets(want ...string) {
	c.w.Helper()
	require.Equal(c.w, want, c.answers())
	require.False(c.w, c.closed, "the connection is closed")
}

// endsWith checks all that has come since the last check, and that the connection is closed.
// Only MQTT 5 has a DISCONNECT from the server.
func (c *client) endsWith(want ...string) {
	c.w.Helper()
	if last := len(want) - 1; c.version != mqtt5 && last >= 0 && strings.HasPrefix(want[last], "DISCONNECT") {
		want = append([]string(nil), want[:last]...)
	}
	require.Equal(c.w, want, c.answers())
	require.True(c.w, c.closed, "the connection is open")
}
