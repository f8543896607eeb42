package central

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/testing/testenv"
)

var roamingMinutes = flag.Int("roaming-minutes", 30, "how many minutes BenchmarkRoaming simulates")

// BenchmarkRoaming has a tenth of 10,000 devices change gateway each minute. Half send counters, and each move resends a heartbeat.
// It times central's work on the slowest minute, from the gateways' messages until all is settled.
func BenchmarkRoaming(b *testing.B) {
	for _, store := range []string{"badger", "clickhouse"} {
		b.Run(store, func(b *testing.B) {
			w := &territory{story: &story{t: b, Rand: rand.New(rand.NewPCG(1, 16)), config: config.Config{DataDir: b.TempDir()}, unharmed: true}}
			if store == "clickhouse" {
				w.config.ClickHouseURL = testenv.StartClickHouse(b).URL
			}
			w.open()
			defer func() { require.NoError(b, w.central.Close()) }()
			w.applyCatalog(standardCatalog)
			for _, id := range []string{"a", "b", "c"} {
				w.sites = append(w.sites, newSite(b, id, billing.ByProcessing, 0))
			}
			roam(b, w)
		})
	}
}

func roam(b *testing.B, w *territory) {
	const devices, interval = 10_000, 20 * time.Second
	counter := &billing.Source{Name: "counter", Cumulative: true}
	at, last := make([]int, devices), make([]billing.Heartbeat, devices)
	var used uint64
	var slowest, mostCPU time.Duration
	for round := range *roamingMinutes * 3 {
		for i := range devices {
			now := dawn.Add(time.Duration(round)*interval + time.Duration(i)*interval/devices)
			h := billing.Heartbeat{Device: fmt.Sprintf("dev_%06d", i), Timestamp: now, Up: w.Uint64N(30_000_000)}
			if i%2 == 0 || round > 0 {
				used += h.Up
			}
			if i%2 == 1 {
				h.Up, h.Source = h.Up+last[i].Up, counter
			}
			if round == 0 {
				at[i] = w.IntN(3)
			} else if w.IntN(30) == 0 {
				at[i] = (at[i] + 1 + w.IntN(2)) % 3
				w.sites[at[i]].Hear(now, last[i])
			}
			w.sites[at[i]].Hear(now, h)
			last[i] = h
		}
		if round%3 == 2 {
			began, cpu := time.Now(), testenv.OwnUsage(b).CPU
			w.catchUp()
			slowest, mostCPU = max(slowest, time.Since(began)), max(mostCPU, testenv.OwnUsage(b).CPU-cpu)
		}
	}
	for _, g := range w.sites {
		g.RunTo(dawn.Add(24 * time.Hour))
	}
	w.catchUp()
	var billed uint64
	within := books.Filter{Within: centralBooks{w.central}.Frontier()}
	require.NoError(b, w.central.entries.Sums(context.Background(), within, func(string) []int64 { return nil }, func(_ string, sums []books.Sum) error {
		for _, sum := range sums {
			billed += sum.Bytes - sum.Withdrawn
		}
		return nil
	}))
	require.Equal(b, used, billed)
	b.ReportMetric(slowest.Seconds(), "s/minute")
	b.ReportMetric(mostCPU.Seconds(), "CPU-s/minute")
	b.ReportMetric(float64(w.central.Member(books.CentralID).Entries)/float64(*roamingMinutes), "adjustments/minute")
}
