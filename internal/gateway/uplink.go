package gateway

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve"
	"github.com/meterd/meterd/state"
	"github.com/meterd/meterd/upload"
)

// greetingWait is all that metering ever waits for the uplink. It keeps a gateway that was
// replaced while it was off from taking its successor's heartbeats from the broker.
const greetingWait = time.Second

func route(c *config.Config, gateway string) (upload.Route, error) {
	options, err := c.NATSOptions(gateway)
	if c.Join != "" {
		options = append(options, exchange.Refusal(c.JoinRefusal()).Explaining())
	}
	return upload.Route{URL: c.NATS.URL, Central: c.Central, Gateway: gateway, Options: options}, err
}

func (g *gateway) startUplink(ctx context.Context) error {
	if g.config.NATS.URL == "" {
		return nil
	}
	self := g.identity()
	r, err := route(g.config, self.ID)
	if err != nil {
		return err
	}
	g.uploader = upload.New(upload.Config{
		Route: r, Progress: self.Progress, Version: serve.Version(),
		Window: g.config.Billing.Window, SnapshotInterval: g.config.Snapshot.Interval, Logger: g.logger,
	}, outbox{g})
	g.uploading = g.start(g.uploader.Run)
	select {
	case <-g.uploader.Greeted():
	case <-time.After(greetingWait):
	case <-ctx.Done():
	}
	return nil
}

// keepChange hurries a change of tariffs or credentials into a snapshot, where a replacement finds it.
func (g *gateway) keepChange(ctx context.Context) {
	if err := g.task.Checkpoint(ctx); err != nil {
		g.logger.Warn("the change is in force, but not checkpointed yet", "cause", err)
	} else if g.uploader != nil {
		g.uploader.SnapshotNow()
	}
}

func (g *gateway) fencedProblem() string {
	reason := g.identity().Progress.Fenced
	if reason == "" {
		return ""
	}
	return "this gateway is fenced, and has left the broker: " + reason + "; save its unsent entries with meterd export"
}

// progress is the last known mark: every window that ended by until is in the ledger, up to last.
type progress struct {
	mu    sync.Mutex
	until time.Time
	last  uint64
}

// mark stands still while the broker is out of reach, since heartbeats may be queued there.
func (g *gateway) mark(ctx context.Context) (until time.Time, last uint64) {
	p := &g.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if g.intakeStatus().Subscribed && time.Since(p.until).Abs() >= g.config.Billing.Window {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		// Without an answer, the last mark still holds.
		_ = g.peek(ctx, "", func(state.Context) {
			if g.ledger.Uncommitted() == 0 {
				p.until, p.last = g.meter.ClosedUntil(g.now), g.ledger.Extent().End
			}
		})
	}
	return p.until, p.last
}

// outbox shows the gateway to its uploader.
type outbox struct{ *gateway }

func (o outbox) End() (uint64, <-chan struct{}) {
	extent := o.ledger.Extent()
	return extent.End, extent.Grown
}

func (o outbox) Entries(after uint64, limit int) (entries []billing.Entry, _ error) {
	extent := o.ledger.Extent()
	if after < extent.Pruned {
		return nil, fmt.Errorf("central lacks entries %d to %d, which are pruned here; "+
			"stop the gateway and run meterd recover on its data directory to go on without them", after+1, extent.Pruned)
	}
	entries = slices.Grow(entries, int(min(uint64(limit), extent.End-min(after, extent.End))))
	for stored, err := range o.ledger.Scan(ledger.Query{After: after, Reuse: true}) {
		if err != nil {
			return nil, err
		}
		entries = append(entries, stored.Entry)
		if len(entries) == limit {
			break
		}
	}
	return entries, nil
}

func (o outbox) Mark(ctx context.Context) (time.Time, uint64) { return o.mark(ctx) }

func (o outbox) Snapshot() (*checkpoint.Image, uint64, error) {
	image, err := o.state.Pin()
	if err != nil {
		return nil, 0, err
	}
	end, err := ledger.EndOf(image.Snapshot().Sinks[ledger.UID])
	return image, end, err
}

func (o outbox) Save(p upload.Progress) error {
	return o.change(func(self *identity) { self.Progress, self.Uplinked = p, true })
}
