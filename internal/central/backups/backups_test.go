package backups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/testing/testenv"
)

const day = 24 * time.Hour

// rig is a central whose backups each hold their count.
type rig struct {
	*Schedule
	t        *testing.T
	settings config.Backup
	db       *kv.DB

	issues, written atomic.Int32
	// midway runs when a backup is half written.
	midway func() error
}

func newRig(t *testing.T) *rig {
	db, err := kv.Open(t.TempDir(), kv.Options{Scratch: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	r := &rig{t: t, db: db, settings: config.Backup{Dir: filepath.Join(t.TempDir(), "a", "b"), Interval: day, Keep: 3}}
	r.midway = func() error { return nil }
	return r.restart()
}

func (r *rig) Issues() (int, <-chan struct{}) { return int(r.issues.Load()), nil }

func (r *rig) WriteBackup(_ context.Context, out io.Writer) error {
	_, err := fmt.Fprint(out, r.written.Add(1))
	return errors.Join(err, r.midway())
}

func (r *rig) restart() *rig {
	var err error
	r.Schedule, err = Open(r.settings, r.db, r, slog.New(slog.DiscardHandler))
	require.NoError(r.t, err)
	r.CheckLast()
	return r
}

func (r *rig) isDue() bool {
	ctx, cancel := context.WithTimeout(r.t.Context(), 200*time.Millisecond)
	defer cancel()
	return r.awaitDue(ctx)
}

// lastTaken changes when the last backup was, as a restart will find it.
func (r *rig) lastTaken(at time.Time) *rig {
	last := r.current()
	last.Taken = at
	require.NoError(r.t, r.store(last))
	return r.restart()
}

// contents returns that of every file in a folder, sorted.
func contents(t *testing.T, dir string) (texts []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		texts = append(texts, string(text))
	}
	slices.Sort(texts)
	return texts
}

func TestWhatIsDueAfterARestart(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*rig)
		due       bool
	}{
		"nothing":                   {func(*rig) {}, false},
		"most of the interval":      {func(r *rig) { r.lastTaken(time.Now().Add(-day + time.Hour)) }, false},
		"the interval":              {func(r *rig) { r.lastTaken(time.Now().Add(-day)) }, true},
		"a clock that went back":    {func(r *rig) { r.lastTaken(time.Now().Add(365 * day)) }, true},
		"a closing":                 {func(r *rig) { r.issues.Add(1) }, true},
		"another folder":            {func(r *rig) { r.settings.Dir = r.t.TempDir() }, true},
		"a file in its place":       {func(r *rig) { r.settings.Dir = testenv.WriteFile(r.t, "typo", "") }, true},
		"a folder that was deleted": {func(r *rig) { require.NoError(r.t, os.RemoveAll(r.settings.Dir)) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			require.NoError(t, r.backUp(t.Context()))
			c.meanwhile(r)
			require.Equal(t, c.due, r.restart().isDue())
		})
	}
}

func TestAClosingDuringABackupGetsAnother(t *testing.T) {
	r := newRig(t)
	r.midway = func() error { r.issues.Add(1); return nil }
	require.NoError(t, r.backUp(t.Context()))
	require.True(t, r.isDue())
}

func TestAnOldBackupIsAProblem(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.backUp(t.Context()))
	require.Empty(t, r.lastTaken(time.Now().Add(-day)).Status().Problem)
	status := r.lastTaken(time.Now().Add(-3 * day)).Status()
	require.Contains(t, status.Problem, "overdue")
	require.InDelta(t, 72, status.Age.Hours(), 1)
}

func TestAMissingBackupIsAProblemOnlyUntilItIsBack(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.backUp(t.Context()))
	away := filepath.Join(t.TempDir(), "unmounted")
	require.NoError(t, os.Rename(r.settings.Dir, away))
	r.LookForLast()
	for range 2 {
		require.Contains(t, r.Status().Problem, "lacks central's last backup")
	}
	require.NoError(t, os.Rename(away, r.settings.Dir))
	testenv.Until(t, "the problem ends", func() bool { return r.Status().Problem == "" })
}

func TestAFailureDeletesNothingAndIsTriedAgain(t *testing.T) {
	r := newRig(t)
	r.settings.Keep = 1
	require.NoError(t, r.restart().backUp(t.Context()))
	var mended atomic.Bool
	r.midway = func() error {
		if mended.Load() {
			return nil
		}
		return errors.New("the store is down")
	}
	r.issues.Add(1)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() { r.Run(ctx); close(ended) }()
	defer func() { cancel(); <-ended }()

	testenv.Until(t, "it fails", func() bool { return r.Status().Problem == "the backup failed: the store is down" })
	require.Equal(t, []string{"1"}, contents(t, r.settings.Dir))
	mended.Store(true)
	testenv.Until(t, "it succeeds", func() bool { return r.Status().Problem == "" })
	require.Equal(t, []string{fmt.Sprint(r.written.Load())}, contents(t, r.settings.Dir))
}

func TestACentralDeletesOnlyItsOwnBackups(t *testing.T) {
	lost, empty := newRig(t), newRig(t)
	require.NoError(t, lost.backUp(t.Context()))
	empty.settings.Dir = lost.settings.Dir
	empty.written.Store(10)
	require.NoError(t, os.WriteFile(filepath.Join(lost.settings.Dir, "central.backup"), []byte("by hand"), 0o600))
	for range 5 {
		require.NoError(t, empty.restart().backUp(t.Context()))
	}
	require.Equal(t, []string{"1", "13", "14", "15", "by hand"}, contents(t, lost.settings.Dir))
}

func TestTheNewestAreKeptWhateverTheClockSaid(t *testing.T) {
	files := folder{dir: t.TempDir(), series: "s", keep: 2}
	require.NoError(t, os.WriteFile(filepath.Join(files.dir, ".central-20260101T000000Z-s-000007.backup"), []byte("draft"), 0o600))
	for _, year := range []int{2099, 2030, 1970, 2026} {
		_, err := files.add(time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC), func(out io.Writer) error { _, err := fmt.Fprint(out, year); return err })
		require.NoError(t, err)
	}
	require.NoError(t, files.trim())
	require.Equal(t, []string{"1970", "2026"}, contents(t, files.dir))
}

func TestAFileAppearsOnlyWhenItIsWhole(t *testing.T) {
	for drafts, create := range []func(string, func(io.Writer) error) error{writeWhole, writeHidden} {
		dir, cut := t.TempDir(), errors.New("cut")
		path := filepath.Join(dir, "file")
		endingWith := func(failure error) error {
			return create(path, func(out io.Writer) error {
				_, err := io.WriteString(out, "whole")
				require.NoFileExists(t, path)
				require.Len(t, contents(t, dir), drafts)
				return errors.Join(err, failure)
			})
		}
		require.ErrorIs(t, endingWith(cut), cut)
		require.Empty(t, contents(t, dir))
		require.NoError(t, endingWith(nil))
		require.Equal(t, []string{"whole"}, contents(t, dir))
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.EqualValues(t, 0o600, info.Mode().Perm(), "a backup holds credentials")
	}
}
