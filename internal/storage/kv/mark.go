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
	"syscall"
)

const (
	markerPrefix = "\xffw"
	markName     = "MARK"
	markMagic    = "meterdkv"
	markSize     = len(markMagic) + 4 + 8 + 4
	// withParts is added to the format of a store that has held a value in parts, so that builds that cannot read one refuse it.
	withParts = 1 << 16
)

// mark is the file beside Badger's that holds the format version and the number of the
// last synced write. It is not synced with each write: a stale mark is still a lower bound.
type mark struct {
	file   *os.File
	format uint32
	writes uint64
	// outdated says that the file still names an older format.
	outdated bool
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
	stored := binary.BigEndian.Uint32(data[len(markMagic):])
	parts := stored & withParts
	stored -= parts
	if m.outdated = stored < m.format; stored > m.format {
		return fmt.Errorf("%w: format %d, and this build reads up to %d", ErrNewer, stored, m.format)
	}
	m.format |= parts
	m.writes = binary.BigEndian.Uint64(data[len(markMagic)+4:])
	if fresh && m.writes > 0 {
		// Without a manifest Badger would start afresh, and delete every table.
		return Damaged("its MANIFEST file is missing")
	}
	return nil
}

// StoredFormat returns the format that a store was last written in, without checking the store.
func StoredFormat(dir string) (uint32, error) {
	data, err := os.ReadFile(filepath.Join(dir, markName))
	if err != nil {
		return 0, err
	}
	if len(data) != markSize {
		return 0, Damaged("its MARK file has the wrong size")
	}
	return binary.BigEndian.Uint32(data[len(markMagic):]) &^ withParts, nil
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

func (m *mark) allowParts() {
	m.outdated = m.outdated || m.format&withParts == 0
	m.format |= withParts
}

// claim goes before a write, so that no power cut leaves data of a newer format under an older mark.
func (m *mark) claim() error {
	if !m.outdated {
		return nil
	}
	err := errors.Join(m.advance(m.writes), m.file.Sync())
	m.outdated = err != nil
	return err
}

func (m *mark) close() error { return errors.Join(m.file.Sync(), m.file.Close()) }

// markers are the pairs that go with write n. It adds marker n and deletes marker n-1, but marker 0 stays for good.
func markers(n uint64) []Pair {
	previous := Pair{Key: Key(markerPrefix, n-1)}
	if n == 1 {
		previous.Value = []byte{}
	}
	return []Pair{previous, {Key(markerPrefix, n), []byte{}}}
}

// check looks for lost writes. A lost start takes marker 0 with it, a lost stretch
// leaves a marker behind, and a lost tail leaves the last one short of the mark.
func (m *mark) check(view View) error {
	var found []uint64
	for pair, err := range view.Scan(Range{Prefix: markerPrefix}) {
		if err != nil {
			return err
		}
		found = append(found, Number(pair.Key))
	}
	var last uint64
	switch {
	case len(found) == 0:
	case found[0] != 0:
		return Damaged("its first writes are missing")
	case len(found) > 2:
		return Damaged(fmt.Sprintf("writes after number %d are missing", found[1]))
	default:
		last = found[len(found)-1]
	}
	if last < m.writes {
		return Damaged(fmt.Sprintf("it ends at write %d, but %d were synced", last, m.writes))
	}
	m.writes = last
	return nil
}
