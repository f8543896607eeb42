package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// /bin/kill comes from procps, which a minimal system lacks.
func TestUnitsNeedNothingButAShell(t *testing.T) {
	t.Parallel()
	// Under nohup a child would ignore SIGHUP too, unless this process handles it.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	reloads := 0
	for _, name := range []string{"meterd.service", "meterd-central.service"} {
		unit, err := os.ReadFile(testenv.Root("deploy", "systemd", name))
		require.NoError(t, err)
		for _, command := range regexp.MustCompile(`(?m)^Exec\w+=(.*)`).FindAllStringSubmatch(string(unit), -1) {
			if strings.HasPrefix(command[1], "/usr/bin/meterd ") {
				continue
			}
			script, isShell := strings.CutPrefix(command[1], "/bin/sh -c ")
			require.True(t, isShell, command[0])
			service := exec.CommandContext(t.Context(), "sleep", "60")
			require.NoError(t, service.Start())
			reload := exec.Command("/bin/sh", "-c", strings.ReplaceAll(strings.Trim(script, "'"), "$$", "$")) // systemd reads $$ as $.
			reload.Env = []string{"PATH=" + t.TempDir(), fmt.Sprint("MAINPID=", service.Process.Pid)}
			require.NoError(t, reload.Run())
			require.Error(t, service.Wait())
			require.Equal(t, syscall.SIGHUP, service.ProcessState.Sys().(syscall.WaitStatus).Signal())
			reloads++
		}
	}
	require.NotZero(t, reloads)
}
