package kv

import (
	"encoding/binary"
	"fmt"

	"github.com/dgraph-io/badger/v4"
)

// Pair is a key and its value. Written with a nil value, it deletes the key.
type Pair struct{ Key, Value []byte }

// Write stores the pairs atomically and returns once they are synced.
// Together they must fit in 512 KiB, except that one value may take up to 15 MiB.
func (db *DB) Write(pairs ...Pair) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	if db.broken != nil {
		return db.broken
	}
	next := db.mark.writes + 1
	txn := db.badger.NewTransaction(true)
	defer txn.Discard()
	markers := []Pair{{Key: Key(markerPrefix, next-1)}, {Key(markerPrefix, next), []byte{}}}
	for _, group := range [][]Pair{pairs, markers} {
		for _, pair := range group {
			if err := stage(txn, pair); err != nil {
				return fmt.Errorf("write: %w", err)
			}
		}
	}
	if err := db.commit(txn, next); err != nil {
		// After a failed sync the kernel may drop the pages and report success next time.
		db.broken = fmt.Errorf("write: %w", err)
	}
	return db.broken
}

func stage(txn *badger.Txn, pair Pair) error {
	if pair.Value == nil {
		return txn.Delete(pair.Key)
	}
	sealed := append(make([]byte, 0, len(pair.Value)+4), pair.Value...)
	return txn.Set(pair.Key, binary.BigEndian.AppendUint32(sealed, checksum(pair.Key, pair.Value)))
}

func (db *DB) commit(txn *badger.Txn, number uint64) error {
	if err := txn.Commit(); err != nil {
		return err
	}
	if !db.scratch {
		// Badger does not sync the directory when it starts a new log.
		if err := db.dir.Sync(); err != nil {
			return err
		}
	}
	return db.mark.advance(number)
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
