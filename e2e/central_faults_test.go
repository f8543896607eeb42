package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
	"github.com/meterd/meterd/upload"
)

// keepBeating has some devices publish twice a second. stop returns the bytes that they reported.
func keepBeating(t *testing.T, broker, prefix string, devices int) (stop func() uint64) {
	publisher := testenv.Connect(t, broker)
	ctx, cancel := context.WithCancel(t.Context())
	var beating errgroup.Group
	var sent uint64
	beating.Go(func() error {
		for tick := time.Tick(500 * time.Millisecond); ctx.Err() == nil; <-tick {
			for i := range devices {
				device, bytes := fmt.Sprint(prefix, i), rand.Uint64N(120*mb)
				token := publisher.Publish(testenv.Topic(device), 1, false, testenv.Heartbeat(device, time.Now(), bytes))
				if err := mqttconn.Wait(t.Context(), token); err != nil {
					return err
				}
				sent += bytes
			}
		}
		return nil
	})
	return func() uint64 {
		cancel()
		require.NoError(t, beating.Wait())
		return sent
	}
}

// TEST_SEED repeats a run's order of faults.
func TestCentralEqualsTheGatewaysAfterRandomKillsAndCuts(t *testing.T) {
	t.Parallel()
	seed, err := strconv.ParseUint(os.Getenv("TEST_SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64()
	}
	t.Log("TEST_SEED", seed)
	random := rand.New(rand.NewPCG(seed, 0))

	server, store := testenv.StartNATS(t), testenv.StartClickHouse(t)
	centralLink, link := testenv.StartProxy(t, server.Addr), testenv.StartProxy(t, server.Addr)
	central := testenv.NewCentral(t, "--nats-url", "nats://"+centralLink.Addr, "--clickhouse-url", store.HTTPURL).Start()
	type fault struct{ begin, end func() }
	faults := []fault{
		{func() { server.Kill() }, server.Start},
		{func() { central.Kill() }, central.Launch},
		{store.Kill, store.Start},
		// A batch of 100 entries takes over 1,000 bytes, and a greeting under 1,000.
		{func() { link.CutAfter(1000 + random.IntN(1000)) }, link.Mend},
		{func() { centralLink.CutAfter(1000 + random.IntN(3000)) }, centralLink.Mend},
	}
	var gateways []*testenv.Server
	var stops []func() uint64
	for _, id := range []string{"east", "west"} {
		g := uplinked(t, "nats://"+link.Addr, id, append(testenv.StartMosquitto(t).Flags, "--snapshot-interval", "2s")...).Start()
		gateways, stops = append(gateways, g), append(stops, keepBeating(t, g.Broker, id, 100))
		faults = append(faults, fault{func() { g.Kill() }, func() { g.Start() }})
	}

	// Faults last for a random time, and overlap. After each few, entries must flow again, so that the next ones hit work in progress.
	for range 3 {
		for group := range slices.Chunk(random.Perm(len(faults)), 3) {
			for _, i := range group {
				faults[i].begin()
				time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond)
			}
			for _, i := range group {
				faults[i].end()
			}
			central.AwaitReady()
			before := central.Status().GetCentral().GetEntries()
			testenv.Until(t, "entries flow again", func() bool { return central.Status().GetCentral().GetEntries() > before })
		}
	}
	sent := []uint64{stops[0](), stops[1]()}
	requireAtCentral(central, gateways[0].AwaitBytes(sent[0]), gateways[1].AwaitBytes(sent[1]))
	require.Empty(t, central.Status().GetCentral().GetProblems())

	var summed uint64
	require.NoError(t, store.Connect().QueryRow(t.Context(), "SELECT sum(up_bytes) FROM entries").Scan(&summed))
	require.Equal(t, sent[0]+sent[1], summed)
	for _, g := range gateways {
		awaitConfirmed(g)
	}
}

