package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// supervise plays systemd's part. Await reads on until a message holds the text.
func supervise(t *testing.T, s *testenv.Server) (await func(text string) string) {
	// A socket's path may be no longer than about 100 bytes.
	dir, err := os.MkdirTemp("", "notify")
	require.NoError(t, err)
	socket, err := net.ListenPacket("unixgram", filepath.Join(dir, "socket"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, socket.Close()); require.NoError(t, os.RemoveAll(dir)) })
	s.Env = []string{"NOTIFY_SOCKET=" + socket.LocalAddr().String(), "WATCHDOG_USEC=300000"}
	s.Launch()
	return func(text string) (message string) {
		t.Helper()
		require.NoError(t, socket.SetDeadline(time.Now().Add(testenv.Patience)))
		for buffer := make([]byte, 4096); !strings.Contains(message, text); {
			n, _, err := socket.ReadFrom(buffer)
			require.NoError(t, err, "waiting for %s", text)
			message = string(buffer[:n])
		}
		return message
	}
}

func TestNotifyProtocol(t *testing.T) {
	t.Parallel()
	nowhere := testenv.Addr(t)
	for name, s := range map[string]*testenv.Server{
		"gateway": testenv.NewGateway(t), "offline gateway": testenv.NewGateway(t, "--mqtt-url", nowhere, "--nats-url", nowhere),
		"central": testenv.NewCentral(t), "offline central": testenv.NewCentral(t, "--nats-url", nowhere),
	} {
		await := supervise(t, s)
		require.Contains(t, await("="), "EXTEND_TIMEOUT_USEC=", name)
		if await("READY=1"); strings.HasPrefix(name, "offline") {
			require.NotContains(t, await("WATCHDOG=1"), "STATUS=ready", name)
		} else {
			await("STATUS=ready")
		}
		for range 3 {
			await("WATCHDOG=1")
		}
		if strings.HasSuffix(name, "gateway") {
			s.Signal(syscall.SIGHUP)
			await("RELOADING=1")
			await("READY=1")
		}
		s.Signal(syscall.SIGTERM)
		await("STOPPING=1")
		require.Zero(t, s.ExitStatus())
	}
}

// The units restart whatever ends by a signal, and nothing that exits 2.
func TestTheWatchdogsAbortIsNotTakenForBadSettings(t *testing.T) {
	t.Parallel()
	for _, s := range []*testenv.Server{testenv.NewGateway(t), testenv.NewCentral(t)} {
		s.Start().Signal(syscall.SIGABRT)
		ended := s.Wait().Sys().(syscall.WaitStatus)
		require.Equal(t, syscall.SIGABRT, ended.Signal())
		require.Contains(t, s.Log.String(), "goroutine")
		testenv.Expect(t, 2, "unknown setting", append(s.Args, "--config", testenv.WriteFile(t, "meterd.toml", "nonsense = 1"))...)
	}
}

func TestAFailedReloadShowsUntilOneSucceeds(t *testing.T) {
	t.Parallel()
	settings := testenv.WriteFile(t, "meterd.toml", "")
	g := testenv.NewGateway(t, "--config", settings).Start()
	require.NoError(t, os.WriteFile(settings, []byte("nonsense = 1"), 0o600))
	g.Signal(syscall.SIGHUP)
	testenv.Until(t, "status shows it", func() bool { return strings.Contains(problems(g), "reload failed") })
	require.Contains(t, problems(g), "nonsense")
	g.AwaitReady()
	require.NoError(t, os.WriteFile(settings, nil, 0o600))
	require.Contains(t, faults(t, g)["reload"], "nonsense")
	g.Signal(syscall.SIGHUP)
	testenv.Until(t, "status is clear", func() bool { return problems(g) == "" })
}

func TestUnitsAreValidAndConfined(t *testing.T) {
	t.Parallel()
	analyze := testenv.Program(t, "systemd-analyze")
	for _, name := range []string{"meterd.service", "meterd-central.service"} {
		shipped, err := os.ReadFile(testenv.Root("deploy", "systemd", name))
		require.NoError(t, err)
		unit := testenv.WriteFile(t, name, strings.ReplaceAll(string(shipped), "/usr/bin/meterd", testenv.Binary))
		output, err := exec.Command(analyze, "verify", "--man=no", unit).CombinedOutput()
		require.NoError(t, err, string(output))
		require.NotContains(t, string(output), name)
		output, err = exec.Command(analyze, "security", "--offline=true", "--threshold=20", unit).CombinedOutput()
		require.NoError(t, err, string(output))
	}
}
