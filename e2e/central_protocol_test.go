package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/upload"
)

func TestBadBatchesAreSetAsideAndHoldUpNoOne(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	bad, good := newPuppet(t, central.NATS, "bad"), newPuppet(t, central.NATS, "good")
	stored := bad.entries("a", 2)
	bad.send(stored)
	batch := func(device string, spoil func(*exchange.Message, *billing.Entry)) []byte {
		m, entries := bad.next, bad.entries(device, 1)
		spoil(&m, &entries[0])
		body, _ := exchange.Pack(entries)
		return exchange.Encode(m, body)
	}
	sound := batch("sound", func(*exchange.Message, *billing.Entry) {})
	kept := uint64(0)
	for cause, raw := range map[string][]byte{
		"checksum":                 sound[:len(sound)-1],
		"unknown version 9":        append([]byte{9}, sound[1:]...),
		"oversized":                exchange.Encode(bad.next, make([]byte, exchange.MaxMessage)),
		"damaged":                  exchange.Encode(bad.next, []byte("no pack")),
		"out of chain: it holds":   batch("b", func(_ *exchange.Message, e *billing.Entry) { e.ID.Seq++ }),
		"not the one that central": batch("c", func(m *exchange.Message, _ *billing.Entry) { m.Previous.Hash = "00" }),
		"does not fit its subject": batch("d", func(m *exchange.Message, e *billing.Entry) { m.Gateway, e.ID.Gateway = "good", "good" }),
		"outside the years":        batch("e", func(_ *exchange.Message, e *billing.Entry) { e.Window.Start *= 10 }),
	} {
		bad.publish(raw)
		entries := good.entries("z", 1)
		good.send(entries)
		stored, kept = append(stored, entries...), kept+1
		require.Contains(t, fleetMember(central, "bad").GetProblem(), cause)
		require.Equal(t, kept, fleetMember(central, "bad").GetBatchesSetAside())
	}
	// A gateway resends for ever, each time under a new attempt. That must not fill central's disk.
	bad.post(bad.next, []byte("no pack"))
	entries := bad.entries("a", 1)
	bad.send(entries)
	files, err := os.ReadDir(filepath.Join(central.Dir, "set-aside", "bad"))
	require.NoError(t, err)
	require.Len(t, files, int(kept))

	// Nor may a place where nothing can be kept stop the rest.
	require.NoError(t, os.WriteFile(filepath.Join(central.Dir, "set-aside", "good"), nil, 0o600))
	good.post(good.next, []byte("no pack"))
	require.Equal(t, exchange.Accepted, good.ask(good.next, nil).Verdict)
	requireAtCentral(central, api.Map(append(stored, entries...), api.Entry))
}

func TestACloneHearsOfItsConflictInARoundWithItsOriginal(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	original, clone := newPuppet(t, central.NATS, "gw"), newPuppet(t, central.NATS, "gw")
	clone.next.Attempt = 100
	original.send(original.entries("a", 1))
	body, _ := exchange.Pack(clone.entries("b", 1))
	clone.post(clone.next, body)
	require.Equal(t, exchange.Accepted, original.ask(original.next, nil).Verdict)
	require.Equal(t, exchange.Conflict, clone.receipt().Verdict)

	// Nor does a snapshot from behind the log's end count, since its history cannot be checked.
	require.Empty(t, offerSnapshot(clone, 1).Newest.ID)
}

func chunkID(text string) checkpoint.ChunkID {
	return checkpoint.ChunkID(fmt.Sprintf("%x", sha256.Sum256([]byte(text))))
}

func offerSnapshot(p *puppet, number int, chunks ...string) exchange.Receipt {
	var ids []string
	for _, chunk := range chunks {
		ids = append(ids, fmt.Sprintf("%q", chunkID(chunk)))
	}
	m, manifest := p.next, fmt.Appendf(nil, `{"format":1,"number":%d,"segments":[{"chunks":[%s]}]}`, number, strings.Join(ids, ","))
	m.Snapshot = &exchange.Snapshot{ID: exchange.SnapshotID(manifest), Epoch: 1, Taken: time.Now()}
	return p.ask(m, manifest)
}

