package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/session/state"
	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// errand is a heartbeat, and how a real client is to send it. testdata/publish.js reads it as JSON.
type errand struct {
	URL, CA, ClientID, Topic, Payload string
	// Level is 3 for MQTT 3.1, 4 for 3.1.1, or 5.
	Level, QoS byte
	Lasting    bool
}

func (g listening) errand(device string, level, qos byte) errand {
	return errand{
		URL: g.Broker, CA: g.ca, ClientID: []string{"a.", "a ", "ä/"}[qos] + device, Level: level, QoS: qos,
		Topic: testenv.Topic(device), Payload: testenv.Heartbeat(device, time.Now(), 1),
	}
}

func (g listening) sendByMosquitto(ctx context.Context, e errand) error {
	version := map[byte]string{3: "31", 4: "311", 5: "5"}[e.Level]
	flags := g.mosquittoFlags("-V", version, "-q", fmt.Sprint(e.QoS), "-i", e.ClientID, "-t", e.Topic, "-m", e.Payload)
	// It reports a refused publish only in words.
	if said, err := exec.CommandContext(ctx, "mosquitto_pub", flags...).CombinedOutput(); err != nil || len(said) > 0 {
		return errors.Join(err, errors.New(string(said)))
	}
	return nil
}

func (g listening) pahoOptions(e errand) *mqtt.ClientOptions {
	return mqtt.NewClientOptions().AddBroker(e.URL).SetTLSConfig(g.trust).SetClientID(e.ClientID).SetProtocolVersion(uint(e.Level))
}

func (g listening) sendByPaho(ctx context.Context, e errand) error {
	client := mqtt.NewClient(g.pahoOptions(e))
	if err := mqttconn.Wait(ctx, client.Connect()); err != nil {
		return err
	}
	defer client.Disconnect(0)
	return mqttconn.Wait(ctx, client.Publish(e.Topic, e.QoS, false, e.Payload))
}

func (e errand) forPaho5() *paho.Publish {
	return &paho.Publish{Topic: e.Topic, QoS: e.QoS, Payload: []byte(e.Payload)}
}

func (g listening) connectPaho5(ctx context.Context, e errand, session *state.State) (*paho.Client, error) {
	conn, err := g.dial()
	if err != nil {
		return nil, err
	}
	client := paho.NewClient(paho.ClientConfig{Conn: v5.NewThreadSafeConn(conn), Session: session, PacketTimeout: testenv.Patience})
	hello := &paho.Connect{ClientID: e.ClientID, CleanStart: !e.Lasting, KeepAlive: 60}
	if e.Lasting {
		hello.Properties = &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))}
	}
	_, err = client.Connect(ctx, hello)
	return client, err
}

func (g listening) sendByPaho5(ctx context.Context, e errand) error {
	client, err := g.connectPaho5(ctx, e, state.NewInMemory())
	if err != nil {
		return err
	}
	_, err = client.Publish(ctx, e.forPaho5())
	return errors.Join(err, client.Disconnect(&paho.Disconnect{}))
}

// mqttJS is a run of testdata/publish.js.
type mqttJS struct {
	t     *testing.T
	node  *exec.Cmd
	input io.WriteCloser
	said  testenv.Log
}

func startMQTTJS(ctx context.Context, t *testing.T) *mqttJS {
	t.Helper()
	modules := testenv.Root(".tools", "mqttjs", "node_modules")
	require.DirExists(t, modules, "make test installs MQTT.js")
	js := &mqttJS{t: t, node: exec.CommandContext(ctx, testenv.Program(t, "node"), testenv.Root("e2e", "testdata", "publish.js"))}
	js.node.Env, js.node.Stdout, js.node.Stderr = append(os.Environ(), "NODE_PATH="+modules), &js.said, &js.said
	var err error
	js.input, err = js.node.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, js.node.Start())
	return js
}

func (js *mqttJS) send(_ context.Context, e errand) error { return json.NewEncoder(js.input).Encode(e) }

func (js *mqttJS) await(word string, times int) {
	js.t.Helper()
	testenv.Until(js.t, "MQTT.js says "+word, func() bool { return strings.Count(js.said.String(), word) >= times })
}

func (js *mqttJS) finish() {
	js.t.Helper()
	require.NoError(js.t, errors.Join(js.input.Close(), js.node.Wait()), js.said.String())
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}

