package broker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"
)

const (
	// windowBytes is about how much the gateway may have unacknowledged. nats-server holds all of that in memory,
	// sends it again after 3 s, and drops a subscriber that is 64 MiB behind.
	windowBytes = 1 << 20
	// deliveryBits, a second, leaves time to narrow the window when large messages begin.
	deliveryBits = 8 * 16 << 20
	// windowGrowth keeps a few small messages among large ones from opening the whole window.
	windowGrowth = 4
)

// window turns a bound in bytes into the count of messages that MQTT's window is, going by the latest messages.
type window struct {
	widest  int
	resized chan struct{}

	mu   sync.Mutex
	size int
	// messages and bytes have been delivered since the size was last worked out.
	messages, bytes int
}

func newWindow(widest int) *window {
	return &window{widest: widest, size: widest, resized: make(chan struct{}, 1)}
}

func (w *window) current() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.size
}

// count takes one delivered message. Each time a window's worth has come, it works the size out again.
func (w *window) count(bytes int) (full bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.messages++
	w.bytes += bytes
	if w.messages < w.size && w.bytes < windowBytes {
		return false
	}
	narrowed := w.size < w.widest
	w.resize(w.bytes / w.messages)
	w.messages, w.bytes = 0, 0
	return narrowed || w.size < w.widest
}

// expect sizes the window for a queue that is there already.
func (w *window) expect(queue jetstream.StreamState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if queue.Bytes > windowBytes {
		w.resize(int(queue.Bytes / max(queue.Msgs, 1)))
	}
}

// resize fits the window to messages of a mean size.
func (w *window) resize(messageBytes int) {
	fits := max(windowBytes/max(messageBytes, 1), 1)
	next := min(fits, windowGrowth*w.size, w.widest)
	// Each change of size is a write to the disk, so a slight change is skipped.
	slight := 4*next > 3*w.size && 4*next < 5*w.size && next < w.widest
	if next == w.size || slight {
		return
	}
	w.size = next
	select {
	case w.resized <- struct{}{}:
	default:
	}
}

// Delivered tells the broker the size of a message that the gateway has received. It reports whether
// that message may have filled a narrowed window, so that no more come until the gateway acknowledges some.
func (b *Broker) Delivered(bytes int) (full bool) {
	r := b.run.Load()
	return r != nil && r.window.count(bytes)
}

// followWindow passes each new size on to the gateway's consumers, until the run ends.
func (r *run) followWindow() {
	failureLogs := rate.Sometimes{Interval: time.Minute}
	var retry <-chan time.Time
	for {
		select {
		case <-r.window.resized:
		case <-retry:
		case <-r.ctx.Done():
			return
		}
		retry = nil
		if err := r.fitConsumers(r.ctx); err != nil && r.ctx.Err() == nil {
			failureLogs.Do(func() { r.config.Logger.Warn("cannot resize the embedded broker's window; retrying", "cause", err) })
			retry = time.After(lookEvery)
		}
	}
}

// fitConsumers gives the gateway's consumers the present window, and the limit on their rate.
func (r *run) fitConsumers(ctx context.Context) error {
	r.fitting.Lock()
	defer r.fitting.Unlock()
	own, err := r.ownConsumers(ctx)
	if err != nil {
		return err
	}
	for _, config := range own {
		consumer, err := r.js.PushConsumer(ctx, queueStream, config.Durable)
		if errors.Is(err, jetstream.ErrConsumerNotFound) {
			continue // The gateway has just unsubscribed from that topic.
		} else if err != nil {
			return err
		}
		stored, size := consumer.CachedInfo().Config, r.window.current()
		if stored.MaxAckPending == size && stored.RateLimit == deliveryBits {
			continue
		}
		stored.MaxAckPending, stored.RateLimit = size, deliveryBits
		if _, err := r.js.UpdatePushConsumer(ctx, queueStream, stored); err != nil {
			return err
		}
	}
	return nil
}
