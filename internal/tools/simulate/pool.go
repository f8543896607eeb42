package simulate

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/meterd/meterd/internal/wait"
)

const (
	// maxConnecting stays under the shortest usual queue of connections to accept, Mosquitto's 100.
	maxConnecting = 64
	// keptLatencies bounds a run's sample.
	keptLatencies = 100_000
)

// MaxConnections is how many connections this machine's file descriptors and local ports allow a fleet.
func MaxConnections() int {
	descriptors := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &descriptors) // The usual limit stands if this fails.
	low, high := 49152, 65535
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		_, _ = fmt.Sscan(string(text), &low, &high) // So does the standard range.
	}
	limit := int(min(descriptors.Cur, 1<<20))
	// A gateway under the same limit keeps an eighth spare, beyond the files that it has open.
	const openFiles = 200
	return min(max(limit-limit/8-openFiles, limit/2), (high-low)*3/4)
}

// pool is what a run's publishers share.
type pool struct {
	plan *Plan
	// keepAlive is long enough for a whole fleet to connect, during which no one pings.
	keepAlive  time.Duration
	connecting *semaphore.Weighted
	latencies  sample
}

func newPool(plan *Plan) *pool {
	return &pool{plan: plan, keepAlive: 2 * time.Minute, connecting: semaphore.NewWeighted(maxConnecting)}
}

// inTurn bounds how many publishers reconnect at once.
func (p *pool) inTurn(ctx context.Context, connect func() error) error {
	if err := p.connecting.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.connecting.Release(1)
	return connect()
}

// connectAll stops at the first failure. The connections last until ctx ends.
func connectAll(ctx context.Context, publishers []*publisher) error {
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(maxConnecting)
	var open atomic.Int64
	for _, p := range publishers {
		if failed.Err() != nil {
			break
		}
		group.Go(func() error {
			err := p.connect(ctx)
			if err == nil {
				open.Add(1)
			}
			return err
		})
	}
	err := group.Wait()
	if err != nil && open.Load() > 0 {
		return fmt.Errorf("only %d of %d connections opened (if that is a limit, lower --connections): %w", open.Load(), len(publishers), err)
	}
	if err != nil {
		return err
	}
	return ctx.Err()
}

// idle tends some publishers until a time.
func (p *pool) idle(ctx context.Context, publishers []*publisher, until time.Time) error {
	for left := time.Until(until); left > 0; left = time.Until(until) {
		next := time.Now().Add(min(left, p.keepAlive/4))
		// All send before any waits, so that a slow broker delays no other's heartbeats.
		for _, deadline := range []time.Time{{}, next} {
			for _, each := range publishers {
				if err := each.tend(ctx, deadline); err != nil {
					return err
				}
			}
		}
		if !wait.Sleep(ctx, time.Until(next)) {
			return ctx.Err()
		}
	}
	return nil
}

// sample keeps a fair choice of the durations that it is given.
type sample struct {
	mu   sync.Mutex
	seen int
	kept []time.Duration
}

func (s *sample) add(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen++
	if len(s.kept) < keptLatencies {
		s.kept = append(s.kept, d)
	} else if i := rand.IntN(s.seen); i < keptLatencies {
		s.kept[i] = d
	}
}

func (s *sample) percentile(percent int) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.Sort(s.kept)
	return s.kept[len(s.kept)*percent/100]
}