func TestRealClientsAreBilledAtEachVersionAndQoS(t *testing.T) {
	plainAndOverTLS(t, func(t *testing.T, g listening) {
		ctx, want := patiently(t), map[string]uint64{}
		js := startMQTTJS(ctx, t)
		var senders sync.WaitGroup
		for name, client := range map[string]struct {
			levels []byte
			send   func(context.Context, errand) error
		}{
			"mosquitto": {[]byte{3, 4, 5}, g.sendByMosquitto},
			"paho":      {[]byte{3, 4}, g.sendByPaho},
			"paho5":     {[]byte{5}, g.sendByPaho5},
			"js":        {[]byte{3, 4, 5}, js.send},
		} {
			for _, level := range client.levels {
				for qos := range byte(3) {
					device := fmt.Sprintf("%s-v%d-q%d", name, level, qos)
					want[device] = 1
					senders.Go(func() { assert.NoError(t, client.send(ctx, g.errand(device, level, qos)), device) })
				}
			}
		}
		senders.Wait()
		js.finish()

		// These wait for no CONNACK, and send no DISCONNECT. They share a client id, as a device that wakes often does.
		for range 20 {
			conn, err := g.dial()
			require.NoError(t, err)
			hasty, e := bareClient{conn, t}, g.errand("hasty", 5, 0)
			hasty.send(&v5.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: e.ClientID, CleanStart: true})
			hasty.send(&v5.Publish{Topic: e.Topic, Payload: []byte(e.Payload)})
			_ = conn.Close() // TLS may fail to say goodbye.
			want["hasty"]++
		}
		require.Equal(t, want, bytesByDevice(g.AwaitBytes(uint64(len(want))-1+want["hasty"])))
		require.Zero(t, g.stats().GetRefused())
		testenv.Until(t, "no connection is left", func() bool { return g.stats().GetConnections() == 0 })
	})
}

func TestClientsWithSessionsLoseNoHeartbeatThroughAKill(t *testing.T) {
	t.Parallel()
	const unanswered = 20
	g, ctx := newListening(t, false), patiently(t)
	g.Start()
	lasting := func(device string, level byte, i int) errand {
		e := g.errand(device, level, byte(1+i%2))
		e.ClientID, e.Lasting = device, true
		return e
	}
	js := startMQTTJS(ctx, t)
	require.NoError(t, js.send(ctx, lasting("js", 5, 0)))
	js.await("answered", 1)
	older := mqtt.NewClient(g.pahoOptions(lasting("paho", 4, 0)).SetCleanSession(false).SetMaxReconnectInterval(100 * time.Millisecond))
	require.NoError(t, mqttconn.Wait(ctx, older.Connect()))
	defer older.Disconnect(0)
	// This client drops its unacknowledged messages if it is told that its session is gone.
	session := state.NewInMemory()
	newer, err := g.connectPaho5(ctx, lasting("paho5", 5, 0), session)
	require.NoError(t, err)

	g.Signal(syscall.SIGSTOP)
	for i := range unanswered {
		e := lasting("paho", 4, i)
		older.Publish(e.Topic, e.QoS, false, e.Payload)
		_, err = newer.PublishWithOptions(ctx, lasting("paho5", 5, i).forPaho5(), paho.PublishOptions{Method: paho.PublishMethod_AsyncSend})
		require.NoError(t, errors.Join(err, js.send(ctx, lasting("js", 5, i))))
	}
	js.await("sent", 1+unanswered)
	require.Equal(t, 1, strings.Count(js.said.String(), "answered"))
	g.Kill()
	<-newer.Done()

	g.Start()
	_, err = g.connectPaho5(ctx, lasting("paho5", 5, 0), session)
	require.NoError(t, err)
	js.finish()
	require.Contains(t, js.said.String(), "resumed")
	require.Equal(t, map[string]uint64{"js": 1 + unanswered, "paho": unanswered, "paho5": unanswered}, bytesByDevice(g.AwaitBytes(1+3*unanswered)))
}

func TestACleanStopAnswersWhatWasSent(t *testing.T) {
	// The larger backlogs take several syncs each, and a rest of the longest linger between two would outlast the stop.
	plainAndOverTLS(t, func(t *testing.T, g listening) {
		backlogs, total := map[bareClient]uint16{}, uint64(0)
		for _, count := range []uint16{1, 25, 95, 255} {
			backlogs[g.connect(v5.Connect{})] = count
			total += uint64(count)
		}
		g.Signal(syscall.SIGSTOP)
		for device, count := range backlogs {
			var all bytes.Buffer
			for id := range count {
				e := g.errand(fmt.Sprint("pump-", count), 5, 1)
				_, err := (&v5.Publish{Topic: e.Topic, Payload: []byte(e.Payload), QoS: 1, PacketID: 1 + id}).WriteTo(&all)
				require.NoError(t, err)
			}
			_, err := all.WriteTo(device)
			require.NoError(t, err)
		}
		g.Signal(syscall.SIGTERM)
		g.Signal(syscall.SIGCONT)
		for device, count := range backlogs {
			for id := range count {
				require.Equal(t, 1+id, nextPacket[*v5.Puback](device).PacketID)
			}
			require.EqualValues(t, v5.DisconnectServerShuttingDown, nextPacket[*v5.Disconnect](device).ReasonCode)
		}
		require.Zero(t, g.ExitStatus())
		g.Start().AwaitBytes(total)
	}, "--journal-linger", "2s", "--mqtt-inflight", "60")
}
