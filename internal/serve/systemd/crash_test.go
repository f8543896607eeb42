package systemd

import (
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestACrashEndsByASignalWithoutACore(t *testing.T) {
	crashes := map[string]func(){
		"panic":       func() { panic("planted") },
		"fatal error": func() { new(sync.Mutex).Unlock() },
	}
	if crash := crashes[os.Getenv("PLANTED_CRASH")]; crash != nil {
		CrashBySignal()
		go crash()
		select {}
	}
	for name := range crashes {
		// The shell allows as large a core as the machine does.
		child := exec.Command("sh", "-c", `ulimit -c "$(ulimit -H -c)"; exec "$0" "$@"`, os.Args[0], "-test.run", t.Name())
		child.Env, child.Dir = []string{"PLANTED_CRASH=" + name}, t.TempDir()
		output, _ := child.CombinedOutput()
		require.Contains(t, string(output), name)
		require.Equal(t, syscall.SIGABRT, child.ProcessState.Sys().(syscall.WaitStatus).Signal(), name)
		left, err := os.ReadDir(child.Dir)
		require.NoError(t, err)
		require.Empty(t, left)
	}
}
