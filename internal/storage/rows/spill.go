package rows

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/meterd/meterd/internal/storage/kv"
)

// spill is the backend that keeps recently used rows resident and the rest in a scratch Badger store.
// A deleted row stays there as an empty value until a completed snapshot has carried the deletion.
type spill struct {
	store    *Store
	db       *kv.DB
	dir      string
	capacity int
	hand     int
	now      int64 // of the last snapshot: expiry by then is safe at any later eviction

	completed kv.Version // the view of the last completed snapshot
	cut       kv.View
	deletions [][]byte // in the snapshot in progress
}

// DefaultCapacity is what a capacity of 0 stands for.
const DefaultCapacity = 20_000

// SpillFolder is what a spilling store makes in its directory.
const SpillFolder = "spilled-state"

// NewSpilling returns a store that keeps about capacity rows in memory and the rest in dir.
// Checkpoints do not depend on dir, which is emptied now and at Close.
func NewSpilling(dir string, capacity int) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	dir += "/" + SpillFolder
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	db, err := kv.Open(dir, kv.Options{Scratch: true})
	if err != nil {
		return nil, err
	}
	s := &Store{}
	s.backend = &spill{store: s, db: db, dir: dir, capacity: max(cmp.Or(capacity, DefaultCapacity), 1), now: BeginningOfTime}
	return s, nil
}

func (b *spill) close() error {
	if b.cut != nil {
		b.cut.Close()
	}
	return errors.Join(b.db.Close(), os.RemoveAll(b.dir))
}

func (b *spill) load(t *Table, key string) ([]byte, error) {
	stored := []byte(t.uid + keyedMark + key)
	// Refusing here keeps the record out of the journal, where it would fail every replay.
	if err := checkSize(Record{Key: stored}); err != nil {
		return nil, err
	}
	data, err := b.db.Get(stored)
	if errors.Is(err, kv.ErrNotFound) {
		return nil, nil
	}
	return data, err
}

func checkSize(r Record) error {
	if len(r.Key) <= kv.MaxKey && len(r.Value) <= kv.MaxValue {
		return nil
	}
	uid, key, _ := SplitKey(string(r.Key))
	const remedy = "the memory backend holds more, and reads the same checkpoints"
	if len(r.Key) > kv.MaxKey {
		return fmt.Errorf("key %.40q of operator %s takes %d bytes, and the Badger backend holds %d; %s", key, uid, len(r.Key), kv.MaxKey, remedy)
	}
	return fmt.Errorf("the state of key %.40q of operator %s takes %d bytes, and the Badger backend holds %d; %s", key, uid, len(r.Value), kv.MaxValue, remedy)
}

// flush writes the changed rows out.
func (b *spill) flush() error {
	records, _, err := b.store.encodeDirty(b.now)
	if err != nil {
		return err
	}
	batch := b.db.Batch()
	for _, record := range records {
		if err := checkSize(record); err != nil {
			return err
		}
		batch.Put(record.Key, record.Value)
	}
	if err := batch.Flush(); err != nil {
		return err // The rows stay dirty, so that no later snapshot leaves them out.
	}
	b.store.takeDirty()
	return nil
}

// settle evicts half of a full table, sparing once each row that was used since the last pass.
func (b *spill) settle(t *Table, _ *Row) error {
	if len(t.resident) <= b.capacity {
		return nil
	}
	if err := b.flush(); err != nil {
		return err
	}
	for len(t.resident) > b.capacity/2 {
		b.hand = (b.hand + 1) % len(t.resident)
		if row := t.resident[b.hand]; row.used {
			row.used = false
		} else {
			t.release(row)
		}
	}
	return nil
}

func (b *spill) restored() error {
	if err := b.flush(); err != nil || b.store.rewrite {
		return err
	}
	view := b.db.View()
	defer view.Close()
	b.completed = view.Version()
	return nil
}

func (b *spill) sweep(t *Table, count int, now int64) error {
	prefix := t.uid + keyedMark
	from := t.sweptKey
	t.sweptKey = nil
	for pair, err := range b.db.Scan(kv.Range{Prefix: prefix, From: from, KeysOnly: true}) {
		if err != nil {
			return err
		}
		count--
		if count < 0 {
			t.sweptKey = pair.Key
			break
		}
		row, err := t.fetch(string(pair.Key[len(prefix):]))
		if err != nil {
			return err
		}
		if row != nil {
			row.expire(now)
		}
	}
	return b.settle(t, nil)
}

func (b *spill) snapshot(now int64) (*Snapshot, error) {
	b.now = now
	if err := b.flush(); err != nil {
		return nil, err
	}
	view, since := b.db.View(), b.completed
	b.cut, b.deletions = view, nil
	return &Snapshot{
		Full: since == 0,
		Records: func(yield func(Record, error) bool) {
			for pair, err := range view.Scan(kv.Range{Since: since}) {
				if err == nil && len(pair.Value) == 0 {
					b.deletions = append(b.deletions, pair.Key)
				}
				if !yield(Record(pair), err) {
					return
				}
			}
		},
	}, nil
}

func (b *spill) finish(completed bool) error {
	version := b.cut.Version()
	b.cut.Close()
	b.cut = nil
	if !completed {
		return nil
	}
	b.completed = version
	batch := b.db.Batch()
	for _, key := range b.deletions {
		if value, err := b.db.Get(key); err == nil && len(value) == 0 {
			batch.Delete(key)
		}
	}
	return batch.Flush()
}
