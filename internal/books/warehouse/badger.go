package warehouse

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// Format 3 has taller trees, and nodes whose entries were dropped.
const badgerFormat = 3

// The keys. Blocks that stay for good sort first and only grow at their end, so Badger seldom rewrites them.
const (
	lastingPrefix = "a" // node, part, number
	nodePrefix    = "n" // node
	tariffPrefix  = "p" // hash of its JSON
	reclaimKey    = "r" // is there from a drop's first deletion until its disk is given back
	youngPrefix   = "y" // node, part, number
)

// Badger is a Store in a directory of central's own. It keeps each log as a [tree].
type Badger struct {
	db      *kv.DB
	tariffs *lru.Cache[string, *billing.Tariff]
	// unfinished is the run in which the last call of Log stopped, since the next call usually goes on there.
	unfinished atomic.Pointer[runInOrder]

	// writing lets one Insert, or one step of a Drop, run at a time, and guards lastNode.
	writing  sync.Mutex
	lastNode uint64

	mu sync.Mutex
	// trees is replaced whole, so that a snapshot can share it.
	trees map[logID]tree
}

// OpenBadger opens or creates the store. A store of format 1 is converted first.
func OpenBadger(dir string, logger *slog.Logger) (*Badger, error) {
	if err := convert(dir, logger); err != nil {
		return nil, err
	}
	return openBadger(dir)
}

func openBadger(dir string) (*Badger, error) {
	db, err := kv.Open(dir, kv.Options{Format: badgerFormat})
	if err != nil {
		return nil, err
	}
	b := &Badger{db: db, trees: map[logID]tree{}}
	b.tariffs, _ = lru.New[string, *billing.Tariff](256) // New fails only on a size below 1.
	if err := b.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", dir, err), db.Close())
	}
	return b, nil
}

// load reads the nodes, and deletes the blocks that a crash left without a node.
func (b *Badger) load() error {
	known := map[uint64]bool{}
	for pair, err := range b.db.Scan(kv.Range{Prefix: nodePrefix}) {
		if err != nil {
			return err
		}
		n, err := decodeNode(kv.Number(pair.Key), pair.Value)
		if err != nil {
			return kv.Damaged(fmt.Sprintf("node %d: %v", n.id, err))
		}
		t := b.trees[n.log]
		t[n.level] = append(t[n.level], n)
		b.trees[n.log] = t
		known[n.id] = true
		b.lastNode = n.id
	}
	for _, t := range b.trees {
		t.sort()
	}
	batch := b.db.Batch()
	for _, prefix := range []string{lastingPrefix, youngPrefix} {
		for from := kv.Key(prefix); from != nil; {
			rest := kv.Range{Prefix: prefix, From: from, KeysOnly: true}
			from = nil
			for pair, err := range b.db.Scan(rest) {
				if err != nil {
					return err
				}
				if id := kv.Number(pair.Key[:len(prefix)+8]); known[id] {
					from = kv.Key(prefix, id+1)
					break
				}
				batch.Delete(pair.Key)
			}
		}
	}
	return batch.Flush()
}

// Prepare has nothing to do.
func (*Badger) Prepare(context.Context) error { return nil }

// Close closes the store.
func (b *Badger) Close() error { return b.db.Close() }

// snapshot is the store at one moment. Its view holds every block of its trees.
type snapshot struct {
	kv.View
	trees   map[logID]tree
	tariffs *lru.Cache[string, *billing.Tariff]
}

func (b *Badger) snapshot() snapshot {
	b.mu.Lock()
	defer b.mu.Unlock()
	return snapshot{b.db.View(), b.trees, b.tariffs}
}

// read decodes a record that must exist.
func read[T any](s snapshot, key []byte, decode func([]byte) (T, error)) (value T, _ error) {
	data, err := s.Get(key)
	if err == nil {
		value, err = decode(data)
	}
	if errors.Is(err, kv.ErrNotFound) || errors.Is(err, wire.ErrMalformed) {
		return value, kv.Damaged(fmt.Sprintf("record %q of the entry store: %v", key, err))
	}
	return value, err
}

// tariffName stands for a tariff in packs, since a tariff that lists its devices may be far larger than a block.
func tariffName(tariffJSON []byte) string {
	sum := sha256.Sum256(tariffJSON)
	return string(sum[:16])
}

func (s snapshot) tariff(name string) (*billing.Tariff, error) {
	if tariff, cached := s.tariffs.Get(name); cached {
		return tariff, nil
	}
	tariff, err := read(s, []byte(tariffPrefix+name), func(data []byte) (*billing.Tariff, error) { return entrypack.ParseTariff(string(data)) })
	if err == nil {
		s.tariffs.Add(name, tariff)
	}
	return tariff, err
}
