package warehouse_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// fleet bills 10 million windows of random bytes, of which a quarter are charged. Its gateways' device ids are mixed.
type fleet struct{ gateways, devices int }

const tenMillion = 10_000_000

func (f fleet) minutes() int { return tenMillion / f.devices }

func deviceID(n int) string { return fmt.Sprintf("dev_%06d", n) }

// fill inserts rounds of about 50,000 entries.
func (f fleet) fill(b *testing.B, store warehouse.Store) books.Frontier {
	random, seqs := rand.New(rand.NewPCG(1, 2)), make([]uint64, f.gateways)
	var devices, gateways []string
	for n := range f.devices {
		devices, gateways = append(devices, deviceID(n)), append(gateways, fmt.Sprint("gw", n%f.gateways))
	}
	var round []billing.Entry
	for i := range f.minutes() * f.devices {
		n := i % f.devices
		seqs[n%f.gateways]++
		e := entry(gateways[n], seqs[n%f.gateways], devices[n], spring.Add(time.Duration(i/f.devices)*time.Minute))
		e.Up, e.Down = random.Uint64N(40_000_000), random.Uint64N(106_000_000)
		e.Amount, e.Billable = yuan.Price(e.Up + e.Down)
		e.Stamps.First += random.Int64N(9000)
		e.Stamps.Last = e.Stamps.First + 50_000 + random.Int64N(200)
		round = append(round, e)
		if len(round) == 50_000 {
			require.NoError(b, store.Insert(b.Context(), round))
			round = round[:0]
		}
	}
	require.NoError(b, store.Insert(b.Context(), round))
	end := books.Frontier{}
	for n, seq := range seqs {
		end[books.Log(gateways[n], 1)] = seq
	}
	return end
}

// BenchmarkTenMillion fills a store, and then times what central asks of it. The CPU time includes ClickHouse's.
func BenchmarkTenMillion(b *testing.B) {
	for _, f := range []fleet{{1, 3000}, {100, 3000}, {100, 100_000}, {1, 100_000}} {
		b.Run(fmt.Sprintf("badger/%d_gateways_%d_devices", f.gateways, f.devices), func(b *testing.B) {
			dir := b.TempDir()
			store := openBadger(b, dir)
			before := testenv.OwnUsage(b).CPU
			end := f.fill(b, store)
			require.NoError(b, store.Close())
			b.Logf("%.1f B and %v of CPU an entry", float64(testenv.DiskUse(b, dir))/tenMillion, (testenv.OwnUsage(b).CPU-before)/tenMillion)
			store = openBadger(b, dir)
			f.ask(b, store, end, func() time.Duration { return testenv.OwnUsage(b).CPU })
			require.NoError(b, store.Close())
		})
		b.Run(fmt.Sprintf("clickhouse/%d_gateways_%d_devices", f.gateways, f.devices), func(b *testing.B) {
			server := testenv.StartClickHouse(b)
			store := openClickHouse(b, server.URL)
			f.ask(b, store, f.fill(b, store), func() time.Duration { return testenv.OwnUsage(b).CPU + server.CPU() })
		})
	}
}

func (f fleet) ask(b *testing.B, store warehouse.Store, end books.Frontier, cpu func() time.Duration) {
	ctx, month := b.Context(), books.Filter{From: spring, To: spring.AddDate(0, 1, 0), Within: end}
	cuts, minuteAgo := map[string][]int64{}, books.Frontier{}
	for n := 0; n < f.devices; n += 33 {
		cuts[deviceID(n)] = []int64{spring.UnixMilli() + rand.Int64N(int64(f.minutes())*60_000)}
	}
	for log, last := range end {
		minuteAgo[log] = last - uint64(f.devices/f.gateways)
	}
	if summed, needsAsking := store.(*warehouse.ClickHouse); needsAsking {
		for _, within := range []books.Frontier{minuteAgo, end} {
			before := cpu()
			require.NoError(b, summed.KeepSums(ctx, within, cutAt(time.UTC, cuts)))
			b.Logf("keeping sums took %v of CPU", cpu()-before)
		}
	}
	measure := func(name string, want int, count func() (int, error)) {
		b.Run(name, func(b *testing.B) {
			before := cpu()
			for b.Loop() {
				got, err := count()
				require.NoError(b, err)
				require.Equal(b, want, got)
			}
			b.ReportMetric((cpu()-before).Seconds()/float64(b.N), "CPU-s/op")
		})
	}
	sums := func(f books.Filter, cuts map[string][]int64) func() (int, error) {
		return func() (devices int, _ error) {
			err := store.Sums(ctx, f, func(device string) []int64 { return cuts[device] }, func(string, []books.Sum) error { devices++; return nil })
			return devices, err
		}
	}
	measure("sums", f.devices, sums(month, nil))
	measure("sums_with_3%_cut", f.devices, sums(month, cuts))
	measure("late_sums", 0, sums(books.Filter{To: spring.Add(time.Hour), Past: minuteAgo, Within: end}, nil))
	measure("statement", f.devices, func() (int, error) {
		totals, err := store.Totals(ctx, month, books.Grouping{Device: true})
		return len(totals), err
	})
	measure("newest_windows", f.devices, func() (windows int, _ error) {
		spans, err := store.Touched(ctx, minuteAgo, end)
		require.NoError(b, err)
		err = store.Windows(ctx, spans, end, func([]billing.Entry) error { windows++; return nil })
		return windows, err
	})
	measure("a_tenth_of_the_windows", f.devices/10*f.minutes(), func() (windows int, _ error) {
		var spans []books.Span
		for n := range f.devices / 10 {
			spans = append(spans, books.Span{Device: deviceID(n), From: month.From.UnixMilli(), To: month.To.UnixMilli()})
		}
		err := store.Windows(ctx, spans, end, func([]billing.Entry) error { windows++; return nil })
		return windows, err
	})
	measure("one_device", f.minutes(), func() (int, error) { return len(list(b, store, books.Filter{Device: deviceID(1234)}, 2000)), nil })
	measure("a_page_of_all", 2000, func() (int, error) {
		entries, err := store.List(ctx, books.Filter{}, &warehouse.Key{Device: deviceID(1234), Start: spring.Add(time.Hour).UnixMilli()}, 2000)
		return len(entries), err
	})
}
