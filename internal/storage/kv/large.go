package kv

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/dgraph-io/badger/v4"
)

// Badger puts a large value in its value log, and does not reclaim the space. So such a value is cut
// into parts, which stay in the tree. The parts are written first, and its key then gets a head that names them.
const (
	largePrefix = "\xffv"
	// ownerPrefix and a head give the key that the parts were written for. It is written before them, and deleted after.
	ownerPrefix = largePrefix + "o"
	partPrefix  = largePrefix + "p"
	partSize    = 256 << 10
	// headMeta is Badger's user byte on a head.
	headMeta = 1
)

func isLarge(value []byte) bool { return len(value)+crc32.Size >= maxWriteSize }

// head names a large value's parts. Its id is the number of the write that began them.
type head struct{ id, parts uint64 }

func (h head) encode(prefix string) []byte { return Key(prefix, h.id, h.parts) }

func (h head) partKey(n uint64) []byte { return Key(partPrefix, h.id, n) }

func decodeHead(data []byte) (head, error) {
	if len(data) != 16 {
		return head{}, Damaged("the head of a large value has the wrong size")
	}
	return head{binary.BigEndian.Uint64(data), Number(data)}, nil
}

func (e *badgerEngine) writeParts(pair Pair) (head, error) {
	e.mark.allowParts()
	parts := slices.Collect(slices.Chunk(pair.Value, partSize))
	h := head{e.mark.writes + 1, uint64(len(parts))}
	err := e.commit([]*badger.Entry{seal(Pair{h.encode(ownerPrefix), pair.Key})})
	for n := 0; n < len(parts) && err == nil; n++ {
		err = e.commit([]*badger.Entry{seal(Pair{h.partKey(uint64(n)), parts[n]})})
	}
	return h, err
}

// deleteParts leaves the parts to the views that are open.
func (e *badgerEngine) deleteParts(h head) error {
	deletions := []*badger.Entry{{Key: h.encode(ownerPrefix)}}
	for n := range h.parts {
		deletions = append(deletions, &badger.Entry{Key: h.partKey(n)})
	}
	return e.commit(deletions)
}

// findLarge lists the large values, and deletes the parts that a crash left without a head.
func (e *badgerEngine) findLarge(view badgerView) error {
	e.large = map[string]head{}
	for owner, err := range view.Scan(Range{Prefix: ownerPrefix}) {
		if err != nil {
			return err
		}
		written, err := decodeHead(owner.Key[len(ownerPrefix):])
		if err != nil {
			return err
		}
		current, err := view.headOf(owner.Value)
		if err == nil && current == written {
			e.large[string(owner.Value)] = current
		} else if err == nil {
			err = e.deleteParts(written)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// headOf returns the zero head if the key holds no large value.
func (v badgerView) headOf(key []byte) (head, error) {
	item, err := v.txn.Get(key)
	if errors.Is(err, badger.ErrKeyNotFound) || err == nil && item.UserMeta() != headMeta {
		return head{}, nil
	}
	if err != nil {
		return head{}, fmt.Errorf("read: %w", err)
	}
	return headIn(item)
}

func headIn(item *badger.Item) (head, error) {
	data, err := unseal(item)
	if err != nil {
		return head{}, err
	}
	return decodeHead(data)
}

// value returns an item's value, put together if it is in parts.
func (v badgerView) value(item *badger.Item) ([]byte, error) {
	if item.UserMeta() != headMeta {
		return unseal(item)
	}
	h, err := headIn(item)
	if err != nil {
		return nil, err
	}
	value := make([]byte, 0, min(h.parts*partSize, MaxValue))
	for n := range h.parts {
		part, err := v.Get(h.partKey(n))
		if errors.Is(err, ErrNotFound) {
			err = Damaged(fmt.Sprintf("record %q lacks part %d", item.Key(), n))
		}
		if err != nil {
			return nil, err
		}
		value = append(value, part...)
	}
	return value, nil
}
