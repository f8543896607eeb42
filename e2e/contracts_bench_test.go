package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const contractPlans = `time_zone = "Asia/Shanghai"
default_tariff = "standard"
assignments = "devices.csv"
seller = { name = "Example Networks", tax = "6%" }
tariff = [
  { name = "standard", currency = "CNY", fee = "2", tiers = [{ above = "100MB", price_per_mb = "0.01" }] },
  { name = "own", currency = "CNY", per = "month", fee = "8", tiers = [{ above = "100MB", price_per_gb = "4", increment = "100MB" }] },
  { name = "fleet", currency = "CNY", per = "month", fee = "8", pool = "per_device", tiers = [{ above = "5GB", price_per_mb = "0.002" }] },
]
`

// contractCatalog gives every device a fee. Each seventh starts during the month.
func contractCatalog(b *testing.B) string {
	toml, sheet := []byte(contractPlans), []byte("device,customer,tariff,from\n")
	for i := range benchCustomers {
		toml = fmt.Appendf(toml, "[[customer]]\nid = 'c%d'\n", i)
	}
	for i := range benchAssignments {
		tariff, from := []string{"standard", "own", "standard", "fleet"}[i%4], ""
		if i%7 == 0 {
			from = fmt.Sprintf("2025-03-%02d", 1+i%31)
		}
		sheet = fmt.Appendf(sheet, "%s,c%d,%s,%s\n", benchDevice(i), i/4%benchCustomers, tariff, from)
	}
	path := testenv.WriteFile(b, "catalog.toml", string(toml))
	require.NoError(b, os.WriteFile(filepath.Join(filepath.Dir(path), "devices.csv"), sheet, 0o600))
	return path
}

// BenchmarkContracts times a month's invoices for a million devices under contract, a tenth of which were heard.
func BenchmarkContracts(b *testing.B) {
	const heard, windows = benchAssignments / 10, 3
	central := testenv.NewCentral(b).Start()
	testenv.Run(b, "catalog", "apply", contractCatalog(b), "--addr", central.GRPC)
	_, err := uploadAll(b.Context(), central.NATS, "gw0", &minuteOutbox{devices: heard, count: heard * windows})
	require.NoError(b, err)
	testenv.Run(b, "fleet", "retire", "gw0", "--addr", central.GRPC)
	month := settledBenchMonth(b, central)
	var paying int64
	for _, invoice := range month.GetInvoices() {
		for _, line := range invoice.GetLines() {
			if line.GetKind() == "fee" && invoice.GetCustomerId() != "" {
				paying += line.GetDevices()
			}
		}
	}
	require.EqualValues(b, benchAssignments, paying)
	before := central.Usage().CPU
	for b.Loop() {
		settledBenchMonth(b, central)
	}
	b.ReportMetric((central.Usage().CPU-before).Seconds()/float64(b.N), "central-cpu-s/op")
	b.ReportMetric(float64(central.Usage().PeakMemory)/(1<<20), "MiB-peak")
	before = central.Usage().CPU
	testenv.Run(b, "invoice", "--month", "2025-03", "--close", "--force", "--addr", central.GRPC)
	b.ReportMetric((central.Usage().CPU - before).Seconds(), "central-cpu-s-closing")
	b.ReportMetric(float64(central.Usage().PeakMemory)/(1<<20), "MiB-peak-closing")
}

// settledBenchMonth asks for the invoices until they are complete.
func settledBenchMonth(b *testing.B, central *testenv.Server) *pb.ListInvoicesResponse {
	for {
		month, err := central.Client.ListInvoices(b.Context(), &pb.ListInvoicesRequest{Month: "2025-03"})
		require.NoError(b, err)
		if len(month.GetWaitingFor()) == 0 {
			return month
		}
	}
}
