package page

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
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
	// customers has a row for each customer and currency. In each currency, those who owe most come first.
	customers []*customer
	// devices has the busiest first.
	devices []*deviceLine
	// Senders counts the devices that have traffic.
	Senders int

	// The rest is unset on a statement.

	// month has the invoices that stand, and documents also has those that are cancelled, and their credit notes.
	month     *invoice.Month
	documents []document
	// terms is the month's catalog. It is nil for a month that keeps the gateways' prices.
	terms *catalog.Catalog
}

// customer is one customer's month. The devices that no one owns count as one with no id.
type customer struct {
	catalog.Customer
	usage
	invoices []*invoice.Invoice
	accounts []*account
	devices  []*deviceLine
}

// Title is what pages call the customer.
func (c *customer) Title() string { return cmp.Or(c.Name, c.ID, "Devices that no one owns") }

// DeviceCount is of distinct devices.
func (c *customer) DeviceCount() int { return countDevices(c.devices) }

// Senders counts the devices that have traffic.
func (c *customer) Senders() int { return countSenders(c.devices) }

func countSenders(lines []*deviceLine) int {
	return countDevices(filter(lines, func(d *deviceLine) bool { return d.Bytes != 0 }))
}

// countDevices counts distinct ids, since a device that changed owner or tariff has several lines.
func countDevices(lines []*deviceLine) int {
	ids := make(map[string]struct{}, len(lines))
	for _, line := range lines {
		ids[line.ID] = struct{}{}
	}
	return len(ids)
}

// customer joins a customer's rows in all currencies. It returns nil for an id that has none.
func (b *monthBooks) customer(id string) *customer {
	rows := filter(b.customers, func(c *customer) bool { return c.ID == id })
	if len(rows) == 0 {
		return nil
	}
	whole := &customer{Customer: rows[0].Customer}
	for _, row := range rows {
		whole.Charged, whole.Bytes = append(whole.Charged, row.Charged...), books.AddNetBytes(whole.Bytes, row.Bytes)
		whole.invoices, whole.accounts = append(whole.invoices, row.invoices...), append(whole.accounts, row.accounts...)
		whole.devices = append(whole.devices, row.devices...)
	}
	return whole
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
	v.subject.when = month.Name
	c.noteDetailGone(v, month.from, month.to)
	b, err := c.booksOf(v, month)
	return month, b, err
}

func (c *centralSite) booksOf(v *visit, month period) (*monthBooks, error) {
	newest := c.server.Catalog()
	return c.months.get(v, monthKey{month.Name, newest}, func(ctx context.Context) (b *monthBooks, err error) {
		if newest == nil {
			b, err = c.readStatement(ctx, month)
		} else {
			b, err = c.readInvoices(ctx, month, filter(newest.Customers(), func(listed catalog.Customer) bool { return v.sees(listed.ID) }))
		}
		if err != nil {
			return nil, err
		}
		slices.SortStableFunc(b.devices, func(a, b *deviceLine) int { return cmp.Compare(b.Bytes, a.Bytes) })
		for _, d := range b.devices {
			b.Bytes = books.AddNetBytes(b.Bytes, d.Bytes)
			if owner := d.Customer; owner != nil {
				owner.devices, owner.Bytes = append(owner.devices, d), books.AddNetBytes(owner.Bytes, d.Bytes)
			}
		}
		b.Senders = countSenders(b.devices)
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
			b.WaitingFor = []string{invoice.MonthsEnd}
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
		due := moneyOf(line.GetAmount(), line.GetCurrency())
		b.devices = append(b.devices, &deviceLine{Device: &invoice.Device{ID: line.GetDeviceId(), Bytes: netBytes(line), Amount: due.Amount}, account: &account{currency: due.Currency}})
		b.Charged.add(due)
	}
	return b, err
}

// readInvoices gives a row also to those of the listed customers who have no invoice.
func (c *centralSite) readInvoices(ctx context.Context, month period, listed []catalog.Customer) (*monthBooks, error) {
	issued, err := c.central.Rating.Documents(ctx, month.Name, true)
	if err != nil {
		return nil, err
	}
	standing := *issued
	standing.Invoices = invoice.Standing(issued.Invoices)
	b := &monthBooks{
		HasCatalog: true, Invoices: len(standing.Invoices), ClosedAt: issued.ClosedAt, WaitingFor: issued.WaitingFor,
		SimulatedLeftOut: uint64(issued.SimulatedLeftOut), month: &standing, documents: documentsOf(issued),
	}
	if b.terms, err = c.central.Rating.Catalog(issued.CatalogVersion); err != nil {
		return nil, err
	}
	b.addCustomers(listed)
	return b, nil
}

func (b *monthBooks) addCustomers(listed []catalog.Customer) {
	type key struct{ id, currency string }
	rows, hasRow := map[key]*customer{}, map[string]bool{}
	rowOf := func(who catalog.Customer, currency string) *customer {
		k := key{who.ID, currency}
		if rows[k] == nil {
			rows[k], hasRow[who.ID] = &customer{Customer: who}, true
			b.customers = append(b.customers, rows[k])
		}
		return rows[k]
	}
	for i := range b.month.Invoices {
		v := &b.month.Invoices[i]
		row, total := rowOf(v.Customer, v.Currency), money{v.Total(), v.Currency}
		row.invoices, row.Charged = []*invoice.Invoice{v}, purse{total}
		b.Charged.add(total)
		for i := range v.Devices {
			b.devices = append(b.devices, b.account(row, v.Devices[i].Tariff, v.Currency).add(&v.Devices[i]))
		}
	}
	slices.SortStableFunc(b.customers, func(a, b *customer) int {
		return cmp.Or(cmp.Compare(a.Charged[0].Currency, b.Charged[0].Currency), b.Charged[0].Amount.Cmp(a.Charged[0].Amount))
	})
	for _, unused := range b.month.Unused {
		a := b.account(rowOf(unused.Customer, unused.Tariff.Currency), unused.Tariff.Name, unused.Tariff.Currency)
		for i := range unused.Devices {
			b.devices = append(b.devices, a.add(&unused.Devices[i]))
		}
	}
	for _, who := range listed {
		if !hasRow[who.ID] {
			rowOf(who, "")
		}
	}
}

// account finds a customer's account under a tariff, or opens it.
func (b *monthBooks) account(owner *customer, tariff, currency string) *account {
	if a := owner.account(tariff); a != nil {
		return a
	}
	a := &account{Customer: owner, currency: currency, name: tariff}
	if b.terms != nil {
		// A fee and monthly tiers change only with the month, whose edges a change of zone may have moved.
		a.version = b.terms.Tariff(tariff, (b.month.From.UnixMilli()+b.month.To.UnixMilli())/2)
	}
	owner.accounts = append(owner.accounts, a)
	slices.SortFunc(owner.accounts, func(a, b *account) int { return cmp.Compare(a.name, b.name) })
	return a
}

func (c *customer) account(tariff string) *account {
	if i := slices.IndexFunc(c.accounts, func(a *account) bool { return a.name == tariff }); i >= 0 {
		return c.accounts[i]
	}
	return nil
}
