package crashsim

import (
	"slices"
	"testing/synctest"
	"time"

	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/gateway/listener"
	"github.com/meterd/meterd/internal/gateway/listener/protocol"
	"github.com/meterd/meterd/internal/storage/kv"
)

// listenerLoop drives the real server as package listener does, but on the world's goroutine. It is the server's host.
type listenerLoop struct {
	g        *process
	server   *protocol.Server
	sessions kv.Table[protocol.Session]
	storing  dice
	sockets  []*socket
	resting  bool
	// rested is the start of a rest that no round has followed yet.
	rested time.Time
}

func (g *process) listen() {
	c := g.s.config
	l := &listenerLoop{g: g, sessions: ledger.Sessions[protocol.Session](g.ledger), storing: g.s.split()}
	settings := protocol.Config{Inflight: inflight, QueueSize: int64(c.MQTT.QueueSize), MaxPayload: c.Mapping.MaxPayload, Logger: quiet}
	if !g.s.plan.syncsAlways {
		settings.Rest = c.Linger / 2
	}
	stored, err := l.sessions.All()
	g.s.must("read the sessions", err)
	l.server, g.listener = protocol.New(settings, l, stored), l
	l.tick()
}

func (l *listenerLoop) tick() { l.after(protocol.SweepEvery, l.tick) }

// after runs an event and then a turn, unless the process has ended. It is a little late, so that it shares no instant with the task's timers.
func (l *listenerLoop) after(delay time.Duration, do func()) {
	s := l.g.s
	s.after(delay+s.between(time.Microsecond, time.Millisecond), func() {
		if s.gateway == l.g {
			do()
			l.turn()
		}
	})
}

func (l *listenerLoop) post(do func()) { l.g.post(func() { do(); l.turn() }) }

// turn serves the sockets until nothing is left to do at this instant.
func (l *listenerLoop) turn() {
	for busy := true; busy; {
		l.server.Settle()
		busy = l.serve(protocol.Eager) || !l.resting && l.round()
	}
	l.server.Settle()
}

func (l *listenerLoop) round() (gotSome bool) {
	var unread time.Duration
	if !l.rested.IsZero() {
		unread, l.rested = time.Since(l.rested), time.Time{}
	}
	rest := l.server.Round(unread, func() bool { gotSome = l.serve(protocol.Calm); return gotSome })
	if rest > 0 {
		l.resting, l.rested = true, time.Now()
		l.after(rest, func() { l.resting = false })
	}
	return gotSome
}

func (l *listenerLoop) serve(attention protocol.Attention) (some bool) {
	for _, k := range l.sockets {
		if k.attention != attention || len(k.arrived) == 0 && !k.atEnd {
			continue
		}
		switch some = true; {
		case !k.conn.Readable():
		case len(k.arrived) == 0:
			k.conn.Lost()
		default:
			k.conn.Receive(k.arrived)
			k.arrived = nil
		}
	}
	return some
}

func (l *listenerLoop) Admit(protocol.Login) (string, error) { return "", nil }

func (l *listenerLoop) Take(m protocol.Message) (protocol.Verdict, error) {
	defer synctest.Wait() // One read may hold many messages, and the task must not race with the next.
	return protocol.Metered, l.g.submit(m.Topic, m.Payload, nil)
}

func (l *listenerLoop) Sync(done func()) {
	// The world must not wait for room in the task's queue. It fails only once the task has stopped.
	l.g.parts.Go(func() { _ = l.g.task.Sync(l.g.ctx, func() { l.post(done) }) })
	synctest.Wait()
}

func (l *listenerLoop) Store(sessions []protocol.Session, done func()) {
	l.g.parts.Go(func() {
		l.g.wait(l.storing)
		err := listener.StoreSessions(l.sessions, sessions)
		if l.g.wait(l.storing); err != nil {
			l.g.post(func() { l.g.partEnded(err) })
			return
		}
		l.post(done)
	})
}

// socket is a TCP connection from the client, and the server's [protocol.Link].
type socket struct {
	loop      *listenerLoop
	client    *client
	conn      *protocol.Conn
	attention protocol.Attention
	// up and down are on their way, and arrived is what the server has yet to read.
	up, down, arrived []byte
	// atEnd says that the server gets nothing more than has arrived.
	atEnd bool
}

func (l *listenerLoop) accept(c *client) *socket {
	k := &socket{loop: l, client: c}
	k.conn, l.sockets = l.server.Open(k, ""), append(l.sockets, k)
	return k
}

const slowestHop = 3 * time.Millisecond

// carry takes bytes across in their order. One write may be quicker than the one before, so packets arrive in pieces.
func (k *socket) carry(wire *[]byte, data []byte, arrive func([]byte)) {
	if k.client.socket != k {
		return
	}
	*wire = append(*wire, data...)
	k.loop.after(k.client.s.between(0, slowestHop), func() {
		piece := (*wire)[:len(data)]
		if *wire = (*wire)[len(data):]; k.client.socket == k {
			arrive(piece)
		}
	})
}

func (k *socket) send(data []byte) {
	k.carry(&k.up, data, func(piece []byte) {
		if !k.atEnd {
			k.arrived = append(k.arrived, piece...)
		}
	})
}

func (k *socket) Write(data []byte) int {
	k.carry(&k.down, data, k.client.receive)
	return len(data)
}

func (k *socket) Attend(attention protocol.Attention) { k.attention = attention }
func (k *socket) Shut()                               { k.atEnd = true }
func (k *socket) Remote() string                      { return "client" }

func (k *socket) Close() {
	k.loop.sockets = slices.DeleteFunc(k.loop.sockets, func(other *socket) bool { return other == k })
	if k.client.socket != k {
		return
	}
	k.loop.after(2*slowestHop, func() { // What was written arrives first.
		if k.client.socket == k {
			k.client.reconnect()
		}
	})
}
