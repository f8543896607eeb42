package kv

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/dgraph-io/badger/v4"

	"github.com/meterd/meterd/internal/storage/disk"
)

// emptyValueLog is the size of a value log's header.
const emptyValueLog = 20

// reclaimValueLogs deletes the value logs that an older build filled, once the values still in use are in the tree.
// A crash at any point leaves every value readable, and the rest of the work to the next start.
func (e *badgerEngine) reclaimValueLogs(opts Options) error {
	dir := e.dir.Name()
	logs, err := filledValueLogs(dir)
	if len(logs) == 0 {
		return err
	}
	keys, size := e.inValueLogs()
	// Without room for the copies and their compaction, the values stay where they are until a later start.
	if space, err := disk.Measure(dir, 0); err != nil || size > 0 && space.Free < space.Floor+2*size {
		return err
	}
	for _, key := range keys {
		view := e.View()
		value, err := view.Get(key)
		view.Close()
		if errors.Is(err, ErrDamaged) {
			return nil // Whoever needs the value hears of it, and the rest of the store still opens.
		}
		if err == nil {
			err = e.Write([]Pair{{key, value}})
		}
		if err != nil {
			return err
		}
	}
	// Badger keeps the logs mapped, so their space comes back only when it closes.
	err = e.closeBadger()
	for _, log := range logs {
		if err == nil {
			err = os.Remove(log)
		}
	}
	if err == nil {
		e.brake.logReserved.Store(false)
		err = e.start(dir, opts)
	}
	return err
}

// filledValueLogs leaves out the newest log, which Badger has just begun.
func filledValueLogs(dir string) (paths []string, _ error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var previous os.DirEntry
	for _, file := range files {
		if filepath.Ext(file.Name()) != ".vlog" {
			continue
		}
		if previous != nil {
			info, err := previous.Info()
			if err != nil {
				return nil, err
			}
			if info.Size() > emptyValueLog {
				paths = append(paths, filepath.Join(dir, previous.Name()))
			}
		}
		previous = file
	}
	return paths, nil
}

// inValueLogs returns the keys whose values are in a value log, and their size.
func (e *badgerEngine) inValueLogs() (keys [][]byte, size uint64) {
	txn := e.db.NewTransaction(false)
	defer txn.Discard()
	it := txn.NewIterator(badger.IteratorOptions{})
	defer it.Close()
	for it.Rewind(); it.Valid(); it.Next() {
		// Only in a value log does a pair have a header, which the estimate counts.
		if item := it.Item(); item.EstimatedSize() > item.KeySize()+item.ValueSize() {
			keys, size = append(keys, item.KeyCopy(nil)), size+uint64(item.ValueSize())
		}
	}
	return keys, size
}
