package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"slices"
	"strings"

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

// unpackRejection returns nil if the rejection's JSON lacks some text, since decoding takes far longer than searching.
func unpackRejection(stored, sought []byte) (r *billing.Rejection, err error) {
	if _, frame := measureRejection(stored); frame != nil {
		stored, err = wire.Expand(frame)
	}
	if err != nil || !bytes.Contains(stored, sought) {
		return nil, err
	}
	r = &billing.Rejection{}
	return r, json.Unmarshal(stored, r)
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
	return l.RejectionsOf("", after)
}

// RejectionsOf is [Ledger.Rejections] for one device, if it is given.
func (l *Ledger) RejectionsOf(device string, after uint64) iter.Seq2[*billing.Rejection, error] {
	recent, replayed := slices.Clone(l.pending.rejections), map[uint64]bool{}
	for _, id := range l.pending.replayed {
		if id > after { // A replay asks once for each page, and must not index all earlier pages again.
			replayed[id] = true
		}
	}
	quoted, _ := json.Marshal(device) // Any string has an encoding.
	sought := quoted[1 : len(quoted)-1]
	return func(yield func(*billing.Rejection, error) bool) {
		offer := func(r *billing.Rejection) bool {
			if r == nil || r.ID <= after || replayed[r.ID] || !isFrom(r, device) {
				return true
			}
			after = r.ID
			return yield(r, nil)
		}
		for pair, err := range l.db.Scan(kv.Range{Prefix: rejectPrefix, From: kv.Key(rejectPrefix, after+1)}) {
			var r *billing.Rejection
			if err == nil {
				r, err = unpackRejection(pair.Value, sought)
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

// isFrom also looks in the topic, where the payload gave no id.
func isFrom(r *billing.Rejection, device string) bool {
	return device == "" || r.Device == device || r.Device == "" && slices.Contains(strings.Split(r.Topic, "/"), device)
}

// LastRejection returns the id of the newest rejection on disk, or 0 if there is none.
func (l *Ledger) LastRejection() (uint64, error) {
	for pair, err := range l.db.Scan(kv.Range{Prefix: rejectPrefix, From: kv.Key(rejectPrefix, math.MaxUint64), Reverse: true, KeysOnly: true}) {
		if err != nil {
			return 0, err
		}
		return kv.Number(pair.Key), nil
	}
	return 0, nil
}
