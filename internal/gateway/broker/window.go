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
	// shares is how many filters divide the window. nats-server has one window for the whole session,
	// and what a consumer sends past that is held back for 3 s, while later messages overtake it.
	shares int
	// messages and bytes have been delivered since the size was last worked out.
	messages, bytes int
}

func newWindow(widest int) *window {
	return &window{widest: widest, size: widest, shares: 1, resized: make(chan struct{}, 1)}
}

// current is the window of one filter.
func (w *window) current() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.share()
}

func (w *window) share() int { return max(w.size/w.shares, 1) }

func (w *window) divide(shares int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if shares != w.shares {
		w.shares = shares
		w.announce()
	}
}

// count takes one delivered message. Each time a window's worth has come, it works the size out again.
func (w *window) count(bytes int) (full bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.messages++
	w.bytes += bytes
	if w.messages < w.share() && w.bytes < windowBytes {
		return false
	}
	narrowed := w.share() < w.widest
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
	w.announce()
}

func (w *window) announce() {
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