func TestAnInterruptedSnapshotHarmsNoneAndChunksAreCollected(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t, "--snapshot-keep", "1").Start()
	p := newPuppet(t, central.NATS, "gw")
	sendChunks := func(chunks ...string) {
		for _, chunk := range chunks {
			m := p.next
			m.Chunk = chunkID(chunk)
			p.post(m, []byte(chunk))
		}
		p.receipt()
	}
	held := func() []string {
		return slices.DeleteFunc([]string{"shared", "old", "half", "rest", "new"}, func(chunk string) bool {
			_, body := p.fetch(exchange.Fetch{Chunk: chunkID(chunk)})
			return string(body) != chunk
		})
	}
	sendChunks("shared", "old")
	first := offerSnapshot(p, 1, "shared", "old").Newest
	require.NotEmpty(t, first.ID)

	require.Equal(t, []checkpoint.ChunkID{chunkID("half"), chunkID("rest")}, offerSnapshot(p, 2, "shared", "half", "rest").Missing)
	sendChunks("half")
	central.Kill()
	central.Start()
	testenv.Until(t, "the puppet is back", func() bool { return p.js.Conn().FlushTimeout(time.Second) == nil })
	resumed := offerSnapshot(p, 2, "shared", "half", "rest")
	require.Equal(t, []checkpoint.ChunkID{chunkID("rest")}, resumed.Missing)
	require.Equal(t, first.ID, resumed.Newest.ID)
	require.Equal(t, []string{"shared", "old", "half"}, held())

	// The gateway gives that one up. The later ones need no new chunk, as an idle gateway's do not.
	sendChunks("new")
	for number := 3; number <= 5; number++ {
		require.Empty(t, offerSnapshot(p, number, "shared", "new").Missing)
	}
	require.Equal(t, []string{"shared", "new"}, held())
	gone, _ := p.fetch(exchange.Fetch{Manifest: first.ID})
	require.Contains(t, gone.Error, "not found")
}

func TestCentralAnswersOnlyUnderTheGatewaysOwnInbox(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	conn := connectJetStream(t, central.NATS).Conn()
	answers, err := conn.SubscribeSync("meterd.main.*.*.answer")
	require.NoError(t, err)
	for _, reply := range []string{mainCentral.Inbox("other"), mainCentral.Inbox("gw2"), mainCentral.Receipts("gw"), mainCentral.Inbox("gw")} {
		require.NoError(t, conn.PublishRequest(mainCentral.Fetch("gw"), reply+".answer", exchange.Encode(exchange.Fetch{}, nil)))
	}
	// Requests are answered in order.
	first, err := answers.NextMsg(testenv.Patience)
	require.NoError(t, err)
	require.Equal(t, "meterd.main.inbox.gw.answer", first.Subject)
}

func TestATakeoverDoesNotOvertakeABatchLostOnItsWayToCentral(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t, "--nats-url", testenv.StartNATS(t).URL).Start()
	p := newPuppet(t, central.NATS, "gw")
	p.send(p.entries("a", 1))
	consumer, err := p.js.Consumer(t.Context(), mainCentral.Stream(), "central")
	require.NoError(t, err)

	// Central may have a pull on its way as it stops. Pulls are served in order, so the thief's must be first in line.
	central.Signal(syscall.SIGSTOP)
	thief, err := consumer.Fetch(1, jetstream.FetchMaxWait(testenv.Patience))
	require.NoError(t, err)
	_, err = consumer.Next(jetstream.FetchMaxWait(10 * time.Millisecond))
	require.ErrorIs(t, err, nats.ErrTimeout, "a later pull has come and gone, so the thief's is waiting")
	testenv.Until(t, "no other pull waits", func() bool {
		info, err := consumer.Info(t.Context())
		return err == nil && info.NumWaiting == 1
	})
	body, _ := exchange.Pack(p.entries("last-words", 1))
	p.post(p.next, body)
	require.NotNil(t, <-thief.Messages()) // JetStream now counts it as delivered, as it would to a connection that broke.
	p.postTakeover()
	central.Signal(syscall.SIGCONT)
	require.EqualValues(t, 2, p.receipt().Epoch)
	require.Len(t, central.Entries(), 2)
}

