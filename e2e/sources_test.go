package e2e

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const (
	sensorSource = "[[source]]\nname = 'sensors'\ntopic = 'devices/+/heartbeat'\n"
	routerSource = "[[source]]\nname = 'routers'\ntopic = 'routers/+/stats'\nmode = 'cumulative'\ndevice_id = 'topic:2'\n"
	// lineSource needs a topic after it.
	lineSource = `[[source]]
name = "lines"
format = "influx"
compression = "gzip"
device_id = "tags.id"
up_bytes = "fields.n"
down_bytes = ""
unit = "kB"
where = { name = "net" }
`
)

func publish(p testenv.Publisher, topic, payload string) {
	p.Await(p.Publish(topic, 1, false, payload))
}

func gzipped(t *testing.T, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	require.NoError(t, errors.Join(err, w.Close()))
	return out.String()
}

func bytesByDevice(entries []*pb.Entry) map[string]uint64 {
	sums := map[string]uint64{}
	for _, e := range entries {
		sums[e.GetDeviceId()] += e.GetUpBytes() + e.GetDownBytes()
	}
	return sums
}

func TestThreeSourcesAreExactThroughKills(t *testing.T) {
	t.Parallel()
	// The sensors' filter lies inside the first of these, and overlaps the second in part.
	for overlap, filter := range map[string]string{"whole": "devices/#", "part": "devices/pump/+"} {
		t.Run(overlap, func(t *testing.T) {
			onBothBrokers(t, func(t *testing.T, flags ...string) {
				settings := testenv.WriteFile(t, "meterd.toml", sensorSource+routerSource+lineSource+"topic = '"+filter+"'")
				g := testenv.NewGateway(t, append(flags, "--config", settings)...).Start()
				const kills, perKill = 3, 100
				for round := range uint64(kills) {
					devices := testenv.Connect(t, g.Broker)
					var tokens []mqtt.Token
					for i := range uint64(perKill) {
						lines := fmt.Sprintf("net,id=pump n=0.5 %d\ncpu,id=pump n=9 %[1]d", time.Now().UnixNano())
						tokens = append(tokens,
							devices.Publish("devices/pump/heartbeat", 1, false, testenv.Heartbeat("pump", time.Now(), 7)),
							devices.Publish("devices/pump/lines", 1, false, gzipped(t, lines)),
							devices.Publish("routers/r1/stats", 1, false, testenv.Heartbeat("", time.Now(), 1e9+30*(round*perKill+i))))
					}
					for _, token := range tokens {
						devices.Await(token)
					}
					g.Kill()
					g.Start()
				}
				const sent = kills * perKill
				want := map[string]uint64{"pump": sent * (7 + 500), "r1": (sent - 1) * 30}
				require.Equal(t, want, bytesByDevice(g.AwaitBytes(want["pump"]+want["r1"])))
				require.EqualValues(t, 3*sent, g.Counts().GetAccepted())
				require.Zero(t, g.Counts().GetRejected())
			})
		})
	}
}

func TestSourcesChangeByAReload(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, flags ...string) {
		settings := testenv.WriteFile(t, "meterd.toml", "")
		g := testenv.NewGateway(t, append(flags, "--config", settings)...).Start()
		devices := testenv.Connect(t, g.Broker)
		change := func(to string) {
			reload(t, g, settings, to)
			g.AwaitReady()
			require.Empty(t, g.Status().GetGateway().GetReloadProblem())
		}
		report := func(readings ...uint64) {
			accepted := g.Counts().GetAccepted()
			for _, reading := range readings {
				publish(devices, "routers/r1/stats", testenv.Heartbeat("", time.Now(), reading))
			}
			testenv.Until(t, "the readings are in", func() bool { return g.Counts().GetAccepted() == accepted+int64(len(readings)) })
		}

		change(sensorSource + routerSource)
		report(5000, 5100)
		g.AwaitBytes(100)
		change(sensorSource + routerSource + "unit = 'kB'")
		report(5200, 5202)
		g.AwaitBytes(2100)

		// The one connection outlives each change, and the sensors' heartbeats go on through the removal.
		tokens := burst(devices, 500)
		change(sensorSource)
		for _, token := range tokens {
			devices.Await(token)
		}
		publish(devices, "routers/r1/stats", testenv.Heartbeat("", time.Now(), 9000))
		devices.Beat("pump", 1)
		g.AwaitBytes(2601)
		require.EqualValues(t, 505, g.Counts().GetReceived())
	})
}

func TestCountersCarryOnFromPayloadToSource(t *testing.T) {
	t.Parallel()
	settings := testenv.WriteFile(t, "meterd.toml", "[payload]\nmode = 'cumulative'")
	g := testenv.NewGateway(t, "--config", settings).Start()
	devices := testenv.Connect(t, g.Broker)
	devices.Beat("pump", 5000)
	awaitReceived(t, g, 1)
	reload(t, g, settings, "[[source]]\nmode = 'cumulative'")
	devices.Beat("pump", 5070)
	g.AwaitBytes(70)
}

