package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/simulate"
)

// onSmallDisk gives a server a filesystem of its own, in a mount namespace that ends with it.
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

// requireSaysFull waits until central's probe, status and metrics all tell of its disk.
func requireSaysFull(t *testing.T, central *testenv.Server) {
	testenv.Until(t, "central is not ready", func() bool {
		code, says := get(t, http.DefaultClient, "http://"+central.HTTP+"/readyz", nil)
		return code == http.StatusServiceUnavailable && strings.Contains(says, "the disk is nearly full")
	})
	require.Contains(t, central.Status().GetCentral().GetProblems()[0], "the disk is nearly full")
	_, metrics := get(t, http.DefaultClient, "http://"+central.HTTP+"/metrics", nil)
	require.Contains(t, metrics, "\nmeterd_disk_intake_stopped 1\n")
}

func TestCentralResumesAfterAFullDisk(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]func(*testing.T) []string{
		"embedded NATS": func(*testing.T) []string { return nil },
		"outside NATS":  func(t *testing.T) []string { return []string{"--nats-url", testenv.StartNATS(t).URL} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			central := testenv.NewCentral(t, flags(t)...)
			outside := onSmallDisk(t, central)
			g := uplinked(t, central.NATS, "gw").Start()
			stop := keepBeating(t, g.Broker, "pump", 100)
			awaitEntries := func() {
				before := central.Status().GetCentral().GetEntries()
				testenv.Until(t, "entries flow", func() bool { return central.Status().GetCentral().GetEntries() > before })
			}
			for range 2 {
				awaitEntries()
				fill(t, outside+"/first")
				requireSaysFull(t, central)
				testenv.Until(t, "the ballast is given back", func() bool { _, err := os.Stat(outside + "/data/ballast"); return err != nil })
				fill(t, outside+"/second") // The ballast that central gave back goes too.
				billed := len(g.Entries())
				testenv.Until(t, "three more windows are billed", func() bool { return len(g.Entries()) > billed+300 })
				requireSaysFull(t, central)
				fill(t, outside+"/third") // Central may have freed enough for a small write meanwhile.
				testenv.Expect(t, 1, "the disk is nearly full", "token", "add", "root", "--admin", "--addr", central.GRPC)
				require.NoError(t, errors.Join(os.Remove(outside+"/first"), os.Remove(outside+"/second"), os.Remove(outside+"/third")))
				central.AwaitReady()
			}
			requireAtCentral(central, g.AwaitBytes(stop()))
			require.Empty(t, central.Status().GetCentral().GetProblems())

			fill(t, outside+"/first")
			requireSaysFull(t, central)
			fill(t, outside+"/second")
			central.Stop()
		})
	}
}

// The disk is never full when central looks, but the NATS server meets it full, and would refuse writes for good.
func TestCentralResumesAfterItsNATSServerFailedAWrite(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t)
	messages := filepath.Join(central.Dir, "nats", "jetstream", "$G", "streams", mainCentral.Stream(), "msgs")
	const script = `mkdir -p "$0" && mount -t tmpfs -o size=4m none "$0" && exec "$@"`
	central.Start().Stop()
	central.Args = append([]string{"--map-root-user", "--mount", "sh", "-c", script, messages, central.Program}, central.Args...)
	central.Program = testenv.Program(t, "unshare")
	filler := fmt.Sprintf("/proc/%d/root%s/filler", central.Start().PID(), messages)
	fill(t, filler)
	g := uplinked(t, central.NATS, "gw").Start()
	billOnce(g, "pump")
	central.AwaitLog(syscall.ENOSPC.Error())
	require.NoError(t, os.Remove(filler))
	billOnce(g, "valve")
	requireAtCentral(central, g.Entries())
}
