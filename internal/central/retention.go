package central

import (
	"context"
	"errors"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/wait"
)

// allSlots is more backups than ever run at once.
const allSlots = 1 << 20

// Prune drops the entries and the evidence of the closed months that retention.months no longer keeps.
func (s *Central) Prune(ctx context.Context, now time.Time) error { return s.pruner.Prune(ctx, now) }

// dropPruned deletes the evidence first, since only the entries say which is theirs.
func (s *Central) dropPruned(ctx context.Context, pruned books.Pruned) error {
	// Waiting in line would put every new backup behind one whose reader has stalled.
	for !s.backupSlots.TryAcquire(allSlots) {
		if !wait.Sleep(ctx, 100*time.Millisecond) {
			return ctx.Err()
		}
	}
	defer s.backupSlots.Release(allSlots)
	deleted, err := s.dropEvidence(ctx, pruned.Filter())
	if err == nil && deleted {
		err = s.db.Reclaim(ctx)
	}
	if err != nil {
		return err
	}
	return s.dropEntries(ctx, pruned)
}

// dropEvidence deletes that of the entries in a filter, and reports whether there was any.
func (s *Central) dropEvidence(ctx context.Context, f books.Filter) (deleted bool, _ error) {
	for after := (*warehouse.Key)(nil); ; {
		entries, err := s.entries.List(ctx, f, after, packSize)
		if err != nil || len(entries) == 0 {
			return deleted, err
		}
		// Most entries have no evidence here, and deleting a key that is absent still writes one.
		view, batch := s.db.View(), s.db.Batch()
		for i := range entries {
			key := evidenceKey(entries[i].ID)
			if _, err := view.Get(key); !errors.Is(err, kv.ErrNotFound) {
				batch.Delete(key)
				deleted = true
			}
		}
		view.Close()
		if err := batch.Flush(); err != nil {
			return deleted, err
		}
		after = new(warehouse.KeyOf(&entries[len(entries)-1]))
	}
}
