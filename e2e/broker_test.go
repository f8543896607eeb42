package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func awaitReceived(t testing.TB, g *testenv.Server, count int64) {
	t.Helper()
	testenv.Until(t, fmt.Sprint(count, " heartbeats are received"), func() bool { return g.Counts().GetReceived() >= count })
}

func TestNothingIsAcknowledgedBeforeItIsWritten(t *testing.T) {
	t.Parallel()
	// With the longest linger, the kill comes after the heartbeat is processed and before it is synced.
	g := testenv.NewGateway(t, append(testenv.StartMosquitto(t).Flags, "--journal-linger", "2s", "--window", "1h")...).Start()
	testenv.Connect(t, g.Broker).Beat("pump", 7)
	awaitReceived(t, g, 1)
	g.Kill()
	awaitReceived(t, g.Start(), 1)
	require.EqualValues(t, 1, g.Counts().GetAccepted())
}

func TestARetainedHeartbeatIsBilledOnce(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t, testenv.StartMosquitto(t).Flags...).Start()
	device := testenv.Connect(t, g.Broker)
	device.Await(device.Publish(testenv.Topic("pump"), 1, true, testenv.Heartbeat("pump", time.Now(), 150*mb)))
	g.AwaitBytes(150 * mb)
	for markers := uint64(1); markers <= 2; markers++ {
		g.Stop()
		g.Start()
		device.Beat(fmt.Sprint("marker", markers), 1) // It queues behind the retained heartbeat.
		g.AwaitBytes(150*mb + markers)
	}
	require.GreaterOrEqual(t, g.Counts().GetDuplicate(), int64(2))
	require.EqualValues(t, 3, g.Counts().GetAccepted())
}

func TestAHeartbeatRetainedBeforeTheGatewayKnewItsDeviceIsRejected(t *testing.T) {
	t.Parallel()
	broker := testenv.StartMosquitto(t)
	first := testenv.NewGateway(t, broker.Flags...).Start()
	device := testenv.Connect(t, first.Broker)
	device.Await(device.Publish(testenv.Topic("pump"), 1, true, testenv.Heartbeat("pump", time.Now(), 150*mb)))
	first.AwaitBytes(150 * mb)
	first.Stop()

	replacement := testenv.NewGateway(t, broker.Flags...).Start()
	device.Beat("marker", 1)
	replacement.AwaitBytes(1)
	require.EqualValues(t, 1, replacement.Counts().GetRejected())
}

func TestAPublishToTheListenerIsLiveThoughMarkedRetained(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t).Start()
	device := testenv.Connect(t, g.Broker)
	device.Await(device.Publish(testenv.Topic("pump"), 1, true, testenv.Heartbeat("pump", time.Now(), 150*mb)))
	g.AwaitBytes(150 * mb)
}

func TestResubscribesAfterTheBrokerRestarts(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]int32{"persistence true": 0, "persistence false": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := testenv.StartMosquitto(t, name)
			g := testenv.NewGateway(t, broker.Flags...).Start()
			broker.Stop()
			g.AwaitLog("check that it is running")
			broker.Start()
			g.AwaitReady()
			testenv.Connect(t, g.Broker).Beat("pump", 5)
			g.AwaitBytes(5)
			require.Equal(t, lost, g.Status().GetGateway().GetBroker().GetLostSessions())
		})
	}
}

// burst publishes distinct heartbeats of one byte each, without waiting.
func burst(device testenv.Publisher, count int) (tokens []mqtt.Token) {
	for i := range count {
		id := fmt.Sprint("pump-", i%50)
		tokens = append(tokens, device.Publish(testenv.Topic(id), 1, false, testenv.Heartbeat(id, time.Now(), 1)))
	}
	return tokens
}

func TestABacklogFarPastEveryBufferIsNotDropped(t *testing.T) {
	t.Parallel()
	const backlog = 20_000
	g := testenv.NewGateway(t, testenv.StartMosquitto(t).Flags...).Start()
	g.Signal(syscall.SIGSTOP)
	device := testenv.Connect(t, g.Broker)
	for _, token := range burst(device, backlog) {
		device.Await(token)
	}
	g.Signal(syscall.SIGCONT)
	g.AwaitBytes(backlog)
}

func TestAFullQueueStopsTheReadingAndDropsNothing(t *testing.T) {
	t.Parallel()
	// The queue holds about twenty messages.
	g := testenv.NewGateway(t, "--mqtt-queue-size", "2KiB", "--journal-linger", "2s").Start()
	device := testenv.Connect(t, g.Broker)
	for _, token := range burst(device, 200) {
		device.Await(token)
	}
	g.AwaitBytes(200)
	require.GreaterOrEqual(t, g.Status().GetGateway().GetListener().GetSyncs(), int64(200/25))
}

func TestQoS0IsBilledWithOneWarning(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, flags ...string) {
		g := testenv.NewGateway(t, flags...).Start()
		device := testenv.Connect(t, g.Broker)
		for range 3 {
			device.Await(device.Publish(testenv.Topic("pump"), 0, false, testenv.Heartbeat("pump", time.Now(), 2)))
		}
		g.AwaitBytes(6)
		require.Equal(t, 1, strings.Count(g.Log.String(), "QoS 0"))
	})
}

func TestBadInputIsKeptAndStopsNothing(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, flags ...string) {
		g := testenv.NewGateway(t, flags...).Start()
		device := testenv.Connect(t, g.Broker)
		causes := map[string]string{
			`{"device_id":"pump","timestamp":1,"up_bytes":-1,"down_bytes":0}`:            "negative",
			`{"device_id":"pump","timestamp":1,"up_bytes":1.5,"down_bytes":0}`:           "whole number",
			`{"device_id":"pump","timestamp":1,"up_bytes":2000000000000,"down_bytes":0}`: "limits.usage",
			`{"device_id":"pump","up_bytes":1,"down_bytes":0}`:                           "payload.timestamp",
			"\xff\x1b[2J":                "not JSON",
			strings.Repeat("[", 100):     "limits.nesting",
			strings.Repeat(" ", 100_000): "limits.payload",
		}
		for range 20 {
			for payload := range causes {
				device.Send("pump", payload)
			}
		}
		device.Beat("pump", 9)
		g.AwaitBytes(9)
		g.Stop()
		require.EqualValues(t, 20*len(causes), g.Start().Counts().GetRejected(), "each is acknowledged, so none comes again")
		listed := testenv.Run(t, "rejects", "--addr", g.GRPC).Stdout
		for _, cause := range causes {
			require.Equal(t, 20, strings.Count(listed, cause), cause)
		}
		require.NotContains(t, listed+g.Log.String(), "\x1b")
		require.Less(t, strings.Count(g.Log.String(), "rejected input"), 10)
	})
}

func TestAChangedTopicTakesEffect(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, flags ...string) {
		g := testenv.NewGateway(t, flags...).Start()
		g.Stop()
		g.Args = append(g.Args, "--mqtt-topic", "site/+/usage")
		device := testenv.Connect(t, g.Start().Broker)
		device.Beat("old", 100)
		device.Await(device.Publish("site/new/usage", 1, false, testenv.Heartbeat("new", time.Now(), 3)))
		g.AwaitBytes(3)
		require.EqualValues(t, 1, g.Counts().GetReceived())
	})
}
