package kv

import "fmt"

const (
	// maxWriteSize stays under Badger's limit on a transaction, 15% of the memtable.
	maxWriteSize = 288 << 10
	// pairOverhead is more than Badger counts for a pair, so that its limit on their number holds too.
	pairOverhead = 128
)

// Pair is a key and its value. Written with a nil value, it deletes the key.
type Pair struct{ Key, Value []byte }

// Write stores the pairs atomically and returns once they are synced.
// Together they must fit in 288 KiB, except that one value may take up to 15 MiB.
func (db *DB) Write(pairs ...Pair) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	if db.broken != nil {
		return db.broken
	}
	for _, pair := range pairs {
		if len(pair.Key) > MaxKey || len(pair.Value) > MaxValue {
			return fmt.Errorf("write: a key of %d bytes with a value of %d is too large", len(pair.Key), len(pair.Value))
		}
	}
	if err := db.engine.Write(pairs); err != nil {
		// After a failed sync the kernel may drop the pages and report success next time.
		db.broken = fmt.Errorf("%w: %w", ErrBroken, err)
	}
	return db.broken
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
func (b *Batch) Put(key, value []byte) {
	size := len(key) + len(value) + pairOverhead
	if b.size+size > maxWriteSize {
		b.err = b.Flush()
	}
	b.pairs = append(b.pairs, Pair{key, value})
	b.size += size
}

// Delete adds the removal of a key.
func (b *Batch) Delete(key []byte) { b.Put(key, nil) }

// Flush writes what is left.
func (b *Batch) Flush() error {
	if b.err == nil && len(b.pairs) > 0 {
		b.err = b.db.Write(b.pairs...)
	}
	clear(b.pairs)
	b.pairs, b.size = b.pairs[:0], 0
	return b.err
}
