// Package broker is the gateway's embedded MQTT broker: nats-server, with only its MQTT port open.
package broker

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/meterd/meterd/internal/access"
	"github.com/meterd/meterd/internal/natsd"
)

// Config describes the broker.
type Config struct {
	Listen, Dir string
	// ClientID is the gateway's. No device may use it: a clean session under it would erase the queue.
	ClientID   string
	Inflight   int
	QueueSize  int64
	SyncAlways bool
	TLS        *tls.Config
	// A device with credentials may publish only on Topic, and only with its own id at IDLevel.
	Credentials *access.Registry
	Topic       string
	IDLevel     int
	Logger      *slog.Logger
}

// Broker can be stopped and started again. After each start it keeps devices waiting until Admit,
// because what is published before the gateway's subscription exists would be acknowledged and lost.
type Broker struct {
	*natsd.Gate
	config Config
	addr   string
	run    atomic.Pointer[run] // nil while stopped
}

// run is one start of the broker.
type run struct {
	*Broker
	server           *natsd.Server
	admitted, closed chan struct{}
	admit            sync.Once
}

// New describes a broker.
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
	r := &run{Broker: b, admitted: make(chan struct{}), closed: make(chan struct{})}
	r.server, err = natsd.Start(&server.Options{
		DontListen: true, SyncAlways: b.config.SyncAlways, CustomClientAuthentication: r,
		JetStreamMaxStore: math.MaxInt64, // The default, a share of the free space, may be less than the queue's bound.
		MQTT: server.MQTTOpts{
			Host: host, Port: port, AuthTimeout: 30, MaxAckPending: uint16(b.config.Inflight), TLSConfig: b.TLS, TLSTimeout: 10,
			AckWait: 3 * time.Second, // After a crash, delivery stalls for this long. The default is 30 s.
		},
	}, b.config.Dir, b.config.Logger)
	if err != nil {
		return fmt.Errorf("start the embedded broker: %w", err)
	}
	b.run.Store(r)
	return nil
}

// Check is nats-server's hook for authentication. It runs on the connection's own goroutine.
func (r *run) Check(c server.ClientAuthentication) bool {
	if r.IsOwner(c) {
		return true
	}
	select {
	case <-r.admitted:
	case <-r.closed:
		return false
	}
	found, err := r.server.Connz(&server.ConnzOptions{CID: c.GetID()})
	return err == nil && len(found.Conns) == 1 && found.Conns[0].MQTTClient != r.config.ClientID && r.Gate.Check(c)
}

// Admit bounds the queue, and lets devices in. Call it once the gateway has subscribed.
func (b *Broker) Admit(ctx context.Context) error {
	r := b.run.Load()
	if r == nil {
		return nil
	}
	if err := r.bound(ctx); err != nil {
		return fmt.Errorf("bound the embedded broker's queue by mqtt.queue_size: %w", err)
	}
	r.admit.Do(func() { close(r.admitted) })
	return nil
}

// Evict disconnects the named devices, and any that came in without credentials.
func (b *Broker) Evict(sortedNames []string) {
	if r := b.run.Load(); r != nil {
		natsd.Evict(r.server.Server, sortedNames)
	}
}

// RanOutOfSpace reports that a write has failed since the start. The queue may then take nothing until the next.
func (b *Broker) RanOutOfSpace() bool {
	r := b.run.Load()
	return r != nil && r.server.RanOutOfSpace()
}

// Stop stops the broker, if it runs. Its queue stays on disk.
func (b *Broker) Stop() {
	if r := b.run.Swap(nil); r != nil {
		close(r.closed)
		r.server.Stop()
	}
}
