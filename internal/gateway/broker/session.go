package broker

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// sessionStream holds a record of each client's session, on sessionSubject and the session's key.
	sessionStream  = "$MQTT_sess"
	sessionSubject = "$MQTT.sess."
)

// session is nats-server's record of a client. Each subscription above QoS 0 has a consumer of the queue.
type session struct {
	ClientID  string                              `json:"id"`
	Consumers map[string]jetstream.ConsumerConfig `json:"cons"`
}

// sessionKey is how nats-server shortens a client id. The names of the session's consumers start with it.
func sessionKey(clientID string) string {
	const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	sum := sha256.Sum256([]byte(clientID))
	key := sum[:8]
	for i, b := range key {
		key[i] = digits[int(b)%len(digits)]
	}
	return string(key)
}

// session returns a client's stored session, or an empty session.
func (r *run) session(ctx context.Context, key string) (s session, _ error) {
	sessions, err := r.js.Stream(ctx, sessionStream)
	var record *jetstream.RawStreamMsg
	if err == nil {
		record, err = sessions.GetLastMsgForSubject(ctx, sessionSubject+key)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrMsgNotFound) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	return s, json.Unmarshal(record.Data, &s)
}

// ownConsumers lists the consumers that the gateway's session names.
func (r *run) ownConsumers(ctx context.Context) ([]jetstream.ConsumerConfig, error) {
	own, err := r.session(ctx, sessionKey(r.config.ClientID))
	return slices.Collect(maps.Values(own.Consumers)), err
}

// mend makes the gateway's stored consumers fit the settings and the queue, and reports what damage has cost.
func (r *run) mend(ctx context.Context) error {
	queue, err := r.js.Stream(ctx, queueStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil // The gateway's connection will make it.
	} else if err != nil {
		return err
	}
	if err := r.reportMissingBlocks(ctx); err != nil {
		return err
	}
	consumers, err := r.ownConsumers(ctx)
	if err != nil {
		return err
	}
	var floors []uint64
	for _, config := range consumers {
		acknowledged, err := r.mendConsumer(ctx, queue, config)
		if err != nil {
			return err
		}
		floors = append(floors, acknowledged)
	}
	r.reportWounds(floors)
	r.window.expect(queue.CachedInfo().State)
	return r.fitConsumers(ctx)
}

// rewind makes the gateway's consumers start again from the first message that it has not acknowledged.
// The server would send newer ones first, and a counter's readings would then come out of order.
func (r *run) rewind(ctx context.Context) error {
	own, err := r.ownConsumers(ctx)
	if err != nil || len(own) == 0 {
		return err
	}
	queue, err := r.js.Stream(ctx, queueStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	for _, config := range own {
		if _, err := queue.ResetConsumer(ctx, config.Durable); err != nil {
			return err
		}
	}
	return nil
}

// mendConsumer returns the sequence up to which the consumer has acknowledged every message.
func (r *run) mendConsumer(ctx context.Context, queue jetstream.Stream, config jetstream.ConsumerConfig) (acknowledged uint64, _ error) {
	consumer, err := queue.PushConsumer(ctx, config.Durable)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		// Without its consumer the session would look subscribed, while every publish was acknowledged and dropped.
		r.reportLoss("the gateway's place in it was gone, so queued heartbeats may be lost")
		config.DeliverPolicy = jetstream.DeliverAllPolicy
		_, err = queue.CreatePushConsumer(ctx, config)
		return 0, err
	} else if err != nil {
		return 0, err
	}
	return consumer.CachedInfo().AckFloor.Stream, nil
}
