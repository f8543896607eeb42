// Package footprint keeps a server's resident memory and CPU time near what it needs.
package footprint

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/wait"
)

const (
	// gcPercent trades a little CPU for a heap that is a third over what is live. Go's default is twice.
	gcPercent    = 33
	releaseEvery = 10 * time.Second
	// Tables are released early once mapped files have grown by mappedGrowth, as when compactions rewrite large values.
	mappedGrowth = 4 << 20
	// That growth is looked for each calmLook, and each busyLook for a while after it was found.
	calmLook = 250 * time.Millisecond
	busyLook = 50 * time.Millisecond
)

// Keep is KeepMemory, and also limits what compactions map. It fits the cores in use to the load, unless GOMAXPROCS is set.
func Keep(ctx context.Context) {
	if os.Getenv("GOMAXPROCS") == "" {
		go fitCores(ctx, ownCPUTime)
	}
	kv.BetweenTables(limitCompactions())
	KeepMemory(ctx)
}

// KeepMemory runs until ctx ends. GOGC, if set, still decides how the heap grows.
func KeepMemory(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	releaseProgram()
	time.AfterFunc(releaseEvery, releaseProgram) // By then the server's own start-up is over too.
	look, released, mapped := calmLook, time.Now(), mappedBytes()
	for {
		if !wait.Sleep(ctx, look) {
			return
		}
		now := mappedBytes()
		mapped = min(mapped, now) // A compaction that ends unmaps its tables.
		switch {
		case now > mapped+mappedGrowth:
			look = busyLook
		case time.Since(released) >= releaseEvery:
			look = calmLook
		default:
			continue
		}
		releaseTables()
		released, mapped = time.Now(), mappedBytes()
	}
}
