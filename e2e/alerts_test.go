package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

const (
	bigAlert      = "[[alert]]\nname = 'big'\nper = 'month'\nbytes = '100MB'\n"
	webhookSecret = "whsec_c2lnbmVkIGJ5IGEgdGVzdCBvZiBtZXRlcmQ="
)

type listedAlert struct {
	ID       string `json:"id"`
	Name     string `json:"alert"`
	Device   string `json:"device_id"`
	Customer string `json:"customer_id"`
}

func awaitAlerts(t *testing.T, s *testenv.Server, count int, flags ...string) (listed []listedAlert) {
	t.Helper()
	testenv.Until(t, fmt.Sprint(count, " alerts are listed"), func() bool {
		listed = testenv.Rows[listedAlert](t, append([]string{"alerts", "--addr", s.GRPC}, flags...)...)
		return len(listed) >= count
	})
	require.Len(t, listed, count)
	return listed
}

// receiver is a webhook that takes only calls with a good signature.
type receiver struct {
	flags []string
	down  atomic.Bool
	ids   sync.Map
}

func newReceiver(t *testing.T) *receiver {
	verifier, err := webhooks.NewWebhook(webhookSecret)
	require.NoError(t, err)
	r := &receiver{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil || r.down.Load() || verifier.Verify(body, request.Header) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		r.ids.Store(request.Header.Get("webhook-id"), string(body))
	}))
	t.Cleanup(server.Close)
	r.flags = []string{"--alerts-webhook", server.URL + "/t0ken", "--alerts-webhook-secret-file", testenv.WriteFile(t, "secret", webhookSecret+"\n")}
	return r
}

func (r *receiver) await(t *testing.T, alerts []listedAlert) {
	t.Helper()
	for _, a := range alerts {
		testenv.Until(t, a.ID+" is delivered", func() bool { _, got := r.ids.Load(a.ID); return got })
	}
}

func program(t *testing.T, script string) string {
	path := testenv.WriteFile(t, "program", "#!/bin/sh\n"+script)
	require.NoError(t, os.Chmod(path, 0o700))
	return path
}

func TestEachAlertIsListedOnceAndDeliveredThroughKills(t *testing.T) {
	t.Parallel()
	testenv.AvoidMidnight(t, "UTC")
	hook, written := newReceiver(t), testenv.WriteFile(t, "written", "")
	flags := slices.Concat(hook.flags, []string{"--config", testenv.WriteFile(t, "meterd.toml", bigAlert), "--alerts-command", program(t, "cat >> "+written)})
	g := testenv.NewGateway(t, flags...).Start()
	const kills, perKill = 4, 10
	for round := range kills {
		devices := testenv.Connect(t, g.Broker)
		for i := range 3 * perKill {
			devices.Beat(fmt.Sprint("cam-", round, "-", i%perKill), 60*mb)
		}
		if round%2 == 1 { // This kill comes while alerts are being listed and delivered.
			testenv.Until(t, "the first is raised", func() bool {
				return len(testenv.Rows[listedAlert](t, "alerts", "--addr", g.GRPC, "--device", fmt.Sprint("cam-", round, "-0"))) > 0
			})
		}
		g.Kill()
		g.Start()
	}
	g.AwaitBytes(kills * perKill * 180 * mb)
	listed, devices := awaitAlerts(t, g, kills*perKill), map[string]bool{}
	hook.await(t, listed)
	for _, a := range listed {
		devices[a.Device] = true
		body, _ := hook.ids.Load(a.ID)
		testenv.Until(t, "the command gets it", func() bool {
			lines, err := os.ReadFile(written)
			return err == nil && strings.Contains(string(lines), fmt.Sprint(body, "\n"))
		})
	}
	require.Len(t, devices, kills*perKill)
}

func TestAFailingChannelShowsAndHoldsUpNothing(t *testing.T) {
	t.Parallel()
	hook := newReceiver(t)
	hook.down.Store(true)
	settings := testenv.WriteFile(t, "meterd.toml", "")
	g := testenv.NewGateway(t, append(hook.flags, "--config", settings, "--alerts-command", program(t, "sleep 60"), "--alerts-timeout", "2s", "--alerts-topic", "meterd/alerts")...).Start()
	reload(t, g, settings, bigAlert+"[[alert]]\nname = 'quiet'\ndevices = ['cam']\nsilent = '1s'")
	devices, heard := testenv.Connect(t, g.Broker), make(chan string, 100)
	devices.Await(devices.Subscribe("meterd/alerts", 0, func(_ mqtt.Client, m mqtt.Message) { heard <- string(m.Payload()) }))
	devices.Beat("cam", 150*mb)
	testenv.Until(t, "both failures show", func() bool { return len(g.Status().GetGateway().GetAlertProblems()) == 2 })
	report := testenv.Try(t, append([]string{"doctor"}, g.Args[1:]...)...).Stdout
	require.Regexp(t, `(?s)alerts.webhook is failing.*503.*alerts.command is failing.*alerts.timeout`, report)
	require.NotContains(t, report+g.Log.String()+testenv.Run(t, append([]string{"config", "show"}, hook.flags...)...).Stdout, "t0ken")
	devices.Beat("pump", 1)
	g.AwaitBytes(150*mb + 1)
	testenv.Until(t, "the topic gets both", func() bool { return len(heard) >= 2 })
	require.Contains(t, <-heard, `"alert":"big","device_id":"cam"`)
	require.NotContains(t, g.Log.String(), "protocol version")

	hook.down.Store(false)
	listed := awaitAlerts(t, g, 2)
	require.Equal(t, "quiet", listed[1].Name)
	hook.await(t, listed)
}

func TestACatalogsAlertFiresOfflineAndHasOneIDAtCentral(t *testing.T) {
	t.Parallel()
	hook := newReceiver(t)
	central := testenv.NewCentral(t, hook.flags...).Start()
	g := testenv.NewGateway(t, "--nats-url", central.NATS, "--gateway-id", "gw").Start()
	const others = "[[alert]]\nname = 'spend'\ncustomers = ['acme']\nper = 'month'\namount = '0.05'\n"
	testenv.Expect(t, 2, "no such customer", "catalog", "check", testenv.WriteFile(t, "catalog.toml", plansAt("0.02")+strings.Replace(others, "acme", "acne", 1)))
	applyCatalog(central, plansAt("0.02")+bigAlert+others)
	awaitCatalog(central, "gw", 1)
	central.Kill()
	g.Kill()

	testenv.Connect(t, g.Start().Broker).Beat("truck-1", 150*mb)
	offline := awaitAlerts(t, g, 1)
	listed := awaitAlerts(t, central.Start(), 2)
	require.Equal(t, listedAlert{offline[0].ID, "big", "truck-1", "acme"}, listed[0])
	require.Equal(t, []string{"spend", "", "acme"}, []string{listed[1].Name, listed[1].Device, listed[1].Customer})
	hook.await(t, listed)
	require.Equal(t, offline, awaitAlerts(t, central, 1, "--gateway", "gw"))
	central.Kill()
	require.Equal(t, listed, awaitAlerts(t, central.Start(), 2))
}
