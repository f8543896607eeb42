package warehouse_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestMigrationsRunTwiceAndRefuseANewerSchema(t *testing.T) {
	t.Parallel()
	server := testenv.StartClickHouse(t)
	store, sql, entries := openClickHouse(t, server.URL), server.Connect(), season()
	require.NoError(t, store.Insert(t.Context(), entries))
	require.NoError(t, store.Prepare(t.Context()))
	// As after a crash between a migration and its record.
	require.NoError(t, sql.Exec(t.Context(), "TRUNCATE TABLE meterd_migrations"))
	require.NoError(t, store.Prepare(t.Context()))

	server.Kill()
	server.Start()
	store, sql = openClickHouse(t, server.URL), server.Connect()
	requireSame(t, listed(entries, books.Filter{}), list(t, store, books.Filter{}, 1000), "after kill -9")

	require.NoError(t, sql.Exec(t.Context(), "INSERT INTO meterd_migrations SELECT 99"))
	require.ErrorIs(t, store.Prepare(t.Context()), kv.ErrNewer)
}

func TestRowsOfTheFirstSchemaReadAsNothingWithdrawn(t *testing.T) {
	t.Parallel()
	server, entries := testenv.StartClickHouse(t), []billing.Entry{entry("gw", 1, "pump", spring)}
	store, sql := openClickHouse(t, server.URL), server.Connect()
	require.NoError(t, store.Insert(t.Context(), entries))
	first, err := os.ReadFile("migrations/0001_entries.sql")
	require.NoError(t, err)
	for statement := range strings.SplitSeq(`DROP VIEW entries;
DROP TABLE meterd_sums;
DROP TABLE meterd_summary;
ALTER TABLE entries_raw DROP COLUMN withdrawn_up_bytes, DROP COLUMN withdrawn_down_bytes;
TRUNCATE TABLE meterd_migrations;
`+string(first)+"INSERT INTO meterd_migrations SELECT 1", ";\n") {
		require.NoError(t, sql.Exec(t.Context(), statement))
	}
	store = openClickHouse(t, server.URL)
	requireSame(t, entries, list(t, store, books.Filter{}, 10), "after the migrations")
	require.NoError(t, store.KeepSums(t.Context(), books.Frontier{"gw.1": 1}, cutAt(time.UTC, nil)))
	totals, err := store.Totals(t.Context(), books.Filter{}, books.Grouping{})
	require.NoError(t, err)
	requireSame(t, totalled(entries, books.Grouping{}), totals, "from the sums of the old rows")
	var last []string
	require.NoError(t, sql.QueryRow(t.Context(), `SELECT arraySlice(groupArray(name), -3) FROM
		(SELECT name FROM system.columns WHERE database = currentDatabase() AND table = 'entries' ORDER BY position)`).Scan(&last))
	require.Equal(t, []string{"reason", "withdrawn_up_bytes", "withdrawn_down_bytes"}, last)
}

func TestPlainSQLOnTheViewCountsOnce(t *testing.T) {
	t.Parallel()
	server := testenv.StartClickHouse(t)
	store, sql := openClickHouse(t, server.URL), server.Connect()
	require.NoError(t, sql.Exec(t.Context(), "SYSTEM STOP MERGES entries_raw"))
	entries := []billing.Entry{entry("gw-1", 1, "dev_001", spring), entry("gw-2", 2, "dev_001", spring)}
	entries[0].Amount, entries[1].Amount = 500_000_000, 9_000_000_000_000_000_001
	for range 3 {
		require.NoError(t, store.Insert(t.Context(), entries))
	}
	var copies, count, up uint64
	var amount, id string
	var end time.Time
	require.NoError(t, sql.QueryRow(t.Context(), "SELECT count() FROM entries_raw").Scan(&copies))
	require.NoError(t, sql.QueryRow(t.Context(), "SELECT count(), sum(up_bytes), toString(sum(amount)), min(id), max(window_end) FROM entries").
		Scan(&count, &up, &amount, &id, &end))
	require.Equal(t, "6 2 3000 9000000000.500000001 gw-1.1.1", fmt.Sprint(copies, count, up, " "+amount, " "+id))
	require.True(t, end.Equal(spring.Add(time.Minute)), end)

	march := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC).UnixMilli()
	owners := books.Owners{Device: "dev_001", Month: march, Stretches: []books.Ownership{{From: march, Month: "2026-03", CustomerID: "acme"}}}
	require.NoError(t, store.PutOwners(t.Context(), []books.Owners{owners, owners}))
	require.NoError(t, sql.QueryRow(t.Context(), "SELECT count() FROM customer_entries").Scan(&count))
	require.EqualValues(t, 2, count)

	manual, err := os.ReadFile(testenv.Root("docs", "central.md"))
	require.NoError(t, err)
	examples := regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllSubmatch(manual, -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		require.NoError(t, sql.QueryRow(t.Context(), fmt.Sprintf("SELECT count() FROM (%s)", example[1])).Scan(&count), "%s", example[1])
		require.NotZero(t, count, "%s", example[1])
	}
}

// BenchmarkOneDevicesMonth lists and totals 43,200 entries out of 10 million.
func BenchmarkOneDevicesMonth(b *testing.B) {
	const devices, minutes = 232, 30 * 24 * 60
	store := openClickHouse(b, testenv.StartClickHouse(b).URL)
	month := time.Date(2026, 4, 1, 0, 0, 0, 0, time.UTC)
	var batch []billing.Entry
	for i := range devices * minutes {
		batch = append(batch, entry("gw", uint64(i+1), fmt.Sprint("dev", i%devices), month.Add(time.Duration(i/devices)*time.Minute)))
		if len(batch) == devices*minutes/60 {
			require.NoError(b, store.Insert(b.Context(), batch))
			batch = batch[:0]
		}
	}
	f := books.Filter{Device: "dev117", From: month, To: month.AddDate(0, 1, 0)}
	b.Run("totals", func(b *testing.B) {
		for b.Loop() {
			totals, err := store.Totals(b.Context(), f, books.Grouping{Period: books.Day})
			require.NoError(b, err)
			require.Len(b, totals, 30)
		}
	})
	// The API's largest page holds 2,000.
	for name, page := range map[string]int{"entries_in_one_query": minutes + 1, "entries_in_pages": 2000} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				require.Equal(b, minutes, len(list(b, store, f, page)))
			}
		})
	}
}
