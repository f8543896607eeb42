package ledger

import (
	"encoding/json"
	"errors"
	"iter"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
)

func (l *Ledger) writeRejections(batch *kv.Batch, t *token, rejections []*billing.Rejection) error {
	for _, r := range rejections {
		data, err := json.Marshal(r)
		if err != nil {
			return err
		}
		batch.Put(kv.Key(rejectPrefix, r.ID), data)
		t.LastReject = r.ID
		l.rejectBytes += int64(len(data))
	}
	return nil
}

func (l *Ledger) measureRejects() error {
	l.rejectBytes = 0
	for pair, err := range l.db.Scan(kv.Range{Prefix: rejectPrefix}) {
		if err != nil {
			return err
		}
		l.rejectBytes += int64(len(pair.Value))
	}
	return nil
}

// trimRejections drops the oldest rejections once they pass MaxRejectBytes. It frees a tenth more, so that it runs seldom.
func (l *Ledger) trimRejections() error {
	if l.rejectBytes <= l.options.MaxRejectBytes {
		return nil
	}
	batch := l.db.Batch()
	for pair, err := range l.db.Scan(kv.Range{Prefix: rejectPrefix}) {
		if err != nil {
			return err
		}
		if l.rejectBytes <= l.options.MaxRejectBytes/10*9 {
			break
		}
		batch.Delete(pair.Key)
		l.rejectBytes -= int64(len(pair.Value))
	}
	return batch.Flush()
}

func (l *Ledger) deleteRejections(ids []uint64) error {
	batch := l.db.Batch()
	for _, id := range ids {
		data, err := l.db.Get(kv.Key(rejectPrefix, id))
		if err != nil && !errors.Is(err, kv.ErrNotFound) {
			return err
		}
		batch.Delete(kv.Key(rejectPrefix, id))
		l.rejectBytes -= int64(len(data))
	}
	return batch.Flush()
}

// Rejections returns the kept rejections with an id past after, oldest first. Call it on the
// mailbox, so that uncommitted rejections are included. Any goroutine may then range over the result.
func (l *Ledger) Rejections(after uint64) iter.Seq2[*billing.Rejection, error] {
	recent, replayed := slices.Clone(l.pending.rejections), map[uint64]bool{}
	for _, id := range l.pending.replayed {
		replayed[id] = true
	}
	return func(yield func(*billing.Rejection, error) bool) {
		offer := func(r *billing.Rejection) bool {
			if r.ID <= after || replayed[r.ID] {
				return true
			}
			after = r.ID
			return yield(r, nil)
		}
		for pair, err := range l.db.Scan(kv.Range{Prefix: rejectPrefix, From: kv.Key(rejectPrefix, after+1)}) {
			r := &billing.Rejection{}
			if err == nil {
				err = json.Unmarshal(pair.Value, r)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if !offer(r) {
				return
			}
		}
		for _, r := range recent {
			if !offer(r) {
				return
			}
		}
	}
}