func TestABatchCutShortIsSentAgainWhole(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	link := testenv.StartProxy(t, strings.TrimPrefix(central.NATS, "nats://"))
	// There is room for a greeting, but not for a batch of 1,000 entries.
	link.CutAfter(4000)
	outbox := busyOutbox("gw", 1000, 1)
	uploader := upload.New(uploaderConfig("nats://"+link.Addr, "gw"), outbox)
	ctx, cancel := context.WithCancel(t.Context())
	var running errgroup.Group
	running.Go(func() error { return uploader.Run(ctx) })
	defer func() { cancel(); require.NoError(t, running.Wait()) }()

	testenv.Until(t, "it has tried a few times", func() bool { return uploader.Status().BytesSent > 30_000 && fleetMember(central, "gw") != nil })
	require.Empty(t, central.Entries())
	link.Mend()
	requireAtCentral(central, api.Map(outbox.entries, api.Entry))
	require.Zero(t, fleetMember(central, "gw").GetBatchesSetAside())
}

func TestAGatewayMetersWithoutNATSAndSendsWhenItComes(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t)
	g := uplinked(t, central.NATS, "early").Start()
	billOnce(g, "a")
	awaitTrouble(g, "NATS is out of reach")
	offline := g.Status().GetGateway().GetUplink()
	require.False(t, offline.GetConnected())
	require.EqualValues(t, 1, offline.GetUnsentEntries())
	require.Positive(t, offline.GetUnsentAge().AsDuration())

	requireAtCentral(central.Start(), g.Entries())
	// From now on an entry needs no prompting: no restart, no snapshot and no other entry behind it.
	billOnce(g, "b")
	requireAtCentral(central, g.Entries())
	awaitConfirmed(g)
	require.Positive(t, g.Status().GetGateway().GetUplink().GetBytesSent())
	testenv.Until(t, "the problem is over", func() bool { return len(g.Status().GetGateway().GetProblems()) == 0 })
}

func TestADevicesWildClockDoesNotBlockTheUplink(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	g := uplinked(t, central.NATS, "gw", "--billing-time", "device").Start()
	testenv.Connect(t, g.Broker).Send("wild", `{"device_id":"wild","timestamp":"2400-01-01T00:00:00Z","up_bytes":0,"down_bytes":0}`)
	testenv.Connect(t, g.Broker).Send("wild2", `{"device_id":"wild2","timestamp":"1800-01-01T00:00:00Z","up_bytes":0,"down_bytes":0}`)
	billOnce(g, "sane")
	testenv.Until(t, "all are billed or rejected", func() bool { return int64(len(g.Entries()))+g.Counts().GetRejected() == 3 })
	requireAtCentral(central, g.Entries())
}

func TestClickHouseBeingDownOnlyDelays(t *testing.T) {
	t.Parallel()
	store := testenv.StartClickHouse(t)
	central := testenv.NewCentral(t, "--clickhouse-url", store.URL).Start()
	g := uplinked(t, central.NATS, "patient").Start()
	billOnce(g, "a")
	awaitConfirmed(g)

	store.Kill()
	billOnce(g, "b")
	awaitTrouble(central, "ClickHouse")
	require.EqualValues(t, 1, g.Status().GetGateway().GetUplink().GetUnsentEntries())
	store.Start()
	requireAtCentral(central, g.Entries())

	central.Stop()
	central.Args = append(central.Args, "--clickhouse-url", strings.Replace(store.URL, "/"+store.Database, "/"+store.Database+"_other", 1))
	central.Launch()
	require.Equal(t, 2, central.ExitStatus())
	central.AwaitLog("lacks entry patient.1.2")
	require.NoError(t, store.Connect().Exec(t.Context(), "DROP DATABASE "+store.Database+"_other"))
}

