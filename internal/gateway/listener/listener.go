// Package listener is where devices connect when the gateway has no outside broker.
// It holds the sockets, and package protocol says what goes over them.
//
// The sockets are read from epoll, four times a second: waking up costs more than a heartbeat, and a goroutine for each
// connection takes 8 KiB. A device that sends again right after each answer gets syncs of its own. Every 10 s it waits for
// a shared one, which tells a backlog from a steady relay.
//
// A persistent session is on disk before its client is welcomed, since a client that is told that its session is gone may
// drop its unacknowledged heartbeats.
package listener

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meterd/meterd/internal/gateway/listener/protocol"
	"github.com/meterd/meterd/internal/serve"
	"github.com/meterd/meterd/internal/storage/kv"
)

// probeAfter finds dead clients that have no keep-alive. Go's default of 15 s would cost every device traffic.
const probeAfter = 30 * time.Minute

// Config describes a listener. Its functions are those of a [protocol.Host].
type Config struct {
	protocol.Config
	Addr string
	// TLS is nil for plain TCP.
	TLS            *tls.Config
	MaxConnections int64
	Sessions       kv.Table[protocol.Session]

	Admit func(protocol.Login) (device string, err error)
	Take  func(context.Context, protocol.Message) (protocol.Verdict, error)
	// Sync may call done on any goroutine.
	Sync func(ctx context.Context, done func()) error
}

// Listener can be run again after it has stopped.
type Listener struct {
	config  Config
	running atomic.Pointer[loop]

	mu    sync.Mutex
	addr  string
	stats protocol.Stats
}

// New describes a listener.
func New(config Config) *Listener { return &Listener{config: config, addr: config.Addr} }

// Addr is where the listener is, or is to be.
func (l *Listener) Addr() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.addr
}

// Stats count from the start of the latest run.
func (l *Listener) Stats() protocol.Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stats
}

// Bind opens the port. Devices that connect wait until it is given to Run. A port of 0 becomes the same one each time.
func (l *Listener) Bind() (net.Listener, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	settings := net.ListenConfig{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: probeAfter}}
	port, err := serve.Bind(settings, l.addr, "mqtt-listen, or use that broker with --mqtt-url")
	if err == nil {
		host, _, _ := net.SplitHostPort(l.addr)
		_, number, _ := net.SplitHostPort(port.Addr().String())
		l.addr = net.JoinHostPort(host, number)
	}
	return port, err
}

// Run serves devices until ctx ends, and then answers what they have already sent. It calls opened once they may connect.
func (l *Listener) Run(ctx context.Context, port net.Listener, opened func()) error {
	stored, err := l.config.Sessions.All()
	if err != nil {
		return fmt.Errorf("read the clients' sessions: %w", err)
	}
	running, err := newLoop(l, stored)
	if err != nil {
		return err
	}
	l.running.Store(running)
	defer l.running.Store(nil)
	opened()
	return running.run(ctx, port)
}

// Evict disconnects the named devices, and any that came in without credentials.
func (l *Listener) Evict(sortedNames []string) {
	if running := l.running.Load(); running != nil {
		running.post(func() { running.server.Evict(sortedNames) })
	}
}

// Publish returns once a subscriber has acknowledged the message, or one at QoS 0 has been sent it.
func (l *Listener) Publish(ctx context.Context, topic string, payload []byte) error {
	running, result := l.running.Load(), make(chan error, 1)
	if running == nil {
		return errors.New("the listener is stopped")
	}
	finish := func(err error) {
		select {
		case result <- err:
		default: // Another subscriber was first.
		}
	}
	running.post(func() {
		if !running.server.Publish(topic, payload, func() { finish(nil) }) {
			finish(fmt.Errorf("no connected client subscribes to %s", topic))
		}
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// StoreSessions returns once the sessions are on disk, and those that have ended are gone.
func StoreSessions(table kv.Table[protocol.Session], sessions []protocol.Session) error {
	var lasting []protocol.Session
	var ended []string
	for _, session := range sessions {
		if session.Expiry > 0 {
			lasting = append(lasting, session)
		} else {
			ended = append(ended, session.Key)
		}
	}
	if err := table.Put(func(s protocol.Session) string { return s.Key }, lasting...); err != nil {
		return err
	}
	return table.Delete(ended...)
}
