package systemd

import (
	"errors"
	"net"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/serve"
)

func TestALongRestoreIsExtendedAndAHungServerStarves(t *testing.T) {
	socket, err := net.ListenPacket("unixgram", filepath.Join(t.TempDir(), "s"))
	require.NoError(t, err)
	defer func() { require.NoError(t, socket.Close()) }()
	t.Setenv("NOTIFY_SOCKET", socket.LocalAddr().String())
	t.Setenv("WATCHDOG_USEC", "300000")
	next := func() string {
		buffer := make([]byte, 1024)
		n, _, err := socket.ReadFrom(buffer)
		require.NoError(t, err)
		return string(buffer[:n])
	}

	restored, stop := Supervise(t.Context())
	defer stop()
	require.Contains(t, next(), extension)
	require.Contains(t, next(), extension)
	var asked atomic.Int32
	restored(serve.Probes{Ready: func() error { return nil }, Healthy: func() error {
		if asked.Add(1) > 1 {
			return errors.New("hung")
		}
		return nil
	}})
	require.Equal(t, "READY=1\nWATCHDOG=1\nSTATUS=ready", next())
	require.NotContains(t, next(), "WATCHDOG")
}
