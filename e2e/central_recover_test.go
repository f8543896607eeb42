package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

type recovery struct {
	Epoch, Entries int
	Rebuilt        bool
	Snapshot       string
}

func recoverArgs(central, g *testenv.Server, id string, flags ...string) []string {
	return append([]string{"recover", "--nats-url", central.NATS, "--gateway-id", id, "--data-dir", g.Dir}, flags...)
}

func awaitFenced(g *testenv.Server) {
	g.T.Helper()
	testenv.Until(g.T, "it is fenced", func() bool { return g.Status().GetGateway().GetState() == "FENCED" })
}

func exportUnsent(g *testenv.Server) string {
	g.T.Helper()
	file := filepath.Join(g.T.TempDir(), "unsent")
	testenv.Run(g.T, "export", "--addr", g.GRPC, "--out", file)
	return file
}

func TestAReplacementBillsNothingTwice(t *testing.T) {
	t.Parallel()
	t.Run("badger", func(t *testing.T) { t.Parallel(); replaceGateway(t, testenv.NewCentral(t).Start()) })
	t.Run("clickhouse", func(t *testing.T) {
		t.Parallel()
		replaceGateway(t, testenv.NewCentral(t, "--clickhouse-url", testenv.StartClickHouse(t).URL).Start())
	})
}

func replaceGateway(t *testing.T, central *testenv.Server) {
	link := testenv.StartProxy(t, strings.TrimPrefix(central.NATS, "nats://"))
	old := uplinked(t, "nats://"+link.Addr, "gw").Start()
	payloads := map[string]string{"in-snapshot": billOnce(old, "in-snapshot")}
	// A clean stop syncs a snapshot, and this heartbeat's window is most likely open in it.
	payloads["open"] = slowBeat(testenv.Connect(t, old.Broker), "open")
	testenv.Until(t, "it is accepted", func() bool { return old.Counts().GetAccepted() == 2 })
	old.Stop()
	old.Start().AwaitBytes(300 * mb)
	payloads["after-snapshot"] = billOnce(old, "after-snapshot")
	awaitConfirmed(old)
	sent := old.Entries()
	link.Cut()
	payloads["unsent-but-retried"] = billOnce(old, "unsent-but-retried")
	unsent := billOnce(old, "unsent")
	old.Kill()

	heir := uplinked(t, central.NATS, "gw")
	r := testenv.Rows[recovery](t, recoverArgs(central, heir, "gw")...)[0]
	require.True(t, r.Rebuilt && r.Epoch == 2 && r.Snapshot != "" && r.Entries > 0, "%+v", r)
	publisher := testenv.Connect(t, heir.Start().Broker)
	for device, payload := range payloads {
		publisher.Send(device, payload)
	}
	publisher.Beat("new", 1)
	var own []*pb.Entry
	testenv.Until(t, "the replacement has billed what is new", func() bool {
		own = slices.DeleteFunc(heir.Entries(), func(e *pb.Entry) bool { return !strings.HasPrefix(e.GetId(), "gw.2.") })
		return testenv.Bytes(own) >= 150*mb+1 && heir.Counts().GetHeld() == 0
	})
	require.EqualValues(t, 150*mb+1, testenv.Bytes(own))
	require.EqualValues(t, 3, heir.Counts().GetRejected()+heir.Counts().GetDuplicate())
	requireAtCentral(central, sent, own)

	link.Mend()
	old.Launch()
	awaitFenced(old)
	awaitTrouble(old, "epoch 2")
	file := exportUnsent(old)
	for _, says := range []string{"imported 1 entries; 0 were stored already", "imported 0 entries; 1 were stored already"} {
		skipped := testenv.Expect(t, 3, says, "central", "import", file, "--addr", central.GRPC).Stdout
		require.Contains(t, skipped, "unsent-but-retried")
		require.EqualValues(t, 5*150*mb+1, testenv.Bytes(central.Entries()))
	}

	// A second replacement knows of both earlier epochs, and of the import.
	heir.Stop()
	third := uplinked(t, central.NATS, "gw")
	require.Equal(t, 3, testenv.Rows[recovery](t, recoverArgs(central, third, "gw")...)[0].Epoch)
	before := third.Start().Counts()
	publisher, payloads["unsent"] = testenv.Connect(t, third.Broker), unsent
	for device, payload := range payloads {
		publisher.Send(device, payload)
	}
	testenv.Until(t, "the retries have come", func() bool { return third.Counts().GetReceived() == before.GetReceived()+int64(len(payloads)) })
	require.Equal(t, before.GetAccepted(), third.Counts().GetAccepted())
}

