package kv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	markerPrefix = "\xffw"
	markName     = "MARK"
	markMagic    = "meterdkv"
	markSize     = len(markMagic) + 4 + 8 + 4
)

// mark is the file beside Badger's that holds the format version and the number of the
// last synced write. It is not synced with each write: a stale mark is still a lower bound.
type mark struct {
	file   *os.File
	format uint32
	writes uint64
}

// openMark also locks the store, before anything in it is touched.
func openMark(dir string, format uint32) (*mark, error) {
	_, err := os.Stat(filepath.Join(dir, "MANIFEST"))
	fresh := errors.Is(err, fs.ErrNotExist)
	flags := os.O_RDWR
	if fresh {
		flags |= os.O_CREATE
	}
	file, err := os.OpenFile(filepath.Join(dir, markName), flags, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Damaged("its MARK file is missing")
	}
	if err != nil {
		return nil, err
	}
	m := &mark{file: file, format: format}
	if err := m.load(fresh); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return m, nil
}

func (m *mark) load(fresh bool) error {
	if err := lockFile(m.file); err != nil {
		return err
	}
	data, err := io.ReadAll(m.file)
	if err != nil {
		return err
	}
	if fresh && len(data) == 0 {
		return errors.Join(m.advance(0), m.file.Sync())
	}
	body := markSize - 4
	if len(data) != markSize || crc32.Checksum(data[:body], castagnoli) != binary.BigEndian.Uint32(data[body:]) {
		return Damaged("its MARK file fails its checksum")
	}
	if stored := binary.BigEndian.Uint32(data[len(markMagic):]); stored > m.format {
		return fmt.Errorf("%w: format %d, and this build reads up to %d", ErrNewer, stored, m.format)
	}
	m.writes = binary.BigEndian.Uint64(data[len(markMagic)+4:])
	if fresh && m.writes > 0 {
		// Badger would start afresh, and delete every table.
		return Damaged("its MANIFEST file is missing")
	}
	return nil
}

func lockFile(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

func (m *mark) advance(writes uint64) error {
	data := append(make([]byte, 0, markSize), markMagic...)
	data = binary.BigEndian.AppendUint32(data, m.format)
	data = binary.BigEndian.AppendUint64(data, writes)
	data = binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
	m.writes = writes
	_, err := m.file.WriteAt(data, 0)
	return err
}

func (m *mark) close() error { return errors.Join(m.file.Sync(), m.file.Close()) }

// checkMarkers relies on write N adding marker N and deleting marker N-1. A lost stretch of
// writes leaves two markers, and a lost tail leaves one that is behind the mark.
func (db *DB) checkMarkers() error {
	var last uint64
	for pair, err := range db.Scan(Range{Prefix: markerPrefix}) {
		if err != nil {
			return err
		}
		if last != 0 {
			return Damaged(fmt.Sprintf("writes after number %d are missing", last))
		}
		last = Number(pair.Key)
	}
	if last < db.mark.writes {
		return Damaged(fmt.Sprintf("it ends at write %d, but %d were synced", last, db.mark.writes))
	}
	db.mark.writes = last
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

// MakeDir creates dir and its parents so that they survive a power cut.
func MakeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(filepath.Clean(dir))
	if err := MakeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the names in dir durable.
func SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
