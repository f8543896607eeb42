package protocol

import (
	"bytes"
	"cmp"
	"math"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
)

// Link is a connection's socket.
type Link interface {
	// Write takes as much as it can without waiting. If that is not all, call [Conn.Writable] once there is room.
	Write(data []byte) (taken int)
	// Attend says how to read from here on.
	Attend(Attention)
	// Shut makes reading end as soon as all that has arrived is read.
	Shut()
	Close()
	// Remote is the client's address, for the log.
	Remote() string
}

// Attention says when a connection is read.
type Attention uint8

// The kinds of attention.
const (
	// Unread is back-pressure.
	Unread Attention = iota
	// Calm is once a round, since waking up costs more than handling a message.
	Calm
	// Eager is as soon as something comes.
	Eager
)

type phase uint8

const (
	// greeting is until a CONNECT has been admitted.
	greeting phase = iota
	connected
	// ended reads no more. The link closes once the last message is answered.
	ended
)

// keptOutput is the largest buffer that an idle connection keeps. It has room for a few answers.
const keptOutput = 32

// Conn is one connection.
type Conn struct {
	server *Server
	link   Link
	phase  phase
	// version is the protocol's level, or 0 until a CONNECT has named it.
	version byte
	// device is the name in the certificate while greeting, and then the one that was admitted.
	device string
	// name is the start of the client id, for the log.
	name string

	input
	flow
	session Session
	// welcomed says that the CONNECT has been answered with success.
	welcomed bool
	// waiting stops the reading until the session is stored, or its previous connection has ended.
	waiting bool
	// queued says that the previous connection has not ended yet. successor begins the next one.
	queued    bool
	successor func()
	will      *will
	aliases   map[uint16]string
	outbox    outbox

	// The link has taken out[:sent].
	out  []byte
	sent int
	// ending is why the connection was shut or has ended. An MQTT 5 client is told.
	ending *fault
	// sinceShut counts the bytes that have come since it was shut.
	sinceShut int

	opened, heard, keepAlive, shutAt time.Duration
	attention                        Attention
	held                             int
	touched                          bool
}

func (c *Conn) reading() bool { return c.phase != ended && !c.waiting && !c.paused }

func (c *Conn) touch() {
	if !c.touched {
		c.touched, c.server.touched = true, append(c.server.touched, c)
	}
}

// Writable says that the link has room again.
func (c *Conn) Writable() { c.touch() }

func (c *Conn) send(packet v5.Packet) {
	c.out = appendPacket(c.out, c.version, packet)
	c.touch()
}

// settle sends the output, and tells the link what has changed.
func (c *Conn) settle() {
	s := c.server
	if _, open := s.conns[c]; !open {
		return
	}
	if c.flush(); c.outbox.overrun || int64(c.backlog()) > s.room()/4 {
		c.end(errBehind)
	}
	closing := c.phase == ended && c.unanswered == 0
	if closing && c.ending != nil && c.welcomed && c.version == mqtt5 {
		c.send(&v5.Disconnect{ReasonCode: c.ending.code})
	}
	if c.phase == ended {
		c.flush()
		c.hold(0)
	} else {
		c.hold(c.holding())
	}
	if closing {
		delete(s.conns, c)
		c.link.Close()
		return // It stays touched, and so is never listed again.
	}
	if attention := c.wantedAttention(); attention != c.attention {
		c.attention = attention
		c.link.Attend(attention)
	}
	at, _ := c.deadline()
	c.touched, s.firstDeadline = false, min(s.firstDeadline, at)
}

func (c *Conn) flush() {
	if len(c.out) == 0 {
		return
	}
	if c.sent += c.link.Write(c.out[c.sent:]); c.sent < len(c.out) {
		if c.sent > len(c.out)/2 { // A copy frees what was sent.
			c.out, c.sent = bytes.Clone(c.out[c.sent:]), 0
		}
		return
	}
	if c.out, c.sent = c.out[:0], 0; cap(c.out) > keptOutput {
		c.out = nil
	}
	c.outbox.flushed()
}

// backlog is what the client is owed, and has not taken.
func (c *Conn) backlog() int { return len(c.out) - c.sent + c.outbox.bytes }

func (c *Conn) hold(held int) { c.server.held, c.held = c.server.held+int64(held-c.held), held }

func (c *Conn) holding() int {
	held := len(c.in) + c.backlog() + c.session.filterBytes()
	if c.will != nil {
		held += c.will.size
	}
	if c.oversized != nil {
		held += c.server.publishLimit()
	}
	for _, topic := range c.aliases {
		held += len(topic)
	}
	return held
}

func (c *Conn) wantedAttention() Attention {
	switch s := c.server; {
	case !c.reading():
		return Unread
	case c.phase == greeting, c.ending != nil, s.config.Rest == 0, s.now < c.watchedUntil, len(c.outbox.queue) > 0:
		return Eager
	}
	return Calm
}

// deadline returns the connection's next time limit, and the fault of passing it. Time in which it is not read does not count.
// Without a fault, it is only no longer watched then.
func (c *Conn) deadline() (at time.Duration, late *fault) {
	at = math.MaxInt64
	limit := func(applies bool, ends time.Duration, why *fault) {
		if applies && c.reading() && ends < at {
			at, late = ends, why
		}
	}
	limit(c.ending != nil, c.shutAt+shutTime, c.ending)
	limit(c.phase == greeting, c.opened+ConnectTime, errNoConnect)
	limit(c.unfinished(), c.packetBegan+packetTime, errUnfinished)
	limit(c.keepAlive > 0, c.heard+c.keepAlive*3/2, errSilent)
	limit(c.attention == Eager && c.watchedUntil > c.server.swept, c.watchedUntil, nil)
	return at, late
}

// shut ends the connection once what it has already sent is read. A client at QoS 0 never sends that again.
func (c *Conn) shut(why *fault) {
	if c.phase != ended && c.ending == nil {
		c.ending, c.shutAt = why, c.server.now
		c.link.Shut()
		c.touch()
	}
}

// end stops the reading, and gives up the session. The fault is nil where the client has simply left.
func (c *Conn) end(why *fault) {
	if c.phase == ended {
		return
	}
	s, hadClient := c.server, c.phase == connected
	c.phase, c.ending, c.input = ended, cmp.Or(why, c.ending), input{}
	c.touch()
	if c.ending != nil && c.ending != errStopping {
		s.report(c.ending, c.welcomed, c.link.Remote(), c.name)
	}
	if why != nil && !c.welcomed && c.version != 0 {
		c.send(&v5.Connack{ReasonCode: why.code})
	}
	if hadClient && !c.queued {
		c.leaveSession()
		c.handOver()
	}
}

// handOver lets the next connection with the same client id begin.
func (c *Conn) handOver() {
	if c.successor != nil {
		c.successor()
	} else {
		delete(c.server.clients, c.session.Key)
	}
}
