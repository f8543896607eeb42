package central

import (
	"context"
	"errors"
	"math"
	"time"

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

// hearingTime is how long a restored central waits for its gateways to say which catalogs they have.
const hearingTime = 30 * time.Second

// centralFleet is central as package settling needs it.
type centralFleet struct{ centralBooks }

func (f centralFleet) Changed() <-chan struct{} {
	_, changed := f.s.all()
	return changed
}

func (f centralFleet) Bases() books.Frontier {
	members, _ := f.s.all()
	bases := books.Frontier{}
	for _, m := range members {
		for _, log := range m.Logs {
			bases[books.Log(m.ID, log.Epoch)] = log.Base
		}
	}
	return bases
}

func (f centralFleet) CatalogHashes() map[string]string {
	members, _ := f.s.all()
	hashes := map[string]string{}
	for _, m := range members {
		if m.awaited() && m.CatalogHash != "" {
			hashes[m.ID] = m.CatalogHash
		}
	}
	return hashes
}

func (f centralFleet) Unheard() (gateways []string) {
	if time.Since(f.s.opened) > hearingTime {
		return nil
	}
	members, _ := f.s.all()
	for _, m := range members {
		if m.awaited() && m.Unheard {
			gateways = append(gateways, m.ID)
		}
	}
	return gateways
}

func (f centralFleet) OpenLog(ctx context.Context) error {
	// Settling must not take another database's entries for central's.
	if !f.s.storeChecked.Load() {
		if err := f.s.CheckStore(ctx); err != nil {
			return err
		}
	}
	if f.s.member(books.CentralID) == nil {
		return f.s.beginOwnEpoch(ctx)
	}
	return f.s.finishIntent(ctx)
}

func (f centralFleet) Append(ctx context.Context, entries []billing.Entry) error {
	for len(entries) > 0 {
		batch := entrypack.Fitting(entries)
		entries = entries[len(batch):]
		own := f.s.member(books.CentralID)
		log := own.Logs[len(own.Logs)-1]
		for i := range batch {
			batch[i].ID = billing.EntryID{Gateway: own.ID, Epoch: log.Epoch, Seq: log.Stored.Seq + uint64(i) + 1}
		}
		if err := f.s.db.Write(kv.Pair{Key: []byte(intentKey), Value: entrypack.Encode(batch)}); err != nil {
			return err
		}
		if err := f.s.finishIntent(ctx); err != nil {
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
		if log := own.log(exchange.Sender{Epoch: last.Epoch}); log.Stored.Seq < last.Seq {
			log.Stored.Seq = last.Seq
			own.Entries += uint64(len(entries))
			r.pending = entries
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
		own.log(exchange.Sender{Epoch: own.epoch() + 1}).Begun = true
		return nil
	})
	return err
}
