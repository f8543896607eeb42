package kv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/meterd/meterd/internal/storage/disk"
)

const (
	memTableSize = 2 << 20
	// transientLevelSize holds a minute's journal of 100,000 devices, and two checkpoints.
	transientLevelSize = 32 << 20
	// blockSize holds any pair. A block that has to grow is copied twice, and its table then takes three times the memory to build.
	blockSize = maxWriteSize + MaxKey + 1024
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type badgerEngine struct {
	db      *badger.DB
	dir     *os.File
	mark    *mark
	scratch bool
	brake   *brake
	// large holds the head of each key whose value is in parts.
	large      map[string]head
	views      openViews
	compactors compactors
}

func openBadger(dir string, opts Options) (Engine, error) {
	e := &badgerEngine{scratch: opts.Scratch, brake: &brake{dir: dir, holding: make(chan struct{})}}
	e.brake.flushing = e.compactors.wake
	e.views.txns = map[*badger.Txn]bool{}
	if err := e.open(dir, opts); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *badgerEngine) open(dir string, opts Options) (err error) {
	if err := MakeDir(dir); err != nil {
		return err
	}
	if e.dir, err = os.Open(dir); err != nil {
		return err
	}
	if err := disk.Admit(dir); err != nil {
		return err
	}
	if e.mark, err = openMark(dir, opts.Format); err != nil {
		return err
	}
	if err := settleLogs(dir); err != nil {
		return err
	}
	if err := e.start(dir, opts); err != nil {
		return err
	}
	view := e.views.open(e.db)
	if err = e.mark.check(view); err == nil {
		err = e.findLarge(view)
	}
	if view.Close(); err != nil {
		return err
	}
	return e.reclaimValueLogs(opts)
}

func (e *badgerEngine) start(dir string, opts Options) (err error) {
	if e.db, err = startBadger(dir, opts, e.brake); err == nil {
		e.compactors.manage(e.db)
	}
	return err
}

func startBadger(dir string, opts Options, logger *brake) (db *badger.DB, err error) {
	// Badger panics on some damaged files.
	defer func() {
		if cause := recover(); cause != nil {
			err = Damaged(fmt.Sprint(cause))
		}
	}()
	settings := badger.DefaultOptions(dir).
		WithLogger(logger).
		WithSyncWrites(!opts.Scratch).
		WithDetectConflicts(false).
		WithChecksumVerificationMode(options.NoVerification). // checkTables does it, without panics.
		WithCompression(options.None).                        // Values arrive compressed, and this needs no block cache.
		WithBlockCacheSize(0).
		WithMemTableSize(memTableSize).
		WithBaseTableSize(memTableSize).
		WithBlockSize(blockSize).
		WithBaseLevelSize(memTableSize).
		WithNumMemtables(2).
		WithNumCompactors(2).
		WithNumLevelZeroTables(1).
		WithValueThreshold(maxWriteSize). // Larger values are cut into parts, so the value log stays empty.
		WithValueLogFileSize(16 << 20)    // The default cannot be mapped on 32 bits.
	// A compaction builds up to a dozen tables in memory at once, each in twice its size plus 3 MiB.
	// So the two top levels hold one table each, and tables do not grow with the store.
	settings.TableSizeMultiplier = 1
	if opts.Transient {
		settings.BaseLevelSize = transientLevelSize
	}
	settings = fitWordSize(settings)
	if err = checkTables(settings, opts.Checking); err == nil {
		db, err = badger.Open(settings)
	}
	if err != nil && !errors.Is(err, fs.ErrPermission) && !isResourceError(err) {
		return nil, Damaged(err.Error())
	}
	return db, err
}

// settleLogs deals with what kill -9 leaves. Badger's Open fails on a log that was created and not yet sized.
// Open also builds on writes and manifest changes that were stored but not yet synced. They are synced here,
// so that a later power cut cannot take them back.
func settleLogs(dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		ext := filepath.Ext(file.Name())
		isLog := ext == ".mem" || ext == ".vlog"
		if !isLog && file.Name() != badger.ManifestFilename {
			continue
		}
		path := filepath.Join(dir, file.Name())
		info, err := file.Info()
		if err == nil && isLog && info.Size() == 0 {
			err = os.Remove(path)
		} else if err == nil {
			err = syncPath(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isResourceError tells trouble with the machine from damage. Badger flattens its errors to text.
func isResourceError(err error) bool {
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EACCES, syscall.EROFS, syscall.EMFILE, syscall.ENOMEM} {
		if strings.Contains(err.Error(), errno.Error()) {
			return true
		}
	}
	return false
}

func (e *badgerEngine) Close() error {
	var errs []error
	if e.db != nil {
		if err := e.closeBadger(); !errors.Is(err, errLeftOpen) {
			errs = append(errs, err)
		}
	}
	if e.mark != nil {
		errs = append(errs, e.mark.close())
	}
	if e.dir != nil {
		errs = append(errs, e.dir.Close())
	}
	return errors.Join(errs...)
}

func (e *badgerEngine) Write(pairs []Pair) error {
	entries := make([]*badger.Entry, len(pairs))
	var replaced []head
	for i, pair := range pairs {
		if h, found := e.large[string(pair.Key)]; found {
			replaced = append(replaced, h)
			delete(e.large, string(pair.Key))
		}
		if !isLarge(pair.Value) {
			entries[i] = seal(pair)
			continue
		}
		h, err := e.writeParts(pair)
		if err != nil {
			return err
		}
		e.large[string(pair.Key)], entries[i] = h, seal(Pair{pair.Key, h.encode("")}).WithMeta(headMeta)
	}
	err := e.commit(entries)
	for i := 0; i < len(replaced) && err == nil; i++ {
		err = e.deleteParts(replaced[i])
	}
	return err
}

// commit makes one transaction of the entries. One without a value is a deletion.
func (e *badgerEngine) commit(entries []*badger.Entry) error {
	// The room covers the flush that this write may set off.
	if err := disk.Admit(e.dir.Name()); err != nil {
		return err
	}
	if err := e.mark.claim(); err != nil {
		return err
	}
	e.brake.reserveLog()
	next := e.mark.writes + 1
	txn := e.db.NewTransaction(true)
	defer txn.Discard()
	for _, marker := range markers(next) {
		entries = append(entries, seal(marker))
	}
	for _, entry := range entries {
		if err := stage(txn, entry); err != nil {
			return err
		}
	}
	if err := txn.Commit(); err != nil {
		return err
	}
	if !e.scratch {
		// Badger does not sync the directory when it starts a new log.
		if err := e.dir.Sync(); err != nil {
			return err
		}
	}
	return e.mark.advance(next)
}

func stage(txn *badger.Txn, entry *badger.Entry) error {
	if entry.Value == nil {
		return txn.Delete(entry.Key)
	}
	return txn.SetEntry(entry)
}

func seal(pair Pair) *badger.Entry {
	if pair.Value == nil {
		return badger.NewEntry(pair.Key, nil)
	}
	sealed := append(make([]byte, 0, len(pair.Value)+4), pair.Value...)
	return badger.NewEntry(pair.Key, binary.BigEndian.AppendUint32(sealed, checksum(pair.Key, pair.Value)))
}

type badgerView struct {
	txn   *badger.Txn
	views *openViews
}

func (e *badgerEngine) View() View { return e.views.open(e.db) }

func (v badgerView) Close() { v.views.close(v.txn) }

func (v badgerView) Version() Version { return Version(v.txn.ReadTs()) }

func (v badgerView) Get(key []byte) ([]byte, error) {
	item, err := v.txn.Get(key)
	if errors.Is(err, badger.ErrKeyNotFound) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("read: %w", err)
	}
	return v.value(item)
}

func (v badgerView) Scan(r Range) iter.Seq2[Pair, error] {
	return func(yield func(Pair, error) bool) {
		it := v.txn.NewIterator(badger.IteratorOptions{Prefix: []byte(r.Prefix), Reverse: r.Reverse, SinceTs: uint64(r.Since)})
		defer it.Close()
		for it.Seek(r.From); it.Valid(); it.Next() {
			pair := Pair{Key: it.Item().KeyCopy(nil)}
			if r.Prefix == "" && isReserved(pair.Key) {
				continue
			}
			var err error
			if !r.KeysOnly {
				pair.Value, err = v.value(it.Item())
			}
			if !yield(pair, err) || err != nil {
				return
			}
		}
	}
}

func isReserved(key []byte) bool {
	return bytes.HasPrefix(key, []byte(markerPrefix)) || bytes.HasPrefix(key, []byte(largePrefix)) || string(key) == flushKey
}

func unseal(item *badger.Item) ([]byte, error) {
	sealed, err := item.ValueCopy(nil)
	if err != nil {
		return nil, Damaged(fmt.Sprintf("record %q: %v", item.Key(), err))
	}
	end := len(sealed) - 4
	if end < 0 || binary.BigEndian.Uint32(sealed[end:]) != checksum(item.Key(), sealed[:end]) {
		return nil, Damaged(fmt.Sprintf("record %q fails its checksum", item.Key()))
	}
	return sealed[:end], nil
}

// checksum covers the key too, so that a value found under the wrong key is noticed.
func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}
