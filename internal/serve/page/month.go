package page

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// monthBooks is what one month comes to at central: its invoices or, before any catalog, its statement.
type monthBooks struct {
	usage
	HasCatalog bool
	Invoices   int
	// ClosedAt is zero while the month is open.
	ClosedAt time.Time
	// WaitingFor says what the figures may still lack.
	WaitingFor       []string
	SimulatedLeftOut uint64
	// customers has those who owe most first, and devices the busiest.
	customers []*customer
	devices   []*deviceLine
	// DeviceCount is of distinct devices. One that changed owner or tariff has several lines.
	DeviceCount int
}

// customer is one customer's month. The devices that no one owns count as one with no id.
type customer struct {
	catalog.Customer
	usage
	Gauges   []gauge
	invoices []*pb.Invoice
	devices  []*deviceLine
	// DeviceCount is of distinct devices.
	DeviceCount int
}

func countDevices(lines []*deviceLine) int {
	ids := make(map[string]struct{}, len(lines))
	for _, line := range lines {
		ids[line.ID] = struct{}{}
	}
	return len(ids)
}

// Title is what pages call the customer.
func (c *customer) Title() string { return cmp.Or(c.Name, c.ID, "Devices that no one owns") }

// deviceLine is a device's part in an invoice, or its line of a statement.
type deviceLine struct {
	ID, Tariff string
	// Customer is nil on a statement.
	Customer   *customer
	Bytes      int64
	Usage, Fee money
	IsPooled   bool
	Share      rating.Share
	// allowance is the device's own for the month, or 0.
	allowance uint64
}

type monthKey struct {
	name string
	// catalog makes a new version show at once.
	catalog *catalog.Catalog
}

func (c *centralSite) readMonth(v *visit) (period, *monthBooks, error) {
	month, err := v.month()
	if err != nil {
		return month, nil, err
	}
	b, err := c.booksOf(v, month)
	return month, b, err
}

func (c *centralSite) booksOf(v *visit, month period) (*monthBooks, error) {
	newest := c.server.Catalog()
	return c.months.get(v, monthKey{month.Name, newest}, func(ctx context.Context) (b *monthBooks, err error) {
		if newest == nil {
			b, err = c.readStatement(ctx, month)
		} else {
			b, err = c.readInvoices(ctx, month)
		}
		if err != nil {
			return nil, err
		}
		slices.SortStableFunc(b.devices, func(a, b *deviceLine) int { return cmp.Compare(b.Bytes, a.Bytes) })
		for _, d := range b.devices {
			b.Bytes = books.AddNetBytes(b.Bytes, d.Bytes)
			if d.Customer != nil {
				d.Customer.devices = append(d.Customer.devices, d)
			}
		}
		b.DeviceCount = countDevices(b.devices)
		for _, owner := range b.customers {
			owner.DeviceCount = countDevices(owner.devices)
		}
		return b, nil
	})
}

func (c *centralSite) readStatement(ctx context.Context, month period) (*monthBooks, error) {
	statement, err := c.server.Ledger.GetStatement(ctx, &pb.GetStatementRequest{Month: month.Name})
	b := &monthBooks{SimulatedLeftOut: statement.GetSimulatedDevicesLeftOut()}
	if closed := statement.GetClosedAt(); closed != nil {
		b.ClosedAt = closed.AsTime()
	} else {
		if time.Now().Before(statement.GetPeriodEnd().AsTime()) {
			b.WaitingFor = []string{"the month's end"}
		}
		for i, id := range statement.GetCompleteness().GetGatewaysBehind() {
			if i == briefRows {
				b.WaitingFor = append(b.WaitingFor, "more gateways")
				break
			}
			b.WaitingFor = append(b.WaitingFor, "gateway "+id)
		}
	}
	for _, line := range statement.GetLines() {
		d := &deviceLine{ID: line.GetDeviceId(), Bytes: netBytes(line), Usage: moneyOf(line.GetAmount(), line.GetCurrency())}
		b.devices = append(b.devices, d)
		b.Charged.add(d.Usage)
	}
	return b, err
}

func (c *centralSite) readInvoices(ctx context.Context, month period) (*monthBooks, error) {
	list, err := c.central.Invoices.ListInvoices(ctx, &pb.ListInvoicesRequest{Month: month.Name, Devices: true})
	if err != nil {
		return nil, err
	}
	terms, err := c.central.CatalogVersion(int(list.GetCatalogVersion()))
	if err != nil {
		return nil, err
	}
	b := &monthBooks{HasCatalog: true, Invoices: len(list.GetInvoices()), WaitingFor: list.GetWaitingFor(), SimulatedLeftOut: list.GetSimulatedDevicesLeftOut()}
	if closed := list.GetClosedAt(); closed != nil {
		b.ClosedAt = closed.AsTime()
	}
	byID := map[string]*customer{}
	customerOf := func(listed catalog.Customer) *customer {
		if byID[listed.ID] == nil {
			byID[listed.ID] = &customer{Customer: listed}
			b.customers = append(b.customers, byID[listed.ID])
		}
		return byID[listed.ID]
	}
	for _, invoice := range list.GetInvoices() {
		owner := customerOf(catalog.Customer{ID: invoice.GetCustomerId(), Name: invoice.GetCustomerName()})
		if terms != nil {
			recallAllowances(invoice, terms, month)
		}
		b.devices = append(b.devices, owner.add(invoice)...)
		b.Charged.add(moneyOf(invoice.GetTotal(), invoice.GetCurrency()))
	}
	slices.SortStableFunc(b.customers, func(a, b *customer) int { return b.Charged[0].Amount.Cmp(a.Charged[0].Amount) })
	for _, listed := range c.server.Catalog().Customers() {
		customerOf(listed)
	}
	return b, nil
}

// add takes in one of the customer's invoices, and returns its devices.
func (c *customer) add(invoice *pb.Invoice) (devices []*deviceLine) {
	currency := invoice.GetCurrency()
	c.Charged.add(moneyOf(invoice.GetTotal(), currency))
	for _, d := range invoice.GetDevices() {
		devices = append(devices, &deviceLine{
			ID: d.GetDeviceId(), Tariff: d.GetTariff(), Customer: c, Bytes: d.GetBytes(),
			Usage: moneyOf(d.GetAmount(), currency), Fee: moneyOf(d.GetFee(), currency), IsPooled: d.GetPooled(),
			Share: rating.Share{Days: d.GetDays(), Of: d.GetDaysInMonth()}, allowance: d.GetAllowanceBytes(),
		})
	}
	for _, line := range invoice.GetLines() {
		if line.GetKind() == "usage" {
			c.Bytes, c.Gauges = books.AddNetBytes(c.Bytes, line.GetBytes()), append(c.Gauges, gaugesOf(line, devices)...)
		}
	}
	invoice.Devices = nil // The lines above take less memory.
	c.invoices = append(c.invoices, invoice)
	return devices
}

// Days says how much of the month the device pays for, unless that is all of it.
func (d *deviceLine) Days() string {
	if d.Share.Days == d.Share.Of {
		return ""
	}
	return fmt.Sprintf("%d of %d days", d.Share.Days, d.Share.Of)
}

// Owed is the device's usage and fee.
func (d *deviceLine) Owed() money { return money{d.Usage.Amount.Add(d.Fee.Amount), d.Usage.Currency} }
