package testenv

import (
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

// Usage is what a process has used so far, by Linux's account.
type Usage struct {
	CPU time.Duration
	// PeakMemory is the most that was resident, mapped files included.
	PeakMemory uint64
	// Written counts whole pages on their way to the disk. It leaves out the filesystem's own journal.
	Written uint64
}

// Usage measures the running program.
func (d *Daemon) Usage() (u Usage) {
	d.T.Helper()
	process, err := procfs.NewProc(d.PID())
	require.NoError(d.T, err)
	status, err := process.NewStatus()
	require.NoError(d.T, err)
	io, err := process.IO()
	require.NoError(d.T, err)
	// The scheduler counts nanoseconds, where the process's own total counts ticks.
	threads, err := procfs.AllThreads(d.PID())
	require.NoError(d.T, err)
	for _, thread := range threads {
		stat, err := thread.Schedstat()
		require.NoError(d.T, err)
		u.CPU += time.Duration(stat.RunningNanoseconds)
	}
	u.PeakMemory, u.Written = status.VmHWM, io.WriteBytes
	return u
}

// CapMemory fails the test, and kills the running program, once more than limit bytes of it have been resident.
// It watches from outside: a cgroup needs privileges, and a limit on address space would count Badger's sparse mappings.
func (d *Daemon) CapMemory(limit uint64) {
	d.T.Helper()
	running := d.Process
	process, err := procfs.NewProc(running.PID())
	require.NoError(d.T, err)
	var watcher sync.WaitGroup
	d.T.Cleanup(watcher.Wait)
	watcher.Go(func() {
		for ticks := time.Tick(20 * time.Millisecond); ; {
			if status, err := process.NewStatus(); err == nil && status.VmHWM > limit {
				d.T.Errorf("meterd %s took %d MiB, past its cap of %d", d.Args[0], status.VmHWM>>20, limit>>20)
				running.Kill()
			}
			select {
			case <-ticks:
			case <-running.Exited():
				return
			case <-d.T.Context().Done():
				return
			}
		}
	})
}

// OwnUsage measures the test's own process, but for what it has written.
func OwnUsage(t testing.TB) Usage {
	var own syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &own))
	u := Usage{CPU: time.Duration(own.Utime.Nano() + own.Stime.Nano()), PeakMemory: uint64(own.Maxrss)}
	if runtime.GOOS != "darwin" { // It counts bytes, and the others KiB.
		u.PeakMemory <<= 10
	}
	return u
}

// CPU is what the local engine has used. That of a full server is not known, and counts as 0.
func (c *ClickHouse) CPU() time.Duration {
	if c.local == nil {
		return 0
	}
	return c.local.Usage().CPU
}

// DiskUse is the room that the files in a directory take. Badger's logs are sparse, and may vanish meanwhile.
func DiskUse(t testing.TB, dir string) (bytes int64) {
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, file := range files {
		var stat syscall.Stat_t
		if syscall.Stat(filepath.Join(dir, file.Name()), &stat) == nil {
			bytes += 512 * stat.Blocks
		}
	}
	return bytes
}
