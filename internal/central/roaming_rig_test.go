package central

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

const standardCatalog = `time_zone = "UTC"
[[tariff]]
name = "standard"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
`

var dawn = time.Date(2025, 3, 10, 10, 0, 0, 0, time.UTC)

// site is a gateway: the real meter on a manual clock, with a ledger in memory.
type site struct {
	t        testing.TB
	id       string
	skew     time.Duration
	settings billing.Settings
	harness  *keyedtest.Harness[billing.Input, billing.Output]
	meter    *billing.Meter

	epoch, base uint64
	ledger      []billing.Closed
	byDevice    map[string][]int
	// sent is where central has the epoch's log.
	sent exchange.Position
	// offline says that it answers no question, and old that it is of a build that never does.
	offline, old bool
}

func newSite(t testing.TB, id string, mode billing.TimeMode, skew time.Duration) *site {
	g := &site{t: t, id: id, skew: skew, settings: billing.DefaultSettings(), epoch: 1, byDevice: map[string][]int{}}
	g.settings.Time = mode
	g.boot(dawn.Add(-time.Hour))
	return g
}

func (g *site) boot(now time.Time) {
	g.harness = keyedtest.New(g.t, keyed.Options{}, func(keyed.Chain[billing.Output]) keyed.Chain[billing.Input] {
		return keyed.Process(billing.UID, billing.Input.Key, func(r *state.Registry) *billing.Meter {
			g.meter = billing.NewMeter(r, g)
			return g.meter
		}, keyed.Into[billing.Output]("ledger", g))
	})
	g.harness.AdvanceTo(now.Add(g.skew))
	g.harness.Process(billing.Control{Settings: &g.settings}.Input())
}

func (*site) Restore([]byte) error               { return nil }
func (*site) Commit([]byte) error                { return nil }
func (*site) Barrier() func() ([]byte, error)    { return func() ([]byte, error) { return nil, nil } }
func (*site) Locate(uint64) (int64, bool, error) { return 0, false, nil }
func (*site) Pruned(int64) bool                  { return false }

func (g *site) Write(out billing.Output) error {
	if c := out.Closed; c != nil {
		if c.ID.Seq == 0 {
			c.ID = billing.EntryID{Gateway: g.id, Epoch: g.epoch, Seq: uint64(len(g.ledger) + 1)}
		}
		g.byDevice[c.Device], g.ledger = append(g.byDevice[c.Device], len(g.ledger)), append(g.ledger, *c)
	}
	return nil
}

func (g *site) Closed(device string, from, to int64, _ bool) (found []billing.Closed, _ error) {
	for _, i := range g.byDevice[device] {
		if c := &g.ledger[i]; from <= c.Window.Start && c.Window.Start <= to {
			found = append(found, *c)
		}
	}
	return found, nil
}

func (g *site) runTo(now time.Time) { g.harness.AdvanceTo(now.Add(g.skew)) }

func (g *site) hear(now time.Time, heartbeats ...billing.Heartbeat) {
	g.runTo(now)
	for _, h := range heartbeats {
		g.harness.Process(billing.Input{Heartbeat: h})
	}
}

// restart brings the gateway back from a kill, with the state that its journal gives.
func (g *site) restart(now time.Time) {
	g.harness.Restore(g.harness.Snapshot())
	g.harness.Process(billing.Control{Started: now.Add(g.skew)}.Input())
}

// loseDisk replaces the gateway by one that has only the entries that central has.
func (g *site) loseDisk(now time.Time) {
	kept := g.ledger[:g.sent.Seq]
	g.epoch, g.base, g.sent = g.epoch+1, g.sent.Seq, exchange.Position{Seq: g.sent.Seq}
	g.ledger, g.byDevice = nil, map[string][]int{}
	g.boot(now)
	for i := range kept {
		g.harness.Process(billing.Control{Recovered: &kept[i].Entry}.Input())
	}
}

func (g *site) Proofs(entries []billing.Entry, _ int) (proofs []exchange.Proof, covered int, _ error) {
	for _, e := range entries {
		if !g.old && (e.Amount != 0 || e.Flags != 0) {
			proofs = append(proofs, exchange.Proof{Seq: e.ID.Seq, Evidence: g.ledger[e.ID.Seq-1].Evidence})
		}
	}
	return proofs, len(entries), nil
}

