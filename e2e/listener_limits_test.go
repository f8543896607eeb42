package e2e

import (
	"bytes"
	"slices"
	"sync"
	"testing"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestAtALimitNewConnectionsAreRefusedAndMeteringGoesOn(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]struct {
		secure                           bool
		connections, descriptors, remedy string
	}{
		"connections":          {false, "20", "1024", "raise limits.connections"},
		"descriptors":          {false, "1000", "128", "raise LimitNOFILE"},
		"descriptors with TLS": {true, "1000", "128", "raise LimitNOFILE"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const attempts = 200
			g := newListening(t, limit.secure, "--limits-connections", limit.connections)
			g.Program, g.Args = "sh", slices.Concat([]string{"-c", `ulimit -n "$0" && exec "$@"`, limit.descriptors, g.Program}, g.Args)
			g.Start()
			device := g.connect(v5.Connect{})
			var admitted []bareClient
			for range attempts {
				if c, err := g.tryConnect(v5.Connect{}); err == nil {
					admitted = append(admitted, c)
				}
			}
			require.GreaterOrEqual(t, len(admitted), 19)
			g.AwaitLog(limit.remedy)
			refused := attempts - len(admitted)
			testenv.Until(t, "each refusal is counted", func() bool { return g.stats().GetRefused() == int64(refused) })
			require.EqualValues(t, refused, g.metric(`refused_total{cause="limit"}`))
			require.Contains(t, g.stats().GetLastRefusal(), limit.remedy)

			// An entry shows only once a checkpoint holds it.
			device.beat("pump", 1)
			g.AwaitBytes(1)
			require.Empty(t, problems(g.Server))

			for _, c := range admitted {
				require.NoError(t, c.Close())
			}
			testenv.Until(t, "they have left", func() bool { return g.stats().GetConnections() == 1 })
			for range 10 {
				device = g.connect(v5.Connect{})
			}
			device.beat("valve", 2)
			g.AwaitBytes(3)
			g.Stop()
		})
	}
}

func TestAFloodingConnectionStarvesNeitherAnotherNorAStop(t *testing.T) {
	t.Parallel()
	g := newListening(t, false)
	g.Start()
	flooder, e := g.connect(v5.Connect{}), g.errand("flood", 5, 0)
	var one bytes.Buffer
	_, err := (&v5.Publish{Topic: e.Topic, Payload: []byte(e.Payload)}).WriteTo(&one)
	require.NoError(t, err)
	var flood sync.WaitGroup
	t.Cleanup(flood.Wait)
	defer func() { _ = flooder.Close() }() // That ends the flood if the test fails.
	flood.Go(func() {
		for many, err := bytes.Repeat(one.Bytes(), 1000), error(nil); err == nil; {
			_, err = flooder.Write(many)
		}
	})
	awaitReceived(t, g.Server, 5000)

	device := g.connect(v5.Connect{})
	for range 5 {
		device.beat("pump", 10)
	}
	awaitReceived(t, g.Server, g.Counts().GetReceived()+5000) // The flood was not over.
	g.Stop()
	g.Start().AwaitBytes(1 + 5*10)
}
