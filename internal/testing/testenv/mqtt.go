package testenv

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/user"
	"strings"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/mqttconn"
)

// Mosquitto is a broker with the shipped settings.
type Mosquitto struct {
	*Daemon
	Addr, URL string
	// Flags point a gateway at it.
	Flags []string
}

// StartMosquitto starts one, with any further lines of configuration.
func StartMosquitto(t testing.TB, lines ...string) *Mosquitto {
	t.Helper()
	shipped, err := os.ReadFile(Root("deploy", "mosquitto", "meterd.conf"))
	require.NoError(t, err)
	self, err := user.Current()
	require.NoError(t, err)
	m := &Mosquitto{Addr: Addr(t)}
	host, port, _ := net.SplitHostPort(m.Addr)
	settings := fmt.Sprintf("%s\nuser %s\npersistence_location %s/\nlistener %s %s\nallow_anonymous true\n%s\n",
		shipped, self.Username, t.TempDir(), port, host, strings.Join(lines, "\n"))
	m.Daemon = NewDaemon(t, Program(t, "mosquitto"), "-c", WriteFile(t, "mosquitto.conf", settings))
	m.URL = "tcp://" + m.Addr
	m.Flags = []string{"--mqtt-url", m.URL, "--mqtt-inflight", "1000"}
	m.Start()
	return m
}

// Start starts the broker again.
func (m *Mosquitto) Start() {
	m.T.Helper()
	m.Launch()
	m.AwaitPort(m.Addr)
}

// Publisher is one device's connection.
type Publisher struct {
	mqtt.Client
	t testing.TB
}

// Connect connects to a broker.
func Connect(t testing.TB, url string) Publisher {
	t.Helper()
	p := Publisher{mqtt.NewClient(mqttconn.Login{}.Options(t.Context(), url, "test-"+rand.Text()[:10])), t}
	_, err := mqttconn.Connect(t.Context(), p.Client)
	require.NoError(t, err)
	t.Cleanup(func() { p.Disconnect(0) })
	return p
}

// Await waits for a publish or a subscription to be acknowledged.
func (p Publisher) Await(token mqtt.Token) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), Patience)
	defer cancel()
	require.NoError(p.t, mqttconn.Wait(ctx, token))
}

// Send publishes a payload on a device's topic, at QoS 1.
func (p Publisher) Send(device, payload string) {
	p.t.Helper()
	p.Await(p.Publish(Topic(device), 1, false, payload))
}

// Beat sends a heartbeat with the present time, and returns its payload.
func (p Publisher) Beat(device string, bytes uint64) string {
	p.t.Helper()
	payload := Heartbeat(device, time.Now(), bytes)
	p.Send(device, payload)
	return payload
}

// Topic is a device's standard topic.
func Topic(device string) string { return "devices/" + device + "/heartbeat" }

// Heartbeat is a standard payload. Its timestamp is in nanoseconds, so that no two are alike by chance.
func Heartbeat(device string, at time.Time, bytes uint64) string {
	return fmt.Sprintf(`{"device_id":%q,"timestamp":%d,"up_bytes":%d,"down_bytes":0}`, device, at.UnixNano(), bytes)
}
