package e2e

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/client"
	"github.com/meterd/meterd/internal/tools/doctor"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// faults runs doctor with a gateway's own flags, and returns the cause of each fault by its check.
func faults(t *testing.T, g *testenv.Server, flags ...string) map[string]string {
	t.Helper()
	result, found := testenv.Try(t, slices.Concat([]string{"doctor", "--format", "json"}, g.Args[1:], flags)...), map[string]string{}
	for line := range strings.Lines(result.Stdout) {
		var f struct {
			doctor.Finding
			OK bool
		}
		if require.NoError(t, json.Unmarshal([]byte(line), &f)); !f.OK {
			require.NotContains(t, []string{string(f.Phase), f.Cause, f.Remedy}, "", line)
			found[f.Check] += f.Cause + "\n"
		}
	}
	require.Equal(t, min(len(found), 1)*3, result.Status, result.Stderr)
	return found
}

// metering starts a gateway, and has it bill one heartbeat.
func metering(t *testing.T, flags ...string) *testenv.Server {
	g := testenv.NewGateway(t, flags...).Start()
	testenv.Connect(t, g.Broker).Beat("pump", 5)
	g.AwaitBytes(5)
	return g
}

func TestDoctorOnTheMachine(t *testing.T) {
	t.Parallel()
	g := metering(t)
	healthy := func() {
		found := faults(t, g)
		delete(found, "sync") // That depends on the machine.
		require.Empty(t, found)
	}
	healthy()
	require.Contains(t, faults(t, g, "--addr", testenv.Addr(t))["store"], "in use")
	require.Contains(t, faults(t, g, "--addr", testenv.NewCentral(t).Start().GRPC)["gateway"], "is central")
	g.Stop()
	healthy()
	require.Contains(t, faults(t, g, "--config", testenv.WriteFile(t, "meterd.toml", "nonsense = 1"))["config"], "unknown setting")
	require.Contains(t, faults(t, g, testenv.NewCA(t).Issue("gw", -time.Hour).Flags("api")...)["config"], "api.cert expired")
	require.Contains(t, faults(t, g, "--disk-min-free", "1000TB")["disk"], "intake stops")
	require.Contains(t, faults(t, g, "--limits-devices", "1")["state"], "1 devices are known, of at most 1")
	require.Contains(t, faults(t, g, "--data-dir", t.TempDir())["store"], "no gateway has run")

	tables, err := filepath.Glob(filepath.Join(g.Dir, "store", "ledger", "*.sst"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(tables[0], 10))
	require.Contains(t, faults(t, g)["store"], "damaged")
}

// The clock and the speed of the disk can only be faked, so doctor runs in this process. That must not be
// in parallel: a child that another test forks would hold on to the store's lock.
func TestDoctorOnTheClockAndSyncs(t *testing.T) {
	g := metering(t)
	g.Stop()
	examine := func(now time.Time, sync time.Duration) (causes string) {
		c := config.Default(config.Gateway)
		c.DataDir, c.Addr = g.Dir, g.GRPC
		for _, f := range doctor.Examine(t.Context(), doctor.Patient{
			Load: func() (*config.Config, error) { return c, nil }, Dial: client.Dial,
			Now: func() time.Time { return now }, TimeSync: func(string) (time.Duration, error) { return sync, nil },
		}) {
			if !f.OK() {
				causes += f.Cause
			}
		}
		return causes
	}
	require.Equal(t, "a synced write takes 1s", examine(time.Now(), time.Second))
	require.Contains(t, examine(time.Unix(0, 0), 0), "never set")
	require.Contains(t, examine(time.Now().Add(-time.Hour), 0), "before the last checkpoint")
}

func TestDoctorLeavesAnotherUsersDirectoryAlone(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can give a directory away")
	}
	g := metering(t)
	g.Stop()
	require.NoError(t, os.Chown(g.Dir, 12345, 12345))
	require.Contains(t, faults(t, g)["store"], "belongs to another user")
}

// steppedGateway answers as a gateway whose clock has stepped. No test may step the machine's own.
type steppedGateway struct{ pb.LedgerServiceClient }