// plant stores entries behind central's back, as a crash between its insert and its own commit leaves them.
func plant(t *testing.T, store *testenv.ClickHouse, entries []billing.Entry) {
	t.Helper()
	direct, err := warehouse.OpenClickHouse(store.URL, warehouse.Login{})
	require.NoError(t, err)
	require.NoError(t, direct.Insert(t.Context(), entries))
	require.NoError(t, direct.Close())
}

type statementAmount struct {
	Amount      string
	CarriedOver string `json:"carried_over"`
}

func statementOf(central *testenv.Server, month string, flags ...string) []statementAmount {
	central.T.Helper()
	return testenv.Rows[statementAmount](central.T, append([]string{"statement", "--addr", central.GRPC, "--month", month}, flags...)...)
}

func TestEntriesStoredButNeverConfirmedAreCountedOnce(t *testing.T) {
	t.Parallel()
	store := testenv.StartClickHouse(t)
	central := testenv.NewCentral(t, "--clickhouse-url", store.URL).Start()
	p := newPuppet(t, central.NATS, "gw")
	p.send(p.entries("a", 1))
	plant(t, store, p.entries("a", 2))
	p.postTakeover()
	require.EqualValues(t, 2, p.receipt().Epoch)
	holdings, _ := p.fetch(exchange.Fetch{})
	require.Equal(t, exchange.Span{Epoch: 1, Last: 3, Handed: 3}, holdings.Logs[0], "the replacement must know of them")

	// A twin's import crashed after it had stored the first of two entries under a new id.
	twin := &fixedOutbox{entries: newPuppet(t, central.NATS, "gw").entries("b", 2)}
	renumbered := twin.entries[0]
	renumbered.ID.Epoch = 0
	plant(t, store, []billing.Entry{renumbered})
	var file strings.Builder
	require.NoError(t, upload.Export(&file, "gw", twin, upload.Unsent{Progress: upload.NewProgress(1), End: 2}))
	testenv.Expect(t, 0, "imported 1 entries; 1 were stored already", "central", "import", testenv.WriteFile(t, "unsent", file.String()), "--addr", central.GRPC)
	require.Equal(t, "gw.0.2", central.Entries()[4].GetId())
	require.Equal(t, []statementAmount{{"1.50", "0.00"}, {"1.00", "0.00"}}, statementOf(central, "2025-03"))
}

func TestAFencedGatewaysLargeExportKeepsItsIDs(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	p, outbox := newPuppet(t, central.NATS, "gw"), busyOutbox("gw", 300, 15)
	p.send(outbox.entries[:200])
	p.postTakeover()
	p.receipt()
	var file strings.Builder
	require.NoError(t, upload.Export(&file, "gw", outbox, upload.Unsent{Progress: upload.Progress{Epoch: 1, Instance: p.next.Instance}, End: 4500}))
	testenv.Expect(t, 0, "imported 4300 entries; 200 were stored already", "central", "import", testenv.WriteFile(t, "unsent", file.String()), "--addr", central.GRPC)
	requireAtCentral(central, api.Map(outbox.entries, api.Entry))
}

