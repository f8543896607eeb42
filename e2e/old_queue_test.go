package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

var queueWriter = flag.String("queue-writer", "", "the `path` of a meterd with the embedded broker, which writes the fixture of its queue")

// The fixture is a gateway with the embedded broker, killed with its queue full. Every heartbeat in it has one byte.
// The live ones were acknowledged long before, and are still there because a subscriber was away.
// Unreadable messages fill the rest of the queue, and a file beside it says how many.
const (
	oldLive, oldQueued, oldHeld, oldReleased = 1000, 10_000, 3, 2
	oldBeats                                 = oldLive + oldQueued + oldHeld + oldReleased
	oddTopic                                 = "devices//a.b/é./"
)

func oldQueueFixtures(t *testing.T) fixtures {
	return fixtures{t, testenv.Root("e2e", "testdata", "formats", "3")}
}

func oldQueueGateway(t *testing.T, flags ...string) *testenv.Server {
	return testenv.NewGateway(t, append(flags, "--mqtt-topic", "devices/#")...)
}

// resumeSession connects with a persistent session, and reports whether the server had it.
func resumeSession(t *testing.T, url, id string, receive mqtt.MessageHandler) (_ testenv.Publisher, present bool) {
	options := mqtt.NewClientOptions().AddBroker(url).SetClientID(id).SetCleanSession(false).SetAutoReconnect(false)
	client := testenv.Publisher{Client: mqtt.NewClient(options.SetDefaultPublishHandler(receive))}
	connected := client.Connect().(*mqtt.ConnectToken)
	require.True(t, connected.WaitTimeout(testenv.Patience))
	require.NoError(t, connected.Error())
	t.Cleanup(func() { client.Disconnect(0) })
	return client, connected.SessionPresent()
}

// holdAtQoS2 publishes each payload up to its PUBREC, and never releases it.
func holdAtQoS2(t *testing.T, url, id, topic string, payloads ...string) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "tcp://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ask := func(request, answer packets.ControlPacket) {
		require.NoError(t, request.Write(conn))
		got, err := packets.ReadPacket(conn)
		require.NoError(t, err)
		require.IsType(t, answer, got)
	}
	connect := packets.NewControlPacket(packets.Connect).(*packets.ConnectPacket)
	connect.ProtocolName, connect.ProtocolVersion, connect.ClientIdentifier = "MQTT", 4, id
	ask(connect, &packets.ConnackPacket{})
	for i, payload := range payloads {
		publish := packets.NewControlPacket(packets.Publish).(*packets.PublishPacket)
		publish.Qos, publish.MessageID, publish.TopicName, publish.Payload = 2, uint16(i+1), topic, []byte(payload)
		ask(publish, &packets.PubrecPacket{})
	}
}

func TestWriteOldQueueFixture(t *testing.T) {
	if *queueWriter == "" {
		t.Skip("it needs -queue-writer")
	}
	f := oldQueueFixtures(t)
	require.NoFileExists(t, f.path("queue.tar.gz"))
	// With one message in flight, the gateway falls behind its broker.
	g := oldQueueGateway(t, "--mqtt-inflight", "1", "--mqtt-queue-size", "16MiB")
	g.Program = *queueWriter
	devices := testenv.Connect(t, g.Start().Broker)
	beat := func(device string) string { return testenv.Heartbeat(device, time.Now(), 1) }
	send := func(name string, count int) {
		var tokens []mqtt.Token
		for i := range count {
			id := fmt.Sprint(name, i)
			tokens = append(tokens, devices.Publish(testenv.Topic(id), 1, false, beat(id)))
		}
		for _, token := range tokens {
			devices.Await(token)
		}
	}
	guest, _ := resumeSession(t, g.Broker, "guest", nil)
	devices.Await(guest.SubscribeMultiple(map[string]byte{"devices/+/heartbeat": 1, "news/v1.0/#": 2}, nil))
	guest.Disconnect(1000)
	ended, _ := resumeSession(t, g.Broker, "ended", nil)
	ended.Disconnect(1000)
	ended.Client = mqtt.NewClient(mqtt.NewClientOptions().AddBroker(g.Broker).SetClientID("ended"))
	devices.Await(ended.Connect())
	ended.Disconnect(1000)

	send("live-", oldLive)
	awaitReceived(t, g, oldLive)
	devices.Await(devices.Publish(testenv.Topic("released-0"), 2, false, beat("released-0")))
	holdAtQoS2(t, g.Broker, "holder", testenv.Topic("held"), beat("held-0"), beat("held-1"), beat("held-2"))
	holdAtQoS2(t, g.Broker, "reporter", "news/v1.0/held", beat("stranger"))
	send("queued-", oldQueued)
	devices.Await(devices.Publish("devices", 2, false, beat("released-1")))
	devices.Await(devices.Publish("news/v1.0/queued", 1, false, beat("stranger")))
	unreadable := 0
	for !strings.Contains(g.Log.String(), "maximum bytes") {
		token := devices.Publish(oddTopic, 1, false, strings.Repeat("?", 32<<10))
		if !token.WaitTimeout(300*time.Millisecond) || token.Error() != nil {
			break
		}
		unreadable++
	}
	require.Contains(t, problems(g), "queue is full")
	require.Less(t, g.Counts().GetReceived(), int64(oldLive+oldQueued*3/4))
	g.Kill()
	require.NoError(t, os.WriteFile(f.path("queue-unreadable"), []byte(strconv.Itoa(unreadable)), 0o644))
	runTar(t, "-czf", f.path("queue.tar.gz"), "--sparse", "--owner=0", "--group=0", "--numeric-owner", "-C", g.Dir, "store", "broker")
}

