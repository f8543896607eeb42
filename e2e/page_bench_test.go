package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	"github.com/meterd/meterd/internal/tools/simulate"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const pagedDevices = 100_000

// browse asks as a browser does.
func browse(b *testing.B, s *testenv.Server, path string) string {
	req, err := http.NewRequestWithContext(b.Context(), http.MethodGet, "http://"+s.HTTP+"/"+path, nil)
	require.NoError(b, err)
	req.Header.Set("Accept", "text/html")
	resp, err := http.DefaultClient.Do(req)
	require.NoError(b, err)
	page, err := io.ReadAll(resp.Body)
	require.NoError(b, errors.Join(err, resp.Body.Close()))
	require.Equal(b, http.StatusOK, resp.StatusCode, string(page))
	return string(page)
}

// benchmarkPage reports the slowest answer, counting the first,
// and how long after the first visit the page had all its figures.
func benchmarkPage(b *testing.B, s *testenv.Server, path, says string) {
	name, _, _ := strings.Cut(path, "?")
	b.Run(cmp.Or(name, "overview"), func(b *testing.B) {
		var slowest time.Duration
		visit := func() string {
			began := time.Now()
			page := browse(b, s, path)
			slowest = max(slowest, time.Since(began))
			return page
		}
		began, page := time.Now(), visit()
		for strings.Contains(page, "aria-busy") {
			page = visit()
		}
		toFigures := time.Since(began)
		require.Contains(b, page, says)
		require.NotContains(b, page, `class="problem"`)
		for b.Loop() {
			visit()
		}
		b.ReportMetric(slowest.Seconds()*1000, "ms-slowest")
		b.ReportMetric(toFigures.Seconds()*1000, "ms-to-figures")
	})
}

// BenchmarkConsolePages has 100,000 devices of 1,000 customers, and -invoiced-entries entries.
func BenchmarkConsolePages(b *testing.B) {
	for _, store := range []string{"badger", "clickhouse"} {
		b.Run(store, func(b *testing.B) {
			central := testenv.NewCentral(b, storeFlags(b, store)...).Start()
			testenv.Run(b, "catalog", "apply", benchCatalog(b, benchAssignments, 8, puppetMonth.Add(time.Hour)), "--addr", central.GRPC)
			fillCentral(b, central, pagedDevices, *invoicedEntries)
			for isSettling := true; isSettling; {
				month, err := central.Client.ListInvoices(b.Context(), &pb.ListInvoicesRequest{Month: "2025-03"})
				require.NoError(b, err)
				isSettling = strings.Contains(fmt.Sprint(month.GetWaitingFor()), "settle")
			}
			device := benchDevice(pagedDevices / 2)
			benchmarkPage(b, central, "?month=2025-03", "from 100,000 devices")
			benchmarkPage(b, central, "customers?month=2025-03", "of 1,000")
			benchmarkPage(b, central, "customer?month=2025-03&id=c1", "All invoices")
			benchmarkPage(b, central, "devices?month=2025-03&q=00005", "whose id holds")
			benchmarkPage(b, central, "device?day=2025-03-01&id="+device, "By month")
			benchmarkPage(b, central, "window?start=2025-03-01T00:00:00Z&device="+device, "Charged for this window")
			benchmarkPage(b, central, "gateways?month=2025-03", "gw9")
			benchmarkPage(b, central, "alerts", "Alerts")
			b.Logf("central's peak: %d MiB", central.Usage().PeakMemory>>20)
		})
	}
}

// BenchmarkGatewayPages has 100,000 devices and -invoiced-entries entries, all within the hour that the overview adds up.
func BenchmarkGatewayPages(b *testing.B) {
	broker := testenv.StartMosquitto(b)
	g := testenv.NewGateway(b, append(broker.Flags, "--limits-devices", "200000")...).Start()
	plan := simulate.DefaultPlan()
	plan.URL, plan.Devices, plan.Interval, plan.Bad = g.Broker, pagedDevices, 5*time.Second, 0.001
	plan.Connections = 4
	plan.Duration = time.Duration(*invoicedEntries/pagedDevices) * plan.Interval
	_, err := simulate.New(plan).Run(b.Context())
	require.NoError(b, err)
	testenv.Until(b, "the gateway has billed nearly every heartbeat", func() bool { return g.Status().GetGateway().GetEntries() > uint64(*invoicedEntries)/100*95 })
	first, err := g.Client.ListEntries(b.Context(), &pb.ListEntriesRequest{PageSize: 1})
	require.NoError(b, err)
	entry := first.GetEntries()[0]
	benchmarkPage(b, g, "", "Busiest devices")
	benchmarkPage(b, g, "devices?q=-5", "whose id holds")
	benchmarkPage(b, g, "device?id="+url.QueryEscape(entry.GetDeviceId()), "By month")
	benchmarkPage(b, g, "entry?id="+entry.GetId(), "why in this window")
	benchmarkPage(b, g, "rejected", "None of this is billed")
	benchmarkPage(b, g, "misbehaving", "Clocks and counters")
}
