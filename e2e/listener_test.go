package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// guest is a subscriber with a persistent session, other than the gateway.
type guest struct {
	mqtt.Client
	resumed bool
	heard   *atomic.Int64
}

func subscribeAsGuest(t *testing.T, g *testenv.Server, id, filter string, acknowledges bool) guest {
	t.Helper()
	heard := new(atomic.Int64)
	client := mqtt.NewClient(mqttconn.Options(t.Context(), g.Broker, id).SetCleanSession(false).SetAutoAckDisabled(!acknowledges).
		SetDefaultPublishHandler(func(mqtt.Client, mqtt.Message) { heard.Add(1) }))
	resumed, err := mqttconn.Connect(t.Context(), client)
	require.NoError(t, err)
	t.Cleanup(func() { client.Disconnect(0) })
	require.NoError(t, mqttconn.Wait(t.Context(), client.Subscribe(filter, 1, nil)))
	return guest{client, resumed, heard}
}

func publishAll(device testenv.Publisher, count int) {
	for _, token := range burst(device, count) {
		device.Await(token)
	}
}

func problems(g *testenv.Server) string {
	return strings.Join(g.Status().GetGateway().GetProblems(), "\n")
}

func TestNoOtherSubscriberFillsTheQueue(t *testing.T) {
	t.Parallel()
	// The queue holds about 1,400 heartbeats.
	g := testenv.NewGateway(t, "--mqtt-queue-size", "256KiB", "--journal-linger", "10ms").Start()
	subscribeAsGuest(t, g, "gone", "devices/#", true).Disconnect(100)
	subscribeAsGuest(t, g, "stuck", "devices/+/heartbeat", false)
	subscribeAsGuest(t, g, "elsewhere", "commands/pump", true).Disconnect(100)
	keen := subscribeAsGuest(t, g, "keen", "devices/+/heartbeat", true)
	device := testenv.Connect(t, g.Broker)
	device.Await(device.Publish("commands/pump", 1, false, "open"))
	for round := int64(1); round <= 30; round++ {
		publishAll(device, 100)
		awaitReceived(t, g, 100*round)
		testenv.Until(t, "a subscriber that keeps up hears all", func() bool { return keen.heard.Load() >= 100*round })
	}
	g.AwaitBytes(3000)
	require.Contains(t, g.Log.String(), "client=gone")
	require.Contains(t, g.Log.String(), "client=stuck")

	back := subscribeAsGuest(t, g, "gone", "devices/#", true)
	require.False(t, back.resumed, "it is told that its session has ended")
	device.Beat("pump", 1)
	elsewhere := subscribeAsGuest(t, g, "elsewhere", "commands/pump", true)
	testenv.Until(t, "both hear theirs", func() bool { return back.heard.Load() > 0 && elsewhere.heard.Load() > 0 })
}

func TestAStoredSubscriberBlocksNeitherPublishesNorANewTopic(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]string{"the queue is full": "64KiB", "the queue has room": "1GiB"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := testenv.NewGateway(t).Start()
			subscribeAsGuest(t, g, "gone", "devices/#", true).Disconnect(100)
			publishAll(testenv.Connect(t, g.Broker), 1000)
			g.AwaitBytes(1000)
			g.Stop()
			g.Args = append(g.Args, "--mqtt-topic", "site/+/usage", "--mqtt-queue-size", size)
			device := testenv.Connect(t, g.Start().Broker)
			device.Await(device.Publish("site/new/usage", 1, false, testenv.Heartbeat("new", time.Now(), 3)))
			g.AwaitBytes(1003)
		})
	}
}

func TestAFullQueueIsReportedUntilItHasRoom(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t, "--mqtt-queue-size", "2KiB", "--journal-linger", "2s").Start()
	testenv.Until(t, "readyz, status and doctor say that the queue is full", func() bool {
		go burst(testenv.Connect(t, g.Broker), 50) // paho may block for 30 s when the broker cuts it off.
		resp, err := http.Get("http://" + g.HTTP + "/readyz")
		require.NoError(t, err)
		defer func() { require.NoError(t, resp.Body.Close()) }()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		const says = "queue is full"
		return bytes.Contains(body, []byte(says)) && strings.Contains(problems(g), says) && strings.Contains(faults(t, g)["broker"], says)
	})
	g.AwaitReady()
	require.Empty(t, problems(g))
}

func TestDamageToTheQueueIsReportedAndCostsOneHeartbeat(t *testing.T) {
	t.Parallel()
	const sent = 4000
	g := testenv.NewGateway(t, "--mqtt-inflight", "2").Start()
	device := testenv.Connect(t, g.Broker)
	var tokens []mqtt.Token
	for i := range sent {
		id := fmt.Sprint("pump-", i)
		tokens = append(tokens, device.Publish(testenv.Topic(id), 1, false, testenv.Heartbeat(id, time.Now(), 1)))
	}
	for _, token := range tokens {
		device.Await(token)
	}
	g.Kill()
	paths, err := filepath.Glob(filepath.Join(g.Dir, "broker", "jetstream", "$G", "streams", "$MQTT_msgs", "msgs", "*.blk"))
	require.NoError(t, err)
	for _, path := range paths {
		block, err := os.ReadFile(path)
		require.NoError(t, err)
		if at := bytes.Index(block, []byte(`"pump-3900"`)); at >= 0 {
			block[at] ^= 1
			require.NoError(t, os.WriteFile(path, block, 0o600))
		}
	}

	g.Args = append(g.Args, "--mqtt-inflight", "1000")
	testenv.Connect(t, g.Start().Broker).Beat("valve", 1_000_000)
	g.AwaitBytes(1_000_000 + sent - 1)
	for _, said := range []string{g.Log.String(), problems(g), faults(t, g)["broker"]} {
		require.Contains(t, said, "up to 1 queued heartbeats are lost")
	}
}

func TestARefusedClientLeavesALineInTheLog(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t, "--gateway-id", "gw-1").Start()
	refuse := func(protocol string, version byte, id string) {
		conn, err := net.Dial("tcp", strings.TrimPrefix(g.Broker, "tcp://"))
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
		connect := packets.NewControlPacket(packets.Connect).(*packets.ConnectPacket)
		connect.ProtocolName, connect.ProtocolVersion, connect.ClientIdentifier, connect.CleanSession = protocol, version, id, true
		require.NoError(t, connect.Write(conn))
		_, err = io.ReadAll(conn)
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
	for range 30 {
		refuse("MQTT", 5, "pump")
	}
	refuse("MQIsdp", 3, "pump")
	refuse("MQTT", 4, "pump.1")
	refuse("MQTT", 4, "maximum bytes exceeded \x1b[2J\n%s"+strings.Repeat("x", 20_000))
	refuse("MQTT", 4, "meterd-gw-1")
	g.AwaitLog("own client id")
	log := g.Log.String()
	require.Equal(t, 3, strings.Count(log, "protocol version of 5"))
	require.Contains(t, log, "older protocol")
	require.Contains(t, log, `invalid character in client ID \"pump.1\"`)
	require.Contains(t, log, `invalid character in client ID \"maximum`)
	require.NotContains(t, log, "\x1b")
	require.Less(t, len(log), 5000)
	require.Empty(t, problems(g), "a client's text does not pass for the server's")
}
