package upload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meterd/meterd/internal/uplink"
)

// slowestLink, in bytes a second, sizes the wait for an answer.
const slowestLink = 4 << 10

// link is a gateway's connection to NATS.
type link struct {
	conn     *uplink.Conn
	js       jetstream.JetStream
	subjects uplink.Subjects
	gateway  string
	receipts chan *nats.Msg
	// reconnected gets a signal each time the connection comes up.
	reconnected chan struct{}

	mu sync.Mutex
	// abandon ends the wait for an answer that a lost connection will never bring.
	abandon context.CancelFunc
}

func dial(route Route) (*link, error) {
	l := &link{
		subjects: uplink.Subjects{Central: route.Central}, gateway: route.Gateway,
		receipts: make(chan *nats.Msg, 256), reconnected: make(chan struct{}, 1), abandon: func() {},
	}
	up := func(*nats.Conn) {
		select {
		case l.reconnected <- struct{}{}:
		default:
		}
	}
	down := func(*nats.Conn, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.abandon()
	}
	// A receipt that overflows the channel is no loss: the next one says as much.
	quiet := func(*nats.Conn, *nats.Subscription, error) {}
	var err error
	// Answers come under the gateway's own subjects, so that its credentials need reach no other's.
	l.conn, err = uplink.Connect(route.URL, "meterd-"+route.Gateway, append([]nats.Option{
		nats.CustomInboxPrefix(l.subjects.Inbox(route.Gateway)),
		nats.ConnectHandler(up), nats.ReconnectHandler(up), nats.DisconnectErrHandler(down), nats.ErrorHandler(quiet),
	}, route.Options...)...)
	if err != nil {
		return nil, fmt.Errorf("nats.url: %w", err)
	}
	if l.js, err = jetstream.New(l.conn.Conn); err == nil {
		_, err = l.conn.ChanSubscribe(l.subjects.Receipts(route.Gateway), l.receipts)
	}
	if err != nil {
		l.conn.Close()
		return nil, err
	}
	return l, nil
}

// exchange bounds one round trip that carries up to size bytes.
func (l *link) exchange(ctx context.Context, size int, run func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second+time.Duration(size/slowestLink)*time.Second)
	defer cancel()
	l.mu.Lock()
	l.abandon = cancel
	l.mu.Unlock()
	if !l.conn.IsConnected() {
		return l.conn.Offline()
	}
	err := run(ctx)
	switch {
	case errors.Is(err, jetstream.ErrNoStreamResponse), errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("no central named %q answers on NATS; start meterd central, or check central.name", l.subjects.Central)
	case errors.Is(err, context.Canceled):
		return l.conn.Offline()
	case errors.Is(err, context.DeadlineExceeded):
		return errors.New("NATS did not answer in time; the link is slow, or these credentials may not publish")
	}
	return err
}

// append adds a message to the gateway's log.
func (l *link) append(ctx context.Context, m uplink.Message, body []byte) error {
	m.Gateway = l.gateway
	m.Host, _ = os.Hostname() // It only helps to name a double.
	data := uplink.Encode(m, body)
	return l.exchange(ctx, len(data), func(ctx context.Context) error {
		_, err := l.js.Publish(ctx, l.subjects.Log(l.gateway), data, jetstream.WithRetryAttempts(0))
		return err
	})
}
