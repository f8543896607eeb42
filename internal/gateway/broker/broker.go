// Package broker is the gateway's embedded MQTT broker: nats-server, with only its MQTT port open.
package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/natsd"
)

// salvageEvery spaces out the restarts that damage causes, in case they do not cure it.
const salvageEvery = 10 * time.Second

// Config describes the broker.
type Config struct {
	Listen, Dir string
	// ClientID is the gateway's. No device may use it: a clean session under it would erase the queue.
	ClientID   string
	Inflight   int
	QueueSize  int64
	SyncAlways bool
	TLS        *tls.Config
	// A device with credentials may publish only on the sources' topics, and only with its own id there.
	Credentials *access.Registry
	Logger      *slog.Logger
}

// Broker can be stopped and started again. After each start it keeps devices waiting until Admit,
// because what is published before the gateway's subscription exists would be acknowledged and lost.
type Broker struct {
	*natsd.Gate
	config  Config
	addr    string
	run     atomic.Pointer[run] // nil while stopped
	routing atomic.Pointer[routing]

	lossMu   sync.Mutex
	losses   int
	lastLoss string
}

// run is one start of the broker.
type run struct {
	*Broker
	server *natsd.Server
	js     jetstream.JetStream
	began  time.Time
	// outdated says that the run does not fit the present sources.
	outdated atomic.Bool
	// ctx ends when the run does.
	ctx      context.Context
	end      context.CancelFunc
	admitted chan struct{}
	admit    sync.Once

	window *window
	// fitting keeps an earlier size of the window from overwriting a later one.
	fitting sync.Mutex

	watching sync.WaitGroup
	woken    chan struct{}
	dropLogs rate.Sometimes
	// refusedAt is when the queue last refused a publish, or nil once it has room.
	refusedAt atomic.Pointer[time.Time]

	// wounds are cut out of the queue, and not yet reported.
	wounds          []wound
	askedForMissing bool
	// metDamage says that the server could not read a queued message.
	metDamage atomic.Bool
}

// New describes a broker. [Broker.Route] must come before its first start.
func New(config Config) *Broker {
	b := &Broker{config: config}
	b.Gate = natsd.NewGate(config.Credentials, access.Device, config.TLS, b.scope, config.Logger)
	return b
}

// Reserve checks that the address is free, and returns it with any port 0 resolved.
func (b *Broker) Reserve() (addr string, _ error) {
	host, port, err := natsd.Reserve(b.config.Listen, "mqtt-listen, or use that broker with --mqtt-url")
	b.addr = net.JoinHostPort(host, strconv.Itoa(port))
	return b.addr, err
}

// Start starts the broker on the reserved address.
func (b *Broker) Start() (err error) {
	host, portText, _ := net.SplitHostPort(b.addr)
	port, _ := strconv.Atoi(portText)
	r := &run{
		Broker: b, began: time.Now(), admitted: make(chan struct{}), woken: make(chan struct{}, 1),
		dropLogs: rate.Sometimes{First: 10, Interval: time.Minute}, window: newWindow(b.inflight()),
	}
	r.window.divide(b.routing.Load().filters)
	if err := salvage(b.config.Dir, r.noteWound); err != nil {
		return fmt.Errorf("check the embedded broker's queue: %w", err)
	}
	r.ctx, r.end = context.WithCancel(context.Background())
	r.server, err = natsd.Start(&server.Options{
		DontListen: true, SyncAlways: b.config.SyncAlways, CustomClientAuthentication: r,
		JetStreamMaxStore: math.MaxInt64, // The default, a share of the free space, may be less than the queue's bound.
		MQTT: server.MQTTOpts{
			Host: host, Port: port, AuthTimeout: 30, MaxAckPending: uint16(b.inflight()), TLSConfig: b.TLS, TLSTimeout: 10,
			AckWait: 3 * time.Second, // After a lost connection, delivery stalls for this long. The default is 30 s.
		},
	}, b.config.Dir, b.config.Logger, r.hear)
	if err != nil {
		r.end()
		return fmt.Errorf("start the embedded broker: %w", err)
	}
	if err = r.connect(); err == nil {
		err = r.mend(r.ctx)
	}
	if err == nil {
		err = r.rewind(r.ctx)
	}
	if err != nil {
		r.stop()
		return fmt.Errorf("open the embedded broker's queue: %w", err)
	}
	r.watching.Go(r.followWindow)
	b.run.Store(r)
	return nil
}

// hear picks out what the server tells only its log.
func (r *run) hear(trouble string) {
	switch {
	case strings.Contains(trouble, server.ErrMaxBytes.Error()):
		r.refusedAt.Store(new(time.Now()))
		r.wake()
	case strings.Contains(trouble, "malformed or corrupt message"), strings.Contains(trouble, "indexCacheBuf corrupt"):
		r.meetDamage("a file could not be read, so queued heartbeats may be lost")
	case strings.Contains(trouble, queueStream) && strings.Contains(trouble, "delivered sequence") && strings.Contains(trouble, "past last stream sequence"):
		r.reportLoss("its end was cut off, so queued heartbeats may be lost")
	}
}

// Check is nats-server's hook for authentication. It runs on the connection's own goroutine.
func (r *run) Check(c server.ClientAuthentication) bool {
	if r.IsOwner(c) {
		return true
	}
	select {
	case <-r.admitted:
	case <-r.ctx.Done():
		return false
	}
	found, err := r.server.Connz(&server.ConnzOptions{CID: c.GetID()})
	if err != nil || len(found.Conns) != 1 {
		return false
	}
	if found.Conns[0].MQTTClient == r.config.ClientID {
		r.LogRefusal(c, errors.New("it uses the gateway's own client id"))
		return false
	}
	return r.Gate.Check(c)
}

// Admit bounds the queue, and lets devices in. Call it once the gateway has subscribed.
func (b *Broker) Admit(ctx context.Context) error {
	r := b.run.Load()
	if r == nil {
		return nil
	}
	// mend runs again here, because a queue that was lost whole is made anew only by the gateway's subscription.
	if err := r.mend(ctx); err != nil {
		return fmt.Errorf("open the embedded broker's queue: %w", err)
	}
	_, _ = r.look(ctx) // Stored guests make room before devices come. The watch retries, and logs, a failure.
	if err := r.bound(ctx); err != nil {
		return fmt.Errorf("bound the embedded broker's queue by mqtt.queue_size: %w", err)
	}
	r.admit.Do(func() {
		r.watching.Go(r.watch)
		close(r.admitted)
	})
	return nil
}

// Evict disconnects the named devices, and any that came in without credentials.
func (b *Broker) Evict(sortedNames []string) {
	if r := b.run.Load(); r != nil {
		natsd.Evict(r.server.Server, sortedNames)
	}
}

// NeedsRestart reports trouble that may last until the next start: a write that failed on a full disk,
// after which the queue takes nothing, damage, at which it stalls, or a change of sources that it cannot follow.
func (b *Broker) NeedsRestart() bool {
	r := b.run.Load()
	return r != nil && (r.outdated.Load() || r.server.RanOutOfSpace() || r.metDamage.Load() && time.Since(r.began) > salvageEvery)
}

// Stop stops the broker, if it runs. Its queue stays on disk.
func (b *Broker) Stop() {
	if r := b.run.Swap(nil); r != nil {
		r.stop()
	}
}

func (r *run) stop() {
	r.end()
	r.watching.Wait()
	if r.js != nil {
		r.js.Conn().Close()
	}
	r.server.Stop()
}
