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
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

// Errors that callers turn into a remedy.
var (
	ErrDamaged  = errors.New("stored data is damaged")
	ErrNewer    = errors.New("written by a newer meterd")
	ErrLocked   = errors.New("in use by another process")
	ErrNotFound = errors.New("not found")
)

// Damaged returns an [ErrDamaged] that says what was found.
func Damaged(finding string) error { return fmt.Errorf("%w: %s", ErrDamaged, finding) }

const (
	memTableSize = 4 << 20
	// maxWriteSize stays under Badger's limit on a transaction, 15% of the memtable.
	maxWriteSize = 512 << 10
	// pairOverhead is more than Badger counts for a pair, so that its limit on their number holds too.
	pairOverhead = 128
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Options describe a store.
type Options struct {
	// Format is the caller's format version. A store with a higher one is refused.
	Format uint32
	// Scratch skips syncing, for data that no one needs after a crash.
	Scratch bool
}

// DB is an open store. Keys that start with byte 0xff are reserved.
type DB struct {
	badger  *badger.DB
	dir     *os.File
	scratch bool

	writing sync.Mutex
	mark    *mark
	broken  error
}

// Open opens or creates the store in dir, and checks that no synced write is missing.
func Open(dir string, opts Options) (*DB, error) {
	db := &DB{scratch: opts.Scratch}
	if err := db.open(dir, opts); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", dir, err), db.Close())
	}
	return db, nil
}

func (db *DB) open(dir string, opts Options) (err error) {
	if err := MakeDir(dir); err != nil {
		return err
	}
	if db.dir, err = os.Open(dir); err != nil {
		return err
	}
	if db.mark, err = openMark(dir, opts.Format); err != nil {
		return err
	}
	if err := removeEmptyLogs(dir); err != nil {
		return err
	}
	if db.badger, err = openBadger(dir, opts); err != nil {
		return err
	}
	return db.checkMarkers()
}

func openBadger(dir string, opts Options) (db *badger.DB, err error) {
	// Badger panics on some damaged tables.
	defer func() {
		if cause := recover(); cause != nil {
			err = Damaged(fmt.Sprint(cause))
		}
	}()
	settings := badger.DefaultOptions(dir).
		WithLogger(nil).
		WithMetricsEnabled(false).
		WithSyncWrites(!opts.Scratch).
		WithDetectConflicts(false).
		WithChecksumVerificationMode(options.OnTableRead). // The other modes hide keys or panic.
		WithCompression(options.None).                     // Values arrive compressed, and this needs no block cache.
		WithBlockCacheSize(0).
		WithMemTableSize(memTableSize).
		WithNumMemtables(2).
		WithNumCompactors(2).
		WithNumLevelZeroTables(2).
		WithValueThreshold(maxWriteSize). // Space in the value log is never reclaimed; in the tree it is.
		WithValueLogFileSize(16 << 20)    // The default cannot be mapped on 32 bits.
	// A compaction builds a dozen tables in memory at once, so they must not grow with the store.
	settings.TableSizeMultiplier = 1
	db, err = badger.Open(settings)
	if err != nil && !errors.Is(err, fs.ErrPermission) && !isResourceError(err) {
		return nil, Damaged(err.Error())
	}
	return db, err
}

// removeEmptyLogs clears what a crash between creating and sizing a log leaves, on which Badger's Open fails.
func removeEmptyLogs(dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		if ext := filepath.Ext(file.Name()); ext != ".mem" && ext != ".vlog" {
			continue
		}
		info, err := file.Info()
		if err == nil && info.Size() == 0 {
			err = os.Remove(filepath.Join(dir, file.Name()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Close flushes and unlocks the store.
func (db *DB) Close() error {
	db.writing.Lock()
	defer db.writing.Unlock()
	db.broken = fs.ErrClosed
	var errs []error
	if db.badger != nil {
		errs = append(errs, db.badger.Close())
	}
	if db.mark != nil {
		errs = append(errs, db.mark.close())
	}
	if db.dir != nil {
		errs = append(errs, db.dir.Close())
	}
	return errors.Join(errs...)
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

// checksum covers the key too, so that a value found under the wrong key is noticed.
func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}