func (g *site) answer(_ context.Context, _ string, _ exchange.Topic, request []byte) ([]byte, error) {
	if g.offline {
		return nil, exchange.ErrOffline
	}
	asked, err := exchange.DecodeEvidenceRequest(request)
	var proofs []exchange.Proof
	for _, seq := range asked.Seqs {
		proofs = append(proofs, exchange.Proof{Seq: seq, Evidence: g.ledger[seq-1].Evidence})
	}
	return exchange.EncodeProofs(proofs), err
}

// territory is gateways and their central, which the story may crash.
type territory struct {
	*story
	sites []*site
}

func newTerritory(t *testing.T, seed int, clickHouse *testenv.ClickHouse, sites ...*site) *territory {
	w := &territory{newStory(t, seed, clickHouse), sites}
	w.Rand = rand.New(rand.NewPCG(uint64(seed), 16))
	w.applyStandardCatalog()
	return w
}

func (w *territory) applyStandardCatalog() {
	w.insist(func() error {
		application := &catalogs.Application{}
		_, err := application.TOML.Write([]byte(standardCatalog))
		require.NoError(w.t, err)
		_, err = w.central.months.Apply(w.t.Context(), application)
		return err
	})
}

// upload sends central up to some of a gateway's unsent entries.
func (w *territory) upload(g *site, most int) {
	var entries []billing.Entry
	for _, c := range g.ledger[g.sent.Seq:min(len(g.ledger), int(g.sent.Seq)+most)] {
		entries = append(entries, c.Entry)
	}
	body, evidence, entries, err := exchange.PackWithEvidence(entries, g)
	require.NoError(w.t, err)
	header := exchange.Message{Sender: exchange.Sender{Gateway: g.id, Epoch: g.epoch, Instance: "i", Base: g.base}, Previous: g.sent, Mark: time.Now(), Evidence: evidence}
	if !g.old {
		header.Held = map[exchange.Series]string{}
	}
	w.insist(func() error {
		return w.central.Take(w.t.Context(), []Letter{{g.id, exchange.Encode(header, body)}}, func(Letter) {})
	})
	g.sent = g.sent.After(entries)
}

func (w *territory) question(g *site) {
	if !g.offline {
		w.survives(func() error { return w.central.takeEvidence(w.t.Context(), g.id, g.answer) })
	}
}

// catchUp sends all entries, and settles until only gateways that are offline are asked for anything.
func (w *territory) catchUp() {
	for _, g := range w.sites {
		for first := true; first || int(g.sent.Seq) < len(g.ledger); first = false {
			w.upload(g, exchange.BatchEntries)
		}
	}
	isAsked := func(g *site) bool { return !g.offline && w.central.inquiry.wantsFrom(g.id) }
	for {
		w.insist(func() error { return w.central.settler.Settle(w.t.Context()) })
		if !slices.ContainsFunc(w.sites, isAsked) {
			return
		}
		for _, g := range w.sites {
			w.question(g)
		}
	}
}

func (w *territory) entries(f books.Filter) []billing.Entry {
	f.Within = centralBooks{w.central}.Frontier()
	entries, err := w.central.entries.List(w.t.Context(), f, nil, 1<<20)
	require.NoError(w.t, err)
	return entries
}

// netUsage is what some entries come to.
type netUsage struct {
	Up, Down int64
	Amount   billing.Money
}

func (u netUsage) plus(e *billing.Entry) netUsage {
	return netUsage{u.Up + int64(e.Up) - int64(e.WithdrawnUp), u.Down + int64(e.Down) - int64(e.WithdrawnDown), u.Amount + e.Amount}
}

func netOf(entries []billing.Entry) (total netUsage) {
	for i := range entries {
		total = total.plus(&entries[i])
	}
	return total
}

// byMinute sums entries by their minutes from dawn, and leaves out those with nothing.
func byMinute(entries []billing.Entry) map[int64]netUsage {
	minutes := map[int64]netUsage{}
	for i := range entries {
		minute := (entries[i].Window.Start - dawn.UnixMilli()) / 60_000
		if minutes[minute] = minutes[minute].plus(&entries[i]); minutes[minute] == (netUsage{}) {
			delete(minutes, minute)
		}
	}
	return minutes
}
