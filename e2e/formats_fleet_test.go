package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// From format 2 on, the fixtures also hold a fleet: a central that has closed a roaming truck's month, and a gateway
// with sources that was killed with usage unbilled.
const (
	fleetCatalog = `assignments = "devices.csv"
time_zone = "UTC"
default_tariff = "haulage"
[[tariff]]
name = "haulage"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[customer]]
id = "acme"
` + bigAlert
	fleetSheet = "device,customer\ntruck,acme\ncam,acme\n"
)

func (f fixtures) write(name, text string) {
	require.NoError(f, os.WriteFile(f.path(name), []byte(text), 0o644))
}

func (f fixtures) read(name string) string {
	text, err := os.ReadFile(f.path(name))
	require.NoError(f, err)
	return string(text)
}

func withSources(t *testing.T) []string {
	return []string{"--config", testenv.WriteFile(t, "meterd.toml", sensorSource+routerSource)}
}

func sendReading(devices testenv.Publisher, router string, reading uint64) {
	publish(devices, "routers/"+router+"/stats", testenv.Heartbeat("", time.Now(), reading))
}

func (f fixtures) writeFleet() {
	r := newRoad(f.T, testenv.NewCentral(f))
	f.closeTrucksMonth(r)
	f.write("fleet-password", addDevice(f.T, r.central, "truck").Password)
	f.writeFleetGateway(r.central)

	awaitAlerts(f.T, r.central, 1, "--device", "cam")
	f.write("fleet-month", r.month)
	f.write("fleet-entries.jsonl", r.expect(0, "", "bills", "--device", "truck", "--format", "json"))
	f.write("fleet-central-alerts.jsonl", r.expect(0, "", "alerts", "--device", "cam", "--format", "json"))
	r.expect(0, "", "central", "backup", "--out", f.path("fleet-central.backup"))
	r.central.Stop()
	f.pack("fleet-central", r.central)
}

func (f fixtures) closeTrucksMonth(r *road) {
	r.driveTruck()
	catalog := testenv.WriteFile(f, "catalog.toml", fleetCatalog)
	require.NoError(f, os.WriteFile(filepath.Join(filepath.Dir(catalog), "devices.csv"), []byte(fleetSheet), 0o600))
	r.expect(0, "applied version 1", "catalog", "apply", catalog)
	r.b.Start() // Central needs its evidence.
	r.awaitOverlaps("settled [] 60", "settled [] 240")
	first := r.a.Entries()[0].GetWindowStart().AsTime()
	r.expect(0, "", "credit", "--device", "truck", "--from", first.Format(time.RFC3339), "--to", first.Add(time.Second).Format(time.RFC3339), "--reason", "goodwill")
	completeInvoices(r.central, r.month)
	r.expect(0, "", "invoice", "--month", r.month, "--close")
	r.a.Stop()
	r.b.Stop()
}

// writeFleetGateway leaves a baseline, a reading that is not believed yet and three waiting heartbeats in the savepoint.
// A fourth is in the journal alone.
func (f fixtures) writeFleetGateway(central *testenv.Server) {
	g := uplinked(f, central.NATS, "gw-c", append(withSources(f.T), "--window", "3s")...).Start()
	awaitCatalog(central, "gw-c", 1)
	awaitCredentials(central, "gw-c")
	devices := testenv.Connect(f, g.Broker)
	devices.Beat("cam", 150*mb)
	g.AwaitBytes(150 * mb)
	awaitAlerts(f.T, g, 1)
	f.write("fleet-gateway-alerts.jsonl", testenv.Run(f, "alerts", "--addr", g.GRPC, "--format", "json").Stdout)
	awaitConfirmed(g)

	sendReading(devices, "steady", 1000)
	for i, reading := range []uint64{1000, 1010} {
		sendReading(devices, "restarted", reading)
		awaitReceived(f, g, int64(3+i))
		testenv.Until(f, "the reading is judged", func() bool { return g.Counts().GetHeld() == 0 })
	}
	sendReading(devices, "restarted", 5)
	queued := time.Now().Add(-time.Minute)
	sendQueued := func(i int) {
		devices.Send("queued", testenv.Heartbeat("queued", queued.Add(time.Duration(i)*10*time.Second), 100))
	}
	for i := range 3 {
		sendQueued(i)
	}
	awaitReceived(f, g, 8)
	testenv.Run(f, "savepoint", "create", "--addr", g.GRPC, "--out", f.path("fleet-gateway.savepoint"))
	sendQueued(3)
	awaitReceived(f, g, 9)
	sent := time.Now()
	testenv.Until(f, "the journal is synced", func() bool { return time.Since(sent) > 2*time.Second })
	require.EqualValues(f, 5, g.Counts().GetHeld(), "the fall and the queue still wait")
	g.Kill()
	f.pack("fleet-gateway", g)
}

