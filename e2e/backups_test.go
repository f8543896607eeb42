package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/archive"
	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func backupStatus(central *testenv.Server) *pb.BackupStatus {
	return central.Status().GetCentral().GetBackup()
}

// awaitBackup returns the path of the last backup, once that has the number.
func awaitBackup(central *testenv.Server, number int) string {
	central.T.Helper()
	var last *pb.BackupStatus
	testenv.Until(central.T, fmt.Sprint("backup ", number, " is the last"), func() bool {
		last = backupStatus(central)
		return strings.HasSuffix(last.GetLastFile(), fmt.Sprintf("-%06d.backup", number))
	})
	return filepath.Join(last.GetDir(), last.GetLastFile())
}

func filesIn(t *testing.T, dir string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	return paths
}

func restoredFrom(t *testing.T, backup string) *testenv.Server {
	restored := testenv.NewCentral(t)
	testenv.Run(t, "central", "restore", backup, "--data-dir", restored.Dir)
	return restored.Start()
}

func TestCentralBacksUpEachClosingAndReissue(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, newCentral func(*testing.T) *testenv.Server) {
		central, dir := newCentral(t), filepath.Join(t.TempDir(), "not", "there")
		central.Args = append(central.Args, "--backup-dir", dir, "--backup-keep", "2")
		o := newOffice(t, central)
		awaitBackup(central, 1)
		o.apply(0, "", acmeCatalog)
		o.meter("cam-1", 3)
		o.expect(0, "", "invoice", "--month", "2025-03", "--close")
		closed := awaitBackup(central, 2)
		o.apply(0, "", strings.ReplaceAll(acmeCatalog, "0.02", "0.01"), "--backdate")
		o.expect(0, "", "invoice", "--month", "2025-03", "--reissue", "--reason", "Wrong price")
		reissued := awaitBackup(central, 3)
		testenv.Until(t, "the oldest is gone", func() bool { return slices.Equal([]string{closed, reissued}, filesIn(t, dir)) })

		central.Kill()
		require.Equal(t, reissued, awaitBackup(central.Start(), 3))
		require.Contains(t, o.expect(0, "", "status", "--format", "json"), `"age_seconds":`)
		_, metrics := get(t, http.DefaultClient, "http://"+central.HTTP+"/metrics", nil)
		require.Regexp(t, `\nmeterd_central_backup_age_seconds \d`, metrics)
		require.Contains(t, metrics, "\nmeterd_central_backup_interval_seconds 86400\n")

		for backup, want := range map[string]string{closed: "2025-03-0001 acme 4.00", reissued: "2025-03-0003 acme 2.50"} {
			o.central = restoredFrom(t, backup)
			require.Equal(t, []string{want}, o.totals("2025-03"))
		}
	})
}

func TestDoctorSeesThatARunningCentralsBackupsAreGone(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "backups")
	central := testenv.NewCentral(t, "--backup-dir", dir).Start()
	awaitBackup(central, 1)
	require.NoError(t, os.Rename(dir, dir+".unmounted"))
	require.Contains(t, testenv.Expect(t, 3, "", "doctor", "--addr", central.GRPC).Stdout, dir+" lacks central's last backup")
	require.NoError(t, os.Rename(dir+".unmounted", dir))
	require.NotContains(t, testenv.Run(t, "doctor", "--addr", central.GRPC).Stdout, "lacks")
}

