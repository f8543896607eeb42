package central

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// newCalmTrip is a trip whose central has no catalog yet, and never crashes.
func newCalmTrip(t testing.TB, source *billing.Source) *trip {
	r := &trip{a: newSite(t, "a", billing.ByProcessing, 0), b: newSite(t, "b", billing.ByProcessing, 0), source: source, clock: dawn.Add}
	r.territory = &territory{&story{t: t, Rand: rand.New(rand.NewPCG(1, 16)), config: config.Config{DataDir: t.TempDir()}, unharmed: true}, []*site{r.a, r.b}}
	r.open()
	t.Cleanup(func() { require.NoError(t, r.central.Close()) })
	return r
}

// returnAfter has a counter visit b briefly, and come back to a much later. It has then used 90,020 MB.
func (r *trip) returnAfter(absence time.Duration) {
	r.at(r.a, 0, 10)
	r.at(r.b, 20, 30)
	r.wait(absence)
	r.at(r.a, 90_000, 90_010, 90_020)
	r.a.RunTo(dawn.Add(r.now + time.Hour))
}

// bothHear has both gateways hear a minute of some devices.
func (r *trip) bothHear(devices int) {
	for range 2 {
		for i := range devices {
			h := billing.Heartbeat{Device: fmt.Sprint("truck-", i), Timestamp: r.clock(r.now), Up: 1e6}
			r.a.Hear(dawn.Add(r.now), h)
			r.b.Hear(dawn.Add(r.now), h)
		}
		r.now += 30 * time.Second
	}
}

func (r *trip) cpuToCatchUp() float64 {
	before := testenv.OwnUsage(r.t).CPU
	r.catchUp()
	return (testenv.OwnUsage(r.t).CPU - before).Seconds()
}

func BenchmarkACounterThatReturnsAfter28Days(b *testing.B) {
	r := newCalmTrip(b, &billing.Source{Name: "counter", Cumulative: true})
	r.applyCatalog(standardCatalog)
	r.returnAfter(28 * 24 * time.Hour)
	b.ReportMetric(r.cpuToCatchUp(), "CPU-s")
}

func BenchmarkDevicesThatTwoGatewaysAlwaysHear(b *testing.B) {
	r := newCalmTrip(b, nil)
	r.applyCatalog(standardCatalog)
	for range 125 {
		r.bothHear(300)
	}
	r.catchUp()
	var cpu float64
	for range 3 {
		r.bothHear(300)
		cpu = r.cpuToCatchUp()
	}
	b.ReportMetric(cpu, "CPU-s/minute")
}

// tallyingStore counts the entries that settling reads.
type tallyingStore struct {
	settling.Store
	read int
}

func (s *tallyingStore) Windows(ctx context.Context, spans []books.Span, within books.Frontier, visit func([]billing.Entry) error) error {
	return s.Store.Windows(ctx, spans, within, func(entries []billing.Entry) error {
		s.read += len(entries)
		return visit(entries)
	})
}

// tallyReads starts settling anew, on a store that counts.
func (r *trip) tallyReads() *tallyingStore {
	store := &tallyingStore{Store: r.central.entries}
	var err error
	r.central.settler, err = settling.Open(r.central.db, centralFleet{r.central}, store, r.central.statements, slog.New(slog.DiscardHandler))
	require.NoError(r.t, err)
	return store
}

// readsToCatchUp returns how many entries settling reads until all is settled.
func (r *trip) readsToCatchUp() int {
	store := r.tallyReads()
	r.catchUp()
	return store.read
}

func TestALongAbsenceIsReadOnlyAFewTimes(t *testing.T) {
	r := newCalmTrip(t, &billing.Source{Name: "counter", Cumulative: true})
	r.returnAfter(7 * 24 * time.Hour)
	require.Less(t, r.readsToCatchUp(), 12*len(r.a.Ledger))
	require.Equal(t, netUsage{Up: 90_020e6}, netOf(r.entries(books.Filter{})))
}

func TestAMinuteAtTwoGatewaysCostsNoMoreAfterHours(t *testing.T) {
	r := newCalmTrip(t, nil)
	readsAfter := func(minutes int) int {
		for range minutes {
			r.bothHear(1)
		}
		for range 2 {
			r.catchUp()
			r.bothHear(1)
		}
		return r.readsToCatchUp()
	}
	early := readsAfter(30)
	require.LessOrEqual(t, readsAfter(300), early)
}

func TestAPassGivesEachDeviceATurnAndThenGivesUpTheLock(t *testing.T) {
	r := newCalmTrip(t, nil)
	for range 20 * 24 * 60 {
		r.bothHear(1)
	}
	r.at(r.a, 1)
	r.at(r.b, 2)
	for _, g := range r.sites {
		for g.RunTo(dawn.Add(r.now + time.Hour)); int(g.sent.Seq) < len(g.Ledger); {
			r.upload(g, exchange.BatchEntries)
		}
	}
	require.NoError(t, r.central.settler.Pass(t.Context()))
	asked := r.central.wanted.byGateway["a"]
	truck := slices.IndexFunc(r.a.Ledger, func(c billing.Closed) bool { return c.Device == "truck" })
	require.Contains(t, asked, entryNumber{1, uint64(truck + 1)})
	require.Less(t, len(asked), len(r.a.Ledger))
	require.NoError(t, r.central.settler.Settle(t.Context()))
	require.Len(t, asked, len(r.a.Ledger))
}
