package central

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// yearsCatalog takes a price for each window, which changes every year.
const yearsCatalog = `time_zone = "Asia/Shanghai"
default_tariff = "standard"
[[tariff]]
name = "standard"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "%s" }]
[[tariff]]
name = "fleet"
currency = "CNY"
per = "month"
fee = "6"
tiers = [{ above = "1GB", price_per_mb = "0.002" }]
[[customer]]
id = "by-window"
devices = [{ match = "gw-a-*" }]
[[customer]]
id = "by-month"
devices = [{ match = "gw-b-*", tariff = "fleet" }]
`

const livedMonths = 24

// life is two years of a central with two gateways. Lives of one size get the same entries.
type life struct {
	*story
	// Each month, each of a gateway's devices has that many windows.
	devices, windows int
	sent             map[string]exchange.Position
	// first holds the gateways' first messages, which keep coming again.
	first []Letter
	// disk and heap are in bytes, after each month.
	disk, heap []int64
}

// Proofs gives each charged entry evidence that does not compress. No device roams, so central never decodes it.
func (l *life) Proofs(entries []billing.Entry, _ int) (proofs []exchange.Proof, covered int, _ error) {
	for _, e := range entries {
		if e.Amount != 0 {
			proofs = append(proofs, exchange.Proof{Seq: e.ID.Seq, Evidence: fmt.Append(nil, l.Uint64(), l.Uint64())})
		}
	}
	return proofs, len(entries), nil
}

// send bills one window of each of a gateway's devices for each start.
func (l *life) send(gateway string, starts ...time.Time) {
	var entries []billing.Entry
	for _, start := range starts {
		for device := range l.devices {
			at := start.UnixMilli()
			e := billing.Entry{
				ID: billing.EntryID{Gateway: gateway, Epoch: 1, Seq: l.sent[gateway].Seq + uint64(len(entries)) + 1}, Device: fmt.Sprint(gateway, "-", device),
				Window: billing.Window{Start: at, Length: 60_000}, Up: l.Uint64N(40e6), Down: l.Uint64N(106e6), Heartbeats: 6,
				Tariff: gatewayTariffs["gw-a"], Stamps: billing.Stamps{First: at + l.Int64N(9000), Last: at + 50_000},
			}
			e.Amount, e.Billable = e.Tariff.Price(e.Bytes())
			entries = append(entries, e)
		}
	}
	for len(entries) > 0 {
		body, evidence, packed, err := exchange.PackWithEvidence(entries[:min(len(entries), exchange.BatchEntries)], l)
		require.NoError(l.t, err)
		header := exchange.Message{Sender: exchange.Sender{Gateway: gateway, Epoch: 1, Instance: "i"}, Previous: l.sent[gateway], Mark: time.Now(), Evidence: evidence}
		letter := Letter{gateway, exchange.Encode(header, body)}
		if header.Previous.Seq == 0 {
			l.first = append(l.first, letter)
		}
		require.NoError(l.t, l.central.Take(l.t.Context(), append([]Letter{letter}, l.first...), func(Letter) {}))
		l.sent[gateway], entries = l.sent[gateway].After(packed), entries[len(packed):]
	}
}

func (l *life) monthStart(month int) time.Time {
	return time.Date(2023, time.Month(1+month), 1, 0, 0, 0, 0, l.zone)
}

// live goes through a month, with late usage for the last month and for a pruned one, and a credit for the last.
func (l *life) live(month int) {
	ctx, start := l.t.Context(), l.monthStart(month)
	if month%12 == 0 {
		application := &catalogs.Application{Backdate: true}
		fmt.Fprintf(&application.TOML, yearsCatalog, []string{"0.01", "0.02"}[month/12])
		_, err := l.central.months.Apply(ctx, application)
		require.NoError(l.t, err)
	}
	var starts []time.Time
	for window := range l.windows {
		starts = append(starts, start.Add(time.Duration(window*(27*24*60/l.windows))*time.Minute))
	}
	for _, ago := range []int{1, 6} {
		if month >= ago {
			starts = append(starts, l.monthStart(month-ago).AddDate(0, 0, 27).Add(time.Duration(ago)*time.Hour))
		}
	}
	l.send("gw-a", starts...)
	l.send("gw-b", starts...)
	if month > 0 {
		credit := rating.Credit{Device: "gw-a-0", From: l.monthStart(month - 1).UnixMilli(), To: start.AddDate(0, 0, -15).UnixMilli(), Reason: "goodwill"}
		_, err := l.central.months.Credit(ctx, credit, false)
		require.NoError(l.t, err)
	}
	require.NoError(l.t, l.central.settler.Settle(ctx))
	_, err := l.central.months.Close(ctx, months.Closing{Month: start.Format("2006-01")})
	require.NoError(l.t, err)
	require.NoError(l.t, l.central.Prune(ctx, l.monthStart(month+1)))
}

