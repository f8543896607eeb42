package kv

import (
	"cmp"
	"fmt"
)

const (
	// maxTransaction is Badger's limit, 15% of the memtable, less room for the markers.
	maxTransaction = memTableSize*15/100 - 1024
	// maxWriteSize is where a [Batch] starts a new transaction. A value of this size is cut into parts.
	maxWriteSize = 288 << 10
	// pairOverhead is more than Badger counts for a pair, so that its limit on their number holds too.
	pairOverhead = 128
)

// Pair is a key and its value. Written with a nil value, it deletes the key.
type Pair struct{ Key, Value []byte }

// Write stores the pairs atomically and returns once they are synced.
// Together they must fit in 288 KiB, not counting values larger than that, which may take up to 15 MiB.
// A write that does not fit is refused, and the store goes on.
// On a full disk, a write waits if a disk.Guard protects the store, and fails otherwise.
func (db *DB) Write(pairs ...Pair) error {
	if err := checkSize(pairs); err != nil {
		return err
	}
	return db.write(func() error { return db.engine.Write(pairs) })
}

// write makes one change at a time, and none after one has failed.
func (db *DB) write(change func() error) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	if db.broken != nil {
		return db.broken
	}
	if err := change(); err != nil {
		// After a failed sync the kernel may drop the pages and report success next time.
		db.broken = fmt.Errorf("%w: %w", ErrBroken, err)
	}
	return db.broken
}

// checkSize refuses what Badger would, since a refusal from there counts as a failed disk.
func checkSize(pairs []Pair) error {
	size := 0
	for _, pair := range pairs {
		if len(pair.Key) > MaxKey || len(pair.Value) > MaxValue {
			return fmt.Errorf("write: a key of %d bytes with a value of %d is too large", len(pair.Key), len(pair.Value))
		}
		size += len(pair.Key) + pairOverhead
		if !isLarge(pair.Value) {
			size += len(pair.Value)
		}
	}
	if size > maxTransaction {
		return fmt.Errorf("write: a transaction of %d bytes is too large", size)
	}
	return nil
}

// Err returns the failure that has ended all writing, if there was one.
func (db *DB) Err() error {
	db.writing.Lock()
	defer db.writing.Unlock()
	return db.broken
}

// Batch writes any number of pairs in order, in as many transactions as they need.
// After a failure it does nothing, and Flush reports the cause.
type Batch struct {
	db    *DB
	pairs []Pair
	size  int
	err   error
}

// Batch starts an empty batch.
func (db *DB) Batch() *Batch { return &Batch{db: db} }

// Put adds a pair. Neither slice may change before Flush.
func (b *Batch) Put(key, value []byte) { b.PutTogether(Pair{key, value}) }

// PutTogether adds pairs that must share a transaction, and so must fit in one [DB.Write].
func (b *Batch) PutTogether(pairs ...Pair) {
	size := 0
	for _, pair := range pairs {
		size += len(pair.Key) + len(pair.Value) + pairOverhead
	}
	if b.size+size > maxWriteSize {
		b.err = b.Flush()
	}
	b.pairs = append(b.pairs, pairs...)
	b.size += size
}

// Delete adds the removal of a key.
func (b *Batch) Delete(key []byte) { b.Put(key, nil) }

// DeleteRange adds the removal of each key that is stored in a range, except those to keep.
func (b *Batch) DeleteRange(r Range, keep map[string]bool) {
	r.KeysOnly = true
	for pair, err := range b.db.Scan(r) {
		if b.err = cmp.Or(b.err, err); b.err == nil && !keep[string(pair.Key)] {
			b.Delete(pair.Key)
		}
	}
}

// Flush writes what is left.
func (b *Batch) Flush() error {
	if b.err == nil && len(b.pairs) > 0 {
		b.err = b.db.Write(b.pairs...)
	}
	clear(b.pairs)
	b.pairs, b.size = b.pairs[:0], 0
	return b.err
}
