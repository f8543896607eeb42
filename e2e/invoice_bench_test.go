package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/testing/testenv"
)

var invoicedEntries = flag.Int("invoiced-entries", 10_000_000, "how many entries BenchmarkInvoices stores")

const (
	benchGateways, benchCustomers, benchAssignments = 10, 1000, 1_000_000
	benchPlans                                      = `time_zone = "Asia/Shanghai"
default_tariff = "standard"
assignments = "devices.csv"
[[tariff]]
name = "standard"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]
[[tariff]]
name = "fleet"
currency = "CNY"
per = "month"
pool = "per_device"
fee = "%d"
tiers = [{ above = "5GB", price_per_mb = "0.002" }]
`
)

func benchDevice(i int) string { return fmt.Sprintf("8986011%013d", i) }

// benchCatalog puts every second device on the monthly plan, and sells one in fifty in the middle of its usage.
func benchCatalog(b *testing.B, assignments, fee int, sold time.Time) string {
	toml, sheet := fmt.Appendf(nil, benchPlans, fee), []byte("device,customer,tariff,from,until\n")
	for i := range benchCustomers {
		toml = fmt.Appendf(toml, "[[customer]]\nid = 'c%d'\n", i)
	}
	for i := range assignments {
		tariff, until := []string{"standard", "fleet"}[i%2], ""
		if i%50 == 0 {
			until = sold.Format(time.RFC3339)
			sheet = fmt.Appendf(sheet, "%s,c0,%s,%s,\n", benchDevice(i), tariff, until)
		}
		sheet = fmt.Appendf(sheet, "%s,c%d,%s,,%s\n", benchDevice(i), i/2%benchCustomers, tariff, until)
	}
	path := testenv.WriteFile(b, "catalog.toml", string(toml))
	require.NoError(b, os.WriteFile(filepath.Join(filepath.Dir(path), "devices.csv"), sheet, 0o600))
	return path
}

// minuteOutbox makes up a gateway's entries as they are read, each priced as benchCatalog asks.
type minuteOutbox struct {
	fixedOutbox
	gateway, devices, count int
}

var benchMonthly = &billing.Tariff{Name: "fleet", Currency: "CNY", Tiers: []billing.Tier{{}}}

func (o *minuteOutbox) End() (uint64, <-chan struct{}) { return uint64(o.count), nil }

func (o *minuteOutbox) Entries(after uint64, limit int) (entries []billing.Entry, _ error) {
	id := fmt.Sprint("gw", o.gateway)
	for i := int(after); i < min(int(after)+limit, o.count); i++ {
		var source rand.PCG
		source.Seed(uint64(o.gateway), uint64(i))
		device, start := o.gateway*o.devices+i%o.devices, puppetMonth.Add(time.Duration(i/o.devices)*time.Minute).UnixMilli()
		e := billing.Entry{
			ID: billing.EntryID{Gateway: id, Epoch: 1, Seq: uint64(i + 1)}, Device: benchDevice(device), Window: billing.Window{Start: start, Length: 60_000},
			Up: source.Uint64() % (10 * mb), Down: source.Uint64() % (100 * mb), Heartbeats: 6,
			Tariff: []*billing.Tariff{puppetTariff, benchMonthly}[device%2], Stamps: billing.Stamps{First: start + 4000, Last: start + 54_000},
		}
		e.Amount, e.Billable = e.Tariff.Price(e.Up + e.Down)
		entries = append(entries, e)
	}
	return entries, nil
}

// fillCentral has all the gateways send their minutes at once.
func fillCentral(b *testing.B, central *testenv.Server, devices, entries int) {
	var uploads errgroup.Group
	for gateway := range benchGateways {
		outbox := &minuteOutbox{gateway: gateway, devices: devices / benchGateways, count: entries / benchGateways}
		uploads.Go(func() error {
			_, err := uploadAll(b.Context(), central.NATS, fmt.Sprint("gw", gateway), outbox)
			return err
		})
	}
	require.NoError(b, uploads.Wait())
}

// storeFlags give a central a new store of a kind.
func storeFlags(b *testing.B, store string) []string {
	if store == "clickhouse" {
		return []string{"--clickhouse-url", testenv.StartClickHouse(b).URL}
	}
	return nil
}

// BenchmarkInvoices times all of a month's invoices, at a central with three versions of a million assignments.
// It also reports the ingest while central settles, how long settling ran on after it, and central's peak memory over all that.
func BenchmarkInvoices(b *testing.B) {
	for _, store := range []string{"badger", "clickhouse"} {
		for _, devices := range []int{3000, 100_000} {
			b.Run(fmt.Sprint(store, "/", devices), func(b *testing.B) {
				benchmarkInvoices(b, testenv.NewCentral(b, storeFlags(b, store)...).Start(), devices)
			})
		}
	}
}

func benchmarkInvoices(b *testing.B, central *testenv.Server, devices int) {
	timed := func(work func()) float64 {
		began := time.Now()
		work()
		return time.Since(began).Seconds()
	}
	apply := func(fee int) {
		sold := puppetMonth.Add(time.Duration(*invoicedEntries/devices/2) * time.Minute)
		testenv.Run(b, "catalog", "apply", benchCatalog(b, benchAssignments, fee, sold), "--backdate", "--addr", central.GRPC)
	}
	invoices := func() { require.Len(b, settledBenchMonth(b, central).GetInvoices(), benchCustomers) }
	apply(6)
	apply(7)
	peak := func(after string) { b.Logf("peak after %s: %d MiB", after, central.Usage().PeakMemory>>20) }
	peak("two catalogs")
	idle := central.Usage().CPU
	ingest := timed(func() { fillCentral(b, central, devices, *invoicedEntries) })
	peak("ingest")
	for gateway := range benchGateways {
		testenv.Run(b, "fleet", "retire", fmt.Sprint("gw", gateway), "--addr", central.GRPC)
	}
	settling := timed(invoices)
	ingestCPU := central.Usage().CPU - idle
	require.EqualValues(b, *invoicedEntries, central.Status().GetCentral().GetEntries(), "nothing differed, so central wrote nothing")
	applying := timed(func() { apply(8); invoices() })
	statement := timed(func() { testenv.Run(b, "statement", "--month", "2025-03", "--format", "csv", "--addr", central.GRPC) })
	before := central.Usage().CPU
	for b.Loop() {
		invoices()
	}
	b.ReportMetric((central.Usage().CPU-before).Seconds()/float64(b.N), "central-cpu-s/op")
	b.ReportMetric(float64(*invoicedEntries)/ingest, "entries/s")
	b.ReportMetric(float64(ingestCPU.Nanoseconds())/float64(*invoicedEntries), "central-cpu-ns/entry")
	b.ReportMetric(settling, "s-to-settle")
	b.ReportMetric(statement, "s-for-statement")
	if dir := filepath.Join(central.Dir, "store", "entries"); kv.Exists(dir) {
		b.ReportMetric(float64(testenv.DiskUse(b, dir))/float64(*invoicedEntries), "B/entry")
	}
	b.ReportMetric(applying, "s-to-apply")
	b.ReportMetric(float64(central.Usage().PeakMemory)/(1<<20), "MiB-peak")
}
