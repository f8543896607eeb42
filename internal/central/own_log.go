package central

import (
	"context"
	"errors"
	"math"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Central's adjustments are the log of the member [books.CentralID], so that frontiers, watches and
// backups take them in like any gateway's. No gateway would resend them after a crash, so each batch
// is first written under intentKey. An id therefore never stands for two different entries.
const intentKey = "own/intent"

// centralFleet is central as package settling needs it.
type centralFleet struct{ *Central }

func (f centralFleet) OpenLog(ctx context.Context) error {
	// Settling must not take another database's entries for central's.
	if !f.storeChecked.Load() {
		if err := f.CheckStore(ctx); err != nil {
			return err
		}
	}
	if f.Member(books.CentralID) == nil {
		return f.beginOwnEpoch(ctx)
	}
	return f.finishIntent(ctx)
}

func (f centralFleet) Append(ctx context.Context, entries []billing.Entry) error {
	for len(entries) > 0 {
		batch := entrypack.Fitting(entries)
		entries = entries[len(batch):]
		own := f.Member(books.CentralID)
		log := own.Logs[len(own.Logs)-1]
		for i := range batch {
			batch[i].ID = billing.EntryID{Gateway: own.ID, Epoch: log.Epoch, Seq: log.Stored.Seq + uint64(i) + 1}
		}
		if err := f.db.Write(kv.Pair{Key: []byte(intentKey), Value: entrypack.Encode(batch)}); err != nil {
			return err
		}
		if err := f.finishIntent(ctx); err != nil {
			return err
		}
	}
	return nil
}

// finishIntent stores the batch under intentKey, if there is one, and then forgets it.
func (s *Central) finishIntent(ctx context.Context) error {
	packed, err := s.db.Get([]byte(intentKey))
	if errors.Is(err, kv.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	entries, err := entrypack.Decode(packed)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	_, err = s.inRound(ctx, func(r *round) error {
		own, last := r.edit(books.CentralID), entries[len(entries)-1].ID
		if log := own.Log(exchange.Sender{Epoch: last.Epoch}); log.Stored.Seq < last.Seq {
			log.Stored.Seq = last.Seq
			r.store(own, entries, packed)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.db.Write(kv.Pair{Key: []byte(intentKey)})
}

// beginOwnEpoch adopts those of central's entries that only the entry store remembers, and numbers the next ones apart from them.
func (s *Central) beginOwnEpoch(ctx context.Context) error {
	_, err := s.inRound(ctx, func(r *round) error {
		own := r.edit(books.CentralID)
		if err := r.closeEpochs(ctx, own, math.MaxUint64); err != nil {
			return err
		}
		own.Log(exchange.Sender{Epoch: own.Epoch() + 1}).Begun = true
		return nil
	})
	return err
}
