// Package footprint keeps a server's resident memory and CPU time near what it needs.
package footprint

import (
	"context"
	"os"
	"runtime/debug"
	"time"
)

const (
	// gcPercent trades a little CPU for a heap that is a third over what is live. Go's default is twice.
	gcPercent    = 33
	releaseEvery = 10 * time.Second
)

// Keep runs until ctx ends. GOGC and GOMAXPROCS, if set, still decide how the heap grows and how many cores are used.
func Keep(ctx context.Context) {
	if os.Getenv("GOMAXPROCS") == "" {
		go fitCores(ctx, ownCPUTime)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	releaseProgram()
	time.AfterFunc(releaseEvery, releaseProgram) // By then the gateway's own start-up is over too.
	for ticks := time.Tick(releaseEvery); ; releaseTables() {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}
