package warehouse_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/testing/testenv"
)

var (
	yuan = new(billing.DefaultTariff())
	euro = &billing.Tariff{Name: "it's {eu}", Currency: "EUR", Devices: []string{"eu-*"}, Tiers: yuan.Tiers}
	// New York's clocks go forward at 07:00 UTC on this day.
	spring = time.Date(2026, 3, 8, 0, 0, 0, 0, time.UTC)
)

func entry(gateway string, seq uint64, device string, start time.Time) billing.Entry {
	at := start.UnixMilli()
	return billing.Entry{
		ID: billing.EntryID{Gateway: gateway, Epoch: 1, Seq: seq}, Device: device, Window: billing.Window{Start: at, Length: 60_000},
		Up: seq * 1000, Down: seq, Billable: seq % 3, Heartbeats: 6, Amount: billing.Money(seq % 3 * 10), Tariff: yuan,
		Stamps: billing.Stamps{First: at + 1, Last: at + 50_000},
	}
}

// season is entries of two gateways and three devices over two months, of which some share a window.
func season() (entries []billing.Entry) {
	for _, gateway := range []string{"gw", "gw-2"} {
		for i := range 150 {
			start := spring.Add(time.Duration(i/2-35) * (13*time.Hour + 7*time.Minute))
			e := entry(gateway, uint64(i+1), fmt.Sprint("dev", i%3), start)
			if i >= 100 {
				e.ID.Epoch, e.Tariff = 2, euro
			}
			if i%7 == 0 {
				e.WithdrawnUp, e.WithdrawnDown = uint64(i), 5
			}
			entries = append(entries, e)
		}
	}
	return entries
}

// openBadger opens a store that the caller closes.
func openBadger(t testing.TB, dir string) *warehouse.Badger {
	t.Helper()
	store, err := warehouse.OpenBadger(dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return store
}

func openClickHouse(t testing.TB, dsn string) *warehouse.ClickHouse {
	t.Helper()
	store, err := warehouse.OpenClickHouse(dsn, warehouse.Login{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	require.NoError(t, store.Prepare(t.Context()))
	return store
}

// onEveryStore runs a test on an empty store of each kind, and over both of ClickHouse's protocols.
func onEveryStore(t *testing.T, test func(*testing.T, warehouse.Store)) {
	t.Parallel()
	t.Run("badger", func(t *testing.T) {
		store := openBadger(t, t.TempDir())
		t.Cleanup(func() { require.NoError(t, store.Close()) })
		test(t, store)
	})
	onClickHouse(t, test)
}

func onClickHouse(t *testing.T, test func(*testing.T, warehouse.Store)) {
	server := testenv.StartClickHouse(t)
	for name, dsn := range map[string]string{"clickhouse": server.URL, "clickhouse over HTTP": server.HTTPURL} {
		t.Run(name, func(t *testing.T) {
			store := openClickHouse(t, dsn)
			require.NoError(t, server.Connect().Exec(t.Context(), "TRUNCATE TABLE entries_raw"))
			test(t, store)
		})
	}
}

// list reads all that matches, in pages of a size.
func list(t testing.TB, store warehouse.Store, f books.Filter, size int) (all []billing.Entry) {
	t.Helper()
	for after := (*warehouse.Key)(nil); ; {
		page, err := store.List(t.Context(), f, after, size)
		require.NoError(t, err)
		require.LessOrEqual(t, len(page), size)
		if all = append(all, page...); len(page) < size {
			return all
		}
		after = new(warehouse.KeyOf(&page[size-1]))
	}
}

// listed is what a store must answer: the entries that match, in the order of their keys.
func listed(entries []billing.Entry, f books.Filter) []billing.Entry {
	matches := f.Matcher()
	entries = slices.DeleteFunc(slices.Clone(entries), func(e billing.Entry) bool { return !matches(&e) })
	slices.SortFunc(entries, func(a, b billing.Entry) int {
		return cmp.Or(strings.Compare(a.Device, b.Device), cmp.Compare(a.Window.Start, b.Window.Start),
			strings.Compare(a.ID.Gateway, b.ID.Gateway), cmp.Compare(a.ID.Epoch, b.ID.Epoch), cmp.Compare(a.ID.Seq, b.ID.Seq))
	})
	return entries
}

func totalled(entries []billing.Entry, by books.Grouping) []books.Total {
	tally := books.NewTally(by)
	for i := range entries {
		tally.AddEntry(&entries[i])
	}
	return tally.Totals()
}

// requireSame compares as JSON, in which equal decimals are equal.
func requireSame[T billing.Entry | books.Total](t testing.TB, want, got []T, about string) {
	t.Helper()
	require.NotEmpty(t, want, about)
	require.Equal(t, asJSON(t, want), asJSON(t, got), about)
}

func asJSON[T billing.Entry | books.Total](t testing.TB, list []T) (lines []string) {
	for _, item := range list {
		line, err := json.Marshal(item)
		require.NoError(t, err)
		lines = append(lines, string(line))
	}
	return lines
}
