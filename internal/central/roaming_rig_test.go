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
	"github.com/meterd/meterd/internal/testing/metertest"
	"github.com/meterd/meterd/internal/testing/testenv"
)

const standardCatalog = `time_zone = "UTC"
[[tariff]]
name = "standard"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
`

var dawn = time.Date(2025, 3, 10, 10, 0, 0, 0, time.UTC)

// site is a gateway, and what central has of it.
type site struct {
	*metertest.Gateway
	base uint64
	// sent is where central has the epoch's log.
	sent exchange.Position
	// offline says that it answers no question, and old that it is of a build that never does.
	offline, old bool
}

func newSite(t testing.TB, id string, mode billing.TimeMode, skew time.Duration) *site {
	return &site{Gateway: metertest.New(t, id, mode, skew, dawn.Add(-time.Hour))}
}

// loseDisk replaces the gateway by one that has only the entries that central has.
func (g *site) loseDisk(now time.Time) {
	g.base, g.sent = g.sent.Seq, exchange.Position{Seq: g.sent.Seq}
	g.Replace(now, g.Ledger[:g.base])
}

func (g *site) Proofs(entries []billing.Entry, _ int) (proofs []exchange.Proof, covered int, _ error) {
	for _, e := range entries {
		if !g.old && (e.Amount != 0 || e.Flags != 0) {
			proofs = append(proofs, exchange.Proof{Seq: e.ID.Seq, Evidence: g.Ledger[e.ID.Seq-1].Evidence})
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
		proofs = append(proofs, exchange.Proof{Seq: seq, Evidence: g.Ledger[seq-1].Evidence})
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
	w.applyCatalog(standardCatalog)
	return w
}

func (w *territory) applyCatalog(toml string) {
	w.insist(func() error {
		application := &catalogs.Application{}
		_, err := application.TOML.Write([]byte(toml))
		require.NoError(w.t, err)
		_, err = w.central.months.Apply(w.t.Context(), application)
		return err
	})
}

// upload sends central up to some of a gateway's unsent entries.
func (w *territory) upload(g *site, most int) {
	var entries []billing.Entry
	for _, c := range g.Ledger[g.sent.Seq:min(len(g.Ledger), int(g.sent.Seq)+most)] {
		entries = append(entries, c.Entry)
	}
	body, evidence, entries, err := exchange.PackWithEvidence(entries, g)
	require.NoError(w.t, err)
	header := exchange.Message{Sender: exchange.Sender{Gateway: g.ID, Epoch: g.Epoch, Instance: "i", Base: g.base}, Previous: g.sent, Mark: time.Now(), Evidence: evidence}
	if !g.old {
		header.Held = map[exchange.Series]string{}
	}
	w.insist(func() error {
		return w.central.Take(w.t.Context(), []Letter{{g.ID, exchange.Encode(header, body)}}, func(Letter) {})
	})
	g.sent = g.sent.After(entries)
}

func (w *territory) question(g *site) {
	if !g.offline {
		w.survives(func() error { return w.central.takeEvidence(w.t.Context(), g.ID, g.answer) })
	}
}

// catchUp sends all entries, and settles until only gateways that are offline are asked for anything.
func (w *territory) catchUp() {
	for _, g := range w.sites {
		for first := true; first || int(g.sent.Seq) < len(g.Ledger); first = false {
			w.upload(g, exchange.BatchEntries)
		}
	}
	isAsked := func(g *site) bool { return !g.offline && w.central.wanted.wantsFrom(g.ID) }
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
