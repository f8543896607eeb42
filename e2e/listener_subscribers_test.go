package e2e

import (
	"strings"
	"testing"

	v5 "github.com/eclipse/paho.golang/packets"
	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestSubscribersGetWhatPassesWhileTheyAreConnected(t *testing.T) {
	plainAndOverTLS(t, func(t *testing.T, g listening) {
		device := g.connect(v5.Connect{})
		capturesMessagesAndWills(t, g, device)
		keepsNothingForLater(t, g, device)
		cutsOffOneThatStopsReading(t, g, device)
	}, "--mqtt-queue-size", "1MiB", "--journal-linger", "10ms")
}

func capturesMessagesAndWills(t *testing.T, g listening, device bareClient) {
	capture := testenv.NewDaemon(t, testenv.Program(t, "mosquitto_sub"), g.mosquittoFlags("-v", "-q", "1", "-t", "devices/#")...)
	capture.Launch()
	testenv.Until(t, "it has subscribed", func() bool { return device.publish("devices/probe", "?") == v5.PubackSuccess })
	e := g.errand("pump", 5, 1)
	device.publish(e.Topic, e.Payload)
	capture.AwaitLog(e.Topic + " " + e.Payload + "\n")

	polite := g.connect(v5.Connect{WillFlag: true, WillTopic: "devices/polite/state", WillMessage: []byte("gone")})
	polite.send(&v5.Disconnect{})
	_, err := v5.ReadPacket(polite)
	require.Error(t, err)
	require.NoError(t, g.connect(v5.Connect{WillFlag: true, WillTopic: "devices/abrupt/state", WillMessage: []byte("gone")}).Close())
	capture.AwaitLog("devices/abrupt/state gone\n")
	require.NotContains(t, capture.Log.String(), "polite")
	capture.Kill()
}

func keepsNothingForLater(t *testing.T, g listening, device bareClient) {
	hello := v5.Connect{ClientID: "away", Properties: &v5.Properties{SessionExpiryInterval: new(uint32(3600))}}
	away := g.connect(hello)
	away.subscribe("commands/#")
	require.NoError(t, away.Close())
	testenv.Until(t, "only the device is connected", func() bool { return g.stats().GetConnections() == 1 })
	device.send(&v5.Publish{Topic: "commands/pump", Payload: []byte("old"), QoS: 1, PacketID: 1, Retain: true})
	require.EqualValues(t, v5.PubackNoMatchingSubscribers, nextPacket[*v5.Puback](device).ReasonCode)

	back, newcomer := g.connect(hello), g.connect(v5.Connect{})
	newcomer.subscribe("commands/#")
	device.publish("commands/pump", "new")
	for _, subscriber := range []bareClient{back, newcomer} {
		require.Equal(t, "new", string(nextPacket[*v5.Publish](subscriber).Payload))
	}
}

func cutsOffOneThatStopsReading(t *testing.T, g listening, device bareClient) {
	stuck, keen := g.connect(v5.Connect{ClientID: "stuck"}), g.connect(v5.Connect{})
	stuck.subscribe("bulk")
	keen.subscribe("bulk")
	// The kernel's buffers fill first. Each message must pass meanwhile, since the next waits for it.
	payload := strings.Repeat("x", 60_000)
	for sent := 0; g.stats().GetCutOff() == 0; sent++ {
		require.Less(t, sent, 2000)
		device.publish("bulk", payload)
		heard := nextPacket[*v5.Publish](keen)
		require.Len(t, heard.Payload, len(payload))
		keen.send(&v5.Puback{PacketID: heard.PacketID})
	}
	g.AwaitLog("client=stuck")
	require.EqualValues(t, 1, g.metric(`cut_off_total{cause="behind"}`))
	device.publish("bulk", "more")
	require.Equal(t, "more", string(nextPacket[*v5.Publish](keen).Payload))
}

func TestAnAlertIsDeliveredOnlyOnceASubscriberHasIt(t *testing.T) {
	t.Parallel()
	g := newListening(t, false, "--alerts-topic", "meterd/alerts", "--alerts-timeout", "1s", "--config", testenv.WriteFile(t, "meterd.toml", bigAlert))
	g.Start()
	g.connect(v5.Connect{}).beat("cam", 150*mb)
	const waiting = "no connected client subscribes to meterd/alerts"
	testenv.Until(t, "status says why the alert waits", func() bool { return strings.Contains(problems(g.Server), waiting) })

	careless := g.connect(v5.Connect{})
	careless.subscribe("meterd/alerts")
	first := nextPacket[*v5.Publish](careless)
	require.Contains(t, string(first.Payload), `"alert":"big","device_id":"cam"`)
	require.Equal(t, first.Payload, nextPacket[*v5.Publish](careless).Payload, "an alert that is not acknowledged comes again")
	require.NotEmpty(t, problems(g.Server))

	careful := testenv.Connect(t, g.Broker)
	careful.Await(careful.Subscribe("meterd/alerts", 1, func(mqtt.Client, mqtt.Message) {}))
	testenv.Until(t, "status is clear", func() bool { return problems(g.Server) == "" })
}