func TestARunningGatewayIsFencedAndLeavesItsBroker(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	old := uplinked(t, central.NATS, "gw").Start()
	billOnce(old, "a")
	awaitConfirmed(old)
	publisher := testenv.Connect(t, old.Broker)

	heir := uplinked(t, central.NATS, "gw")
	testenv.Expect(t, 1, `never heard from a gateway "wg"`, recoverArgs(central, heir, "wg")...)
	testenv.Expect(t, 1, `no snapshot "typo"`, recoverArgs(central, heir, "gw", "--snapshot", "typo")...)
	require.EqualValues(t, 1, fleetMember(central, "gw").GetEpoch(), "a mistake fences nothing")

	testenv.Expect(t, 0, "lost with its disk", recoverArgs(central, heir, "gw", "--snapshot", "none")...)
	awaitFenced(old)
	testenv.Until(t, "its broker has closed", func() bool { return !publisher.IsConnectionOpen() })
	billOnce(heir.Start(), "b")
	requireAtCentral(central, heir.Entries())
}

func TestADamagedSnapshotIsRefusedAndTheOneBeforeOffered(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	old, asker := uplinked(t, central.NATS, "gw", "--snapshot-interval", "1s").Start(), newPuppet(t, central.NATS, "gw")
	payload := billOnce(old, "a")
	snapshotsAt := func() []exchange.Snapshot { holdings, _ := asker.fetch(exchange.Fetch{}); return holdings.Snapshots }
	testenv.Until(t, "there are two snapshots", func() bool { return len(snapshotsAt()) > 1 })
	billOnce(old, "b")
	testenv.Until(t, "the last one holds both entries", func() bool { all := snapshotsAt(); return all[len(all)-1].End == 2 })
	old.Kill()
	// The stream is in order, so once this is answered no snapshot is still on its way.
	newPuppet(t, central.NATS, "last").send(nil)
	snapshots := snapshotsAt()
	newest, before := snapshots[len(snapshots)-1], snapshots[len(snapshots)-2]
	chunks := func(s exchange.Snapshot) []checkpoint.ChunkID {
		_, manifest := asker.fetch(exchange.Fetch{Manifest: s.ID})
		image, err := checkpoint.NewImage(manifest, nil)
		require.NoError(t, err)
		return image.Chunks()
	}
	shared := chunks(before)
	key := "sgw\x00" + newest.ID
	if own := slices.DeleteFunc(chunks(newest), func(id checkpoint.ChunkID) bool { return slices.Contains(shared, id) }); len(own) > 0 {
		key = "kgw\x00" + string(own[0])
	}
	central.Stop()
	db, err := kv.Open(filepath.Join(central.Dir, "store", "fleet"), kv.Options{Format: 3})
	require.NoError(t, err)
	require.NoError(t, db.Write(kv.Pair{Key: []byte(key), Value: []byte("rot")}))
	require.NoError(t, db.Close())
	central.Start()

	heir := uplinked(t, central.NATS, "gw")
	refusal := testenv.Expect(t, 1, "snapshot "+newest.ID+" is refused", recoverArgs(central, heir, "gw")...)
	require.Contains(t, refusal.Stderr, "--snapshot "+before.ID)
	require.Equal(t, before.ID, testenv.Rows[recovery](t, recoverArgs(central, heir, "gw", "--snapshot", before.ID)...)[0].Snapshot)
	testenv.Connect(t, heir.Start().Broker).Send("a", payload)
	billOnce(heir, "c")
	awaitConfirmed(heir)
	require.EqualValues(t, 450*mb, testenv.Bytes(central.Entries()))
}

