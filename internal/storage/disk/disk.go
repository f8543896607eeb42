// Package disk keeps the stores from writing to a full disk. Badger writes through mapped
// files, so there a full disk is no error but a SIGBUS.
package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/meterd/meterd/internal/wait"
)

const (
	// ballastSize is set aside, and given back if something else takes the last of the disk.
	ballastSize = 16 << 20
	// leastRoom is what one commit may need.
	leastRoom = 8 << 20
	// PollEvery is how often those who wait for room look again.
	PollEvery = 250 * time.Millisecond
)

// Space is a filesystem's room, in bytes.
type Space struct {
	Free, Size, Floor uint64
	dir               string
}

// Measure looks at the filesystem that holds dir. A floor of 0 means a tenth of it, from 24 to 256 MiB.
func Measure(dir string, floor uint64) (Space, error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(dir, &stat); err != nil {
		return Space{}, &fs.PathError{Op: "measure", Path: dir, Err: err}
	}
	s := Space{stat.Bavail * uint64(stat.Bsize), stat.Blocks * uint64(stat.Bsize), floor, dir}
	if floor == 0 {
		s.Floor = min(s.Size/10, 256<<20)
	}
	s.Floor = max(s.Floor, ballastSize+leastRoom)
	return s, nil
}

// Level is how full the disk is.
type Level int32

// The levels.
const (
	Roomy Level = iota
	// Low is under the floor: intake stops, and what was taken in is still billed.
	Low
	// Full leaves no room for any write.
	Full
)

// Guard follows the free space of a data directory.
type Guard struct {
	dir     string
	linked  []string
	floor   uint64
	level   atomic.Int32
	changed chan struct{}

	mu    sync.Mutex
	space Space
}

// NewGuard watches dir, which must exist, and those linked directories in it that may be on other disks.
func NewGuard(dir string, floor uint64, linked ...string) *Guard {
	return &Guard{dir: dir, linked: linked, floor: floor, changed: make(chan struct{}, 1)}
}

// Changed gets a signal when Check finds another level.
func (g *Guard) Changed() <-chan struct{} { return g.changed }

// Level is as of the last Check.
func (g *Guard) Level() Level { return Level(g.level.Load()) }

// Space is as of the last Check.
func (g *Guard) Space() Space {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.space
}

// Problem says why intake is stopped, if it is.
func (g *Guard) Problem() error {
	if g.Level() == Roomy {
		return nil
	}
	s := g.Space()
	return fmt.Errorf("the disk is nearly full, so nothing is taken in; intake resumes by itself once over %s is free in %s",
		humanize.IBytes(resumeAt(s)), s.dir)
}

// Writable says why nothing at all can be stored, if that is so.
func (g *Guard) Writable() error {
	if g.Check() == Full {
		return g.Problem()
	}
	return nil
}

// resumeAt is above the floor, so that intake does not stop and start with every write.
func resumeAt(s Space) uint64 { return s.Floor + s.Floor/8 }

func (g *Guard) ballast() string { return filepath.Join(g.dir, "ballast") }

// measure returns the space of the directory that is nearest to its floor.
func (g *Guard) measure() (Space, error) {
	s, err := Measure(g.dir, g.floor)
	for _, dir := range g.linked {
		if other, err := Measure(dir, g.floor); err == nil && s.Free >= leastRoom && (other.Free < leastRoom || other.Free+s.Floor < s.Free+other.Floor) {
			s = other
		}
	}
	return s, err
}

// Check measures the disk. It costs one system call for each directory.
func (g *Guard) Check() Level {
	g.mu.Lock()
	defer g.mu.Unlock()
	s, err := g.measure()
	if err == nil && s.Free < leastRoom && os.Remove(g.ballast()) == nil {
		s, err = g.measure()
	}
	if err != nil {
		return g.Level() // The next write reports whatever is wrong with the directory.
	}
	level := Roomy
	if s.Free < leastRoom {
		level = Full
	} else if s.Free < s.Floor || g.Level() != Roomy && s.Free < resumeAt(s) {
		level = Low
	}
	g.space = s
	if Level(g.level.Swap(int32(level))) != level {
		wait.Wake(g.changed)
	}
	return level
}

// AwaitRoom returns once a write is safe.
func (g *Guard) AwaitRoom(ctx context.Context) error {
	for g.Check() == Full {
		if !wait.Sleep(ctx, PollEvery) {
			return errors.Join(g.Problem(), ctx.Err())
		}
	}
	return nil
}

// KeepBallast sets the ballast aside, if it is missing and there is room to spare.
func (g *Guard) KeepBallast() {
	s := g.Space()
	if info, err := os.Stat(g.ballast()); err == nil && info.Size() == ballastSize || s.Free < resumeAt(s)+ballastSize {
		return
	}
	if file, err := os.Create(g.ballast()); err == nil {
		// Without the ballast the guard still stops intake, and the next call tries again.
		_, _ = allocate(file, ballastSize), file.Close()
	}
}
