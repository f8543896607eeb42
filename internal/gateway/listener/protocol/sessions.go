package protocol

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	neverExpires = math.MaxUint32
	// awayRoom bounds the sessions of clients that are away, each of which counts as sessionBytes and its filters.
	awayRoom     = 32 << 20
	sessionBytes = 160
	// expireEvery is the least time between two searches for sessions that have expired.
	expireEvery = time.Minute
)

// Session is what outlasts a connection. It holds no messages.
type Session struct {
	Key string `json:"key"`
	// Expiry is how many seconds it outlasts one.
	Expiry        uint32         `json:"expiry"`
	Subscriptions []Subscription `json:"subscriptions,omitempty"`
}

// SessionOf returns a lasting session of a client whose credentials are not known. It goes to whoever resumes it first.
func SessionOf(clientID string, subscriptions []Subscription) Session {
	return Session{sessionKey("", clientID), neverExpires, subscriptions}
}

// sessionKey gives each device client ids of its own, so that none can end another's connection or session.
func sessionKey(device, clientID string) string {
	sum := sha256.Sum256([]byte(device + "\x00" + clientID))
	return base64.RawURLEncoding.EncodeToString(sum[:18])
}

func (s *Session) filterBytes() (bytes int) {
	const overhead = 32
	for i := range s.Subscriptions {
		bytes += overhead + len(s.Subscriptions[i].Filter)
	}
	return bytes
}

func (s *Session) lifetime() time.Duration { return time.Duration(s.Expiry) * time.Second }

// sessions are those of clients that are away, and the changes to any that are not on disk yet.
type sessions struct {
	away      *simplelru.LRU[string, awaySession]
	awayBytes int
	// None expires before firstExpiry. expired is when they were last searched.
	firstExpiry, expired time.Duration
	// changed waits for the write of storing. Each function in stored runs once changed has been written.
	changed, storing map[string]Session
	stored           []func()
}

type awaySession struct {
	Session
	// left is 0 for a stored session: the time that the gateway was stopped counts toward no expiry.
	left time.Duration
}

func (s *awaySession) end() time.Duration { return s.left + s.lifetime() }

func (s *sessions) load(stored []Session) {
	s.changed = map[string]Session{}
	s.away, _ = simplelru.NewLRU[string, awaySession](math.MaxInt, nil) // It fails only on a size of 0.
	for _, session := range stored {
		s.keep(awaySession{session, 0})
	}
}

// keep makes room by ending the sessions that have been away the longest.
func (s *sessions) keep(session awaySession) {
	s.away.Add(session.Key, session)
	s.firstExpiry = min(s.firstExpiry, session.end())
	for s.awayBytes += sessionBytes + session.filterBytes(); s.awayBytes > awayRoom; {
		oldest, _, _ := s.away.GetOldest()
		s.discard(oldest)
	}
}

// expire deletes the sessions whose time is over, so that a restart does not bring them back.
func (s *sessions) expire(now time.Duration) {
	if now <= s.firstExpiry || now-s.expired < expireEvery {
		return
	}
	s.firstExpiry, s.expired = math.MaxInt64, now
	for _, session := range s.away.Values() {
		if now > session.end() {
			s.discard(session.Key)
		} else {
			s.firstExpiry = min(s.firstExpiry, session.end())
		}
	}
}

func (s *sessions) discard(key string) {
	s.take(key)
	s.change(Session{Key: key})
}

func (s *sessions) take(key string) (awaySession, bool) {
	session, found := s.away.Peek(key)
	if found {
		s.away.Remove(key)
		s.awayBytes -= sessionBytes + session.filterBytes()
	}
	return session, found
}

func (s *sessions) change(session Session) {
	session.Subscriptions = slices.Clone(session.Subscriptions)
	s.changed[session.Key] = session
}

// takeSession reports whether the connection goes on with an earlier session.
func (c *Conn) takeSession(h hello) (resumed bool) {
	all := &c.server.sessions
	was, found := all.take(c.session.Key)
	if !found && c.device != "" && !h.clean {
		// The session may be from before the device had credentials, which allow no subscriptions.
		if was, found = all.take(sessionKey("", h.clientID)); found {
			all.change(Session{Key: was.Key})
			was.Subscriptions = nil
		}
	}
	if resumed = found && !h.clean && c.server.now <= was.end(); resumed {
		c.session.Subscriptions = was.Subscriptions
	}
	if c.session.Expiry != was.Expiry || found && (was.Key != c.session.Key || len(was.Subscriptions) != len(c.session.Subscriptions)) {
		all.change(c.session)
	}
	return resumed
}

func (c *Conn) leaveSession() {
	s := c.server
	for _, subscription := range c.session.Subscriptions {
		s.subscribers.remove(c, subscription.Filter)
	}
	c.outbox = outbox{}
	if c.session.Expiry > 0 {
		s.sessions.keep(awaySession{c.session, s.now})
	}
	if c.will != nil && c.welcomed && !s.stopping {
		s.leaveWill(c)
	}
}

// onceStored answers a request once the session is on disk as it now stands, and reads nothing more until then.
func (c *Conn) onceStored(answer func()) {
	all := &c.server.sessions
	_, changed := all.changed[c.session.Key]
	_, storing := all.storing[c.session.Key]
	if !changed && !storing && c.welcomed {
		answer()
		return
	}
	proceed := func() {
		if c.waiting = false; c.phase != ended {
			answer()
			c.resume()
		}
	}
	if c.waiting = true; changed || storing {
		all.change(c.session)
		all.stored = append(all.stored, proceed)
	} else {
		c.server.later(proceed)
	}
}

// storeSessions has one write under way at a time, so that clients which connect together share the next.
func (s *Server) storeSessions() {
	all := &s.sessions
	if all.storing != nil || len(all.changed) == 0 {
		return
	}
	stored := all.stored
	all.storing, all.changed, all.stored = all.changed, map[string]Session{}, nil
	s.host.Store(slices.SortedFunc(maps.Values(all.storing), func(a, b Session) int { return cmp.Compare(a.Key, b.Key) }), func() {
		s.readClock()
		all.storing = nil
		for _, proceed := range stored {
			proceed()
		}
	})
}
