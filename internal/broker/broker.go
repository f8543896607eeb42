// Package broker is the gateway's embedded MQTT broker: nats-server, with only its MQTT port open.
package broker

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meterd/meterd/internal/natsd"
)

// Username is the gateway's own, on its broker.
const Username = "meterd"

// queueStream is where nats-server keeps MQTT messages until their subscribers acknowledge them.
const queueStream = "$MQTT_msgs"

// Config describes the broker.
type Config struct {
	Listen, Dir string
	// ClientID is the gateway's. No device may use it: a clean session under it would erase the queue.
	ClientID   string
	Inflight   int
	QueueSize  int64
	SyncAlways bool
	Logger     *slog.Logger
}

// Broker is a running broker. It keeps devices waiting until Admit, because what is
// published before the gateway's subscription exists would be acknowledged and lost.
type Broker struct {
	// Addr is where it listens, and Password is the gateway's for this run.
	Addr, Password string

	config   Config
	server   *server.Server
	admitted chan struct{}
	closed   chan struct{}
	admit    sync.Once
}

// Start starts the broker.
func Start(config Config) (*Broker, error) {
	host, port, err := natsd.Reserve(config.Listen, "mqtt-listen, or use that broker with --mqtt-url")
	if err != nil {
		return nil, err
	}
	b := &Broker{
		Addr: net.JoinHostPort(host, strconv.Itoa(port)), Password: rand.Text(),
		config: config, admitted: make(chan struct{}), closed: make(chan struct{}),
	}
	b.server, err = natsd.Start(&server.Options{
		DontListen: true, SyncAlways: config.SyncAlways, CustomClientAuthentication: b,
		MQTT: server.MQTTOpts{
			Host: host, Port: port, AuthTimeout: 30, MaxAckPending: uint16(config.Inflight),
			AckWait: 3 * time.Second, // After a crash, delivery stalls for this long. The default is 30 s.
		},
	}, config.Dir, config.Logger)
	if err != nil {
		return nil, fmt.Errorf("start the embedded broker: %w", err)
	}
	return b, nil
}

// Check is nats-server's hook for authentication. It runs on the connection's own goroutine.
func (b *Broker) Check(c server.ClientAuthentication) bool {
	options := c.GetOpts()
	if options.Username == Username && subtle.ConstantTimeCompare([]byte(options.Password), []byte(b.Password)) == 1 {
		return true
	}
	select {
	case <-b.admitted:
	case <-b.closed:
		return false
	}
	found, err := b.server.Connz(&server.ConnzOptions{CID: c.GetID()})
	return err == nil && len(found.Conns) == 1 && found.Conns[0].MQTTClient != b.config.ClientID
}

// withQueue runs use on the queue, which exists once the gateway has connected.
func (b *Broker) withQueue(ctx context.Context, use func(jetstream.JetStream, *jetstream.StreamInfo) error) error {
	conn, err := nats.Connect("", nats.InProcessServer(b.server), nats.UserInfo(Username, b.Password))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	queue, err := js.Stream(ctx, queueStream)
	if err != nil {
		return err
	}
	return use(js, queue.CachedInfo())
}

// Drain refuses further publishes, until Admit, and waits for the gateway to acknowledge what is queued.
func (b *Broker) Drain(ctx context.Context) error {
	return b.withQueue(ctx, func(js jetstream.JetStream, info *jetstream.StreamInfo) error {
		info.Config.MaxMsgSize = 1
		queue, err := js.UpdateStream(ctx, info.Config)
		for err == nil {
			if info, err = queue.Info(ctx); err == nil && info.State.Msgs == 0 {
				return nil
			}
			time.Sleep(50 * time.Millisecond)
		}
		return fmt.Errorf("drain the embedded broker: %w", err)
	})
}

// Admit bounds the queue, and lets devices in. Call it once the gateway has subscribed.
func (b *Broker) Admit(ctx context.Context) error {
	err := b.withQueue(ctx, func(js jetstream.JetStream, info *jetstream.StreamInfo) error {
		// A full queue must refuse new messages, and a lowered bound must not drop queued ones.
		info.Config.Discard, info.Config.MaxBytes = jetstream.DiscardNew, max(b.config.QueueSize, int64(info.State.Bytes))
		info.Config.MaxMsgSize = -1
		_, err := js.UpdateStream(ctx, info.Config)
		return err
	})
	if err != nil {
		return fmt.Errorf("bound the embedded broker's queue by mqtt.queue_size: %w", err)
	}
	b.admit.Do(func() { close(b.admitted) })
	return nil
}

// Close stops the broker. Its queue stays on disk.
func (b *Broker) Close() {
	close(b.closed)
	natsd.Stop(b.server)
}
