package warehouse_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/testing/testenv"
)

var shanghai = time.FixedZone("Shanghai", 8*3600)

// cutAt gives each device its own cuts.
func cutAt(zone *time.Location, cuts map[string][]int64) warehouse.Layout {
	return warehouse.Layout{Zone: zone, Version: fmt.Sprint(cuts), Cuts: func(device string, _, _ int64) []int64 { return cuts[device] }}
}

func TestKeptSumsAnswerAsAListWould(t *testing.T) {
	warehouse.Shrink(t)
	onClickHouse(t, func(t *testing.T, store warehouse.Store) {
		h := newHistory(4, 1200)
		keep := func(within books.Frontier) {
			cuts := map[string][]int64{fmt.Sprint("dev", h.IntN(4)): {h.instant().UnixMilli()}}
			require.NoError(t, store.(*warehouse.ClickHouse).KeepSums(t.Context(), within, cutAt(time.UTC, cuts)))
		}
		// The second half fills holes and repeats entries that the sums claim to hold.
		half := len(h.batches) / 2
		require.NoError(t, store.Insert(t.Context(), slices.Concat(h.batches[:half]...)))
		keep(h.end)
		require.NoError(t, store.Insert(t.Context(), slices.Concat(h.batches[half:]...)))
		h.checkSums(t, store, books.Filter{Within: h.end})
		for _, quarters := range []uint64{2, 3, 4, 1} {
			within := books.Frontier{}
			for log, last := range h.end {
				within[log] = last * quarters / 4
			}
			keep(within)
			h.checkSums(t, store, books.Filter{Within: h.end})
			h.checkSums(t, store, h.filter())
			h.checkTotals(t, store, h.listFilter(h.filter()))
		}
	})
}

// summedFleet is 20 devices, which two gateways bill each hour from the middle of March on.
type summedFleet struct {
	t       *testing.T
	store   *warehouse.ClickHouse
	entries []billing.Entry
	end     books.Frontier
	layout  warehouse.Layout
}

const summedDevices = 20

var (
	sold  = spring.Add(9*24*time.Hour + 30*time.Minute).UnixMilli()
	march = books.Filter{From: time.Date(2026, 3, 1, 0, 0, 0, 0, shanghai), To: time.Date(2026, 4, 1, 0, 0, 0, 0, shanghai)}
)

func newSummedFleet(t *testing.T, dsn string) *summedFleet {
	f := &summedFleet{t: t, store: openClickHouse(t, dsn), end: books.Frontier{}, layout: cutAt(shanghai, map[string][]int64{"dev3": {sold}})}
	f.bill(spring, 30*24)
	f.keepSums()
	return f
}

// bill sends every batch twice.
func (f *summedFleet) bill(from time.Time, hours int) {
	known := len(f.entries)
	for i := range hours * summedDevices {
		gateway := fmt.Sprint("gw", i%2)
		f.end[gateway+".1"]++
		f.entries = append(f.entries, entry(gateway, f.end[gateway+".1"], fmt.Sprint("dev", i%summedDevices), from.Add(time.Duration(i/summedDevices)*time.Hour)))
	}
	for range 2 {
		require.NoError(f.t, f.store.Insert(f.t.Context(), f.entries[known:]))
	}
}

func (f *summedFleet) keepSums() {
	require.NoError(f.t, f.store.KeepSums(f.t.Context(), f.end, f.layout))
}

// rowsRead counts over the native protocol only.
func rowsRead(t *testing.T, read func(context.Context)) (rows int) {
	read(clickhouse.Context(t.Context(), clickhouse.WithProgress(func(p *clickhouse.Progress) { rows += int(p.Rows) })))
	return rows
}

// checkMarch asks what an invoice and the console do, and returns the most rows that the server read for any of it.
func (f *summedFleet) checkMarch() (mostRows int) {
	month := march
	month.Within = f.end
	want, got := map[string]uint64{}, map[string]uint64{}
	for _, e := range listed(f.entries, month) {
		want[fmt.Sprint(e.Device, books.StretchStart(march.From.UnixMilli(), f.layout.Cuts(e.Device, 0, 0), e.Window.Start))] += e.Up + e.Down
	}
	mostRows = rowsRead(f.t, func(ctx context.Context) {
		require.NoError(f.t, f.store.Sums(ctx, month, func(device string) []int64 { return f.layout.Cuts(device, 0, 0) }, func(device string, sums []books.Sum) error {
			for _, sum := range sums {
				got[fmt.Sprint(device, sum.From)] += sum.Bytes
			}
			return nil
		}))
	})
	require.Equal(f.t, want, got)
	for by, filter := range map[books.Grouping]books.Filter{
		{Device: true}: month, {Gateway: true, Period: books.Day, Zone: shanghai}: march, {Period: books.Month, Zone: shanghai}: {},
		{}: {Spans: books.Spans{{Device: "dev3", From: sold, To: math.MaxInt64}}},
	} {
		mostRows = max(mostRows, rowsRead(f.t, func(ctx context.Context) {
			totals, err := f.store.Totals(ctx, filter, by)
			require.NoError(f.t, err)
			requireSame(f.t, totalled(listed(f.entries, filter), by), totals, fmt.Sprint(by))
		}))
	}
	return mostRows
}

