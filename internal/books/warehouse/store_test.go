package warehouse_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
)

func TestOverlappingInsertsAreReadOnce(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store warehouse.Store) {
		entries := season()
		for _, batch := range [][]billing.Entry{entries[:200], entries[50:], entries[50:], append(entries[:9:9], entries[:9]...)} {
			require.NoError(t, store.Insert(t.Context(), batch))
		}
		t.Run("list", func(t *testing.T) { checkListings(t, store, entries) })
		t.Run("log", func(t *testing.T) { checkLogs(t, store, entries) })
		t.Run("totals", func(t *testing.T) { checkTotals(t, store, entries) })
	})
}

func checkListings(t *testing.T, store warehouse.Store, entries []billing.Entry) {
	for name, f := range map[string]books.Filter{
		"all":                  {},
		"device":               {Device: "dev1"},
		"gateway":              {Gateway: "gw"},
		"charged":              {Charged: true},
		"from, inclusive":      {From: spring},
		"to, exclusive":        {To: spring},
		"between milliseconds": {From: spring.Add(time.Microsecond), To: spring.AddDate(0, 0, 9)},
		"wider than the store": {From: time.Date(2, 1, 1, 0, 0, 0, 0, time.UTC), To: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)},
		"frontiers":            {Past: books.Frontier{"gw.1": 90, "gw-2.1": 3}, Within: books.Frontier{"gw.1": 95, "gw.2": 120, "gw-2.1": 7}},
		"past nothing":         {Past: books.Frontier{}, Device: "dev2", Gateway: "gw-2"},
	} {
		requireSame(t, listed(entries, f), list(t, store, f, 47), name)
	}
	require.Empty(t, list(t, store, books.Filter{Device: "dev"}, 47), "a prefix of an id")
	require.Empty(t, list(t, store, books.Filter{Within: books.Frontier{}}, 47))
}

func checkLogs(t *testing.T, store warehouse.Store, entries []billing.Entry) {
	read := func(epoch, after, last uint64, limit int) []billing.Entry {
		got, err := store.Log(t.Context(), billing.EntryID{Gateway: "gw", Epoch: epoch, Seq: after}, last, limit)
		require.NoError(t, err)
		return got
	}
	requireSame(t, entries[45:55], read(1, 45, 100, 10), "up to the limit")
	requireSame(t, entries[45:48], read(1, 45, 48, 10), "up to the last")
	requireSame(t, entries[95:100], read(1, 95, math.MaxInt64, 10), "up to the epoch's end")
	requireSame(t, entries[100:110], read(2, 0, 150, 10), "over a hole")
	require.Empty(t, read(2, 150, math.MaxInt64, 10))
}

func checkTotals(t *testing.T, store warehouse.Store, entries []billing.Entry) {
	groupings := []books.Grouping{{}, {Device: true}, {Gateway: true}, {Device: true, Gateway: true, Period: books.Month}}
	for _, name := range []string{"America/New_York", "Asia/Kathmandu"} {
		zone, err := books.ParseZone(name)
		require.NoError(t, err)
		for _, period := range []books.Period{books.Hour, books.Day, books.Month} {
			groupings = append(groupings, books.Grouping{Period: period, Zone: zone})
		}
	}
	f := books.Filter{From: spring.AddDate(0, 0, -15)}
	for _, by := range groupings {
		want := totalled(listed(entries, f), by)
		got, err := store.Totals(t.Context(), f, by)
		require.NoError(t, err)
		requireSame(t, want, got, fmt.Sprint(by))
	}
	none, err := store.Totals(t.Context(), books.Filter{Device: "absent"}, books.Grouping{})
	require.NoError(t, err)
	require.Empty(t, none)
}

func TestOverlapsAreWindowsThatSeveralGatewaysBilled(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store warehouse.Store) {
		later := spring.Add(time.Minute)
		require.NoError(t, store.Insert(t.Context(), []billing.Entry{
			entry("b", 1, "roams", spring), entry("a", 1, "roams", spring), entry("a", 2, "roams", spring), entry("b", 2, "roams", later),
			entry("a", 3, "stays", spring), entry("a", 4, "stays", spring), entry(books.CentralID, 1, "stays", spring),
			entry(books.CentralID, 2, "roams", spring), entry(books.CentralID, 3, "roams", later),
			entry("a", 5, "zigzags", later), entry("c", 1, "zigzags", later),
		}))
		want := []warehouse.Overlap{
			{Device: "roams", Start: spring.UnixMilli(), Gateways: []string{"a", "b"}},
			{Device: "zigzags", Start: later.UnixMilli(), Gateways: []string{"a", "c"}},
		}
		for f, want := range map[*books.Filter][]warehouse.Overlap{{}: want, {From: later}: want[1:], {Gateway: "b"}: want[:1]} {
			got, err := store.Overlaps(t.Context(), *f)
			require.NoError(t, err)
			require.Equal(t, want, got, "%+v", *f)
		}
	})
}

