package gateway

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/gateway/shelf"
	"github.com/meterd/meterd/internal/wait"
)

// follower is what a gateway does with one series that central publishes.
type follower struct {
	series exchange.Series
	// prepare reads a delivery, and refuses one that this build cannot use.
	prepare func(*shelf.Delivery) error
	// adopt puts the shelf's newest edition in force.
	adopt func(ctx context.Context, name string) error
}

func (g *gateway) followers() []follower {
	return []follower{
		{exchange.Catalogs, g.catalogs.prepare, g.adoptCatalog},
		{exchange.Devices, prepareDevices, g.adoptDevices},
	}
}

// copies is where the gateway stands with what central publishes.
type copies struct {
	// stale gets a signal when central has something newer.
	stale chan struct{}
	// problem is why the last refresh failed, or nil.
	problem atomic.Pointer[string]

	mu    sync.Mutex
	names map[exchange.Series]string
}

func (c *copies) noteStale(context.Context, []byte) ([]byte, error) {
	wait.Wake(c.stale)
	return nil, nil
}

func (c *copies) held() map[exchange.Series]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.names)
}

func (c *copies) hold(series exchange.Series, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.names[series] = name
}

// resumeCopies adopts what the shelves hold, since a crash may have come between storing an edition and adopting it.
func (g *gateway) resumeCopies(ctx context.Context) error {
	g.copies.stale, g.copies.names = make(chan struct{}, 1), map[exchange.Series]string{}
	for _, f := range g.followers() {
		name, err := g.shelf(f.series).Newest()
		if err == nil && name != "" {
			g.copies.hold(f.series, name)
			err = f.adopt(ctx, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// keepCopies refreshes whenever central says so, until ctx ends. Metering goes on with what it has meanwhile.
func (g *gateway) keepCopies(ctx context.Context, link exchange.Link) {
	delays := &backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 2, MaxInterval: time.Minute}
	for {
		// After a failure only the delay counts, since central keeps telling a gateway that is behind.
		stale, retry := g.copies.stale, (<-chan time.Time)(nil)
		if g.copies.problem.Load() != nil {
			stale, retry = nil, time.After(delays.NextBackOff())
		} else {
			delays.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-stale:
		case <-retry:
		}
		var problem *string
		for _, f := range g.followers() {
			if err := g.refresh(ctx, link, f); err != nil {
				problem = new(fmt.Sprintf("a change to central's %s is not in force here yet: %v", f.series, err))
			}
		}
		if problem != nil && g.copies.problem.Load() == nil && ctx.Err() == nil {
			g.logger.Warn("retrying", "cause", *problem)
		}
		g.copies.problem.Store(problem)
	}
}

func (g *gateway) refresh(ctx context.Context, link exchange.Link, f follower) error {
	shelf := g.shelf(f.series)
	delivery, err := shelf.Fetch(ctx, link, g.disk.Problem)
	if err != nil || delivery == nil {
		return err
	}
	if err := f.prepare(delivery); err != nil {
		return err
	}
	if err := shelf.Put(delivery); err != nil {
		return err
	}
	// Central must hear of a catalog no later than of the first entry that it prices.
	g.copies.hold(f.series, delivery.Name)
	if err := f.adopt(ctx, delivery.Name); err != nil {
		return err
	}
	// Until a checkpoint, a replay of the journal needs the edition before.
	if err := g.task.Checkpoint(ctx); err != nil {
		return err
	}
	return shelf.Sweep()
}

func (s *store) shelf(series exchange.Series) shelf.Shelf {
	db, prefix := s.ledger.Shelves()
	return shelf.New(db, prefix, series)
}