// fewRows is well above what a question reads of the fleet's sums, and well below its 14,400 entries.
const fewRows = 2500

func TestAMonthCostsByDevicesAndNotByEntries(t *testing.T) {
	t.Parallel()
	f := newSummedFleet(t, testenv.StartClickHouse(t).URL)
	rows := f.checkMarch()
	require.Positive(t, rows)
	require.Less(t, rows, fewRows)

	f.layout = cutAt(shanghai, map[string][]int64{"dev3": {sold}, "dev4": {sold}})
	require.Greater(t, f.checkMarch(), fewRows, "a new cut divides a sum")
	f.keepSums()
	require.Less(t, f.checkMarch(), fewRows, "with the new cut kept")

	require.Less(t, rowsRead(t, func(ctx context.Context) {
		overlaps, err := f.store.Overlaps(ctx, march)
		require.NoError(t, err)
		require.Empty(t, overlaps)
	}), fewRows)
	f.end["other.1"]++
	f.entries = append(f.entries, entry("other", 1, "dev0", spring))
	require.NoError(t, f.store.Insert(t.Context(), f.entries[len(f.entries)-1:]))
	overlaps, err := f.store.Overlaps(t.Context(), march)
	require.NoError(t, err)
	require.Equal(t, []warehouse.Overlap{{Device: "dev0", Start: spring.UnixMilli(), Gateways: []string{"gw0", "other"}}}, overlaps)
}

func TestOnlyNewerPartsAreReadBesideTheSums(t *testing.T) {
	t.Parallel()
	server := testenv.StartClickHouse(t)
	f, sql := newSummedFleet(t, server.URL), server.Connect()
	require.NoError(t, sql.Exec(t.Context(), "SYSTEM STOP MERGES entries_raw"))
	f.bill(spring.Add(time.Minute), 1)
	require.Less(t, f.checkMarch(), fewRows)

	require.NoError(t, sql.Exec(t.Context(), "SYSTEM START MERGES entries_raw"))
	require.NoError(t, sql.Exec(t.Context(), "OPTIMIZE TABLE entries_raw FINAL"))
	f.checkMarch()
	f.keepSums()
	require.Less(t, f.checkMarch(), fewRows)
	var sets uint64
	require.NoError(t, sql.QueryRow(t.Context(), "SELECT uniqExact(set_id) FROM meterd_sums").Scan(&sets))
	require.EqualValues(t, 2, sets, "March's replaced set is dropped")
}

func TestSumsOutliveACrashAndTheirOwnLoss(t *testing.T) {
	t.Parallel()
	server := testenv.StartClickHouse(t)
	f := newSummedFleet(t, server.URL)
	server.Kill()
	server.Start()
	f.store = openClickHouse(t, server.URL)
	require.Less(t, f.checkMarch(), fewRows, "after kill -9")

	// As after a crash between writing a set and naming it.
	sql := server.Connect()
	require.NoError(t, sql.Exec(t.Context(), "INSERT INTO meterd_sums SELECT * REPLACE (set_id + 1 AS set_id) FROM meterd_sums"))
	f.checkMarch()

	overHTTP := *f
	overHTTP.store = openClickHouse(t, server.HTTPURL)
	require.NoError(t, sql.Exec(t.Context(), "TRUNCATE TABLE meterd_sums"))
	f.checkMarch()
	overHTTP.checkMarch()
	f.keepSums()
	require.Less(t, f.checkMarch(), fewRows, "once they are summed again")
}

func TestSumsFollowADropAndARestore(t *testing.T) {
	t.Parallel()
	server := testenv.StartClickHouse(t)
	f, closed := newSummedFleet(t, server.HTTPURL), march
	closed.Within = books.Frontier{"gw0.1": f.end["gw0.1"], "gw1.1": f.end["gw1.1"]}
	f.bill(spring.Add(time.Minute), 2)
	f.keepSums()
	all, isDropped := f.entries, closed.Matcher()
	f.entries = slices.DeleteFunc(slices.Clone(all), func(e billing.Entry) bool { return isDropped(&e) })
	require.NoError(t, f.store.Drop(t.Context(), closed))
	f.checkMarch()
	f.keepSums()
	require.NoError(t, f.store.Drop(t.Context(), closed))
	f.store = openClickHouse(t, server.URL)
	require.Less(t, f.checkMarch(), fewRows, "a repeated drop keeps the sums")

	require.NoError(t, openClickHouse(t, server.URL).Insert(t.Context(), all))
	f.store, f.entries = openClickHouse(t, server.URL), all
	f.checkMarch()
}
