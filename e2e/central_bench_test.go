package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/upload"
)

// fixedOutbox is a ledger that does not grow, and has no checkpoint.
type fixedOutbox struct{ entries []billing.Entry }

func (o *fixedOutbox) End() (uint64, <-chan struct{})             { return uint64(len(o.entries)), nil }
func (*fixedOutbox) Mark(context.Context) (time.Time, uint64)     { return time.Time{}, 0 }
func (*fixedOutbox) Snapshot() (*checkpoint.Image, uint64, error) { return nil, 0, nil }
func (*fixedOutbox) Save(upload.Progress) error                   { return nil }

func (*fixedOutbox) Unbilled(context.Context) (time.Time, uint64) { return time.Time{}, 0 }
func (*fixedOutbox) Held() map[exchange.Series]string             { return nil }
func (*fixedOutbox) Attend(context.Context, exchange.Link)        {}

func (*fixedOutbox) Proofs([]billing.Entry, int) ([]exchange.Proof, int, error) { return nil, 0, nil }

func (o *fixedOutbox) Entries(after uint64, limit int) ([]billing.Entry, error) {
	return o.entries[after:min(int(after)+limit, len(o.entries))], nil
}

// busyOutbox holds some minutes of devices that report every 10 s with random bytes, of which a quarter are charged.
func busyOutbox(gateway string, devices, minutes int) *fixedOutbox {
	o := &fixedOutbox{}
	for i := range devices * minutes {
		start := puppetMonth.Add(time.Duration(i/devices) * time.Minute).UnixMilli()
		first := start + rand.Int64N(9000)
		e := billing.Entry{
			ID: billing.EntryID{Gateway: gateway, Epoch: 1, Seq: uint64(i + 1)}, Device: fmt.Sprintf("%s-dev_%06d", gateway, i%devices),
			Window: billing.Window{Start: start, Length: 60_000}, Up: rand.Uint64N(40 * mb), Down: rand.Uint64N(106 * mb), Heartbeats: 6,
			Tariff: puppetTariff, Stamps: billing.Stamps{First: first, Last: first + 50_000 + rand.Int64N(200)},
		}
		e.Amount, e.Billable = puppetTariff.Price(e.Up + e.Down)
		o.entries = append(o.entries, e)
	}
	return o
}

func uploaderConfig(url, gateway string) upload.Config {
	return upload.Config{
		Route: upload.Route{URL: url, Central: "main", Gateway: gateway}, Progress: upload.NewProgress(1), Logger: slog.New(slog.DiscardHandler),
	}
}

// uploadAll runs the real uploader until central has confirmed the outbox, and returns the bytes that it sent.
func uploadAll(ctx context.Context, url, gateway string, outbox upload.Outbox) (uint64, error) {
	uploader := upload.New(uploaderConfig(url, gateway), outbox)
	uploader.Finish()
	err := uploader.Run(ctx)
	return uploader.Status().BytesSent, err
}

// BenchmarkCentralIngest has 100 gateways send a million entries between them, until central has confirmed all from ClickHouse.
func BenchmarkCentralIngest(b *testing.B) {
	const gateways, devices, minutes = 100, 1000, 10
	central := testenv.NewCentral(b, "--clickhouse-url", testenv.StartClickHouse(b).URL).Start()
	total := 0
	for b.Loop() {
		b.StopTimer()
		outboxes := map[string]*fixedOutbox{}
		for range gateways {
			id := fmt.Sprint("gw", total/(devices*minutes))
			outboxes[id], total = busyOutbox(id, devices, minutes), total+devices*minutes
		}
		b.StartTimer()
		var uploads errgroup.Group
		for id, outbox := range outboxes {
			uploads.Go(func() error { _, err := uploadAll(b.Context(), central.NATS, id, outbox); return err })
		}
		require.NoError(b, uploads.Wait())
		require.EqualValues(b, total, central.Status().GetCentral().GetEntries())
	}
	b.ReportMetric(float64(total)/b.Elapsed().Seconds(), "entries/s")
}

// BenchmarkUplinkBytes counts the payload of every message that carries one minute of a gateway, its greeting included.
func BenchmarkUplinkBytes(b *testing.B) {
	central := testenv.NewCentral(b).Start()
	for _, devices := range []int{100, 10_000} {
		b.Run(fmt.Sprint(devices, "_devices"), func(b *testing.B) {
			var bytes uint64
			for b.Loop() {
				id := fmt.Sprintf("gw-%010d", rand.Uint32())
				sent, err := uploadAll(b.Context(), central.NATS, id, busyOutbox(id, devices, 1))
				require.NoError(b, err)
				require.EqualValues(b, devices, fleetMember(central, id).GetEntries())
				bytes += sent
			}
			b.ReportMetric(float64(bytes)/float64(b.N*devices), "B/entry")
		})
	}
}

// BenchmarkSnapshotShare compares what a gateway of 20,000 devices sends for its first snapshot with what it
// sends for each later one, while 1% of the devices are active. Each takes in 20 windows, so compaction is included.
func BenchmarkSnapshotShare(b *testing.B) {
	const devices, active, windows = 20_000, 200, 20
	central := testenv.NewCentral(b).Start()
	g := testenv.NewGateway(b, append(testenv.StartMosquitto(b).Flags, "--gateway-id", "gw")...).Start()
	publisher, sent := testenv.Connect(b, g.Broker), uint64(0)
	beat := func(count int) {
		var tokens []mqtt.Token
		for i := range count {
			device, bytes := fmt.Sprintf("dev_%06d", i*(devices/count)), rand.Uint64N(20*mb)
			tokens, sent = append(tokens, publisher.Publish(testenv.Topic(device), 1, false, testenv.Heartbeat(device, time.Now(), bytes))), sent+bytes
		}
		for _, token := range tokens {
			publisher.Await(token)
		}
	}
	asker := newPuppet(b, central.NATS, "gw")
	log, err := asker.js.Conn().SubscribeSync(mainCentral.Log("gw"))
	require.NoError(b, err)
	// snapshot restarts the gateway with an uplink, and counts the chunks and manifests that it then sends.
	snapshot := func() (bytes int) {
		entries := g.AwaitBytes(sent)
		g.Stop()
		offline := g.Args
		g.Args = append(g.Args, "--nats-url", central.NATS, "--snapshot-interval", "1s")
		g.Start()
		testenv.Until(b, "the snapshot is at central", func() bool {
			holdings, _ := asker.fetch(exchange.Fetch{})
			return len(holdings.Snapshots) > 0 && holdings.Snapshots[len(holdings.Snapshots)-1].End == uint64(len(entries))
		})
		g.Kill()
		g.Args = offline
		g.Start()
		for m, err := log.NextMsg(0); err == nil; m, err = log.NextMsg(0) {
			if header, _, _ := exchange.Decode[exchange.Message](m.Data); header.Chunk != "" || header.Snapshot != nil {
				bytes += len(m.Data)
			}
		}
		return bytes
	}
	beat(devices)
	full, later := snapshot(), 0
	for b.Loop() {
		for range windows {
			before := g.Status().GetGateway().GetEntries()
			beat(active)
			testenv.Until(b, "the window closes", func() bool { return g.Status().GetGateway().GetEntries() > before })
		}
		later += snapshot()
	}
	b.ReportMetric(float64(full), "B/full")
	b.ReportMetric(100*float64(later)/float64(b.N*full), "%-of-full")
}
