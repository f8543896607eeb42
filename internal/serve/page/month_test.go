package page

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func contracts(t *testing.T) *catalog.Catalog {
	c, _, err := catalog.Read(catalog.Files{TOML: strings.NewReader(`time_zone = "UTC"
default_tariff = "own"
tariff = [
  { name = "own", currency = "EUR", per = "month", fee = "10", tiers = [{ above = "2GB", price_per_gb = "1" }] },
  { name = "pool", currency = "EUR", per = "month", pool = "per_device", tiers = [{ above = "2GB", price_per_gb = "1" }] },
]
[[customer]]
id = "acme"
discount = "10%"
tax = "20%"
charges = [{ date = 2026-04-05, text = "Router", amount = "100", currency = "EUR" }]
devices = [{ match = "old" }, { match = "new", from = 2026-04-16 }, { match = "van", tariff = "pool" }, { match = "idle", tariff = "pool" }]`)})
	require.NoError(t, err)
	return c
}

func TestACustomersPageHasTheInvoicesSharesAndLines(t *testing.T) {
	april, err := books.ParseMonth("2026-04", "UTC")
	require.NoError(t, err)
	rated := rating.NewMonth(rating.Basis{Month: april, Catalog: contracts(t), Breakdown: true})
	for device, bytes := range map[string]uint64{"old": 1500e6, "new": 900e6, "van": 3000e6} {
		rated.Add(device, []books.Sum{{From: april.To.UnixMilli() - 1, Bytes: bytes}})
	}
	drawn := api.Invoices(&invoice.Month{BillingMonth: april, Invoices: invoice.Draw(rated)}).GetInvoices()[0]
	var acme customer
	devices := acme.add(drawn)
	require.Equal(t, "90% of 1 GB on own, for the busiest of 2 devices; 75% of the 4 GB pool on pool", gaugeCell(acme.Gauges).exact)
	require.Equal(t, []string{"", "15 of 30 days", "", ""}, convert(devices, (*deviceLine).Days))
	require.Equal(t, []string{"Fee 10.00 × 45/30 days", "Usage ", "Usage ", "Discount 10% of 15.00", "Charge Router", "Tax 20% of 113.50"},
		convert(drawn.GetLines(), func(line *pb.InvoiceLine) string {
			title := invoiceLine{line, drawn}.title()
			return title.Text + " " + title.Note
		}))
}

func TestAnInvoiceThatStatesNoAllowancesHadWholeShares(t *testing.T) {
	stored := &pb.Invoice{
		Total:   "0",
		Lines:   []*pb.InvoiceLine{{Kind: "usage", Tariff: "own", Devices: 1, Bytes: 1e9}, {Kind: "usage", Tariff: "pool", Devices: 2, Bytes: 1e9}},
		Devices: []*pb.InvoiceDevice{{Tariff: "own", Bytes: 1e9}, {Tariff: "pool", Pooled: true}, {Tariff: "pool", Pooled: true, Bytes: 1e9}},
	}
	recallAllowances(stored, contracts(t), period{to: time.Now()})
	var acme customer
	acme.add(stored)
	require.Equal(t, "50% of 2 GB on own; 25% of the 4 GB pool on pool", gaugeCell(acme.Gauges).exact)
}

func TestMonthsWithNoEntriesAreListedSinceTheyHaveFees(t *testing.T) {
	require.Equal(t, []string{"2025-11", "2025-12", "2026-01", "2026-02"}, untilNow([]string{"2025-11"}, time.Date(2026, 2, 10, 0, 0, 0, 0, time.UTC)))
}
