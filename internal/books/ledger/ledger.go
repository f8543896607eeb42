// Package ledger is a gateway's output on disk: entries, their evidence, and rejected input.
//
// It is the meter's sink. Output is written at a checkpoint's barrier, and shows once a checkpoint
// holds its token; whatever lies past the last token is discarded at the next start. It is also the
// meter's History. The sink's and History's methods run on the mailbox; the rest are safe anywhere.
//
// Entries have positions from 1. Those of one commit and one window label form a group, sorted by
// device and cut into blocks, so that finding a device's window reads one block.
package ledger

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
)

const format = 1

// UID is the ledger's sink UID in checkpoints.
const UID = "ledger"

// The keys. Groups and blocks are filed under their last position, so that a seek finds the one that holds a position.
// Blocks are most of the bytes, and sort first: Badger then appends them, where it would rewrite
// at each compaction all that lies between two kinds of new key.
const (
	groupPrefix       = "g" // last position
	windowPrefix      = "w" // window start, the group's last position
	blockPrefix       = "b" // last position, part
	fingerprintPrefix = "f" // fingerprint
	rejectPrefix      = "r" // id
)

// part is one of a block's two records.
type part uint64

const (
	entriesPart part = iota
	evidencePart
)

func (p part) key(last uint64) []byte { return kv.Key(blockPrefix, last, uint64(p)) }

var retainedKey = []byte("pruned")

// cachedBlocks of each kind serve the retries and late heartbeats that come in bursts.
const cachedBlocks = 64

// Options describe a ledger.
type Options struct {
	// MaxRejectBytes bounds the kept rejections. The oldest go first.
	MaxRejectBytes int64
	// Scratch skips syncing, for a ledger that no one needs after a crash.
	Scratch bool
	// Spool, if set, is an empty file to keep the blocks in. Such a ledger cannot be pruned, saved or opened again.
	Spool *os.File
	// Observe, if set, sees each output as the meter emits it.
	Observe func(billing.Output)
}

// token is where the ledger stood at a barrier.
type token struct {
	// End is the last entry's position.
	End uint64 `json:"end"`
	// Bytes counts what entries and evidence have ever taken.
	Bytes int64 `json:"bytes"`
	// Running is how long the gateway has ever run, which is the clock of retention.
	Running    time.Duration `json:"running_ns"`
	LastReject uint64        `json:"last_reject"`
	// Replayed lists the rejections to delete at the commit.
	Replayed []uint64 `json:"replayed,omitempty"`
}

// retained is where pruning stands.
type retained struct {
	// Entries and Evidence are the last positions whose entries are gone, and whose ordinary evidence is.
	Entries  uint64 `json:"entries"`
	Evidence uint64 `json:"evidence"`
	// Horizon is the time on the gateway's clock up to which evidence may be gone, or 0.
	Horizon int64 `json:"horizon_ms"`
	Freed   int64 `json:"freed"`
}

// Ledger is an open ledger.
type Ledger struct {
	db      *kv.DB
	spool   *spool
	options Options
	opened  time.Time
	issuer  billing.EntryID

	entryCache    *lru.Cache[uint64, []billing.Entry]
	evidenceCache *lru.Cache[uint64, []billing.Evidence]
	groupCache    *lru.Cache[uint64, *group]

	pending pending
	// prepared belongs to the running prepare, or to the mailbox between them.
	prepared    token
	rejectBytes int64
	broken      error

	mu        sync.Mutex
	committed token
	ranBefore time.Duration
	retained  retained
	grown     chan struct{}

	// pruning keeps a savepoint from seeing half a prune.
	pruning sync.Mutex
}

// Open opens or creates the ledger in dir. It shows nothing until it is restored.
func Open(dir string, options Options) (*Ledger, error) {
	db, err := kv.Open(dir, kv.Options{Format: format, Scratch: options.Scratch})
	if err != nil {
		return nil, err
	}
	l := &Ledger{db: db, options: options, opened: time.Now(), grown: make(chan struct{})}
	if options.Spool != nil {
		l.spool = &spool{file: options.Spool}
	}
	// New fails only on a size below 1.
	l.entryCache, _ = lru.New[uint64, []billing.Entry](cachedBlocks)
	l.evidenceCache, _ = lru.New[uint64, []billing.Evidence](cachedBlocks)
	l.groupCache, _ = lru.New[uint64, *group](cachedBlocks)
	if l.retained, err = kv.GetJSON[retained](db, retainedKey); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", dir, err), db.Close())
	}
	return l, nil
}

// Notes returns the store, for the few records that belong with a ledger. Their keys must not
// start with the letters that the ledger's own do.
func (l *Ledger) Notes() *kv.DB { return l.db }

// Issue sets the gateway and epoch in the ids of new entries. Call it before the first Write.
func (l *Ledger) Issue(gateway string, epoch uint64) {
	l.issuer = billing.EntryID{Gateway: gateway, Epoch: epoch}
}

// Close closes the ledger.
func (l *Ledger) Close() error { return l.db.Close() }

// Extent is the committed part of a ledger.
type Extent struct {
	// Pruned and End are the positions of the last entry that is gone, and of the last one.
	Pruned, End uint64
	// Bytes is what the entries and evidence take, before Badger's overhead.
	Bytes int64
	// Grown is closed when End next moves.
	Grown <-chan struct{}
}

// Extent reports what is committed now.
func (l *Ledger) Extent() Extent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Extent{l.retained.Entries, l.committed.End, l.committed.Bytes - l.retained.Freed, l.grown}
}

func (l *Ledger) running() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ranBefore + time.Since(l.opened)
}
