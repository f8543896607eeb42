package gateway

import (
	"context"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/state"
)

// unbilledFresh is how long the uploader makes do with one answer, since it asks before each message.
const unbilledFresh = 250 * time.Millisecond

// unbilled is the last known time from which usage is taken in but not in the ledger, when that ended at last.
type unbilled struct {
	mu    sync.Mutex
	since time.Time
	last  uint64
	asked time.Time
}

// unbilledSince asks the meter, unless its last answer is younger than maxAge. With an error, it returns the last answer.
func (g *gateway) unbilledSince(ctx context.Context, maxAge time.Duration) (since time.Time, last uint64, err error) {
	u := &g.unbilled
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.asked) >= maxAge {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		err = g.peek(ctx, "", func(state.Context) {
			if since := books.Earlier(g.meter.UnbilledSince(g.now), g.ledger.UncommittedSince()); !since.Equal(u.since) {
				u.since, u.last = since, g.ledger.Extent().End
			}
		})
		u.asked = time.Now()
	}
	return u.since, u.last, err
}

func (o outbox) Unbilled(ctx context.Context) (time.Time, uint64) {
	since, last, _ := o.unbilledSince(ctx, unbilledFresh) // Without an answer, the mark stands still too.
	return since, last
}
