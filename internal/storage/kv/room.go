package kv

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/meterd/meterd/internal/storage/disk"
)

const (
	// tableBuilt starts the line that a compaction logs when it has a table in memory, just before it writes it.
	tableBuilt = "[%d] LOG Compact. Added"
	// plenty is room for all the tables that compactions may write at once. With less, they write one each tableTime.
	plenty    = 64 << 20
	tableTime = 50 * time.Millisecond
)

// tableTurn is shared by all stores, since they share the disk.
var tableTurn sync.Mutex

// brake holds compactions back while the disk is full, where their mapped writes would be a SIGBUS.
// It is Badger's logger, because a compaction calls nothing else of ours.
type brake struct {
	dir string
	// holding gets a signal, again and again, while a compaction waits.
	holding chan struct{}
}

func (brake) Errorf(string, ...any)   {}
func (brake) Warningf(string, ...any) {}
func (brake) Infof(string, ...any)    {}

func (b brake) Debugf(format string, _ ...any) {
	if !strings.HasPrefix(format, tableBuilt) {
		return
	}
	if space, err := disk.Measure(b.dir, 0); err != nil || space.Free >= plenty {
		return
	}
	for tableTurn.Lock(); !disk.HasRoom(b.dir); tableTurn.Lock() {
		tableTurn.Unlock()
		select {
		case b.holding <- struct{}{}:
		default:
		}
		time.Sleep(disk.PollEvery)
	}
	time.AfterFunc(tableTime, tableTurn.Unlock)
}

var errLeftOpen = fmt.Errorf("close: %w", syscall.ENOSPC)

// closeBadger writes the memtable out. On a full disk it leaves Badger as kill -9 would, which loses nothing.
func (e *badgerEngine) closeBadger() error {
	if !disk.HasRoom(e.brake.dir) {
		return errLeftOpen
	}
	closed := make(chan error, 1)
	go func() { closed <- e.db.Close() }()
	select {
	case err := <-closed:
		return err
	case <-e.brake.holding:
		return errLeftOpen
	}
}