// measure counts Badger's tables, since its logs have a fixed size, and ClickHouse's parts.
func (l *life) measure() {
	var disk int64
	if l.clickHouse != nil {
		row := l.clickHouse.Connect().QueryRow(l.t.Context(), "SELECT toInt64(sum(bytes_on_disk)) FROM system.parts WHERE active AND database = currentDatabase()")
		require.NoError(l.t, row.Scan(&disk))
	}
	tables, err := filepath.Glob(filepath.Join(storeDir(&l.config), "*", "*.sst"))
	require.NoError(l.t, err)
	for _, table := range tables {
		if info, err := os.Stat(table); err == nil { // A compaction may have replaced it.
			disk += info.Size()
		}
	}
	l.disk, l.heap = append(l.disk, disk), append(l.heap, heapInUse())
}

// heapInUse leaves out the buffers in which Badger builds tables. It keeps up to eight of 4 MiB
// for each store until it is idle, and a simulated month gives it no rest.
func heapInUse() int64 {
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	inUse, records := int64(memory.HeapAlloc), make([]runtime.MemProfileRecord, 10_000)
	count, _ := runtime.MemProfile(records, false)
	for _, record := range records[:count] {
		if slices.ContainsFunc(record.Stack(), func(pc uintptr) bool { return strings.Contains(runtime.FuncForPC(pc).Name(), "/z.") }) {
			inUse -= record.InUseBytes()
		}
	}
	return inUse
}

// run returns every month's invoices as they stand at the end, after a restart, and the number of entries then stored.
func (l *life) run() (invoices []string, entries uint64) {
	for month := range livedMonths {
		l.live(month)
		l.measure()
	}
	require.NoError(l.t, l.central.Close())
	l.open()
	l.measure()
	for month := range livedMonths {
		closed := l.query(months.Query{Month: l.monthStart(month).Format("2006-01"), Breakdown: true, History: true})
		require.Len(l.t, closed.Invoices, 2)
		text, err := json.Marshal(closed.Invoices)
		require.NoError(l.t, err)
		invoices = append(invoices, string(text))
	}
	totals, err := l.central.entries.Totals(l.t.Context(), books.Filter{}, books.Grouping{})
	require.NoError(l.t, err)
	return invoices, totals[0].Entries
}

// newLife is small, except under make years.
func newLife(t *testing.T, retentionMonths int, clickHouse *testenv.ClickHouse) *life {
	s := &story{Rand: rand.New(rand.NewPCG(1, 2)), t: t, clickHouse: clickHouse}
	if s.config.DataDir, s.config.Retention.Months = t.TempDir(), retentionMonths; clickHouse != nil {
		s.config.ClickHouseURL = clickHouse.URL
	}
	s.open()
	t.Cleanup(func() { require.NoError(t, s.central.Close()) })
	l := &life{story: s, devices: 4, windows: 100, sent: map[string]exchange.Position{}}
	if os.Getenv("YEARS") != "" {
		l.devices, l.windows = 50, 400
	}
	var err error
	l.zone, err = time.LoadLocation("Asia/Shanghai")
	require.NoError(t, err)
	return l
}

func TestOverTwoYearsACentralThatPrunesLevelsOffAndInvoicesTheSame(t *testing.T) {
	testenv.AvoidMidnight(t, "Asia/Shanghai")
	var want []string
	var allEntries uint64
	var allDisk int64
	require.True(t, t.Run("keeping all", func(t *testing.T) {
		l := newLife(t, 0, nil)
		want, allEntries = l.run()
		allDisk = l.disk[livedMonths]
		t.Logf("%d entries in %d KB", allEntries, allDisk/1000)
	}))
	prunes := func(t *testing.T, clickHouse *testenv.ClickHouse) {
		l := newLife(t, 3, clickHouse)
		got, entries := l.run()
		for month := range want {
			require.Equal(t, want[month], got[month], "month %d", month+1)
		}
		// The least of some months leaves out what a compaction holds for a moment.
		firstHeap, secondHeap := slices.Min(l.heap[6:12]), slices.Min(l.heap[18:24])
		t.Logf("%d entries; after one year and two, %d and %d KB of disk, and %d and %d KB of heap", entries, l.disk[11]/1000, l.disk[23]/1000, firstHeap/1000, secondHeap/1000)
		require.Less(t, entries, allEntries*4/livedMonths)
		require.Less(t, l.disk[23]-l.disk[11], allDisk/2/5, "a year's documents and sums take under a fifth of what its entries do")
		require.Less(t, secondHeap-firstHeap, int64(4<<20))
		spans, err := l.central.keptSpans(t.Context(), l.central.Member("gw-a"))
		require.NoError(t, err)
		require.Greater(t, spans[0].After, spans[0].Last*20/livedMonths, "a replacement is told where the entries begin")
	}
	t.Run("badger", func(t *testing.T) { prunes(t, nil) })
	if os.Getenv("YEARS") != "" {
		t.Run("clickhouse", func(t *testing.T) { prunes(t, testenv.StartClickHouse(t)) })
	}
}