// requireTrucksPassword first gives the gateway a device of its own, since a broker on loopback is open until then.
func (f fixtures) requireTrucksPassword(g *testenv.Server) {
	addDevice(f.T, g, "own")
	testenv.Until(f, "a wrong password is refused", func() bool {
		_, err := logIn(f.T, g.Broker, "guess", mqttconn.Login{Username: "truck", Password: "wrong"})
		return strings.Contains(fmt.Sprint(err), "password is wrong")
	})
	requireAdmitted(f.T, g, mqttconn.Login{Username: "truck", Password: f.read("fleet-password")})
}

func (f fixtures) requireFleetGateway(g *testenv.Server, queued uint64) {
	// Without this limit, a rise would be spread over all the time since the fixture was written.
	g.Args = append(g.Args, "--billing-max-backlog", "2m")
	devices := testenv.Connect(f, g.Start().Broker)
	sendReading(devices, "steady", 1001)
	devices.Beat("van", 1)
	want := map[string]uint64{"cam": 150 * mb, "steady": 1, "restarted": 15, "queued": queued, "van": 1}
	entries := g.AwaitBytes(150*mb + 17 + queued)
	require.Equal(f, want, bytesByDevice(entries))
	for _, e := range entries {
		require.Equal(f, "haulage", e.GetTariff(), e.GetId())
	}
	require.Contains(f, testenv.Run(f, "explain", "gw-c.1.1", "--addr", g.GRPC).Stdout, "sensors")
	f.requireListing("fleet-gateway-alerts.jsonl", "alerts", "--addr", g.GRPC)
	f.requireTrucksPassword(g)
}

func (f fixtures) requireFleetCentral(central *testenv.Server) {
	r, month := road{office: office{t: f.T, central: central.Start()}}, f.read("fleet-month")
	require.Equal(f, fleetCatalog, r.expect(0, "", "catalog", "show"))
	require.Equal(f, fleetSheet, r.expect(0, "", "catalog", "show", "--assignments"))
	// The truck's usage costs 8.80, of which 1.50 is credited.
	require.Equal(f, []string{month + "-0001 acme 7.30"}, r.totals(month))
	require.Contains(f, r.expect(0, "", "invoice", "--month", month, "--devices", "--format", "json"), "goodwill")
	r.awaitOverlaps("settled [] 60", "settled [] 240")
	require.Contains(f, r.expect(0, "", "explain", "gw-a.1.1"), "billed at its own timestamp")
	f.requireListing("fleet-central-alerts.jsonl", "alerts", "--addr", central.GRPC, "--device", "cam")

	g := uplinked(f, central.NATS, "gw-new").Start()
	awaitCatalog(central, "gw-new", 1)
	awaitCredentials(central, "gw-new")
	f.requireTrucksPassword(g)
	f.requireListing("fleet-entries.jsonl", "bills", "--addr", central.GRPC, "--device", "truck")
}

func TestEveryStoredFleetOpensWhole(t *testing.T) {
	t.Parallel()
	openEach(t, formatDirsFrom(t, 2), map[string]func(fixtures){
		"gateway": func(f fixtures) {
			f.requireFleetGateway(f.unpack("fleet-gateway", testenv.NewGateway(f, withSources(f.T)...)), 400)
		},
		"savepoint": func(f fixtures) {
			f.requireFleetGateway(testenv.NewGateway(f, append(withSources(f.T), "--restore", f.path("fleet-gateway.savepoint"))...), 300)
		},
		"central": func(f fixtures) { f.requireFleetCentral(f.unpack("fleet-central", testenv.NewCentral(f))) },
		"backup":  func(f fixtures) { f.requireFleetCentral(f.restore("fleet-central.backup")) },
	})
}
