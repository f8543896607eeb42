package warehouse

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/kv"
)

// Shrink makes runs full at about 20 entries, and blocks, pages and lists of devices short. The test must not be parallel.
func Shrink(t *testing.T) {
	weight, block, embedded, clickHouse := fullWeight, blockSize, badgerPage, clickHousePage
	devices := devicesAtOnce
	devicesAtOnce = 5
	t.Cleanup(func() { devicesAtOnce = devices })
	fullWeight, blockSize, badgerPage, clickHousePage = 20*entryWeight, 4, 100, 300
	t.Cleanup(func() { fullWeight, blockSize, badgerPage, clickHousePage = weight, block, embedded, clickHouse })
}

// Shape counts the nodes of each level, and the stored blocks that belong to none.
func (b *Badger) Shape(t *testing.T) (nodes [levels]int, orphans int) {
	for _, prefix := range []string{lastingPrefix, youngPrefix} {
		for _, err := range b.db.Scan(kv.Range{Prefix: prefix, KeysOnly: true}) {
			require.NoError(t, err)
			orphans++
		}
	}
	for _, tree := range b.trees {
		for level := range tree {
			nodes[level] += len(tree[level])
			for _, n := range tree[level] {
				for _, blocks := range n.blocks {
					orphans -= int(blocks)
					if blocks > 1 {
						orphans--
					}
				}
			}
		}
	}
	return nodes, orphans
}

var IsMountPoint = isMountPoint
