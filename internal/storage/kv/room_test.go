package kv

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/disk"
)

// onSmallDisk runs the test again in a process that has a filesystem of its own, and there calls body.
func onSmallDisk(t *testing.T, body func(dir string, fill func() (free func()))) {
	const variable = "TEST_SMALL_DISK"
	dir := os.Getenv(variable)
	if dir == "" {
		const script = `mount -t tmpfs -o size=96m none "$` + variable + `" && exec "$@"`
		again := exec.CommandContext(t.Context(), "unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", os.Args[0], "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
		again.Env = append(os.Environ(), variable+"="+t.TempDir())
		output, err := again.CombinedOutput()
		require.NoError(t, err, "%.2000s", output)
		return
	}
	body(dir, func() func() {
		file, err := os.CreateTemp(dir, "filler")
		require.NoError(t, err)
		for block := make([]byte, 1<<20); err == nil; {
			_, err = file.Write(block)
		}
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.NoError(t, file.Close())
		return func() { require.NoError(t, os.Remove(file.Name())) }
	})
}

func TestACompactionWaitsOutAFullDisk(t *testing.T) {
	onSmallDisk(t, func(dir string, fill func() func()) {
		pair := Pair{[]byte("k"), []byte("v")}
		// A store compacts the table of its last close at a random time within a second of its start.
		for held := false; !held; {
			db := opened(t, dir)
			require.NoError(t, db.Write(pair))
			require.NoError(t, db.Close())
			db = opened(t, dir)
			free := fill()
			compacted := func() bool { return db.Levels()[0].Tables == 0 }
			for !held && !compacted() {
				select {
				case <-db.engine.(*badgerEngine).brake.holding:
					held = true
				case <-time.After(10 * time.Millisecond):
				}
			}
			requireHolds(t, db.View(), pair)
			free()
			require.Eventually(t, compacted, time.Minute, 10*time.Millisecond)
			require.NoError(t, db.Close())
		}
	})
}

func TestAWriteSurvivesADiskThatFillsAfterItWasMeasured(t *testing.T) {
	onSmallDisk(t, func(dir string, fill func() func()) {
		db, pair := opened(t, dir), Pair{[]byte("k"), noise(1, 100<<10)}
		for range 25 { // The second log has begun.
			require.NoError(t, db.Write(pair))
		}
		require.Eventually(t, func() bool { return db.Levels()[len(db.Levels())-1].Tables > 0 }, time.Minute, 10*time.Millisecond)
		fill()
		for range 10 {
			require.NoError(t, db.engine.(*badgerEngine).db.Update(func(txn *badger.Txn) error { return stage(txn, seal(pair)) }))
		}
		requireHolds(t, db.View(), pair)
	})
}

func TestAFullDiskIsAnErrorWithoutAGuard(t *testing.T) {
	onSmallDisk(t, func(dir string, fill func() func()) {
		db, pair := opened(t, dir+"/store"), Pair{[]byte("k"), []byte("v")}
		require.NoError(t, db.Write(pair))
		free := fill()
		require.ErrorIs(t, db.Write(Pair{pair.Key, noise(1, 100<<10)}), syscall.ENOSPC)
		require.NoError(t, db.Close())
		_, err := Open(dir+"/other", testOptions)
		require.ErrorIs(t, err, syscall.ENOSPC)

		free()
		image := t.TempDir() // Badger was left open, so it still has its lock.
		require.NoError(t, os.CopyFS(image, os.DirFS(dir+"/store")))
		db = opened(t, image)
		requireHolds(t, db.View(), pair)
		require.NoError(t, db.Close())
	})
}

func TestAGuardedWriteUsesTheBallastAndThenWaits(t *testing.T) {
	onSmallDisk(t, func(dir string, fill func() func()) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		guard := disk.NewGuard(dir, 0)
		guard.Protect(ctx)
		guard.Check()
		guard.KeepBallast()
		db, pair := opened(t, filepath.Join(dir, "store")), Pair{[]byte("k"), noise(1, 1<<20)}
		fill()
		require.NoError(t, db.Write(pair))

		written := make(chan error)
		writeOnFullDisk := func() (free func()) {
			guard.Check()
			require.NotEqual(t, disk.Full, guard.Level())
			// A flush in progress counts on the room that was measured for its write. It ends by removing its log.
			require.Eventually(t, func() bool {
				logs, err := filepath.Glob(filepath.Join(dir, "store", "*.mem"))
				return err == nil && len(logs) == 1
			}, time.Minute, time.Millisecond)
			free = fill()
			go func() { written <- db.Write(pair) }()
			require.Eventually(t, func() bool { return guard.Level() == disk.Full }, time.Minute, time.Millisecond)
			return free
		}
		writeOnFullDisk()()
		require.NoError(t, <-written)
		writeOnFullDisk()
		stop()
		require.ErrorIs(t, <-written, syscall.ENOSPC)
		requireHolds(t, db.View(), pair)
		require.NoError(t, db.Close())
	})
}
