package warehouse_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books/warehouse"
)

// linkedStore returns a store's path, which is a relative link, and where on the other disk it leads.
func linkedStore(t *testing.T) (link, target string) {
	t.Helper()
	link, target = filepath.Join(t.TempDir(), "entries"), filepath.Join(t.TempDir(), "billing")
	relative, err := filepath.Rel(filepath.Dir(link), target)
	require.NoError(t, err)
	require.NoError(t, os.Symlink(relative+"/", link))
	return link, target
}

func requireLink(t *testing.T, path string) {
	t.Helper()
	_, err := os.Readlink(path)
	require.NoError(t, err, "the link is kept")
}

func TestALinkedStoreIsConvertedWhereItLies(t *testing.T) {
	link, target := linkedStore(t)
	entries := writeFormat1(t, target)
	requireConverted(t, link, entries)
	requireLink(t, link)
	requireConverted(t, target, entries)
}

func TestASwapIsFinishedWhileTheLinkLeadsNowhere(t *testing.T) {
	link, target := linkedStore(t)
	entries := writeFormat1(t, target+".draft")
	require.NoError(t, openBadger(t, target+".draft").Close())
	writeFormat1(t, target+".replaced")
	requireConverted(t, link, entries)
	requireLink(t, link)
	require.NoDirExists(t, target+".replaced")
}

func TestAMountPointIsToldFromADirectory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux is sure to have /proc")
	}
	require.True(t, warehouse.IsMountPoint("/proc"))
	require.False(t, warehouse.IsMountPoint(t.TempDir()))
}
