package footprint

import "sync"

// compactionGrowth is how far mapped files may grow before a compaction stops to release them.
const compactionGrowth = 16 << 20

// limitCompactions returns a function for compactions to call between tables.
// One that rewrites large values can map 100 MiB before KeepMemory next looks.
func limitCompactions() func() {
	var turn sync.Mutex
	least := mappedBytes()
	return func() {
		turn.Lock()
		defer turn.Unlock()
		now := mappedBytes()
		if least = min(least, now); now > least+compactionGrowth {
			releaseTables()
			least = mappedBytes()
		}
	}
}