func TestTwinsWithOneIDAreNamed(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	first := uplinked(t, central.NATS, "twin").Start()
	billOnce(first, "a")
	awaitConfirmed(first)
	second := uplinked(t, central.NATS, "twin").Start()
	billOnce(second, "b")
	host, err := os.Hostname()
	require.NoError(t, err)
	awaitTrouble(second, "two gateways share this id")
	awaitTrouble(central, "twin: two gateways share this id")
	require.Contains(t, fleetMember(central, "twin").GetProblem(), host)

	billOnce(first, "c")
	requireAtCentral(central, first.Entries())
	// The second one's entry has the id of the first one's, so it is imported under a new one.
	testenv.Expect(t, 0, "imported 1 entries", "central", "import", exportUnsent(second), "--addr", central.GRPC)
	require.True(t, slices.ContainsFunc(central.Entries(), func(e *pb.Entry) bool { return e.GetId() == "twin.0.1" && e.GetDeviceId() == "b" }))

	testenv.Expect(t, 2, "gateway-id", "run", "--gateway-id", "a.>", "--nats-url", central.NATS)
}

func TestARolledBackGatewayIsNoticedAndTakesANewEpoch(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	g, image := uplinked(t, central.NATS, "gw").Start(), uplinked(t, central.NATS, "gw")
	billOnce(g, "a")
	g.Stop()
	copyDisk(image, g)
	billOnce(g.Start(), "b")
	awaitConfirmed(g)
	history := g.Entries()
	g.Kill()

	awaitTrouble(image.Start(), "cloned or rolled back")
	awaitTrouble(central, "cloned or rolled back")
	billOnce(image, "stranded")
	requireAtCentral(central, history)

	image.Stop()
	r := testenv.Rows[recovery](t, recoverArgs(central, image, "gw")...)[0]
	require.True(t, !r.Rebuilt && r.Epoch == 2 && r.Entries > 0, "%+v", r)
	billOnce(image.Start(), "c")
	awaitConfirmed(image)
	testenv.Expect(t, 0, "imported 1 entries", "central", "import", exportUnsent(image), "--addr", central.GRPC)
	require.EqualValues(t, 4*150*mb, testenv.Bytes(central.Entries()))
	require.Empty(t, central.Status().GetCentral().GetProblems())
}

func TestAnOfflineGatewaysEntriesGoByHand(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	link := testenv.StartProxy(t, strings.TrimPrefix(central.NATS, "nats://"))
	link.Cut()
	g := uplinked(t, "nats://"+link.Addr, "remote").Start()
	billOnce(g, "a")
	file := exportUnsent(g)

	whole, err := os.ReadFile(file)
	require.NoError(t, err)
	testenv.Expect(t, 1, "nothing was imported", "central", "import", testenv.WriteFile(t, "cut", string(whole[:len(whole)-3])), "--addr", central.GRPC)
	require.Empty(t, central.Entries())
	testenv.Expect(t, 0, "imported 1 entries", "central", "import", file, "--addr", central.GRPC)
	requireAtCentral(central, g.Entries())

	billOnce(g, "b")
	link.Mend()
	requireAtCentral(central, g.Entries())
	awaitConfirmed(g)
}

func TestGatewaysResendWhatCameAfterABackup(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	g := uplinked(t, central.NATS, "gw").Start()
	billOnce(g, "in-backup")
	awaitConfirmed(g)
	backedUp, file := g.Entries(), filepath.Join(t.TempDir(), "backup")
	testenv.Run(t, "central", "backup", "--addr", central.GRPC, "--out", file)
	billOnce(g, "after-backup")
	awaitConfirmed(g)
	g.Stop()
	central.Stop()

	// Restoring is also how a central moves from Badger to ClickHouse.
	store := []string{"--clickhouse-url", testenv.StartClickHouse(t).URL}
	restore := append([]string{"central", "restore", "--data-dir", central.Dir}, store...)
	testenv.Expect(t, 2, "holds data", append(restore, file)...)
	require.NoError(t, os.RemoveAll(central.Dir))
	whole, err := os.ReadFile(file)
	require.NoError(t, err)
	whole[len(whole)/2] ^= 1
	testenv.Expect(t, 1, "damaged", append(restore, testenv.WriteFile(t, "rotten", string(whole)))...)
	testenv.Expect(t, 0, "restored 1 entries", append(restore, file)...)
	central.Args = append(central.Args, store...)
	requireAtCentral(central.Start(), backedUp)

	restarted := time.Now()
	requireAtCentral(central, g.Start().Entries())
	testenv.Until(t, "the lost snapshot is made up for", func() bool { return fleetMember(central, "gw").GetNewestSnapshot().AsTime().After(restarted) })
}
