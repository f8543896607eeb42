package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/meterd/meterd/internal/serve/natsd"
)

const (
	// queueStream is where nats-server keeps MQTT messages until their subscribers acknowledge them.
	queueStream = "$MQTT_msgs"
	// heldStream keeps a message at QoS 2 until its sender releases it into the queue.
	heldStream = "$MQTT_qos2in"
	// lookEvery is how often the queue is looked at while it is full, has guests or is being drained.
	lookEvery = 50 * time.Millisecond
	// checkEvery is well within the two minutes after which the server clears away a message that it passed over.
	checkEvery = 2 * time.Second
	// fullFor is how long a refused publish is reported at least, so that a queue at its bound does not flicker.
	fullFor = 5 * time.Second
)

// connect opens the run's own way to the queue. Each new subscriber above QoS 0 then wakes the watch.
func (r *run) connect() error {
	conn, err := nats.Connect("", nats.InProcessServer(r.server), nats.UserInfo(natsd.Owner, r.Password), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	if r.js, err = jetstream.New(conn); err != nil {
		conn.Close()
		return err
	}
	_, err = conn.Subscribe(server.JSAdvisoryConsumerCreatedPre+"."+queueStream+".*", func(*nats.Msg) { r.wake() })
	return err
}

func (r *run) wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

// watch looks after the queue until the run ends. It looks often only while there is a guest or a refusal.
func (r *run) watch() {
	failureLogs := rate.Sometimes{Interval: time.Minute}
	checks := time.Tick(checkEvery)
	for again := true; ; {
		woken, due := r.woken, (<-chan time.Time)(nil)
		if again {
			woken, due = nil, time.After(lookEvery)
		}
		var err error
		select {
		case <-woken:
			again, err = r.look(r.ctx)
		case <-due:
			again, err = r.look(r.ctx)
		case <-checks:
			err = r.checkOldest(r.ctx)
		case <-r.ctx.Done():
			return
		}
		if err != nil && r.ctx.Err() == nil {
			again = true
			failureLogs.Do(func() { r.config.Logger.Warn("cannot look after the embedded broker's queue; retrying", "cause", err) })
		}
	}
}

func (r *run) look(ctx context.Context) (again bool, _ error) {
	queue, err := r.js.Stream(ctx, queueStream)
	if err != nil {
		return false, err
	}
	refused := r.refusedAt.Load()
	if refused != nil && time.Since(*refused) > fullFor && int64(queue.CachedInfo().State.Bytes) <= r.config.QueueSize/10*9 {
		r.refusedAt.CompareAndSwap(refused, nil)
	}
	hasGuests, err := r.limitGuests(ctx, queue)
	return hasGuests || refused != nil, err
}

// bound makes a full queue refuse new messages. A lowered bound must not drop queued ones.
func (r *run) bound(ctx context.Context) error {
	queue, err := r.js.Stream(ctx, queueStream)
	if err != nil {
		return err
	}
	info := queue.CachedInfo()
	info.Config.Discard, info.Config.MaxBytes = jetstream.DiscardNew, max(r.config.QueueSize, int64(info.State.Bytes))
	info.Config.MaxMsgSize = -1 // An earlier version may have stopped with the queue closed by this.
	_, err = r.js.UpdateStream(ctx, info.Config)
	return err
}

// Drain waits for the gateway to acknowledge what is queued by now. It does not wait for other subscribers,
// nor for what devices publish meanwhile.
func (b *Broker) Drain(ctx context.Context) error {
	r := b.run.Load()
	if r == nil {
		return errors.New("the embedded broker is stopped, so its queue cannot be drained")
	}
	if err := r.drain(ctx); err != nil {
		return fmt.Errorf("drain the embedded broker: %w", err)
	}
	return nil
}

func (r *run) drain(ctx context.Context) error {
	if err := r.mend(ctx); err != nil {
		return err
	}
	queue, err := r.js.Stream(ctx, queueStream)
	if err != nil {
		return err
	}
	last := queue.CachedInfo().State.LastSeq
	own, err := r.ownConsumers(ctx)
	if err != nil {
		return err
	}
	for len(own) > 0 {
		time.Sleep(lookEvery) // A consumer counts a message just after the queue has taken it.
		consumer, err := queue.PushConsumer(ctx, own[0].Durable)
		if err != nil {
			return err
		}
		if info := consumer.CachedInfo(); backlog(info) == 0 || info.AckFloor.Stream >= last {
			own = own[1:]
		}
	}
	return nil
}
