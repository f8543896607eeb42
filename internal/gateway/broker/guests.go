package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/meterd/meterd/internal/mqttconn"
)

// A guest is any subscriber but the gateway. The queue keeps a message until every subscriber has
// acknowledged it, so a guest that goes away, or only stops acknowledging, would fill the queue for good.

// mostForGuests bounds what a large queue keeps for guests alone.
const mostForGuests = 16 << 20

func (r *run) guestAllowance() uint64 { return uint64(min(r.config.QueueSize/4, mostForGuests)) }

func backlog(consumer *jetstream.ConsumerInfo) uint64 {
	return consumer.NumPending + uint64(consumer.NumAckPending)
}

// ownBacklog counts the messages that the gateway has yet to acknowledge.
func ownBacklog(ctx context.Context, queue jetstream.Stream, own []jetstream.ConsumerConfig) (count uint64, _ error) {
	for _, config := range own {
		consumer, err := queue.PushConsumer(ctx, config.Durable)
		if err != nil {
			return 0, err
		}
		count += backlog(consumer.CachedInfo())
	}
	return count, nil
}

// limitGuests drops the guests that are furthest behind, if the queue keeps more than the allowance for guests alone.
// It reports whether there were any guests.
func (r *run) limitGuests(ctx context.Context, queue jetstream.Stream) (present bool, _ error) {
	own, err := r.ownConsumers(ctx)
	state := queue.CachedInfo().State
	if err != nil || len(own) == 0 || state.Consumers <= len(own) {
		return false, err
	}
	if state.Bytes <= r.guestAllowance() {
		return true, nil
	}
	owed, err := ownBacklog(ctx, queue, own)
	if err != nil || (state.Msgs-min(owed, state.Msgs))*(state.Bytes/state.Msgs) <= r.guestAllowance() {
		return true, err
	}
	var guests []*jetstream.ConsumerInfo
	var furthest uint64
	listing := queue.ListConsumers(ctx)
	for consumer := range listing.Info() {
		isOwn := slices.ContainsFunc(own, func(c jetstream.ConsumerConfig) bool { return c.Durable == consumer.Name })
		justSubscribed := consumer.PushBound && strings.HasPrefix(consumer.Name, sessionKey(r.config.ClientID))
		if !isOwn && !justSubscribed {
			guests, furthest = append(guests, consumer), max(furthest, backlog(consumer))
		}
	}
	if err := listing.Err(); err != nil {
		return true, err
	}
	// A message that the gateway acknowledged during this look is no guest's fault.
	if furthest*(state.Bytes/state.Msgs)*uint64(len(guests)) <= r.guestAllowance() {
		return true, nil
	}
	for _, guest := range guests {
		if backlog(guest) > furthest/2 {
			if err := r.drop(ctx, queue, guest); err != nil {
				return true, err
			}
		}
	}
	return true, nil
}

// drop frees a guest's messages, and ends its session, so that the client knows to subscribe again.
func (r *run) drop(ctx context.Context, queue jetstream.Stream, guest *jetstream.ConsumerInfo) error {
	if err := queue.DeleteConsumer(ctx, guest.Name); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return err
	}
	key, _, _ := strings.Cut(guest.Name, "_")
	stored, err := r.session(ctx, key)
	r.dropLogs.Do(func() {
		r.config.Logger.Warn("dropped a subscriber that was filling the embedded broker's queue", "client", fmt.Sprintf("%.100s", stored.ClientID), "behind", backlog(guest))
	})
	if err != nil || stored.ClientID == "" || stored.ClientID == r.config.ClientID {
		return err
	}
	// A clean connection under its id is the only way to make the server forget a session.
	client := mqtt.NewClient(r.OwnLogin().Options(ctx, r.addr, stored.ClientID).SetCleanSession(true))
	if _, err := mqttconn.Connect(ctx, client); err != nil {
		return fmt.Errorf("end the session of %.100q: %w", stored.ClientID, err)
	}
	client.Disconnect(100)
	return nil
}
