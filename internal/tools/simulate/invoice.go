package simulate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

var errNeedsCatalog = errors.New("only a central with a catalog settles roaming devices; give --verify its address, after meterd catalog apply")

// hasCatalog reports whether a server is a central that makes invoices.
func hasCatalog(ctx context.Context, server *client.Client, status *pb.GetStatusResponse) (bool, error) {
	if status.GetCentral() == nil {
		return false, nil
	}
	versions, err := server.ListCatalogVersions(ctx, &pb.ListCatalogVersionsRequest{})
	return len(versions.GetVersions()) > 0, err
}

// haveReported reports whether the gateways that billed the run have sent central every window up to its end.
// Until then, bytes that are exact may yet be billed a second time.
func (a *Audit) haveReported(ctx context.Context, ended time.Time) (bool, error) {
	fleet, err := a.server.ListGateways(ctx, &pb.ListGatewaysRequest{})
	a.mu.Lock()
	defer a.mu.Unlock()
	return !slices.ContainsFunc(fleet.GetGateways(), func(g *pb.FleetMember) bool {
		return a.gateways[g.GetGatewayId()] && g.GetProgressMark().AsTime().Before(ended)
	}), err
}

// invoiced is a device's part in the invoices.
type invoiced struct {
	bytes  int64
	amount big.Rat
}

// compareInvoices checks that each device is invoiced for the bytes that it sent and, under a tariff by the window, for its windows' amounts.
func (a *Audit) compareInvoices(ctx context.Context) (differences []string, _ error) {
	all := map[string]*invoiced{}
	for _, month := range a.months() {
		resp, err := a.server.ListInvoices(ctx, &pb.ListInvoicesRequest{Month: month, Devices: true, IncludeSimulated: true})
		if err != nil {
			return nil, err
		}
		for _, invoice := range resp.GetInvoices() {
			differences = append(differences, checkSums(invoice)...)
			for _, d := range invoice.GetDevices() {
				if !strings.HasPrefix(d.GetDeviceId(), a.fleet.Prefix) {
					continue
				}
				if all[d.GetDeviceId()] == nil {
					all[d.GetDeviceId()] = &invoiced{}
				}
				part := all[d.GetDeviceId()]
				part.bytes += d.GetBytes()
				if !d.GetPooled() {
					part.amount.Add(&part.amount, fraction(d.GetAmount()))
				}
			}
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range a.fleet.devices {
		d, part := &a.fleet.devices[i], &invoiced{}
		if all[d.id] != nil {
			part = all[d.id]
		}
		if part.bytes != int64(d.up+d.down) {
			differences = append(differences, fmt.Sprintf("%s sent %d bytes, and is invoiced for %d", d.id, d.up+d.down, part.bytes))
		}
		// A monthly tariff leaves windows without amounts.
		if billed := a.billed[d.id].amount(); billed.Sign() != 0 && billed.Cmp(&part.amount) != 0 {
			differences = append(differences, fmt.Sprintf("%s is billed %s, and invoiced %s", d.id, billed.FloatString(9), part.amount.FloatString(9)))
		}
	}
	return differences, nil
}

// months names those that the run's windows lie in, in any time zone.
func (a *Audit) months() []string {
	const layout, widestOffset = "2006-01", 14 * time.Hour
	names := map[string]bool{}
	a.mu.Lock()
	defer a.mu.Unlock()
	for day := range a.days {
		names[day.Add(-widestOffset).Format(layout)], names[day.Add(24*time.Hour+widestOffset).Format(layout)] = true, true
	}
	return slices.Sorted(maps.Keys(names))
}

// checkSums checks that an invoice's total is that of its lines, and that each usage line is its devices' amounts, rounded.
func checkSums(invoice *pb.Invoice) (differences []string) {
	name := fmt.Sprintf("the invoice of %q for %s", invoice.GetCustomerId(), invoice.GetMonth())
	var total big.Rat
	for _, line := range invoice.GetLines() {
		total.Add(&total, fraction(line.GetAmount()))
		var exact big.Rat
		itemised := line.GetKind() == "usage"
		for _, d := range invoice.GetDevices() {
			if d.GetTariff() == line.GetTariff() {
				exact.Add(&exact, fraction(d.GetAmount()))
				itemised = itemised && !d.GetPooled()
			}
		}
		_, places, _ := strings.Cut(line.GetAmount(), ".")
		if rounded := exact.FloatString(len(places)); itemised && rounded != line.GetAmount() {
			differences = append(differences, fmt.Sprintf("%s asks %s for usage, and its devices come to %s", name, line.GetAmount(), rounded))
		}
	}
	if total.Cmp(fraction(invoice.GetTotal())) != 0 {
		differences = append(differences, fmt.Sprintf("%s has a total of %s, and its lines come to %s", name, invoice.GetTotal(), total.FloatString(9)))
	}
	return differences
}
