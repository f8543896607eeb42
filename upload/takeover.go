package upload

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/exchange"
)

// patience is how long a takeover retries one request.
const patience = 20 * time.Second

// Takeover is a new epoch of a gateway, and access to what central holds of the earlier ones.
type Takeover struct {
	// Progress starts the new epoch. See [Progress.From].
	Progress Progress
	// Snapshots are those at central, oldest first.
	Snapshots []exchange.Snapshot
	// Mark is how far the old gateway's windows reached central.
	Mark time.Time

	link *link
	logs []exchange.Span
}

// TakeOver fences the gateway that holds the id, and returns once central has stored all that it had sent.
// If needed is the id of a snapshot that central lacks, it fails and fences nothing.
func TakeOver(ctx context.Context, route Route, needed string) (*Takeover, error) {
	l, err := dial(route)
	if err != nil {
		return nil, err
	}
	t := &Takeover{link: l, Progress: NewProgress(0)}
	if err := t.take(ctx, needed); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close ends the connection.
func (t *Takeover) Close() { t.link.conn.Close() }

func (t *Takeover) take(ctx context.Context, needed string) error {
	// Asking first fails early, and with nothing changed, if central is away.
	holdings, _, err := t.fetch(ctx, exchange.Fetch{})
	if err != nil {
		return err
	}
	var ids []string
	for _, s := range holdings.Snapshots {
		ids = append(ids, s.ID)
	}
	if needed != "" && !slices.Contains(ids, needed) {
		return fmt.Errorf("central has no snapshot %q; it has %q, oldest first", needed, ids)
	}
	for t.Progress.Epoch == 0 {
		err := retry(ctx, func() error {
			return t.link.append(ctx, exchange.Message{Sender: exchange.Sender{Instance: t.Progress.Instance}, Takeover: true}, nil)
		})
		if err == nil {
			err = t.awaitEpoch(ctx)
		}
		if err != nil {
			return err
		}
	}
	holdings, _, err = t.fetch(ctx, exchange.Fetch{})
	t.Snapshots, t.Mark, t.logs = holdings.Snapshots, holdings.Mark, holdings.Logs
	return err
}

// awaitEpoch waits a while for central's answer. Asking again is safe: an instance gets one epoch.
func (t *Takeover) awaitEpoch(ctx context.Context) error {
	for timeout := time.After(maxDelay); ; {
		select {
		case m := <-t.link.conn.Receipts():
			r, _, err := exchange.Decode[exchange.Receipt](m.Data)
			if err != nil || r.Instance != t.Progress.Instance {
				continue
			}
			if r.Verdict != exchange.Accepted {
				return errors.New(r.Reason)
			}
			t.Progress.Epoch = r.Epoch
			return nil
		case <-timeout:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func retry(ctx context.Context, try func() error) error {
	delays := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 1.5, MaxInterval: 2 * time.Second}
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, try() }, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(patience))
	return err
}

func (t *Takeover) fetch(ctx context.Context, request exchange.Fetch) (holdings exchange.Holdings, body []byte, err error) {
	size := exchange.MaxMessage
	if request == (exchange.Fetch{}) {
		size = 0
	}
	err = retry(ctx, func() error {
		switch holdings, body, err = exchange.Call(ctx, t.link.conn, request, nil, size); {
		case errors.As(err, new(exchange.Refusal)):
			return backoff.Permanent(err)
		case holdings.Damaged:
			return backoff.Permanent(fmt.Errorf("%w at central: %s", checkpoint.ErrDamaged, holdings.Error))
		}
		return err
	})
	return holdings, body, err
}

// Image opens a snapshot. Its chunks are fetched as they are read, and fetched is called after each.
func (t *Takeover) Image(ctx context.Context, s exchange.Snapshot, fetched func()) (*checkpoint.Image, error) {
	_, manifest, err := t.fetch(ctx, exchange.Fetch{Manifest: s.ID})
	if err != nil {
		return nil, err
	}
	if exchange.SnapshotID(manifest) != s.ID {
		return nil, fmt.Errorf("%w: the manifest does not match its hash", checkpoint.ErrDamaged)
	}
	return checkpoint.NewImage(manifest, func(id checkpoint.ChunkID) ([]byte, error) {
		defer fetched()
		_, chunk, err := t.fetch(ctx, exchange.Fetch{Chunk: id})
		return chunk, err
	})
}

// EntriesAfter yields, in batches, what central stored that a snapshot does not hold, and says how
// many entries that is at most. The zero Snapshot holds nothing.
func (t *Takeover) EntriesAfter(ctx context.Context, s exchange.Snapshot) (batches iter.Seq2[[]billing.Entry, error], count uint64) {
	spans := slices.Clone(t.logs)
	for i := range spans {
		spans[i].After = s.Knows(spans[i])
		count += spans[i].Last - spans[i].After
	}
	return t.entries(ctx, spans), count
}

// EntriesBefore is like [Takeover.EntriesAfter], for the last entries that the snapshot holds, up to limit.
func (t *Takeover) EntriesBefore(ctx context.Context, s exchange.Snapshot, limit uint64) (batches iter.Seq2[[]billing.Entry, error], count uint64) {
	spans := slices.Clone(t.logs)
	for i, log := range slices.Backward(spans) {
		last := s.Knows(log)
		taken := min(last-log.After, min(limit, s.End)-count)
		spans[i].After, spans[i].Last, count = last-taken, last, count+taken
	}
	return t.entries(ctx, spans), count
}

func (t *Takeover) entries(ctx context.Context, spans []exchange.Span) iter.Seq2[[]billing.Entry, error] {
	return func(yield func([]billing.Entry, error) bool) {
		for _, span := range spans {
			for span.After < span.Last {
				_, body, err := t.fetch(ctx, exchange.Fetch{Entries: &span})
				var entries []billing.Entry
				if err == nil {
					entries, err = exchange.Unpack(body)
				}
				if err == nil && len(entries) == 0 {
					break // An import left the rest out.
				}
				if !yield(entries, err) || err != nil {
					return
				}
				span.After = entries[len(entries)-1].ID.Seq
			}
		}
	}
}
