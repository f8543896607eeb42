// Package ledger is a gateway's output on disk: entries, their evidence, and rejected input.
//
// The ledger is the meter's sink. Output is written at a checkpoint's barrier, and shows once a checkpoint
// holds its token; whatever lies past the last token is discarded at the next start. The ledger is also the
// meter's History. The sink's and History's methods run on the mailbox; the rest are safe anywhere.
//
// Entries have positions from 1. Those of one commit and one window label form a group, sorted by
// device and cut into blocks, so that finding a device's window seldom reads more than one block.
package ledger

import (
	"errors"
	"fmt"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
)

// format 2 added fields to evidence, compressed rejections, and catalogs and alerts. In format 3 entries may withdraw bytes.
const format = 3

// UID is the ledger's sink UID in checkpoints.
const UID = "ledger"

// The keys. Groups and blocks are filed under their last position, so that a seek finds the one that holds a position.
// Blocks are most of the bytes, so their prefix sorts first. Each compaction rewrites the keys that lie between
// two kinds of new key, and old blocks must not be among those. records.go has the remaining keys.
const (
	groupPrefix       = "g" // last position
	windowPrefix      = "w" // window start, the group's last position
	blockPrefix       = "b" // last position, part
	fingerprintPrefix = "f" // fingerprint
	bulkyPrefix       = "e" // last position
	rejectPrefix      = "r" // id

	stretchPrefix = "sum/s" // the stretch's start
	piecePrefix   = "sum/p" // the run's number, the piece's last device
)

// part is one of a block's two records.
type part uint64

const (
	entriesPart part = iota
	evidencePart
)

func (p part) key(last uint64) []byte { return kv.Key(blockPrefix, last, uint64(p)) }

var retainedKey = []byte("pruned")

// cachedBlocks is the size of each cache. Retries and late heartbeats come in bursts, and read the same blocks.
const cachedBlocks = 64

// Options describe a ledger.
type Options struct {
	// MaxRejectBytes bounds the kept rejections. The oldest go first.
	MaxRejectBytes int64
	// PackAfter, if set, compresses entries each time that so many more wait for a checkpoint, which takes
	// them to a sixth of their memory. A group's blocks may then overlap in their devices.
	PackAfter int
	// Observe, if set, sees each output as the meter emits it.
	Observe func(billing.Output)
	// Checking is that of [kv.Options].
	Checking func(table, tables int)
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
	// Pruning is what the meter no longer saw, and so what may be deleted.
	Pruning marks `json:"pruning,omitzero"`
}

// retained is how far the deletions have got.
type retained struct {
	// Entries is the last position whose entry is gone. Evidence is the last whose evidence is gone, unless it is notable.
	Entries  uint64 `json:"entries"`
	Evidence uint64 `json:"evidence"`
	// Horizon is the time on the gateway's clock up to which evidence may be gone, or 0.
	Horizon int64 `json:"horizon_ms"`
	Freed   int64 `json:"freed"`
	// SumBytes is what the sums of pruned entries take.
	SumBytes int64 `json:"sum_bytes,omitempty"`
	// Unsummed is nil only in the record of a release that kept no sums.
	Unsummed *unsummed `json:"unsummed"`
}

// Ledger is an open ledger.
type Ledger struct {
	db      *kv.DB
	options Options
	opened  time.Time
	issuer  billing.EntryID

	entryCache    *lru.Cache[uint64, []billing.Entry]
	evidenceCache *lru.Cache[uint64, []billing.Evidence]
	groupCache    *lru.Cache[uint64, *group]

	pending pending
	// numbered is the last position that an entry has been given. It belongs to the mailbox.
	numbered uint64
	// hidden is what History leaves out, deleted or not. It belongs to the mailbox.
	hidden marks
	// prepared is the last barrier's token. While prepare runs, only prepare may use it; otherwise the mailbox may.
	prepared    token
	rejectBytes int64
	broken      error

	mu        sync.Mutex
	committed token
	ranBefore time.Duration
	retained  retained
	grown     chan struct{}

	// pruning is held while a group is deleted. A savepoint must not see half of that, and a new fingerprint must not go with it.
	pruning sync.Mutex
}

// Open opens or creates the ledger in dir. It shows nothing until it is restored.
func Open(dir string, options Options) (*Ledger, error) {
	db, err := kv.Open(dir, kv.Options{Format: format, Checking: options.Checking})
	if err != nil {
		return nil, err
	}
	return OpenOn(db, options)
}

// OpenOn is Open on a store that the caller has opened. The ledger closes the store, also after a failure.
func OpenOn(db *kv.DB, options Options) (*Ledger, error) {
	l := &Ledger{db: db, options: options, opened: time.Now(), grown: make(chan struct{})}
	// New fails only on a size below 1.
	l.entryCache, _ = lru.New[uint64, []billing.Entry](cachedBlocks)
	l.evidenceCache, _ = lru.New[uint64, []billing.Evidence](cachedBlocks)
	l.groupCache, _ = lru.New[uint64, *group](cachedBlocks)
	if err := l.readRetained(); err != nil {
		return nil, errors.Join(fmt.Errorf("open the ledger: %w", err), db.Close())
	}
	return l, nil
}

// readRetained runs before anything else uses the ledger.
func (l *Ledger) readRetained() (err error) {
	if l.retained, err = kv.GetJSON[retained](l.db, retainedKey); err == nil && l.retained.Unsummed == nil {
		l.retained.Unsummed, err = l.findUnsummed()
	}
	return err
}

// Issue sets the gateway and epoch in the ids of new entries. Call it before the first Write.
func (l *Ledger) Issue(gateway string, epoch uint64) {
	l.issuer = billing.EntryID{Gateway: gateway, Epoch: epoch}
}

// Close closes the ledger.
func (l *Ledger) Close() error { return l.db.Close() }

// Extent is the committed part of a ledger.
type Extent struct {
	// Pruned is the position of the last entry that is gone, and End that of the newest entry.
	Pruned, End uint64
	// Bytes is what the entries and evidence take, and SumBytes what the sums of pruned entries take, before Badger's overhead.
	Bytes, SumBytes int64
	// Grown is closed when End next moves.
	Grown <-chan struct{}
}

// Over returns by how many bytes the ledger exceeds a budget.
func (e Extent) Over(budget int64) int64 { return e.Bytes + e.SumBytes - budget }

// Extent reports what is committed now.
func (l *Ledger) Extent() Extent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Extent{l.retained.Entries, l.committed.End, l.committed.Bytes - l.retained.Freed, l.retained.SumBytes, l.grown}
}

func (l *Ledger) running() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ranBefore + time.Since(l.opened)
}
