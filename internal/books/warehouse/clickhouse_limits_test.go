package warehouse_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestTheLastOwnerCountsWhereEqualBlocksAreDropped(t *testing.T) {
	t.Parallel()
	server := testenv.StartClickHouse(t)
	for _, dsn := range []string{server.URL, server.HTTPURL} {
		store, sql := openClickHouse(t, dsn), server.Connect()
		// A replicated table does this by default.
		require.NoError(t, sql.Exec(t.Context(), "ALTER TABLE owners_raw MODIFY SETTING non_replicated_deduplication_window = 100"))
		require.NoError(t, store.Insert(t.Context(), []billing.Entry{
			entry("gw", 1, "pump", spring), entry("gw", 2, "pump", spring.AddDate(-126, -2, 0)), entry("gw", 3, "pump", spring.AddDate(235, 9, 0)), // The first and last months.
		}))
		march := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC).UnixMilli()
		for _, want := range []string{"a", "b", "a"} {
			owners := books.Owners{Device: "pump", Month: march, Stretches: []books.Ownership{{From: march, Month: "2026-03", CustomerID: want}}}
			require.NoError(t, store.PutOwners(t.Context(), []books.Owners{owners}))
			var owner string
			require.NoError(t, sql.QueryRow(t.Context(), "SELECT customer_id FROM customer_usage").Scan(&owner))
			require.Equal(t, want, owner)
		}
	}
}

func TestManyLogsWithTheLongestIDsOverHTTP(t *testing.T) {
	t.Parallel()
	store := openClickHouse(t, testenv.StartClickHouse(t).HTTPURL)
	var entries []billing.Entry
	for i := range 5000 {
		for seq := range uint64(2) {
			e := entry(fmt.Sprintf("%064d", i), 1+seq, "pump", spring)
			e.ID.Epoch = 1 << 62
			entries = append(entries, e)
		}
	}
	require.NoError(t, store.Insert(t.Context(), entries))
	for _, logs := range []int{400, 800, 1000, 5000} {
		f := books.Filter{Past: books.Frontier{}, Within: books.Frontier{}}
		for _, e := range entries[:2*logs] {
			log := books.Log(e.ID.Gateway, e.ID.Epoch)
			f.Past[log], f.Within[log] = 1, 2
		}
		totals, err := store.Totals(t.Context(), f, books.Grouping{})
		require.NoError(t, err, logs)
		require.EqualValues(t, logs, totals[0].Entries)
	}
}

func TestOneMonthOfCustomersUsageReadsNoOtherHistory(t *testing.T) {
	t.Parallel()
	server := testenv.StartClickHouse(t)
	store, sql := openClickHouse(t, server.URL), server.Connect()
	const months, perMonth = 36, 31 * 24
	first := time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)
	want := map[string]int64{}
	for device, offset := range map[string]int{"east": 14, "utc": 0, "west": -12} {
		zone := time.FixedZone(device, offset*3600)
		var entries []billing.Entry
		var owners []books.Owners
		for at := first; at.Before(first.AddDate(0, months, 0)); at = at.Add(time.Hour) {
			e, month := entry(device, uint64(len(entries)+1), device, at), at.In(zone).Format("2006-01")
			entries = append(entries, e)
			want[device+" "+month] += int64(e.Up + e.Down)
			if at.Day() == 1 && at.Hour() == 0 {
				owners = append(owners, books.Owners{Device: device, Month: at.UnixMilli()})
			}
			if o := &owners[len(owners)-1]; o.Stretches == nil || o.Stretches[len(o.Stretches)-1].Month != month {
				o.Stretches = append(o.Stretches, books.Ownership{From: at.UnixMilli(), Month: month, CustomerID: device})
			}
		}
		require.NoError(t, store.Insert(t.Context(), entries))
		require.NoError(t, store.PutOwners(t.Context(), owners))
	}
	usage := func(condition string) (bytes map[string]int64, rowsRead uint64) {
		ctx := clickhouse.Context(t.Context(), clickhouse.WithProgress(func(p *clickhouse.Progress) { rowsRead += p.Rows }))
		require.NoError(t, sql.QueryRow(ctx, "SELECT sumMap(map(concat(customer_id, ' ', month), toInt64(bytes))) FROM customer_usage WHERE "+condition).Scan(&bytes))
		return bytes, rowsRead
	}
	all, _ := usage("true")
	require.Equal(t, want, all)
	for _, condition := range []string{"month = '2025-01'", "month IN ('2025-01', '2030-01')", "month >= '2025-01' AND month < '2025-02'"} {
		some, rowsRead := usage(condition)
		require.Equal(t, map[string]int64{"east 2025-01": want["east 2025-01"], "utc 2025-01": want["utc 2025-01"], "west 2025-01": want["west 2025-01"]}, some)
		t.Logf("%s reads %d rows", condition, rowsRead)
		require.NotZero(t, rowsRead)
		require.Less(t, rowsRead, uint64(4*3*perMonth), "at most the month and its neighbours are read, of %d", months)
	}
}
