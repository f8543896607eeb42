// Package protocol is the server's side of MQTT 3.1, 3.1.1 and 5, for an endpoint that answers a message only once it is on disk.
// It has no sockets, goroutines or locks, so a simulation can run it as the listener does.
//
// The caller's duties, all on one goroutine:
//
//  1. [Server.Open] each new connection.
//  2. Give [Conn.Receive] what an [Eager] connection sends as soon as it comes, and what a [Calm] one sends in the next round.
//  3. Run [Server.Round] when the rest is over and a calm connection has sent something, and at least once a second.
//  4. Call [Server.Settle] after each of those, and after each callback that the [Host] was given.
package protocol

import (
	"log/slog"
	"math"
	"slices"
	"time"
)

// SweepEvery is how often time limits are checked.
const SweepEvery = time.Second

const (
	// ConnectTime is how long a client has to send its CONNECT, and packetTime how long to finish any other packet.
	ConnectTime = 30 * time.Second
	packetTime  = time.Minute
	// shutTime is how long a connection that must end is still read, for the messages that it had already sent.
	shutTime = time.Second
	// shutBytes is more than a socket's buffers hold. It ends a connection that goes on sending, for which back-pressure stops shutTime.
	shutBytes = 16 << 20

	// All connections together may hold Config.QueueSize in memory, or leastRoom if that is more, and roomEach for each.
	leastRoom = 8 << 20
	roomEach  = 1 << 10
)

// Config is the server's settings.
type Config struct {
	// Inflight bounds one connection's unanswered messages, and QueueSize the bytes of everyone's.
	Inflight  int
	QueueSize int64
	// MaxPayload is the largest payload that is sure to be read whole.
	MaxPayload int
	// Rest is how long messages gather between two rounds, and so between two syncs. With none, every sync is prompt.
	Rest   time.Duration
	Logger *slog.Logger
}

// Host is what the server asks of the gateway. It must run each done on the server's goroutine, after the call has returned.
type Host interface {
	// Admit returns the device that a client has proved to be, which is empty where anyone may connect.
	Admit(Login) (device string, err error)
	// Take hands a message to the journal. It may wait for room.
	Take(Message) (Verdict, error)
	// Sync calls done once all that Take has been given is on disk.
	Sync(done func())
	// Store calls done once the sessions are on disk. One whose Expiry is 0 is to be deleted.
	Store(sessions []Session, done func())
}

// Login is what a client presents.
type Login struct {
	Name, Secret string
	// Certified is the name in its verified certificate.
	Certified string
}

// Message is a publish, or a will.
type Message struct {
	Topic, Payload string
	// Size is that of the payload as it was sent. Payload holds only the start of one that is far over the limit.
	Size int
	// Device is the sender, as [Host.Admit] named it.
	Device string
	QoS    byte
}

// Verdict is what became of a message.
type Verdict uint8

// The verdicts.
const (
	// Metered is for a message that goes to the journal, as heartbeats or as a rejection.
	Metered Verdict = iota
	// Unmetered is for a topic that no source has. Only subscribers get the message.
	Unmetered
	// Forbidden is for a topic that is not the sender's own. No subscriber gets the message.
	Forbidden
)

// Server is all connections and sessions.
type Server struct {
	config Config
	host   Host
	began  time.Time
	// now is the time since began, as of the present call. A step of the clock does not move it.
	now time.Duration

	conns map[*Conn]struct{}
	// clients has the newest connection of each session's key.
	clients map[string]*Conn
	// touched lists the connections that Settle must look at, and deferred what it must do first.
	touched  []*Conn
	deferred []func()
	// held is the memory that connections hold in buffers, wills, aliases and subscriptions.
	held int64
	// No connection has a time limit before firstDeadline, which spares most sweeps a look at each.
	swept, firstDeadline time.Duration
	stopping             bool

	codec       codec
	journal     journal
	sessions    sessions
	subscribers subscribers
	wills       wills
	records     records
}

