package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// catalogText takes the start of each customer's device ids.
const catalogText = `time_zone = "UTC"
default_tariff = "burst"

[seller]
name = "Example Networks Ltd"
address = "1 Example Road\nShanghai 200000"
tax_id = "91310000000000000X"
tax = "6%%"
due_days = 14
payment = "Example Bank, account 0000 0000 0000"

[[tariff]]
name = "burst"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]

[[tariff]]
name = "pooled"
currency = "CNY"
per = "month"
pool = "per_device"
fee = "8.00"
tiers = [{ above = "200MB", price_per_mb = "0.002" }]

[[customer]]
id = "acme"
name = "Acme Cold Chain"
address = "2 Sample Street\nSuzhou 215000"
reference = "PO 4411"
devices = [{ match = "%s*" }]

[[customer]]
id = "birch"
name = "Birch Haulage"
address = "3 Sample Street\nNingbo 315000"
discount = "10%%"
devices = [{ match = "%s*", tariff = "pooled" }]
`

// customers are the catalog's, in the order of their fleets.
var customers = [2]string{"acme", "birch"}

// applyCatalog returns once so many gateways price by it.
func applyCatalog(ctx context.Context, server *client.Client, catalog []byte, count int) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	stream, err := server.ApplyCatalog(ctx)
	if err != nil {
		return err
	}
	err = stream.Send(&pb.ApplyCatalogRequest{AppliedBy: "demo", Toml: catalog})
	if err != nil && !errors.Is(err, io.EOF) { // At EOF, the answer holds the cause.
		return err
	}
	if _, err := stream.CloseAndRecv(); err != nil {
		return err
	}
	for {
		fleet, err := server.ListGateways(ctx, &pb.ListGatewaysRequest{})
		if err != nil {
			return fmt.Errorf("wait for the gateways to have the catalog: %w", err)
		}
		lacksIt := func(g *pb.FleetMember) bool { return g.GetCatalogVersion() == 0 }
		if gateways := fleet.GetGateways(); len(gateways) == count && !slices.ContainsFunc(gateways, lacksIt) {
			return nil
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// closeSince closes this month, after the last one if the run began then, and returns their invoices.
func closeSince(ctx context.Context, server *client.Client, began time.Time) (months []*pb.ListInvoicesResponse, _ error) {
	const layout = "2006-01"
	for _, name := range slices.Compact([]string{began.UTC().Format(layout), time.Now().UTC().Format(layout)}) {
		// Only force closes a month before its end.
		if _, err := server.ClosePeriod(ctx, &pb.ClosePeriodRequest{Month: name, Force: true, IncludeSimulated: true}); err != nil {
			return nil, err
		}
		month, err := server.ListInvoices(ctx, &pb.ListInvoicesRequest{Month: name, Devices: true})
		if err != nil {
			return nil, err
		}
		months = append(months, month)
	}
	return months, nil
}

// checkInvoiced compares the bytes on a customer's invoices with those that its devices sent.
func checkInvoiced(months []*pb.ListInvoicesResponse, customer string, sent uint64) (differences []string) {
	var invoiced uint64
	for _, month := range months {
		for _, invoice := range month.GetInvoices() {
			if invoice.GetCustomerId() != customer {
				continue
			}
			for _, line := range invoice.GetLines() {
				invoiced += uint64(line.GetBytes())
			}
		}
	}
	if invoiced != sent {
		return []string{fmt.Sprintf("%s's devices sent %d bytes, and it is invoiced for %d", customer, sent, invoiced)}
	}
	return nil
}