// requireOldQueueBilled allows for the few heartbeats whose acknowledgements the old broker had not yet stored.
func requireOldQueueBilled(t *testing.T, g *testenv.Server, beats uint64) {
	t.Helper()
	counts := g.Counts()
	require.EqualValues(t, beats, counts.GetAccepted())
	require.Equal(t, oldQueueFixtures(t).read("queue-unreadable"), fmt.Sprint(counts.GetRejected()))
	require.Less(t, counts.GetDuplicate(), int64(oldLive/2))
	g.AwaitBytes(beats)
	require.NoDirExists(t, filepath.Join(g.Dir, "broker"))
}

func TestAnUpgradeBillsTheOldQueueAndKeepsItsSessions(t *testing.T) {
	t.Parallel()
	g := oldQueueFixtures(t).unpack("queue", oldQueueGateway(t)).Start()
	requireOldQueueBilled(t, g, oldBeats)
	require.NotContains(t, g.Log.String(), "damage")
	rejects, err := g.Client.ListRejects(t.Context(), nil)
	require.NoError(t, err)
	require.Equal(t, oddTopic, rejects.GetRejects()[0].GetTopic())

	g.Kill()
	g.Start()
	for id, want := range map[string]bool{"holder": true, "ended": false, "meterd-" + g.Status().GetGateway().GetGatewayId(): false} {
		_, present := resumeSession(t, g.Broker, id, nil)
		require.Equal(t, want, present, id)
	}
	var heard testenv.Log
	_, present := resumeSession(t, g.Broker, "guest", func(_ mqtt.Client, m mqtt.Message) { _, _ = fmt.Fprintln(&heard, m.Topic()) })
	require.True(t, present)
	devices := testenv.Connect(t, g.Broker)
	devices.Await(devices.Publish("news/v1.0/today", 1, false, "fine"))
	devices.Beat("pump", 1)
	testenv.Until(t, "the guest's subscriptions deliver", func() bool { return heard.String() == "news/v1.0/today\ndevices/pump/heartbeat\n" })
	requireOldQueueBilled(t, g, oldBeats+1)
}

func TestAnInterruptedUpgradeTakesNoMessageTwice(t *testing.T) {
	t.Parallel()
	f := oldQueueFixtures(t)
	undisturbed := f.unpack("queue", oldQueueGateway(t)).Start()
	want := undisturbed.Counts()
	undisturbed.Kill()

	g := f.unpack("queue", oldQueueGateway(t))
	interruptions, explained := 0, false
	// The first points fall among the heartbeats, and the later ones among the rejections.
	for i, left := range []int64{oldQueued, oldQueued / 2, 400, 300, 200, 100, 0} {
		g.Launch()
		g.AwaitPort(g.GRPC)
		g.Client.ResetConnectBackoff()
		testenv.Until(t, "the upgrade has come far enough", func() bool {
			status := g.Status().GetGateway()
			explained = explained || strings.Contains(strings.Join(status.GetProblems(), " "), "an earlier release left queued")
			return status.GetHeartbeats().GetReceived() >= want.GetReceived()-left
		})
		if i%3 == 2 {
			g.Stop()
		} else {
			g.Kill()
		}
		if _, err := os.Stat(filepath.Join(g.Dir, "broker", "jetstream")); err == nil {
			interruptions++
		}
	}
	t.Log(interruptions, "interruptions")
	require.Positive(t, interruptions)
	require.True(t, explained)
	requireOldQueueBilled(t, g.Start(), oldBeats)
	require.Equal(t, want.GetReceived(), g.Counts().GetReceived())
}

func TestAHalfDeletedOldQueueIsNotBilledAgain(t *testing.T) {
	t.Parallel()
	f := oldQueueFixtures(t)
	g := f.unpack("queue", oldQueueGateway(t)).Start()
	g.Kill()
	runTar(t, "-xzf", f.path("queue.tar.gz"), "-C", g.Dir, "broker")
	require.NoError(t, os.Rename(filepath.Join(g.Dir, "broker", "jetstream"), filepath.Join(g.Dir, "broker", "billed")))
	requireOldQueueBilled(t, g.Start(), oldBeats)
}

func TestAnUpgradeToAnOutsideBrokerBillsTheOldQueue(t *testing.T) {
	t.Parallel()
	g := oldQueueGateway(t, testenv.StartMosquitto(t).Flags...)
	requireOldQueueBilled(t, oldQueueFixtures(t).unpack("queue", g).Start(), oldBeats)
}

func TestDamageInTheOldQueueCostsOnlyItsOwnMessage(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]struct {
		stream, text string
		lost         uint64
	}{
		"a queued heartbeat":    {"$MQTT_msgs", `"queued-9000"`, 1},
		"a held heartbeat":      {"$MQTT_qos2in", `"held-1"`, 1},
		"the gateway's session": {"$MQTT_sess", `"id":"meterd-`, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := oldQueueFixtures(t).unpack("queue", oldQueueGateway(t))
			paths, err := filepath.Glob(filepath.Join(g.Dir, "broker", "jetstream", "$G", "streams", damage.stream, "msgs", "*.blk"))
			require.NoError(t, err)
			for _, path := range paths {
				block, err := os.ReadFile(path)
				require.NoError(t, err)
				require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(block, []byte(damage.text), bytes.ToUpper([]byte(damage.text))), 0o600))
			}
			requireOldQueueBilled(t, g.Start(), oldBeats-damage.lost)
			require.Contains(t, g.Log.String(), "passing over damage in the old queue")
		})
	}
}