func (s steppedGateway) GetStatus(ctx context.Context, req *pb.GetStatusRequest, options ...grpc.CallOption) (*pb.GetStatusResponse, error) {
	status, err := s.LedgerServiceClient.GetStatus(ctx, req, options...)
	if err == nil {
		status.GetGateway().ClockSteps = 2
	}
	return status, err
}

func TestDoctorOnAClockThatStepped(t *testing.T) {
	t.Parallel()
	g, c := metering(t), config.Default(config.Gateway)
	c.DataDir, c.Addr = g.Dir, g.GRPC
	findings := doctor.Examine(t.Context(), doctor.Patient{
		Load: func() (*config.Config, error) { return c, nil }, Now: time.Now, TimeSync: doctor.TimeSync,
		Dial: func(addr string) (*client.Client, error) {
			client, err := client.Dial(addr)
			require.NoError(t, err)
			client.LedgerServiceClient = steppedGateway{client.LedgerServiceClient}
			return client, nil
		},
	})
	require.True(t, slices.ContainsFunc(findings, func(f doctor.Finding) bool { return !f.OK() && strings.Contains(f.Cause, "stepped 2 times") }), findings)
}

func TestDoctorOnTheBroker(t *testing.T) {
	t.Parallel()
	broker := testenv.StartMosquitto(t, "persistence false", "max_queued_messages 5", "sys_interval 1")
	g := testenv.NewGateway(t, broker.Flags...).Start()
	devices := testenv.Connect(t, g.Broker)
	devices.Await(devices.Publish("meters/pump/up", 1, true, "{}"))
	require.Contains(t, faults(t, g)["heartbeats"], `has matched nothing, while the broker carries "meters/pump/up"`)
	devices.Send("pump", "junk")
	awaitReceived(t, g, 1)
	require.Contains(t, faults(t, g)["heartbeats"], "1 of 1 heartbeats were rejected")

	g.Stop()
	for _, token := range burst(devices, 1500) {
		devices.Await(token)
	}
	testenv.Until(t, "the broker has counted", func() bool { return strings.Contains(faults(t, g)["broker"], "has dropped") })
	g.Start()
	broker.Stop()
	g.AwaitLog("check that it is running")
	require.Contains(t, faults(t, g)["broker"], "cannot reach the broker")
	broker.Start()
	g.AwaitReady()
	require.Contains(t, faults(t, g)["broker"], "lost the gateway's session")
	g.Stop()
	broker.Stop()
	require.Contains(t, faults(t, g)["broker"], "cannot reach the broker")
}

func TestDoctorOnCheckpoints(t *testing.T) {
	t.Parallel()
	for check, tolerance := range map[string]string{"checkpoints": "1000", "gateway": "1"} {
		// No checkpoint of this many devices fits in the time limit.
		g := testenv.NewGateway(t, append(testenv.StartMosquitto(t).Flags, "--checkpoint-tolerance", tolerance)...).Start()
		g.Stop()
		g.Args = append(g.Args, "--checkpoint-timeout", "1ms")
		testenv.Run(t, "simulate", "--mqtt-url", g.Broker, "--devices", "20000", "--connections", "4", "--interval", "1s", "--duration", "1s")
		g.Start()
		g.AwaitLog(map[string]string{"checkpoints": "checkpoint failed", "gateway": "task failed"}[check])
		require.Regexp(t, "deadline exceeded|after \\d restarts", faults(t, g)[check])
	}
}

func TestDoctorOnTheUplink(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t)
	g := metering(t, "--nats-url", central.NATS, "--gateway-id", "gw-1")
	require.Contains(t, faults(t, g)["uplink"], "1 entries are unsent")
	g.Stop()
	require.Contains(t, faults(t, g)["uplink"], "out of reach")
	central.Start()
	g.Start()
	central.AwaitBytes(5)
	require.NotContains(t, faults(t, g), "uplink")

	testenv.Run(t, "recover", "--nats-url", central.NATS, "--gateway-id", "gw-1", "--data-dir", t.TempDir())
	g.AwaitLog("is fenced")
	require.Contains(t, faults(t, g)["gateway"], "is fenced")
	g.Stop()
	require.Contains(t, faults(t, g)["store"], "is fenced")
}
