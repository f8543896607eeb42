package months

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// unownedUsage objects to closing invoices, with their breakdown, on which devices that no one owns have bytes or owe anything.
// Bytes that are free on the default tariff count too, since the right owner's tariff may price them.
func (d *draft) unownedUsage(ctx context.Context, month books.BillingMonth, invoices []invoice.Invoice) (objections []books.Objection, _ error) {
	var debts []string
	carriedFrom := map[string]bool{}
	for _, v := range invoices {
		if v.Customer.ID != "" {
			continue
		}
		if v.Total().IsPositive() {
			debts = append(debts, billing.FormatAmount(v.Total())+" "+v.Currency)
		}
		for _, line := range v.Lines {
			if line.Kind == invoice.CarriedOver && (line.Bytes > 0 || line.Amount.IsPositive()) {
				carriedFrom[line.Month] = true
			}
		}
	}
	if devices := d.nameUnowned(month, invoices); devices != "" {
		have := "have usage"
		if len(debts) > 0 {
			have = "owe " + strings.Join(debts, " and ")
		}
		objections = append(objections, books.Objection{
			Cause: "devices that no one owns " + have + ": " + devices, Remedy: `give them to a customer (meterd invoice --customer "" --devices lists them all)`,
		})
	}
	for _, name := range slices.Sorted(maps.Keys(carriedFrom)) {
		closed := d.s.Closing(name)
		late, err := d.lateUsage(ctx, closed)
		if err != nil {
			return nil, err
		}
		remedy := "give them to a customer and reissue " + name + ", or credit that usage"
		if closed.CatalogVersion == 0 {
			remedy = "give them to a customer, or credit that usage"
		}
		objections = append(objections, books.Objection{
			Cause: strings.TrimSuffix("devices that no one owned have late usage in "+name+": "+d.nameUnowned(closed.BillingMonth, late), ": "), Remedy: remedy,
		})
	}
	return objections, nil
}

// newlyUnowned names the devices that have usage and no owner on a closed month's new invoices, with their breakdown.
// It passes over those that the standing invoices have so already, since force was given for them once.
func (d *draft) newlyUnowned(month books.Closing, today []invoice.Invoice) (string, error) {
	if len(unownedBytes(today)) == 0 {
		return "", nil
	}
	standing, err := d.standingIn([]books.Closing{month}, audienceOf(""), true)
	if err != nil {
		return "", err
	}
	forced := unownedBytes(standing)
	today = slices.Clone(today)
	for i := range today {
		today[i].Devices = slices.DeleteFunc(slices.Clone(today[i].Devices), func(device invoice.Device) bool {
			_, isForced := forced[device.ID]
			return isForced
		})
	}
	return d.nameUnowned(month.BillingMonth, today), nil
}

// lateUsage breaks down what has come for a closed month since the last closing.
func (d *draft) lateUsage(ctx context.Context, closed *books.Closing) ([]invoice.Invoice, error) {
	kept, err := d.s.CatalogOf(cmp.Or(closed.CatalogVersion, d.s.Version()))
	if err != nil {
		return nil, err
	}
	basis := rating.Basis{Month: closed.BillingMonth, Catalog: kept, AsBilled: closed.CatalogVersion == 0, Breakdown: true}
	late, err := d.build(ctx, basis, d.s.Closed[len(d.s.Closed)-1].Frontier, d.simulated || closed.Simulated)
	return late, err
}

// unownedBytes sums the bytes of each device that has usage and no owner.
func unownedBytes(invoices []invoice.Invoice) map[string]decimal.Decimal {
	bytes := map[string]decimal.Decimal{}
	for _, v := range invoices {
		for _, device := range v.Devices {
			if v.Customer.ID == "" && (device.Bytes > 0 || device.Amount.IsPositive() || device.Fee.IsPositive()) {
				bytes[device.ID] = bytes[device.ID].Add(decimal.NewFromInt(device.Bytes))
			}
		}
	}
	return bytes
}

// nameUnowned names the devices that have usage and no owner, the heaviest first.
func (d *draft) nameUnowned(month books.BillingMonth, invoices []invoice.Invoice) string {
	const shown = 20
	bytes := unownedBytes(invoices)
	devices := slices.SortedFunc(maps.Keys(bytes), func(a, b string) int { return cmp.Or(bytes[b].Cmp(bytes[a]), cmp.Compare(a, b)) })
	var names []string
	for _, device := range devices[:min(len(devices), shown)] {
		about := bytes[device].String() + " bytes"
		if twin, found := d.caseTwin(device, month, invoices); found {
			about += fmt.Sprintf("; differs only in case from %s's %.100q", twin.Owner.ID, twin.Match)
		}
		names = append(names, fmt.Sprintf("%.100q (%s)", device, about))
	}
	if len(devices) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(devices)-shown))
	}
	return strings.Join(names, ", ")
}

// caseTwin prefers a device that is on a customer's invoice to one that the catalog only foresees.
func (d *draft) caseTwin(device string, month books.BillingMonth, invoices []invoice.Invoice) (catalog.Twin, bool) {
	for _, v := range invoices {
		for _, other := range v.Devices {
			if v.Customer.ID != "" && other.ID != device && strings.EqualFold(other.ID, device) {
				return catalog.Twin{Match: other.ID, Owner: v.Customer}, true
			}
		}
	}
	return d.catalog.CaseTwin(device, month.From.UnixMilli(), month.To.UnixMilli())
}