func TestARestoreCountsWhatClickHouseKeptAndReportsWhatIsLost(t *testing.T) {
	t.Parallel()
	store, url := testenv.StartClickHouse(t), testenv.StartNATS(t).URL
	central := testenv.NewCentral(t, "--nats-url", url, "--clickhouse-url", store.URL).Start()
	p, file := newPuppet(t, url, "gw"), filepath.Join(t.TempDir(), "backup")
	p.send(p.entries("a", 1))
	testenv.Run(t, "central", "backup", "--addr", central.GRPC, "--out", file)
	p.send(p.entries("a", 2))
	p.next.Sender, p.next.Previous = exchange.Sender{Gateway: "gw", Epoch: 2, Instance: "heir", Base: 3}, exchange.Position{Seq: 3}
	p.send(p.entries("a", 1))
	central.Stop()

	central = testenv.NewCentral(t, "--nats-url", url, "--clickhouse-url", store.URL)
	testenv.Run(t, "central", "restore", file, "--data-dir", central.Dir, "--clickhouse-url", store.URL)
	require.Equal(t, "1.50", statementOf(central.Start(), "2025-03")[0].Amount, "the first epoch's gateway is gone, and resends nothing")
	p.postTakeover()
	require.EqualValues(t, 3, p.receipt().Epoch, "the backup knows nothing of epoch 2, but its ids are taken")
	require.Equal(t, "2.00", statementOf(central, "2025-03")[0].Amount)
	central.Stop()

	central = testenv.NewCentral(t, "--nats-url", url)
	testenv.Run(t, "central", "restore", file, "--data-dir", central.Dir)
	central.Start()
	require.Equal(t, exchange.Gap, p.ask(p.next, nil).Verdict)
	awaitTrouble(central, "lacks entries 2 to 3")
}

func TestAMonthClosesAtCentralOnceNoGatewayIsBehind(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	prompt, late := newPuppet(t, central.NATS, "prompt"), newPuppet(t, central.NATS, "late")
	prompt.next.Mark, late.next.Mark = puppetMonth.AddDate(0, 1, 0), puppetMonth.Add(time.Hour)
	prompt.send(prompt.entries("roams", 3))
	late.send(late.entries("roams", 1))
	at := func(args ...string) []string { return append(args, "--addr", central.GRPC) }

	type member struct {
		ID      string `json:"gateway_id"`
		Mark    string `json:"progress_mark"`
		Epoch   int
		Entries int
	}
	require.Equal(t, []member{{"late", "2025-03-01T01:00:00Z", 1, 1}, {"prompt", "2025-04-01T00:00:00Z", 1, 3}}, testenv.Rows[member](t, at("fleet")...))
	type overlap struct {
		Start    string   `json:"window_start"`
		Gateways []string `json:"gateway_ids"`
	}
	require.Equal(t, []overlap{{"2025-03-01T00:01:00Z", []string{"late", "prompt"}}}, testenv.Rows[overlap](t, at("fleet", "overlaps", "--gateway", "late")...))
	testenv.Expect(t, 0, "complete up to 2025-03-01T01:00:00Z", at("totals", "--to", "2025-03-01T00:30")...)
	require.NotContains(t, testenv.Expect(t, 0, "late", at("totals", "--to", "2025-04-01")...).Stderr, "prompt")

	testenv.Expect(t, 1, "waiting for late", at("statement", "--month", "2025-03", "--close")...)
	testenv.Expect(t, 1, "never heard", at("fleet", "retire", "absent")...)
	testenv.Run(t, at("fleet", "retire", "late")...)
	// The minute that both gateways billed counts once.
	closed := []statementAmount{{"1.50", "0.00"}}
	require.Equal(t, closed, statementOf(central, "2025-03", "--close"))

	late.send(late.entries("stays", 1))
	require.False(t, fleetMember(central, "late").GetRetired())
	central.Kill()
	require.Equal(t, closed, statementOf(central.Start(), "2025-03"))
	require.Equal(t, []statementAmount{{"0.50", "0.50"}}, statementOf(central, "2025-04"))
}