// New returns a server that knows the stored sessions.
func New(config Config, host Host, stored []Session) *Server {
	s := &Server{config: config, host: host, began: time.Now(), conns: map[*Conn]struct{}{}, clients: map[string]*Conn{}}
	s.sessions.load(stored)
	s.records.thinLogs()
	return s
}

func (s *Server) readClock() { s.now = time.Since(s.began) }

// Open adds a connection, with the name in its certificate if it has shown one.
func (s *Server) Open(link Link, certified string) *Conn {
	s.readClock()
	c := &Conn{server: s, link: link, device: certified, opened: s.now, heard: s.now}
	s.conns[c] = struct{}{}
	c.touch()
	return c
}

// Round lets read give the server what calm connections have sent, and syncs all that is unanswered.
// Those connections have not been looked at for as long as unread. It returns how long they should now rest.
func (s *Server) Round(unread time.Duration, read func() (gotSome bool)) (rest time.Duration) {
	s.readClock()
	began := s.now
	s.journal.unread = unread
	busy := read()
	s.journal.unread = 0
	if len(s.journal.open.answers) > 0 {
		s.journal.urgent, busy = true, true
	}
	// Whoever had sent something by the round's start has been heard, however long the journal has held the round up.
	if began-s.swept >= SweepEvery {
		s.sweep(began)
	}
	if busy {
		return s.config.Rest
	}
	return 0
}

func (s *Server) sweep(asOf time.Duration) {
	if asOf > s.firstDeadline {
		s.firstDeadline = math.MaxInt64
		for c := range s.conns {
			switch at, late := c.deadline(); {
			case asOf <= at:
				s.firstDeadline = min(s.firstDeadline, at)
			case late != nil:
				c.end(late)
			default:
				c.touch()
			}
		}
	}
	s.swept = asOf
	s.publishDueWills()
	s.sessions.expire(asOf)
}

// Settle starts the writes to disk that are due, and sends what connections are owed.
func (s *Server) Settle() {
	s.readClock()
	for len(s.deferred)+len(s.touched) > 0 {
		for len(s.deferred) > 0 {
			do := s.deferred[0]
			s.deferred = s.deferred[1:]
			do()
		}
		for i := 0; i != len(s.touched); i++ { // Settling one connection may add another.
			s.touched[i].settle()
		}
		clear(s.touched)
		s.touched = s.touched[:0]
		s.shed()
	}
	s.storeSessions()
	s.syncIfUrgent()
}

// later is for work that reads a connection's input, and so must not run in the middle of a packet.
func (s *Server) later(do func()) { s.deferred = append(s.deferred, do) }

// room always fits a few of the largest messages, which a device would otherwise send again for ever.
func (s *Server) room() int64 { return max(s.config.QueueSize, leastRoom, 4*int64(s.publishLimit())) }

func (s *Server) mostHeld() int64 { return s.room() + roomEach*int64(len(s.conns)) }

// shed cuts off the connection that holds the most, if all together hold too much.
func (s *Server) shed() {
	if s.held <= s.mostHeld() {
		return
	}
	var largest *Conn
	for c := range s.conns {
		if c.phase != ended && (largest == nil || c.held > largest.held) {
			largest = c
		}
	}
	if largest != nil {
		largest.end(errHoldsMost)
	}
}

// Evict ends the connections of the named devices, and those that came in without a name. Their wills are dropped.
func (s *Server) Evict(sortedNames []string) {
	s.readClock()
	evicted := func(device string) bool {
		_, named := slices.BinarySearch(sortedNames, device)
		return named || device == ""
	}
	for key, w := range s.wills.delayed {
		if evicted(w.device) {
			s.wills.drop(key)
		}
	}
	for c := range s.conns {
		if c.phase == connected && evicted(c.device) {
			c.will = nil
			c.end(errRevoked)
		}
	}
}

// Shut ends each connection once what it has sent is read and answered. Go on calling the server until none is left.
func (s *Server) Shut() {
	s.readClock()
	s.stopping = true
	for c := range s.conns {
		c.shut(errStopping)
	}
}