func TestWhatIsQueuedForARemovedSourceIsBilled(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, flags ...string) {
		settings := testenv.WriteFile(t, "meterd.toml", sensorSource+routerSource)
		// With the longest linger, the kill comes before anything is acknowledged.
		g := testenv.NewGateway(t, append(flags, "--config", settings, "--journal-linger", "2s")...).Start()
		devices := testenv.Connect(t, g.Broker)
		for i := range uint64(50) {
			publish(devices, "routers/r1/stats", testenv.Heartbeat("", time.Now(), 1e9+10*i))
		}
		g.Kill()
		require.NoError(t, os.WriteFile(settings, []byte(sensorSource), 0o600))
		g.Start().AwaitBytes(490)
		require.Zero(t, g.Counts().GetRejected())
		require.NotZero(t, g.Counts().GetReceived())
	})
}

func TestTheSourceIsNamedWhereverItsInputShows(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t, "--config", testenv.WriteFile(t, "meterd.toml", sensorSource+lineSource+"topic = 'lines/+'")).Start()
	publish(testenv.Connect(t, g.Broker), "lines/a", "net,id=a n=1 1772359200\ncpu n=1\ncpu n=2\nnet,id=a n=-1 1772359201")
	billed := g.AwaitBytes(1000)[0]

	require.Regexp(t, `HEARTBEAT.SOURCE .*\n.* lines `, testenv.Run(t, "explain", billed.GetId(), "--addr", g.GRPC).Stdout)
	require.Equal(t, []struct{ Source string }{{"lines"}}, testenv.Rows[struct{ Source string }](t, "rejects", "--addr", g.GRPC))
	require.Regexp(t, `sensors +devices/\+/heartbeat +0 +0 +0\nlines +lines/\+ +1 +1 +2\n`, testenv.Run(t, "status", "--addr", g.GRPC).Stdout)
	_, metrics := get(t, http.DefaultClient, "http://"+g.HTTP+"/metrics", nil)
	require.Contains(t, metrics, `meterd_source_skipped_total{source="lines"} 2`)
	require.Contains(t, metrics, `meterd_source_rejected_total{source="lines"} 1`)
}

func TestCredentialsHoldOnEachSourcesTopic(t *testing.T) {
	t.Parallel()
	settings := testenv.WriteFile(t, "meterd.toml", sensorSource)
	g := testenv.NewGateway(t, "--config", settings).Start()
	password, _ := issue(t, "device", "add", "pump", "--addr", g.GRPC)
	login := mqttconn.Login{Username: "pump", Password: password}
	client, err := logIn(t, g.Broker, "c", login)
	require.NoError(t, err)

	reload(t, g, settings, sensorSource+lineSource+"topic = 'lines/+'")
	require.Contains(t, g.Status().GetGateway().GetReloadProblem(), `the topic of source "lines" is not known to carry the device's id`)
	reload(t, g, settings, sensorSource+lineSource+"topic = 'lines/+'\nid_level = 2")

	// The connection from before the reload has the new source's topic too.
	for _, message := range [][2]string{
		{"lines/valve", "net,id=valve n=1 1772359200"}, {"lines/pump", "net,id=valve n=2 1772359200"},
		{"lines/pump", "net,id=pump n=4 1772359200"}, {testenv.Topic("pump"), testenv.Heartbeat("pump", time.Now(), 5)},
	} {
		require.NoError(t, mqttconn.Wait(t.Context(), client.Publish(message[0], 1, false, message[1])))
	}
	require.Equal(t, map[string]uint64{"pump": 4005}, bytesByDevice(g.AwaitBytes(4005)))
	require.EqualValues(t, 2, g.Counts().GetRejected())
}

func TestTryingAMessage(t *testing.T) {
	t.Parallel()
	settings := testenv.WriteFile(t, "meterd.toml", sensorSource+routerSource+lineSource+"topic = 'lines/+'")
	try := func(topic, payload string) []string {
		return []string{"config", "try", "--config", settings, "--topic", topic, payload}
	}
	read := testenv.Run(t, try("routers/r1/stats", `{"timestamp":1772359200,"up_bytes":5,"down_bytes":7}`)...).Stdout
	require.Regexp(t, `source "routers" takes it, and reads counters\n.*\nr1 +2026-03-01T10:00:00Z +5 +7`, read)

	for _, c := range [][3]string{
		{"routers/r1/stats", `{"timestamp":1,"net":{"tx":5}}`, `(?s)"up_bytes" \(source.up_bytes\) matches nothing.*  net.tx = 5`},
		{"lines/a", "cpu,id=a n=1 1", `(?s)skipped: 1 of its records, by where = \{ "name" = "net" \}.*  name = cpu`},
		{"other", "{\"a\":\"\\u001b[2J\"}", `no source takes the topic "other"; the gateway subscribes to devices/\+/heartbeat, routers`},
	} {
		shown := testenv.Expect(t, 3, "nothing in this message would be billed", try(c[0], c[1])...).Stdout
		require.Regexp(t, c[2], shown)
		require.NotContains(t, shown, "\x1b")
	}
	asJSON := testenv.Expect(t, 3, "part of this message", append(try("lines/a", "net,id=a n=1.5 1\nnet"), "--format", "json")...).Stdout
	require.Regexp(t, `"outcome":"read".*"up_bytes":1500.*\n.*"outcome":"rejected".*"paths":\["fields.n = 1.5"`, asJSON)
	require.Equal(t, 2, strings.Count(asJSON, "\n"))
	testenv.Expect(t, 2, "no + or #", try("lines/+", "")...)
}
