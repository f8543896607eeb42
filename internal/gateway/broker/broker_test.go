package broker

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// rig is a broker, and a stand-in for the gateway that acknowledges only the messages that it is told to.
type rig struct {
	*Broker
	t       *testing.T
	gateway mqtt.Client

	mu    sync.Mutex
	heard map[string]bool
}

func startRig(t *testing.T, dir string, inflight int, acknowledge func(payload string) bool) *rig {
	db, err := kv.Open(t.TempDir(), kv.Options{Format: 1})
	require.NoError(t, err)
	credentials, err := access.Open(db)
	require.NoError(t, err)
	require.NoError(t, db.Close()) // Nothing is issued.
	r := &rig{t: t, heard: map[string]bool{}, Broker: New(Config{
		Listen: testenv.Addr(t), Dir: dir, ClientID: "meterd-gw", Inflight: inflight, QueueSize: 1 << 30,
		Credentials: credentials, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})}
	routes := config.Default(config.Gateway).Routes()
	r.Route(routes, config.Subscriptions(routes))
	_, err = r.Reserve()
	require.NoError(t, err)
	require.NoError(t, r.Start())
	r.subscribe(acknowledge)
	return r
}

func (r *rig) subscribe(acknowledge func(payload string) bool) {
	t := r.t
	r.gateway = mqtt.NewClient(r.OwnLogin().Options(t.Context(), r.addr, "meterd-gw").SetCleanSession(false).SetAutoAckDisabled(true).
		SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) {
			if acknowledge(string(m.Payload())) {
				m.Ack()
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			r.heard[string(m.Payload())] = true
		}))
	t.Cleanup(r.stop)
	_, err := mqttconn.Connect(t.Context(), r.gateway)
	require.NoError(t, err)
	require.NoError(t, mqttconn.Wait(t.Context(), r.gateway.Subscribe(r.routing.Load().routes[0].Topic, 1, nil)))
	require.NoError(t, r.Admit(t.Context()))
}

func all(string) bool  { return true }
func none(string) bool { return false }

func (r *rig) stop() {
	r.gateway.Disconnect(100)
	r.Stop()
}

func beat(i int) string { return fmt.Sprintf("beat-%03d", i) }

// publish sends the beats from first up to end.
func (r *rig) publish(first, end int) {
	device := testenv.Connect(r.t, r.addr)
	for i := first; i < end; i++ {
		device.Send("pump", beat(i))
	}
}

// await waits for a beat, and returns how many distinct ones have come.
func (r *rig) await(i int) (count int) {
	testenv.Until(r.t, beat(i)+" comes", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		count = len(r.heard)
		return r.heard[beat(i)]
	})
	return count
}

func (r *rig) awaitBacklog(want uint64) {
	run := r.run.Load()
	testenv.Until(r.t, "the acknowledgements are in", func() bool {
		queue, err := run.js.Stream(r.t.Context(), queueStream)
		require.NoError(r.t, err)
		return queue.CachedInfo().State.Msgs == want
	})
}

func TestAStoredSessionTakesANewWindow(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	r := startRig(t, dir, 2, none)
	r.publish(0, 100)
	require.Equal(t, 2, r.await(1))
	r.stop()
	startRig(t, dir, 50, none).await(49)
}

func TestDamageIsReportedAndTheQueueKeepsDraining(t *testing.T) {
	t.Parallel()
	flipNear := func(text string, offset int) func([]byte) []byte {
		return func(data []byte) []byte {
			data[bytes.Index(data, []byte(text))+offset] ^= 1
			return data
		}
	}
	cutAt := func(text string) func([]byte) []byte {
		return func(data []byte) []byte {
			kept, _, _ := bytes.Cut(data, []byte(text))
			return kept
		}
	}
	const block, consumer = queueStream + "/msgs/1.blk", queueStream + "/obs/*/"
	// Of 100 beats, the first 20 are acknowledged, and 10 more are delivered.
	for name, c := range map[string]struct {
		file   string
		damage func([]byte) []byte // nil deletes the file
		says   string
		kept   int
	}{
		"nothing":                 {block, bytes.Clone, "", 80},
		"a payload":               {block, flipNear(beat(50), 0), "up to 1 queued", 79},
		"a length":                {block, flipNear(beat(50), len(beat(50))+recordSum+1), "up to 1 queued", 79},
		"the length of headers":   {block, func(data []byte) []byte { data[bytes.LastIndex(data, []byte("NATS/1.0"))-4] ^= 1; return data }, "are lost", 79},
		"a delivered beat":        {block, flipNear(beat(25), 0), "up to 1 queued", 79},
		"an acknowledged beat":    {block, flipNear(beat(5), 0), "", 80},
		"the end is cut":          {block, cutAt(beat(50)), "cut short", 30},
		"cut before the consumer": {block, cutAt(beat(10)), "lost", 0},
		"the block is gone":       {block, nil, "lost", 0},
		"the consumer":            {consumer + "meta.inf", flipNear("{", 3), "place in it was gone", 80},
		"the stream":              {queueStream + "/meta.inf", flipNear("{", 3), "place in it was gone", 80},
	} {
		for _, indexed := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", indexed ", indexed), func(t *testing.T) {
				t.Parallel()
				dir := t.TempDir()
				published := make(chan struct{}) // A queue that ran empty would start another block.
				r := startRig(t, dir, 10, func(payload string) bool { <-published; return payload < beat(20) })
				r.publish(0, 100)
				close(published)
				r.await(29)
				r.awaitBacklog(80)
				r.stop()
				streams := filepath.Join(dir, "jetstream", "$G", "streams")
				if !indexed { // A killed server leaves no index, or a stale one.
					require.NoError(t, os.Remove(filepath.Join(streams, queueStream, "msgs", "index.db")))
				}
				paths, err := filepath.Glob(filepath.Join(streams, c.file))
				require.NoError(t, err)
				data, err := os.ReadFile(paths[0])
				require.NoError(t, err)
				require.NoError(t, os.Remove(paths[0]))
				if c.damage != nil {
					require.NoError(t, os.WriteFile(paths[0], c.damage(data), 0o600))
				}

				r = startRig(t, dir, 1000, all)
				r.publish(100, 101)
				r.awaitBacklog(0)
				require.Equal(t, c.kept+1, r.await(100))
				status := r.QueueStatus()
				require.Contains(t, status.LastLoss, c.says)
				require.Equal(t, c.says != "", status.Losses > 0, status.LastLoss)
			})
		}
	}
}

func TestDamageWhileRunningIsReported(t *testing.T) {
	t.Parallel()
	for says, offset := range map[string]int{"failed its checksum": 0, "could not be read": len(beat(50)) + recordSum + 1} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			r := startRig(t, dir, 10, none)
			r.publish(0, 100)
			r.stop()
			require.NoError(t, r.Start())
			path := filepath.Join(dir, "jetstream", "$G", "streams", queueStream, "msgs", "1.blk")
			block, err := os.ReadFile(path)
			require.NoError(t, err)
			block[bytes.Index(block, []byte(beat(50)))+offset] ^= 1
			require.NoError(t, os.WriteFile(path, block, 0o600))
			runtime.GC() // The server holds what it has read of a block only weakly.

			r.subscribe(all)
			testenv.Until(t, "the loss is reported", func() bool { return r.QueueStatus().Losses > 0 })
			require.Contains(t, r.QueueStatus().LastLoss, says)
			r.publish(100, 101)
			r.await(100)
		})
	}
}