func TestLosingTheStreamLosesNothing(t *testing.T) {
	t.Parallel()
	server := testenv.StartNATS(t)
	central, js := testenv.NewCentral(t, "--nats-url", server.URL).Start(), connectJetStream(t, server.URL)
	g := uplinked(t, server.URL, "gw").Start()
	billOnce(g, "a")
	awaitConfirmed(g)

	central.Kill()
	log, err := js.Conn().SubscribeSync(mainCentral.Log("gw"))
	require.NoError(t, err)
	require.NoError(t, js.Conn().Flush())
	billOnce(g, "in-the-deleted-stream")
	awaitLogged(t, log, 2)
	require.NoError(t, log.Unsubscribe())
	require.NoError(t, js.DeleteStream(t.Context(), mainCentral.Stream()))
	requireAtCentral(central.Start(), g.Entries())

	require.NoError(t, js.DeleteStream(t.Context(), mainCentral.Stream()))
	billOnce(g, "under-a-running-central")
	requireAtCentral(central, g.Entries())
}

func TestAResendAfterTheDedupWindowAddsNothing(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	js := connectJetStream(t, central.NATS)
	stream, err := js.Stream(t.Context(), mainCentral.Stream())
	require.NoError(t, err)
	settings := stream.CachedInfo().Config
	settings.Duplicates = 100 * time.Millisecond
	_, err = js.UpdateStream(t.Context(), settings)
	require.NoError(t, err)
	log, err := js.Conn().SubscribeSync(mainCentral.Log("gw"))
	require.NoError(t, err)
	require.NoError(t, js.Conn().Flush())

	g := uplinked(t, central.NATS, "gw").Start()
	billOnce(g, "a")
	billOnce(g, "b")
	sent := awaitLogged(t, log, 2)
	resend := func(message []byte, options ...jetstream.PublishOpt) bool {
		ack, err := js.Publish(t.Context(), mainCentral.Log("gw"), message, options...)
		require.NoError(t, err)
		return !ack.Duplicate
	}
	resend(sent[0], jetstream.WithMsgID("probe"))
	testenv.Until(t, "the dedup window has passed", func() bool { return resend(sent[0], jetstream.WithMsgID("probe")) })
	for _, message := range sent {
		require.True(t, resend(message))
	}
	billOnce(g, "behind-the-resends")
	requireAtCentral(central, g.Entries())
	require.Empty(t, central.Status().GetCentral().GetProblems())
}

func TestANATSClusterMayLoseANode(t *testing.T) {
	t.Parallel()
	nodes, url := testenv.StartNATSCluster(t)
	central := testenv.NewCentral(t, "--nats-url", url, "--nats-replicas", "3").Start()
	g := uplinked(t, url, "gw").Start()
	billOnce(g, "before")
	awaitConfirmed(g)

	stream, err := connectJetStream(t, url).Stream(t.Context(), mainCentral.Stream())
	require.NoError(t, err)
	cluster := stream.CachedInfo().Cluster
	require.Len(t, cluster.Replicas, 2)
	leader, err := strconv.Atoi(cluster.Leader)
	require.NoError(t, err)
	nodes[leader].Kill()
	billOnce(g, "during")
	billOnce(g, "after")
	requireAtCentral(central, g.Entries())
	awaitConfirmed(g)
}

func TestTwoCentralsShareOneNATS(t *testing.T) {
	t.Parallel()
	server := testenv.StartNATS(t)
	billed := map[*testenv.Server][]*pb.Entry{}
	for _, name := range []string{"north", "south"} {
		central := testenv.NewCentral(t, "--nats-url", server.URL, "--central-name", name).Start()
		g := uplinked(t, server.URL, "gw-"+name, "--central-name", name).Start()
		billOnce(g, name)
		awaitConfirmed(g)
		billed[central] = g.Entries()
	}
	for central, entries := range billed {
		requireAtCentral(central, entries)
	}
	awaitTrouble(uplinked(t, server.URL, "astray", "--central-name", "east").Start(), `no central named "east"`)
}
