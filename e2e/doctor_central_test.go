package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// awaitFaults waits until doctor finds faults in just those checks, each with its cause.
func awaitFaults(t *testing.T, s *testenv.Server, want map[string]string, flags ...string) {
	t.Helper()
	var found map[string]string
	defer func() {
		if t.Failed() {
			t.Log("doctor found", found)
		}
	}()
	testenv.Until(t, "doctor finds what it should", func() bool {
		found = faults(t, s, flags...)
		delete(found, "sync") // That depends on the machine.
		return maps.EqualFunc(found, want, strings.Contains)
	})
}

func TestDoctorOnCentral(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "backups")
	require.NoError(t, os.WriteFile(dir, nil, 0o600))
	central := testenv.NewCentral(t, "--backup-dir", dir).Start()
	awaitFaults(t, central, map[string]string{"backups": "not a directory"})
	require.NoError(t, os.Remove(dir))
	awaitBackup(central, 1)
	awaitFaults(t, central, nil)
	var checks []string
	for _, f := range testenv.Rows[struct{ Check string }](t, "doctor", "--addr", central.GRPC) {
		checks = append(checks, f.Check)
	}
	require.Equal(t, []string{"config", "central", "disk", "store", "nats", "backups", "settling", "gateways"}, checks)

	p := newPuppet(t, central.NATS, "gw-1")
	p.send(p.entries("cam-1", 1))
	awaitFaults(t, central, map[string]string{"gateways": "behind: gw-1"})
	p.next.Mark, p.next.Held = time.Now().Add(time.Hour), map[exchange.Series]string{exchange.Catalogs: "unknown"}
	p.send(p.entries("cam-1", 1))
	awaitFaults(t, central, map[string]string{"settling": "lacks the catalog on gw-1"})
	testenv.Run(t, "fleet", "retire", "gw-1", "--addr", central.GRPC)
	awaitFaults(t, central, map[string]string{"store": "in use"}, "--addr", testenv.Addr(t))

	central.Stop()
	awaitFaults(t, central, nil)
	awaitFaults(t, central, map[string]string{"disk": "intake stops"}, "--disk-min-free", "1000TB")
	awaitFaults(t, central, map[string]string{"store": "no central has run"}, "--central", "--data-dir", t.TempDir())
	require.NoError(t, os.RemoveAll(dir))
	awaitFaults(t, central, map[string]string{"backups": "lacks central's last backup"})
	tables, err := filepath.Glob(filepath.Join(central.Dir, "store", "entries", "*.sst"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(tables[0], 10))
	awaitFaults(t, central, map[string]string{"store": "damaged"})
}

func TestDoctorOnWhatCentralDependsOn(t *testing.T) {
	t.Parallel()
	server, store := testenv.StartNATS(t), testenv.StartClickHouse(t)
	central := testenv.NewCentral(t, "--nats-url", server.URL, "--clickhouse-url", store.HTTPURL).Start()
	want := map[string]string{"backups": "makes no backups"}
	awaitFaults(t, central, want)
	server.Kill()
	want["nats"] = "out of reach"
	awaitFaults(t, central, want)
	store.Kill()
	require.Contains(t, faults(t, central)["store"], "reach ClickHouse")
	central.Stop()
	want["store"] = "reach ClickHouse"
	awaitFaults(t, central, want)
}

func TestDoctorOnTheCertificateThatCentralPresents(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t, testenv.NewCA(t).Issue("central", time.Hour).Flags("nats")...).Start()
	require.Regexp(t, "FAULT +certificates +the certificate in nats.cert expires", testenv.Expect(t, 3, "", "doctor", "--addr", central.GRPC).Stdout)
}

func TestFleetShowsEachGatewaysVersion(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	g, earlier := uplinked(t, central.NATS, "gw-1").Start(), newPuppet(t, central.NATS, "gw-2")
	earlier.send(earlier.entries("cam-1", 1))
	type member struct{ Version string }
	want := []member{{g.Status().GetVersion()}, {""}}
	require.NotEmpty(t, want[0].Version)
	testenv.Until(t, "fleet shows them", func() bool { return slices.Equal(want, testenv.Rows[member](t, "fleet", "--addr", central.GRPC)) })
}
