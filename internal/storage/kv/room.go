package kv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/internal/wait"
)

const (
	// tableBuilt starts the line that a compaction logs when it has a table in memory, just before it writes it.
	tableBuilt = "[%d] LOG Compact. Added"
	// logBegun starts the line that Badger logs as it moves on to a new write-ahead log.
	logBegun = "Flushing memtable, "
	// logSize is as far as such a log is written.
	logSize = memTableSize + maxTransaction
	// plenty is room for all the tables that compactions may write at once. With less, they write one each tableTime.
	plenty    = 64 << 20
	tableTime = 50 * time.Millisecond
)

// tableTurn is shared by all stores, since they share the disk.
var tableTurn sync.Mutex

var betweenTables atomic.Pointer[func()]

// BetweenTables has the compactions of all stores call pause before each table that they write. Several may call at once.
func BetweenTables(pause func()) { betweenTables.Store(&pause) }

// brake holds compactions back while the disk is full, where their mapped writes would be a SIGBUS.
// It is Badger's logger, because a compaction calls nothing else of ours.
type brake struct {
	dir string
	// holding gets a signal, again and again, while a compaction waits.
	holding chan struct{}
	// logReserved says that the current write-ahead log has its blocks.
	logReserved atomic.Bool
	// flushing is called, on a goroutine of its own, when a memtable is full.
	flushing func()
}

func (*brake) Errorf(string, ...any)   {}
func (*brake) Warningf(string, ...any) {}
func (*brake) Infof(string, ...any)    {}

func (b *brake) Debugf(format string, _ ...any) {
	if strings.HasPrefix(format, logBegun) {
		b.logReserved.Store(false)
		go b.flushing()
	} else if strings.HasPrefix(format, tableBuilt) {
		if pause := betweenTables.Load(); pause != nil {
			(*pause)()
		}
		b.awaitTurn()
	}
}

func (b *brake) awaitTurn() {
	if space, err := disk.Measure(b.dir, 0); err != nil || space.Free >= plenty {
		return
	}
	for tableTurn.Lock(); !disk.HasRoom(b.dir); tableTurn.Lock() {
		tableTurn.Unlock()
		wait.Wake(b.holding)
		time.Sleep(disk.PollEvery)
	}
	time.AfterFunc(tableTime, tableTurn.Unlock)
}

// reserveLog gives blocks to the write-ahead log, which Badger leaves sparse. A write to it is then safe even
// if the disk fills after it was measured. Where that fails, the measuring is left.
func (b *brake) reserveLog() {
	if b.logReserved.Swap(true) {
		return
	}
	files, _ := os.ReadDir(b.dir)
	var newest string
	for _, file := range files {
		if name := file.Name(); filepath.Ext(name) == ".mem" && len(name) >= len(newest) {
			newest = name
		}
	}
	if log, err := os.OpenFile(filepath.Join(b.dir, newest), os.O_WRONLY, 0); err == nil {
		_, _ = disk.FillHoles(log, logSize), log.Close()
	}
}

var errLeftOpen = fmt.Errorf("close: %w", syscall.ENOSPC)

// closeBadger writes the memtable out. On a full disk it leaves Badger as kill -9 would, which loses nothing.
func (e *badgerEngine) closeBadger() error {
	if !disk.HasRoom(e.brake.dir) {
		return errLeftOpen
	}
	closed := make(chan error, 1)
	go func() {
		e.compactors.mu.Lock()
		defer e.compactors.mu.Unlock()
		closed <- e.db.Close()
	}()
	select {
	case err := <-closed:
		return err
	case <-e.brake.holding:
		return errLeftOpen
	}
}
