package kv

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/dgraph-io/badger/v4"

	"github.com/meterd/meterd/internal/wait"
)

// flushKey is written only to be dropped, since DropPrefix is the one call that has Badger write its memtable out.
const flushKey = "\xfff"

// Reclaim gives back the disk of all that was deleted, which compactions do only once much more has been written.
// It first waits for the views that are open. Reads and writes go on meanwhile, but it may rewrite the whole store.
func (db *DB) Reclaim(ctx context.Context) error {
	e, ok := db.engine.(*badgerEngine)
	if !ok {
		return nil
	}
	// A compaction keeps what an open view can see, and Badger never looks at its last level again.
	if err := e.views.awaitClosed(ctx); err != nil {
		return err
	}
	// Badger cannot be interrupted. If ctx ends first, it is Close that waits.
	done := make(chan error, 1)
	go func() { done <- db.flatten(e) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (db *DB) flatten(e *badgerEngine) error {
	e.compactors.mu.Lock()
	defer e.compactors.mu.Unlock()
	e.compactors.run() // Badger leaves them running afterwards.
	if err := db.write(e.flush); err != nil {
		return err
	}
	if err := e.db.Flatten(1); err != nil {
		return fmt.Errorf("compact: %w", err)
	}
	return nil
}

// flush needs the lock of the writers, whose writes DropPrefix would fail.
func (e *badgerEngine) flush() error {
	if err := e.commit([]*badger.Entry{seal(Pair{[]byte(flushKey), []byte{}})}); err != nil {
		return err
	}
	defer e.brake.logReserved.Store(false)
	return e.db.DropPrefix([]byte(flushKey))
}

// openViews holds the transactions of the views that are not closed yet.
type openViews struct {
	mu   sync.Mutex
	txns map[*badger.Txn]bool
}

func (v *openViews) open(db *badger.DB) badgerView {
	txn := db.NewTransaction(false)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.txns[txn] = true
	return badgerView{txn, v}
}

func (v *openViews) close(txn *badger.Txn) {
	txn.Discard()
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.txns, txn)
}

func (v *openViews) now() map[*badger.Txn]bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return maps.Clone(v.txns)
}

// awaitClosed waits for the views that are open now, and for no later ones.
func (v *openViews) awaitClosed(ctx context.Context) error {
	for txn := range v.now() {
		for v.now()[txn] {
			if !wait.Sleep(ctx, 10*time.Millisecond) {
				return ctx.Err()
			}
		}
	}
	return nil
}
