package serve

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"
)

const (
	// sessionIdle ends a session that has had no page open for that long.
	sessionIdle = 12 * time.Hour
	// sessionsPerToken bounds their memory. It is for each token, so that no holder can sign another out.
	sessionsPerToken = 256
)

// sessions are the browsers that have signed in. A cookie holds a session's id and never its token,
// because a browser sends cookies to every port of a host. They are not stored, so a restart ends them.
type sessions struct {
	mu      sync.Mutex
	byID    map[string]*session
	byToken map[string][]*session
}

type session struct {
	id, token string
	used      time.Time
}

func newSessions() *sessions {
	return &sessions{byID: map[string]*session{}, byToken: map[string][]*session{}}
}

// begin returns a new session's id. If the token has too many, the one that has been idle longest ends.
func (s *sessions) begin(token string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if own := s.byToken[token]; len(own) == sessionsPerToken {
		s.remove(slices.MinFunc(own, func(a, b *session) int { return a.used.Compare(b.used) }))
	}
	begun := &session{rand.Text(), token, time.Now()}
	s.byID[begun.id], s.byToken[token] = begun, append(s.byToken[token], begun)
	return begun.id
}

// use returns a session's token, which may have been revoked since, and keeps the session alive.
func (s *sessions) use(id string) (token string, isOpen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.byID[id]
	if found == nil || time.Since(found.used) > sessionIdle {
		return "", false
	}
	found.used = time.Now()
	return found.token, true
}

func (s *sessions) end(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.byID[id]; found != nil {
		s.remove(found)
	}
}

func (s *sessions) remove(ended *session) {
	delete(s.byID, ended.id)
	s.byToken[ended.token] = slices.DeleteFunc(s.byToken[ended.token], func(other *session) bool { return other == ended })
}
