package listener

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meterd/meterd/internal/gateway/listener/protocol"
)

const (
	// stopTime is how long a stop may take to answer what devices have sent.
	stopTime = time.Second
	// readSize bounds a connection's turn.
	readSize = 32 << 10
)

// loop is one run of the listener. Its one goroutine owns the server and every socket, and is the server's [protocol.Host].
type loop struct {
	*Listener
	server *protocol.Server
	poller *poller
	links  map[int]*link
	// received and decrypted hold one read at a time.
	received, decrypted []byte
	// working ends stopTime into a stop, so that a journal which has no room cannot hold that up.
	working context.Context
	failure error

	// open counts the connections, those in their handshake too, and reports the refusals that are posted.
	open, reports atomic.Int64
	helpers       sync.WaitGroup

	posting sync.Mutex
	posted  []func()
}

func newLoop(listener *Listener, stored []protocol.Session) (*loop, error) {
	poller, err := newPoller()
	if err != nil {
		return nil, err
	}
	l := &loop{Listener: listener, poller: poller, links: map[int]*link{}, received: make([]byte, readSize)}
	l.server = protocol.New(l.config.Config, l, stored)
	return l, nil
}

// post is how another goroutine reaches the loop.
func (l *loop) post(do func()) {
	l.posting.Lock()
	defer l.posting.Unlock()
	l.posted = append(l.posted, do)
	l.poller.waitUntil(time.Unix(0, 0))
}

func (l *loop) run(ctx context.Context, port net.Listener) error {
	working, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	l.working = working
	accepting, stopAccepting := context.WithCancel(ctx)
	context.AfterFunc(accepting, func() {
		_ = port.Close() // That ends the wait for the next connection.
		l.post(func() {})
		time.AfterFunc(stopTime, func() { giveUp(); l.post(func() {}) })
	})
	l.helpers.Go(func() { l.accept(accepting, port) })

	l.serve(true, func() bool { return accepting.Err() == nil })
	stopAccepting()
	l.helpers.Wait()
	l.catchUp()
	l.server.Shut()
	// A rest may be as long as stopTime, and would leave the last messages unanswered.
	l.serve(false, func() bool { return len(l.links) > 0 && working.Err() == nil })
	for _, link := range l.links {
		link.Close()
	}
	l.helpers.Wait()
	l.publishStats(protocol.Stats{})
	return errors.Join(l.failure, l.poller.close())
}

func (l *loop) serve(mayRest bool, goesOn func() bool) {
	var rested, restUntil time.Time
	for l.catchUp(); l.failure == nil && goesOn(); l.catchUp() {
		now := time.Now()
		resting := now.Before(restUntil)
		if resting {
			l.await(restUntil, false)
		} else if rested.IsZero() {
			l.await(now.Add(protocol.SweepEvery), true)
		}
		l.serveReady(l.poller.eager)
		if now = time.Now(); now.Before(restUntil) {
			continue
		}
		var unread time.Duration
		if !rested.IsZero() {
			unread, rested = now.Sub(rested), time.Time{}
		}
		if rest := l.server.Round(unread, func() bool { return l.serveReady(l.poller.calm) }); rest > 0 && mayRest {
			rested, restUntil = now, now.Add(rest)
		}
	}
}

// await returns at the time, or once something is posted or an eager connection is ready, or with calmToo any connection.
func (l *loop) await(until time.Time, calmToo bool) {
	l.posting.Lock()
	idle := len(l.posted) == 0
	if idle {
		l.poller.waitUntil(until)
	}
	l.posting.Unlock()
	if idle {
		l.fail(l.poller.wait(calmToo))
	}
}

// serveReady gives each ready connection of a set one turn, and reports whether there was any.
func (l *loop) serveReady(set *readySet) (some bool) {
	for left := len(l.links); left > 0; left -= readyAtOnce {
		ready, err := set.ready()
		l.fail(err)
		for _, fd := range ready {
			if link := l.links[fd]; link != nil {
				link.serve()
				some = true
			}
		}
		if len(ready) < readyAtOnce {
			break
		}
		l.catchUp()
	}
	return some
}

// catchUp runs what is posted, and lets the server do what follows from all that has happened.
func (l *loop) catchUp() {
	l.posting.Lock()
	posted := l.posted
	l.posted = nil
	l.posting.Unlock()
	for _, do := range posted {
		do()
	}
	l.server.Settle()
	l.publishStats(l.server.Stats())
}

func (l *loop) publishStats(stats protocol.Stats) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stats = stats
}

func (l *loop) fail(err error) {
	if l.failure == nil {
		l.failure = err
	}
}

func (l *loop) Admit(login protocol.Login) (string, error) { return l.config.Admit(login) }

func (l *loop) Take(m protocol.Message) (protocol.Verdict, error) { return l.config.Take(l.working, m) }

func (l *loop) Sync(done func()) {
	// It fails only once the task or the listener has stopped. The messages then stay unanswered, and devices send them again.
	_ = l.config.Sync(l.working, func() { l.post(done) })
}

func (l *loop) Store(sessions []protocol.Session, done func()) {
	l.helpers.Go(func() {
		if err := StoreSessions(l.config.Sessions, sessions); err != nil {
			done = func() { l.fail(fmt.Errorf("store the clients' sessions: %w", err)) }
		}
		l.post(done)
	})
}
