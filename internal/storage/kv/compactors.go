package kv

import (
	"slices"
	"sync"
	"time"
	_ "unsafe" // For go:linkname.

	"github.com/dgraph-io/badger/v4"
)

// restAfter is longer than the second that Badger's compactors may take to start.
const restAfter = 2 * time.Second

// Badger pauses its compactors for Flatten and DropPrefix, but does not export the two calls.
// If a later version drops them, the program fails to link.

//go:linkname stopCompactions github.com/dgraph-io/badger/v4.(*DB).stopCompactions
func stopCompactions(*badger.DB)

//go:linkname startCompactions github.com/dgraph-io/badger/v4.(*DB).startCompactions
func startCompactions(*badger.DB)

// compactors stops Badger's compactors while they have no work. Each polls every 50 ms,
// which would be most of a small gateway's CPU time. Only a new table gives them work again.
type compactors struct {
	// mu is also held around Badger's Flatten, DropPrefix and Close, which stop the compactors themselves.
	mu      sync.Mutex
	db      *badger.DB
	resting bool
	review  *time.Timer
}

// manage takes over the compactors of a store that was just opened.
func (c *compactors) manage(db *badger.DB) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.db, c.resting, c.review = db, false, time.AfterFunc(restAfter, c.restIfDone)
}

// wake is for when a memtable is about to become a table.
func (c *compactors) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.run()
}

// run has the compactors run for restAfter at least. The caller holds mu.
func (c *compactors) run() {
	if c.db.IsClosed() {
		return
	}
	if c.resting {
		startCompactions(c.db)
	}
	c.resting = false
	c.review.Reset(restAfter)
}

func (c *compactors) restIfDone() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.db.IsClosed() {
		return
	}
	if !c.haveWork() {
		stopCompactions(c.db)
		c.resting = true
	}
	// Stopping waits for a compaction in progress, which may overfill the next level.
	if c.haveWork() {
		c.run()
	}
}

func (c *compactors) haveWork() bool {
	return slices.ContainsFunc(c.db.Levels(), func(level badger.LevelInfo) bool { return level.Score >= 1 })
}
