package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meterd/meterd/internal/natsd"
)

// queueStream is where nats-server keeps MQTT messages until their subscribers acknowledge them.
const queueStream = "$MQTT_msgs"

// withQueue runs use on the queue, which exists once the gateway has connected.
func (r *run) withQueue(ctx context.Context, use func(jetstream.JetStream, *jetstream.StreamInfo) error) error {
	conn, err := nats.Connect("", nats.InProcessServer(r.server), nats.UserInfo(natsd.Owner, r.Password))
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

// bound makes a full queue refuse new messages. A lowered bound must not drop queued ones.
func (r *run) bound(ctx context.Context) error {
	return r.withQueue(ctx, func(js jetstream.JetStream, info *jetstream.StreamInfo) error {
		info.Config.Discard, info.Config.MaxBytes = jetstream.DiscardNew, max(r.config.QueueSize, int64(info.State.Bytes))
		info.Config.MaxMsgSize = -1
		_, err := js.UpdateStream(ctx, info.Config)
		return err
	})
}

// Drain refuses further publishes, until Admit, and waits for the gateway to acknowledge what is queued.
func (b *Broker) Drain(ctx context.Context) error {
	r := b.run.Load()
	if r == nil {
		return errors.New("the embedded broker is stopped, so its queue cannot be drained")
	}
	return r.withQueue(ctx, func(js jetstream.JetStream, info *jetstream.StreamInfo) error {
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