func TestAwkwardIDsStayText(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store warehouse.Store) {
		var entries []billing.Entry
		for i, id := range []string{`o'brien`, `' OR 1=1 --`, `"quoted"`, `back\slash`, `ends\`, `\N`, `\t`, "tab\tbed", "two\nlines", `{p0:String}`, `?`, `$1`, `@p`, `50%_`, `设备/一`, ` `} {
			e := entry("gw", uint64(i+1), id, spring)
			e.Reason = id
			entries = append(entries, e)
		}
		require.NoError(t, store.Insert(t.Context(), entries))
		requireSame(t, listed(entries, books.Filter{}), list(t, store, books.Filter{}, 1), "each id as a cursor")
		for i, e := range entries {
			requireSame(t, entries[i:i+1], list(t, store, books.Filter{Device: e.Device}, 5), e.Device)
		}
	})
}

func TestExtremesAreKeptExactly(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store warehouse.Store) {
		big := entry("gw", 1, "big", time.Date(2261, 12, 31, 23, 58, 0, 1e6, time.UTC))
		big.Up, big.Heartbeats, big.Amount, big.Flags, big.Window.Lap = math.MaxUint64, math.MaxUint64, math.MaxInt64, billing.FlagCounterJump|billing.FlagHeldUp, -3
		big.Stamps = billing.Stamps{First: math.MinInt64, Last: math.MaxInt64, Boot: math.MaxUint32}
		bigger := big
		bigger.ID.Seq, bigger.Up = math.MaxInt64, 0
		credit := entry("gw", 3, "old", time.Date(1900, 1, 1, 0, 0, 0, 0, time.UTC))
		credit.Kind, credit.Amount, credit.Reason = billing.Adjustment, -1, "goodwill"
		entries := []billing.Entry{big, bigger, credit, entry("gw", 4, "old", time.UnixMilli(-1)), entry("gw", 5, "old", time.UnixMilli(0))}
		for month := range 120 { // More partitions than ClickHouse takes in one insert by default.
			entries = append(entries, entry("gw", uint64(10+month), "wanders", spring.AddDate(0, month, 0)))
		}
		for i := range entries {
			require.NoError(t, warehouse.Check(entries[i:i+1]))
		}
		require.NoError(t, store.Insert(t.Context(), entries))
		requireSame(t, entries, list(t, store, books.Filter{}, 1000), "all")

		totals, err := store.Totals(t.Context(), books.Filter{Device: "big"}, books.Grouping{})
		require.NoError(t, err)
		require.Equal(t, "18446744073.709551614", totals[0].Amount.String())
		require.Equal(t, uint64(math.MaxUint64), totals[0].Up)
		totals, err = store.Totals(t.Context(), books.Filter{}, books.Grouping{})
		require.NoError(t, err)
		require.Equal(t, uint64(math.MaxUint64), totals[0].Up, "a count stops at the most that it holds")
		require.EqualValues(t, len(entries), totals[0].Entries)
	})
}

func TestCheckRefusesWhatAStoreWouldAlter(t *testing.T) {
	for want, spoil := range map[string]func(*billing.Entry){
		"outside the years":   func(e *billing.Entry) { e.Window.Start = spring.AddDate(300, 0, 0).UnixMilli() },
		"malformed device id": func(e *billing.Entry) { e.Device = "a\x00b" },
		"a newer meterd":      func(e *billing.Entry) { e.Flags = billing.FlagCounterJump << 1 },
	} {
		e := entry("gw", 1, "dev", spring)
		spoil(&e)
		require.ErrorContains(t, warehouse.Check([]billing.Entry{e}), want)
	}
}

func TestAFrontierMayNameManyGateways(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store warehouse.Store) {
		entries := season()
		require.NoError(t, store.Insert(t.Context(), entries))
		f := books.Filter{Past: books.Frontier{"gw.1": 90}, Within: books.Frontier{"gw.1": 95, "gw-2.2": math.MaxInt64}}
		for i := range 30_000 {
			log := books.Log(fmt.Sprintf("%064d", i), 1)
			f.Past[log], f.Within[log] = 1e12, 2e12
		}
		totals, err := store.Totals(t.Context(), f, books.Grouping{})
		require.NoError(t, err)
		require.Len(t, totals, 2)
		require.Equal(t, []uint64{5, 50}, []uint64{totals[0].Entries, totals[1].Entries})
	})
}
