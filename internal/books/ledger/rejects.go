package ledger

import (
	"encoding/json"
	"errors"
	"iter"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// A rejection is stored as JSON. Past compressAbove bytes it is compressed, behind a zero and its full size:
// compactions rewrite all that is kept, so a flood of large payloads would otherwise cost three times its size in memory.
const compressAbove = 1 << 10

func packRejection(data []byte) []byte {
	if len(data) <= compressAbove {
		return data
	}
	return append(wire.Uints(nil, 0, uint64(len(data))), wire.Compress(data)...)
}

// measureRejection returns the size of a stored rejection's JSON and, if that is compressed, the frame.
func measureRejection(stored []byte) (size int64, frame []byte) {
	r := wire.Read(stored)
	if r.Uint() != 0 {
		return int64(len(stored)), nil
	}
	return int64(r.Uint()), r.Rest()
}

func fullSize(stored []byte) int64 {
	size, _ := measureRejection(stored)
	return size
}

func unpackRejection(stored []byte, into *billing.Rejection) (err error) {
	if _, frame := measureRejection(stored); frame != nil {
		if stored, err = wire.Expand(frame); err != nil {
			return err
		}
	}
	return json.Unmarshal(stored, into)
}

func (l *Ledger) writeRejections(batch *kv.Batch, t *token, rejections []*billing.Rejection) error {
	for _, r := range rejections {
		data, err := json.Marshal(r)
		if err != nil {
			return err
		}
		batch.Put(kv.Key(rejectPrefix, r.ID), packRejection(data))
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
		l.rejectBytes += fullSize(pair.Value)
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
		l.rejectBytes -= fullSize(pair.Value)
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
		l.rejectBytes -= fullSize(data)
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
				err = unpackRejection(pair.Value, r)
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
