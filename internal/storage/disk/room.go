package disk

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/meterd/meterd/internal/wait"
)

// protection is a guard that stands over every store under its directory, until running ends.
type protection struct {
	guard   *Guard
	running context.Context
}

// protections maps directories to their [protection]. Stores are opened in many places, which need not know of guards.
var protections sync.Map

// Protect lets the stores under the guard's directory use its ballast, and then wait for room, until ctx ends.
func (g *Guard) Protect(ctx context.Context) {
	dir, p := filepath.Clean(g.dir), protection{g, ctx}
	protections.Store(dir, &p)
	context.AfterFunc(ctx, func() { protections.CompareAndDelete(dir, &p) })
}

func protectionOf(dir string) *protection {
	for dir = filepath.Clean(dir); ; dir = filepath.Dir(dir) {
		if p, found := protections.Load(dir); found {
			return p.(*protection)
		}
		if dir == filepath.Dir(dir) {
			return nil
		}
	}
}

func isFull(dir string) bool {
	s, err := Measure(dir, 0)
	// Some filesystems tell no size. If the directory cannot be measured, the write says what is wrong with it.
	return err == nil && s.Size > 0 && s.Free < leastRoom
}

// HasRoom reports whether a store in dir can write now, if need be at the cost of the ballast.
func HasRoom(dir string) bool {
	if !isFull(dir) {
		return true
	}
	if p := protectionOf(dir); p != nil {
		p.guard.Check()
	}
	return !isFull(dir)
}

// Admit goes before a store's write. On a full disk it waits if a guard protects dir, and fails otherwise.
func Admit(dir string) error {
	for !HasRoom(dir) {
		p := protectionOf(dir)
		if p == nil || p.running.Err() != nil {
			return fmt.Errorf("%w: a store needs %d MiB free in %s", syscall.ENOSPC, leastRoom>>20, dir)
		}
		wait.Sleep(p.running, PollEvery)
	}
	return nil
}

// Start returns a guard that protects dir until ctx ends. It waits while even opening a store could not be written.
func Start(ctx context.Context, logger *slog.Logger, dir string, floor uint64, linked ...string) (*Guard, error) {
	g := NewGuard(dir, floor, linked...)
	g.Protect(ctx)
	if err := g.Writable(); err != nil {
		logger.Error("waiting to start", "cause", err)
	}
	return g, g.AwaitRoom(ctx)
}
