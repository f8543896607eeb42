// Package kv is Badger made safe for money: small in memory, synced, and loud about damage.
//
// Badger alone drops a damaged log tail, or a table that its manifest lost, without a word.
// So every value carries a checksum, and every write moves a numbered marker, which a
// high-water mark outside Badger vouches for. See docs/formats.md.
package kv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/meterd/meterd/internal/storage/wire"
)

// Errors that callers turn into a remedy.
var (
	ErrDamaged  = errors.New("stored data is damaged")
	ErrNewer    = wire.ErrNewer
	ErrLocked   = errors.New("in use by another process")
	ErrNotFound = errors.New("not found")
	// ErrBroken marks a failed write. The store takes no more until it is opened again.
	ErrBroken = errors.New("the disk failed a write")
)

// Damaged returns an [ErrDamaged] that says what was found.
func Damaged(finding string) error { return fmt.Errorf("%w: %s", ErrDamaged, finding) }

// The largest key and value that a store takes.
const (
	MaxKey   = 65_000
	MaxValue = 15 << 20
)

// Options describe a store.
type Options struct {
	// Format is the caller's format version. A store with a higher one is refused.
	Format uint32
	// Scratch skips syncing, for data that no one needs after a crash.
	Scratch bool
	// Transient is for a store whose writes are mostly deleted within minutes. It keeps them on one level, so they are seldom rewritten.
	Transient bool
	// Checking, if set, is told of each table that Open checks. Several goroutines call it.
	Checking func(table, tables int)
}

// Engine is what a store runs on.
type Engine interface {
	// Write is [DB.Write], one call at a time.
	Write(pairs []Pair) error
	View() View
	Close() error
}

// OpenEngine opens Badger. The simulation puts its disks here.
var OpenEngine = openBadger

// Late is a prefix that sorts after the markers, which every write has. A compaction rewrites all keys from the
// lowest that is new to the highest, so two kinds of key disturb each other least from either side of the markers.
const Late = "\xffx"

// DB is an open store. Keys that start with byte 0xff are reserved, except under [Late].
type DB struct {
	engine Engine

	writing sync.Mutex
	broken  error
}

// Open opens or creates the store in dir, and checks that no synced write is missing.
func Open(dir string, opts Options) (*DB, error) {
	engine, err := OpenEngine(dir, opts)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", dir, err)
	}
	return &DB{engine: engine}, nil
}

// Wrap puts a layer between a store that was just opened and its engine.
func (db *DB) Wrap(layer func(Engine) Engine) { db.engine = layer(db.engine) }

// Close flushes and unlocks the store.
func (db *DB) Close() error {
	db.writing.Lock()
	db.broken = fs.ErrClosed
	db.writing.Unlock() // The engine waits for a Reclaim, which may be about to take this lock.
	return db.engine.Close()
}

// Key joins a prefix and numbers, so that keys sort as the numbers do.
func Key(prefix string, numbers ...uint64) []byte {
	key := append(make([]byte, 0, len(prefix)+8*len(numbers)), prefix...)
	for _, n := range numbers {
		key = binary.BigEndian.AppendUint64(key, n)
	}
	return key
}

// Number returns the last number of a key made by [Key].
func Number(key []byte) uint64 { return binary.BigEndian.Uint64(key[len(key)-8:]) }

// Ordered maps a signed number to an unsigned one in the same order.
func Ordered(n int64) uint64 { return uint64(n) ^ 1<<63 }