func TestSlipsInBackingUpAndRestoringAreNamed(t *testing.T) {
	t.Parallel()
	central, dir := testenv.NewCentral(t, "--backup-keep", "2").Start(), t.TempDir()
	central.AwaitLog("no effect without backup.dir")
	inside := []string{"config", "check", "--central", "--data-dir", dir, "--backup-dir"}
	testenv.Expect(t, 0, "backup.dir is inside the data directory", append(inside, filepath.Join(dir, "backups"))...)
	require.NotContains(t, testenv.Run(t, append(inside, dir+"-backups")...).Stderr, "inside")

	backUp, file := []string{"central", "backup", "--addr", central.GRPC, "--out"}, filepath.Join(dir, "central.backup")
	for _, path := range []string{"", "-", dir, filepath.Join(dir, "new") + "/"} {
		testenv.Expect(t, 2, "must name a new file", append(backUp, path)...)
	}
	missing := filepath.Join(dir, "missing", "central.backup")
	testenv.Expect(t, 1, "create "+missing+": no such file", append(backUp, missing)...)
	testenv.Run(t, append(backUp, file)...)

	into := filepath.Join(dir, "restored")
	testenv.Expect(t, 1, "is a directory", "central", "restore", dir, "--data-dir", into)
	testenv.Expect(t, 0, "restored 0 entries to "+into, "central", "restore", file, "--data-dir", into)
}

// isWritingIn reports whether a server has a file open in a folder.
func isWritingIn(s *testenv.Server, dir string) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.PID())) // The pattern is well formed.
	return slices.ContainsFunc(descriptors, func(descriptor string) bool {
		path, _ := os.Readlink(descriptor) // It may have been closed since.
		return strings.HasPrefix(path, dir+"/")
	})
}

func TestAKillDuringABackupLosesNothing(t *testing.T) {
	t.Parallel()
	const batches, batch = 5, 4000
	dir := t.TempDir()
	o := newOffice(t, testenv.NewCentral(t, "--backup-dir", dir, "--backup-interval", "100ms", "--backup-keep", "2"))
	for range batches {
		o.meter("cam-1", batch)
	}
	for range 3 {
		testenv.Until(t, "a backup is being written", func() bool { return isWritingIn(o.central, dir) })
		o.central.Kill()
		require.NotEmpty(t, filesIn(t, dir))
		for _, path := range filesIn(t, dir) {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			for _, err := range archive.Read(bytes.NewReader(data), "backup") {
				require.NoError(t, err, path)
			}
		}
		o.central.Start()
	}
	before := backupStatus(o.central).GetLastFile()
	testenv.Until(t, "backups go on", func() bool { return backupStatus(o.central).GetLastFile() != before })
	o.central.Stop()
	last := slices.Max(filesIn(t, dir))
	require.EqualValues(t, batches*batch*150*mb, testenv.Bytes(restoredFrom(t, last).Entries()))
}

func TestABackupLeavesIntakeItsRoom(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t, "--disk-min-free", "1000TB", "--backup-dir", t.TempDir())
	central.Launch()
	testenv.Until(t, "the backup gives way", func() bool { return strings.Contains(backupStatus(central).GetProblem(), "too little room") })
	require.Empty(t, filesIn(t, backupStatus(central).GetDir()))
}

func TestThePackagedCentralBacksUpWhereItsUnitMayWrite(t *testing.T) {
	t.Parallel()
	sed := exec.Command("sed", "-f", testenv.Root("deploy", "package", "central.sed"))
	sed.Stdin = strings.NewReader(testenv.Run(t, "config", "example", "--central").Stdout)
	packaged, err := sed.Output()
	require.NoError(t, err)
	type setting struct{ Key, Value, Source string }
	set := map[string]string{}
	for _, s := range testenv.Rows[setting](t, "config", "show", "--central", "--config", testenv.WriteFile(t, "central.toml", string(packaged))) {
		if s.Source != "default" {
			set[s.Key] = s.Value
		}
	}
	require.Equal(t, map[string]string{"backup.dir": "/var/lib/meterd-central-backups", "backup.interval": "1d", "backup.keep": "7"}, set)
	unit, err := os.ReadFile(testenv.Root("deploy", "systemd", "meterd-central.service"))
	require.NoError(t, err)
	require.Contains(t, string(unit), "\nStateDirectory=meterd-central "+filepath.Base(set["backup.dir"])+"\n")
	testenv.Expect(t, 0, "no effect without backup.dir", "config", "check", "--central", "--backup-interval", "1h")
}
