package kv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/fb"
	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
)

// tableReaders keep the disk busy while tables are checked.
const tableReaders = 4

// checkTables verifies every table that Badger's manifest lists. Badger's own check trusts a table's
// lengths first, and on wrong ones it panics or exits from a goroutine of its own.
func checkTables(settings badger.Options, progress func(table, tables int)) error {
	file, err := os.Open(filepath.Join(settings.Dir, badger.ManifestFilename))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // The mark has vouched that the store is new.
	}
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // It was only read.
	manifest, _, err := badger.ReplayManifestFile(file, settings.ExternalMagicVersion, settings)
	if err != nil {
		return fmt.Errorf("its MANIFEST file: %w", err)
	}
	ids := slices.Sorted(maps.Keys(manifest.Tables))
	var readers errgroup.Group
	var begun atomic.Int64
	for range tableReaders {
		readers.Go(func() error {
			defer begun.Store(int64(len(ids))) // After a failure, the others stop too.
			var data []byte
			for n := int(begun.Add(1)); n <= len(ids); n = int(begun.Add(1)) {
				if progress != nil {
					progress(n, len(ids))
				}
				if err := checkTable(&data, settings.Dir, table.IDToFilename(ids[n-1])); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return readers.Wait()
}

func checkTable(data *[]byte, dir, name string) error {
	if err := readInto(data, filepath.Join(dir, name)); err != nil {
		return err
	}
	if !isWholeTable(*data) {
		return fmt.Errorf("table %s fails its checksum", name)
	}
	return nil
}

// readInto reuses the buffer, since a store has thousands of tables.
func readInto(data *[]byte, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil {
		*data = slices.Grow((*data)[:0], int(info.Size()))[:info.Size()]
		_, err = io.ReadFull(file, *data)
	}
	return errors.Join(err, file.Close())
}

// isWholeTable reads a table from its end: blocks, an index of them, and the index's checksum.
// Each block ends in a checksum too.
func isWholeTable(data []byte) bool {
	rest, sum := cutTail(data)
	blocks, encodedIndex := cutTail(rest)
	if !sumsTo(encodedIndex, sum) {
		return false
	}
	index := fb.GetRootAsTableIndex(encodedIndex, 0)
	var place fb.BlockOffset
	for i := range index.OffsetsLength() {
		index.Offsets(&place, i)
		start, end := uint64(place.Offset()), uint64(place.Offset())+uint64(place.Len())
		if end > uint64(len(blocks)) || !sumsTo(cutTail(blocks[start:end])) {
			return false
		}
	}
	return true
}

// cutTail splits off a field that is followed by its length. It gives nothing if that cannot be right.
func cutTail(data []byte) (rest, tail []byte) {
	end := len(data) - 4
	if end < 0 || uint64(binary.BigEndian.Uint32(data[end:])) > uint64(end) {
		return nil, nil
	}
	start := end - int(binary.BigEndian.Uint32(data[end:]))
	return data[:start], data[start:end]
}

func sumsTo(data, encodedSum []byte) bool {
	var sum pb.Checksum
	return len(data) > 0 && proto.Unmarshal(encodedSum, &sum) == nil && y.VerifyChecksum(data, &sum) == nil
}
