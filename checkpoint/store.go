// Package checkpoint keeps a task's journal and checkpoints on Badger, and carries checkpoints
// elsewhere as images and savepoint files. docs/formats.md has the formats and the order of writes.
//
// A checkpoint is a manifest and the segments that it lists. A segment holds the rows that changed
// at one barrier, in key order, cut into chunks that are named by their hash. Chunks are written
// first and mean nothing until the manifest is, so a checkpoint is atomic.
package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/state"
)

const (
	// format is the version of manifests and segments, wherever they are.
	format = 1
	// storeFormat 2 moved the chunks, and lets the journal hold slices of timers.
	storeFormat = 2
)

// Errors that callers can turn into a remedy.
var (
	// ErrDamaged reports stored data that is cut, altered or missing.
	ErrDamaged = kv.ErrDamaged
	// ErrNewer reports data in a format that this build does not know.
	ErrNewer = kv.ErrNewer
	// ErrLocked reports a directory that another process has open.
	ErrLocked = kv.ErrLocked
)

const (
	journalPrefix = "j"
	chunkPrefix   = kv.Late + "c"
	// chunkPrefixV1 is read for as long as a manifest lists chunks from then.
	chunkPrefixV1 = "c"
)

// Store is a keyed.NumberedStore on Badger.
type Store struct {
	db  *kv.DB
	end atomic.Uint64 // the number of the journal's last batch

	// mu lets one Commit, Install or Pin run at a time.
	mu       sync.Mutex
	manifest manifest
	pinned   map[*Image]bool
}

// Open opens or creates the store in dir.
func Open(dir string) (*Store, error) {
	db, err := kv.Open(dir, kv.Options{Format: storeFormat, Transient: true})
	if err != nil {
		return nil, err
	}
	s := &Store{db: db, pinned: map[*Image]bool{}}
	if err := s.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", dir, err), db.Close())
	}
	return s, nil
}

func (s *Store) load() (err error) {
	if s.manifest, err = s.readHead(); err != nil {
		return err
	}
	end := s.manifest.Journal
	for pair, err := range s.db.Scan(kv.Range{Prefix: journalPrefix, From: kv.Key(journalPrefix, end+1), KeysOnly: true}) {
		if err != nil {
			return err
		}
		if end++; kv.Number(pair.Key) != end {
			return missingBatch(end)
		}
	}
	s.end.Store(end)
	return nil
}

func missingBatch(number uint64) error {
	return kv.Damaged(fmt.Sprintf("journal batch %d is missing", number))
}

// Close closes the store. Everything in it is already synced.
func (s *Store) Close() error { return s.db.Close() }

// empty reports whether nothing was ever journaled or checkpointed here.
func (s *Store) empty() bool { return s.current().Number == 0 && s.end.Load() == 0 }

func (s *Store) current() manifest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.manifest
}

// Append adds a batch to the journal, if it is not empty, and returns the journal's end once that is synced.
func (s *Store) Append(batch []byte) (position uint64, err error) {
	if len(batch) == 0 {
		return s.end.Load(), nil
	}
	if err := s.db.Write(kv.Pair{Key: kv.Key(journalPrefix, s.end.Load()+1), Value: batch}); err != nil {
		return 0, err
	}
	return s.end.Add(1), nil
}

// Journal yields the batches after the last checkpoint.
func (s *Store) Journal() iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for number := s.current().Journal + 1; number <= s.end.Load(); number++ {
			batch, err := s.db.Get(kv.Key(journalPrefix, number))
			if errors.Is(err, kv.ErrNotFound) {
				err = missingBatch(number)
			}
			if !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

// JournalStart returns the number of the last batch that the last checkpoint holds.
func (s *Store) JournalStart() (position uint64) { return s.current().Journal }

// Latest returns the last checkpoint, or nil. Its records are readable until the next Commit.
// After a failed write it fails too: a newer manifest may have reached the disk, and only reopening tells.
func (s *Store) Latest() (*state.Snapshot, error) {
	if err := s.db.Err(); err != nil {
		return nil, err
	}
	m := s.current()
	if m.Number == 0 {
		return nil, nil
	}
	return m.snapshot(s.chunk), nil
}

// Commit stores a checkpoint that holds the journal up to position, and returns the bytes written.
func (s *Store) Commit(ctx context.Context, snapshot *state.Snapshot, position uint64) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch end := s.end.Load(); {
	case position < s.manifest.Journal || position > end:
		return 0, fmt.Errorf("write checkpoint: position %d is outside the journal, %d to %d", position, s.manifest.Journal, end)
	case !snapshot.Full && s.manifest.Number == 0:
		return 0, errors.New("write checkpoint: it holds only changes, and the store has no earlier one")
	}
	var size int64
	batch := s.db.Batch()
	put := func(id ChunkID, data []byte) error {
		size += int64(len(data))
		batch.Put(chunkKey(id), data)
		return ctx.Err()
	}
	next := manifest{Format: format, Number: s.manifest.Number + 1, Journal: position, Meta: snapshot.Meta}
	if !snapshot.Full {
		next.Segments = s.manifest.Segments
	}
	err := next.add(snapshot.Records, put)
	if err == nil {
		err = batch.Flush()
	}
	if err == nil {
		err = next.compact(snapshot.Live, s.chunk, put)
	}
	if err = errors.Join(err, batch.Flush(), ctx.Err()); err != nil {
		return 0, fmt.Errorf("write checkpoint: %w", err)
	}
	return size, s.switchTo(next)
}

// switchTo is the commit point.
func (s *Store) switchTo(next manifest) error {
	tokens, err := s.writeHead(next)
	if err != nil {
		return fmt.Errorf("write manifest: %w", err)
	}
	s.manifest = next
	return s.collect(tokens)
}

// collect deletes the journal that the checkpoint holds, and the chunks that nothing refers to.
func (s *Store) collect(tokens []ChunkID) error {
	needed := map[ChunkID]bool{}
	keep := func(ids []ChunkID) {
		for _, id := range ids {
			needed[id] = true
		}
	}
	keep(tokens)
	keep(s.manifest.chunks())
	for image := range s.pinned {
		keep(image.Chunks())
	}
	batch := s.db.Batch()
	for _, prefix := range []string{chunkPrefixV1, chunkPrefix, journalPrefix} {
		for pair, err := range s.db.Scan(kv.Range{Prefix: prefix, KeysOnly: true}) {
			if err != nil {
				return err
			}
			stale := !needed[ChunkID(pair.Key[len(prefix):])]
			if prefix == journalPrefix {
				stale = kv.Number(pair.Key) <= s.manifest.Journal
			}
			if stale {
				batch.Delete(pair.Key)
			}
		}
	}
	return batch.Flush()
}

func chunkKey(id ChunkID) []byte { return []byte(chunkPrefix + id) }

func (s *Store) chunk(id ChunkID) ([]byte, error) {
	data, err := s.db.Get(chunkKey(id))
	if errors.Is(err, kv.ErrNotFound) {
		data, err = s.db.Get([]byte(chunkPrefixV1 + id))
	}
	if errors.Is(err, kv.ErrNotFound) {
		return nil, kv.Damaged(fmt.Sprintf("chunk %s is missing", id))
	}
	return data, err
}
