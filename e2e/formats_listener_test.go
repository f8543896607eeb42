package e2e

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// From format 4 on, the fixtures also hold a gateway that has pruned all its entries, of which one withdrew bytes.
// It has a client's session, and a rejection that is stored in parts.

func incompressible() []byte {
	payload := make([]byte, 400<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload) // It cannot fail.
	return payload
}

func resumeWatcher(t *testing.T, g *testenv.Server, heard chan<- string) (_ mqtt.Client, resumed bool) {
	client := mqtt.NewClient(mqttconn.Login{}.Options(t.Context(), g.Broker, "watcher").SetCleanSession(false).
		SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) { heard <- string(m.Payload()) }))
	resumed, err := mqttconn.Connect(t.Context(), client)
	require.NoError(t, err)
	t.Cleanup(func() { client.Disconnect(0) })
	return client, resumed
}

func (f fixtures) writePruned() {
	brief := "[retention]\nevidence = '1s'\nentries = '8s'\n[checkpoint]\ninterval = '1s'\nmin_pause = '100ms'\n"
	g := testenv.NewGateway(f, "--config", testenv.WriteFile(f, "meterd.toml", brief), "--billing-spread", "--limits-payload", "512KiB").Start()
	watcher, _ := resumeWatcher(f.T, g, nil)
	require.NoError(f, mqttconn.Wait(f.Context(), watcher.Subscribe("news", 1, nil)))
	devices := testenv.Connect(f, g.Broker)
	devices.Send("pump", string(incompressible()))
	began := time.Now()
	devices.Beat("pump", 150*mb)
	testenv.Until(f, "the second delta is due", func() bool { return time.Since(began) > 3*time.Second })
	devices.Beat("pump", 150*mb)
	testenv.Until(f, "bytes are withdrawn", func() bool {
		return slices.ContainsFunc(g.Entries(), func(e *pb.Entry) bool { return e.GetWithdrawnUpBytes() > 0 })
	})
	testenv.Until(f, "the entries are pruned", func() bool { return g.Counts().GetHeld() == 0 && len(g.Entries()) == 0 })
	f.write("pruned-totals.jsonl", testenv.Run(f, "totals", "--addr", g.GRPC, "--format", "json").Stdout)
	g.Kill()
	f.pack("pruned-gateway", g)
}

func TestEveryStoredPrunedGatewayOpensWhole(t *testing.T) {
	t.Parallel()
	openEach(t, formatDirsFrom(t, 4), map[string]func(fixtures){"gateway": func(f fixtures) {
		g := f.unpack("pruned-gateway", testenv.NewGateway(f)).Start()
		f.requireListing("pruned-totals.jsonl", "totals", "--addr", g.GRPC)
		rejects, err := g.Client.ListRejects(f.Context(), &pb.ListRejectsRequest{})
		require.NoError(f, err)
		require.Len(f, rejects.GetRejects(), 1)
		require.True(f, slices.Equal(incompressible(), rejects.GetRejects()[0].GetPayload()))

		heard := make(chan string, 1)
		_, resumed := resumeWatcher(f.T, g, heard)
		require.True(f, resumed)
		publish(testenv.Connect(f, g.Broker), "news", "hello")
		testenv.Until(f, "the stored subscription brings a message", func() bool { return len(heard) > 0 })
	}})
}
