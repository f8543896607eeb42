package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/simulate"
)

// onSmallDisk gives the gateway a filesystem of its own, in a mount namespace that ends with it.
// It returns a path to that filesystem from outside.
func onSmallDisk(t *testing.T, g *testenv.Server) string {
	mountPoint := filepath.Dir(g.Dir)
	const script = `mount -t tmpfs -o size=96m none "$0" && exec "$@"`
	g.Args = append([]string{"--map-root-user", "--mount", "sh", "-c", script, mountPoint, g.Program}, g.Args...)
	g.Program = testenv.Program(t, "unshare")
	return fmt.Sprintf("/proc/%d/root%s", g.Start().PID(), mountPoint)
}

// fill takes every free byte, in a new file.
func fill(t *testing.T, path string) {
	file, err := os.Create(path)
	require.NoError(t, err)
	for block := make([]byte, 256<<10); err == nil; {
		_, err = file.Write(block)
	}
	require.True(t, errors.Is(err, syscall.ENOSPC), err)
	require.NoError(t, file.Close())
}

func TestAFullDiskStopsIntakeAndLosesNothing(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, flags ...string) {
		g := testenv.NewGateway(t, flags...)
		outside := onSmallDisk(t, g)
		plan := simulate.DefaultPlan()
		plan.URL, plan.Devices, plan.Interval, plan.Duration, plan.Heavy = g.Broker, 200, 200*time.Millisecond, 10*time.Second, 0.3
		fleet := simulate.New(plan)
		audit, err := fleet.Watch(t.Context(), g.Client)
		require.NoError(t, err)
		var sent simulate.Result
		ended := make(chan error, 1)
		go func() {
			var err error
			sent, err = fleet.Run(t.Context())
			ended <- err
		}()

		// Badger compacts within a second of a start, and no guard can hold that back.
		testenv.Until(t, "three windows are billed", func() bool { return len(g.Entries()) > 2*plan.Devices })
		fill(t, outside+"/first")
		g.AwaitLog("intake stopped")
		fill(t, outside+"/second") // The ballast that meterd gave back goes too.
		full := time.Now()
		testenv.Until(t, "several windows have passed", func() bool { return time.Since(full) > 4*time.Second })
		require.Contains(t, g.Status().GetGateway().GetProblems()[0], "the disk is nearly full")
		if flags == nil {
			testenv.Expect(t, 1, "refused", "send", "--mqtt-url", g.Broker, "--device", "pump")
		}

		require.NoError(t, errors.Join(os.Remove(outside+"/first"), os.Remove(outside+"/second"), <-ended))
		g.AwaitReady()
		verdict, err := audit.Verify(t.Context(), sent)
		require.NoError(t, err)
		require.Empty(t, verdict.Differences)
		testenv.Until(t, "the ballast is back", func() bool { _, err := os.Stat(outside + "/data/ballast"); return err == nil })
	})
}
