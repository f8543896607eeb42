package kv

import (
	"math/bits"

	"github.com/dgraph-io/badger/v4"
)

// fitWordSize keeps Badger from corrupting its tables on 32 bits. There the table builder's allocator
// (ristretto's z.Allocator, up to v2.4.2 at least) overflows an int when its first buffer is full, and
// hands that buffer out again. So every table must be built within the first buffer.
// A block of blockSize never grows, so a table takes twice its size at most.
func fitWordSize(settings badger.Options) badger.Options {
	if bits.UintSize == 64 {
		return settings
	}
	return settings.
		WithBaseTableSize(memTableSize + 1). // The buffer is twice this, rounded up to a power of two: four tables' worth.
		WithNumLevelZeroTablesStall(3)       // Four would be merged into one table, of any size.
}
