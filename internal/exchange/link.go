package exchange

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meterd/meterd/internal/wait"
)

// slowestLink, in bytes a second, sizes the wait for an answer.
const slowestLink = 4 << 10

// PulseEvery is how often a gateway calls [Link.Pulse].
const PulseEvery = 7 * time.Second

// Link is a gateway's way to its central. A call that fails may have had its effect all the same.
// Several calls may run at once.
type Link interface {
	// Append adds an encoded [Message] to the gateway's log.
	Append(ctx context.Context, message []byte) error
	// Fetch sends an encoded [Fetch], and waits as long as an answer of that size may take.
	Fetch(ctx context.Context, request []byte, size int) ([]byte, error)
	// Pulse tells central that an instance is in reach, and waits until NATS has that.
	// It is a fetch that wants no reply, which an earlier central passes over.
	Pulse(ctx context.Context, instance string) error
	// Receipts delivers those of central's receipts that arrive.
	Receipts() <-chan *nats.Msg
	// Questions delivers those of central's questions that arrive.
	Questions() <-chan *nats.Msg
	// Reconnected gets a signal each time the connection comes up.
	Reconnected() <-chan struct{}
	Status() (connected bool, bytesSent uint64)
	Close()
}

// Dial starts connecting over NATS. The simulation puts its network here.
var Dial = dialNATS

type natsLink struct {
	conn        *Conn
	js          jetstream.JetStream
	subjects    Subjects
	gateway     string
	receipts    chan *nats.Msg
	questions   chan *nats.Msg
	reconnected chan struct{}

	mu sync.Mutex
	// connection ends when the connection is lost, and with it the waits for answers that it will never bring.
	connection context.Context
	abandon    context.CancelFunc
}

func dialNATS(url string, subjects Subjects, gateway string, options []nats.Option) (Link, error) {
	l := &natsLink{
		subjects: subjects, gateway: gateway,
		receipts: make(chan *nats.Msg, 256), questions: make(chan *nats.Msg, 64), reconnected: make(chan struct{}, 1),
	}
	l.connection, l.abandon = context.WithCancel(context.Background())
	up := func(*nats.Conn) { wait.Wake(l.reconnected) }
	down := func(*nats.Conn, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.abandon()
		l.connection, l.abandon = context.WithCancel(context.Background())
	}
	// A receipt that overflows the channel is no loss, since the next receipt repeats its news.
	quiet := func(*nats.Conn, *nats.Subscription, error) {}
	var err error
	// Answers come under the gateway's own subjects, so its credentials need no access to another gateway's.
	l.conn, err = Connect(url, "meterd-"+gateway, append([]nats.Option{
		nats.CustomInboxPrefix(l.subjects.Inbox(gateway)),
		nats.ConnectHandler(up), nats.ReconnectHandler(up), nats.DisconnectErrHandler(down), nats.ErrorHandler(quiet),
	}, options...)...)
	if err != nil {
		return nil, fmt.Errorf("nats.url: %w", err)
	}
	if l.js, err = jetstream.New(l.conn.Conn); err == nil {
		_, err = l.conn.ChanSubscribe(l.subjects.Receipts(gateway), l.receipts)
	}
	if err == nil {
		_, err = l.conn.ChanSubscribe(l.subjects.Questions(gateway), l.questions)
	}
	if err != nil {
		l.conn.Close()
		return nil, err
	}
	return l, nil
}

// exchange bounds one round trip that carries up to size bytes.
func (l *natsLink) exchange(ctx context.Context, size int, run func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second+time.Duration(size/slowestLink)*time.Second)
	defer cancel()
	l.mu.Lock()
	defer context.AfterFunc(l.connection, cancel)()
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

func (l *natsLink) Append(ctx context.Context, message []byte) error {
	return l.exchange(ctx, len(message), func(ctx context.Context) error {
		_, err := l.js.Publish(ctx, l.subjects.Log(l.gateway), message, jetstream.WithRetryAttempts(0))
		return err
	})
}

func (l *natsLink) Fetch(ctx context.Context, request []byte, size int) (answer []byte, err error) {
	err = l.exchange(ctx, size, func(ctx context.Context) error {
		reply, err := l.conn.RequestWithContext(ctx, l.subjects.Fetch(l.gateway), request)
		if err == nil {
			answer = reply.Data
		}
		return err
	})
	return answer, err
}

func (l *natsLink) Pulse(ctx context.Context, instance string) error {
	if err := l.conn.Publish(l.subjects.Fetch(l.gateway), []byte(instance)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return l.conn.FlushWithContext(ctx)
}

func (l *natsLink) Receipts() <-chan *nats.Msg   { return l.receipts }
func (l *natsLink) Questions() <-chan *nats.Msg  { return l.questions }
func (l *natsLink) Reconnected() <-chan struct{} { return l.reconnected }
func (l *natsLink) Status() (bool, uint64)       { return l.conn.IsConnected(), l.conn.Stats().OutBytes }
func (l *natsLink) Close()                       { l.conn.Close() }
