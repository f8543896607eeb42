package months

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
)

// rig is a central without NATS. It has one gateway, and a plan that gives each device 100 MB a month and then takes 1.00 for each.
type rig struct {
	*fleet.Roster
	unasked
	t       *testing.T
	db      *kv.DB
	entries *forgetful
	months  *Months
	// cutOff holds adjustments that the next pass finishes storing.
	cutOff []billing.Entry
}

// unasked stands for the methods that only roaming and listings call.
type unasked struct {
	settling.Fleet
	books.Books
}

// forgetful is a store whose sums can lose entries, as if they were pruned.
type forgetful struct {
	warehouse.Store
	lost books.Frontier
}

func (s *forgetful) Sums(ctx context.Context, f books.Filter, cuts func(string) []int64, visit func(string, []books.Sum) error) error {
	if f.Past == nil {
		f.Past = s.lost
	}
	return s.Store.Sums(ctx, f, cuts, visit)
}

var quiet = slog.New(slog.DiscardHandler)

func newRigWithoutCatalog(t *testing.T) *rig {
	db, err := kv.Open(t.TempDir(), kv.Options{Format: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	store, err := warehouse.OpenBadger(t.TempDir(), quiet)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	r := &rig{Roster: &fleet.Roster{}, t: t, db: db, entries: &forgetful{Store: store}}
	require.NoError(t, r.Load(db))
	for _, id := range []string{"gw", books.CentralID} {
		r.Publish(map[string]*fleet.Member{id: {ID: id, Mark: time.Now(), Logs: []fleet.Log{{Epoch: 1, Begun: true}}}})
	}
	r.restart()
	return r
}

func newRig(t *testing.T) *rig {
	r := newRigWithoutCatalog(t)
	r.applyPlan()
	return r
}

func (r *rig) applyPlan() {
	application := &catalogs.Application{}
	fmt.Fprint(&application.TOML, `time_zone = "UTC"
		tariff = [{ name = "plan", currency = "CNY", per = "month", tiers = [{ above = 100_000_000, price_per_mb = "1" }] }]
		customer = [{ id = "acme", devices = [{ match = "*" }] }]`)
	_, err := r.months.Apply(r.t.Context(), application)
	require.NoError(r.t, err)
}

func (r *rig) restart() {
	statements := books.NewStatements(r, books.ClosingsIn(r.db))
	settler, err := settling.Open(r.db, r, r.entries, statements, quiet)
	require.NoError(r.t, err)
	r.months = New(settler, r.db, r, r.entries, statements, quiet)
}

func (r *rig) Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error) {
	return r.entries.Totals(ctx, f, by)
}

func (r *rig) OpenLog(ctx context.Context) error {
	entries := r.cutOff
	if r.cutOff = nil; entries == nil {
		return nil
	}
	return r.Append(ctx, entries)
}

func (r *rig) Append(ctx context.Context, entries []billing.Entry) error {
	return r.extend(ctx, books.CentralID, entries)
}

func (r *rig) extend(ctx context.Context, gateway string, entries []billing.Entry) error {
	m := r.Member(gateway).Clone()
	log := m.Log(exchange.Sender{Epoch: 1})
	for i := range entries {
		log.Stored.Seq++
		entries[i].ID = billing.EntryID{Gateway: gateway, Epoch: 1, Seq: log.Stored.Seq}
	}
	defer r.Publish(map[string]*fleet.Member{gateway: m})
	return r.entries.Insert(ctx, entries)
}

func day(month time.Month, day int) int64 {
	return time.Date(2024, month, day, 0, 0, 0, 0, time.UTC).UnixMilli()
}

// use bills each of some devices for one window, and settles.
func (r *rig) use(at int64, megabytes uint64, devices ...string) {
	entries, tariff := make([]billing.Entry, len(devices)), new(billing.DefaultTariff())
	for i, device := range devices {
		entries[i] = billing.Entry{Device: device, Tariff: tariff, Window: billing.Window{Start: at, Length: 60_000}, Up: megabytes * 1e6, Heartbeats: 1}
	}
	require.NoError(r.t, r.extend(r.t.Context(), "gw", entries))
	require.NoError(r.t, r.months.settler.Settle(r.t.Context()))
}

func (r *rig) close(month string) {
	_, err := r.months.Close(r.t.Context(), Closing{Month: month})
	require.NoError(r.t, err)
}

// lines gives each line's kind, the month that it is carried from, and its amount.
func (r *rig) lines(month string) (lines []string) {
	answer, err := r.months.Invoices(r.t.Context(), Query{Month: month})
	require.NoError(r.t, err)
	for _, v := range answer.Invoices {
		for _, line := range v.Lines {
			lines = append(lines, fmt.Sprintf("%s %s: %s", line.Kind, line.Month, line.Amount))
		}
	}
	return lines
}
