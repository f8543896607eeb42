package page

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/books"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// listedMonths is how far back a customer's page lists invoices. The month picker reaches any other.
const listedMonths = 24

// Link is the customer's page in a month.
func (c *customer) Link(month period) string {
	return address("customer", "id", c.ID, "month", month.Name)
}

func customerColumns(month period, isFull bool) []column[*customer] {
	columns := []column[*customer]{
		{"", "customer_id", plain, func(c *customer) cell { return text(c.ID) }},
		{"Customer", "customer_name", plain, func(c *customer) cell { return text(c.Title()).to(c.Link(month)) }},
		{"Allowance", "allowance_used", plain, func(c *customer) cell { return gaugeCell(c.Gauges) }},
		{"Devices", "devices", wideNumeric, func(c *customer) cell { return count(c.DeviceCount) }},
		{"Traffic", "bytes", wideNumeric, func(c *customer) cell { return traffic(c.Bytes) }},
		{"Amount", "total", numeric, func(c *customer) cell { return prices(c.Charged) }},
		{"", "currency", plain, func(c *customer) cell {
			return text(strings.Join(convert(c.Charged, func(m money) string { return m.Currency }), " "))
		}},
	}
	if !isFull {
		columns[3].title, columns[4].title = "", ""
	}
	return columns
}

func gaugeCell(gauges []gauge) cell {
	return cell{Gauges: gauges, exact: strings.Join(convert(gauges, func(g gauge) string { return g.Share() + " " + g.Label }), "; ")}
}

// prices is a cell with an amount in each of any number of currencies.
func prices(p purse) cell {
	if len(p) == 0 {
		return cell{Text: "–"}
	}
	return cell{Prices: p, exact: strings.Join(convert(p, money.exact), " ")}
}

type customersView struct {
	monthView
	Customers *table
}

func (c *centralSite) customers(v *visit) (view customersView, err error) {
	v.Title = "Customers"
	if view.Month, view.Books, err = c.readMonth(v); err == nil {
		view.Customers = newTable(v, "customers", view.Books.customers, customerColumns(view.Month, true)).totalling(view.Books.Charged)
	}
	return view, err
}

type customerView struct {
	monthView
	*customer
	Numbers                                  []string
	Lines, Devices, Credits, History, Alerts *table
}

// invoiceLine is a line, and the invoice that it is on.
type invoiceLine struct {
	*pb.InvoiceLine
	invoice *pb.Invoice
}

func (c *centralSite) customer(v *visit) (view customerView, err error) {
	v.Tab = "customers"
	if view.Month, view.Books, err = c.readMonth(v); err != nil {
		return view, err
	}
	id := v.query.Get("id")
	view.customer = &customer{}
	if i := slices.IndexFunc(view.Books.customers, func(c *customer) bool { return c.ID == id }); i >= 0 {
		view.customer = view.Books.customers[i]
	} else if id != "" || !view.Books.HasCatalog {
		return view, fmt.Errorf("%w: the catalog has no customer with the id %.100q", books.ErrNotFound, id)
	}
	v.Title = view.Title()
	var lines []invoiceLine
	var credits []*pb.InvoiceCredit
	for _, invoice := range view.invoices {
		lines = append(lines, convert(invoice.GetLines(), func(l *pb.InvoiceLine) invoiceLine { return invoiceLine{l, invoice} })...)
		credits = append(credits, invoice.GetCredits()...)
		if invoice.GetNumber() != "" {
			view.Numbers = append(view.Numbers, invoice.GetNumber())
		}
	}
	view.Lines = newTable(v, "invoice", lines, lineColumns).totalling(view.Charged)
	view.Devices = newTable(v, "devices", view.devices, deviceColumns(view.Month, true, false))
	view.Credits = newTable(v, "credits", credits, []column[*pb.InvoiceCredit]{
		{"Device", "device_id", plain, func(c *pb.InvoiceCredit) cell {
			return text(c.GetDeviceId()).to(address("device", "id", c.GetDeviceId(), "day", c.GetFrom().AsTime().In(v.Zone).Format(time.DateOnly)))
		}},
		{"From", "from", timed, func(c *pb.InvoiceCredit) cell { return v.when(c.GetFrom()) }},
		{"Until", "to", wideTimed, func(c *pb.InvoiceCredit) cell { return v.when(c.GetTo()) }},
		{"Reason", "reason", plain, func(c *pb.InvoiceCredit) cell { return text(c.GetReason()) }},
	})
	if id != "" {
		view.Alerts = c.briefAlerts(v, alertsOf{customer: id})
	}
	history, err := c.readHistory(v)
	v.spare("the other months' invoices", err)
	if err == nil {
		// The chosen month is taken from above, so that the page never has two totals for it.
		all := append(filter(history[id], func(i *pb.Invoice) bool { return i.GetMonth() != view.Month.Name }), view.invoices...)
		slices.SortStableFunc(all, func(a, b *pb.Invoice) int { return strings.Compare(b.GetMonth(), a.GetMonth()) })
		view.History = newTable(v, "invoices", all, invoiceColumns)
	}
	return view, nil
}

// readHistory returns the invoices of the latest months, by customer.
func (c *centralSite) readHistory(v *visit) (map[string][]*pb.Invoice, error) {
	return c.invoices.get(v, c.server.Catalog(), func(ctx context.Context) (map[string][]*pb.Invoice, error) {
		totals, err := c.server.Ledger.GetTotals(ctx, &pb.GetTotalsRequest{Period: pb.Period_PERIOD_MONTH, TimeZone: v.Zone.String()})
		if err != nil {
			return nil, err
		}
		nameOf := func(t *pb.Total) string { return t.GetPeriodStart().AsTime().In(v.Zone).Format(monthLayout) }
		months := untilNow(convert(totals.GetTotals(), nameOf), time.Now().In(v.Zone))
		byCustomer := map[string][]*pb.Invoice{}
		for _, month := range months[max(len(months)-listedMonths, 0):] {
			list, err := c.central.Invoices.ListInvoices(ctx, &pb.ListInvoicesRequest{Month: month})
			if err != nil {
				return nil, err
			}
			for _, invoice := range list.GetInvoices() {
				byCustomer[invoice.GetCustomerId()] = append(byCustomer[invoice.GetCustomerId()], invoice)
			}
		}
		return byCustomer, nil
	})
}

// untilNow adds the months from the first of some to the present. Those with no entries may still have fees, or something carried over.
func untilNow(months []string, now time.Time) []string {
	months = union(months, []string{now.Format(monthLayout)})
	var latest []string
	for back := range listedMonths {
		if name := time.Date(now.Year(), now.Month()-time.Month(back), 1, 0, 0, 0, 0, time.UTC).Format(monthLayout); name > months[0] {
			latest = append(latest, name)
		}
	}
	return union(months, latest)
}

// title says what the line charges for.
func (l invoiceLine) title() cell {
	switch l.GetKind() {
	case "carried_over":
		if l.GetTariff() == "" {
			return text("Discount carried over from " + l.GetMonth())
		}
		return text("Carried over from " + l.GetMonth())
	case "fee":
		if l.GetDays() != l.GetDevices()*l.GetDaysInMonth() {
			return text("Fee").noting(fmt.Sprintf("%s × %s/%d days", l.GetUnitPrice(), commas(l.GetDays()), l.GetDaysInMonth()))
		}
		return text("Fee")
	case "discount":
		return text("Discount").noting(l.GetPercent() + "% of " + l.GetBase())
	case "tax":
		return text("Tax").noting(l.GetPercent() + "% of " + l.GetBase())
	case "charge":
		return text("Charge").noting(l.GetText())
	}
	return text("Usage")
}

// isAboutDevices is false for a discount, a charge and tax.
func (l invoiceLine) isAboutDevices() bool { return l.GetTariff() != "" || l.GetKind() == "usage" }

var lineColumns = []column[invoiceLine]{
	{"", "kind", plain, func(l invoiceLine) cell { return text(l.GetKind()) }},
	{"", "month", plain, func(l invoiceLine) cell { return text(cmp.Or(l.GetMonth(), l.invoice.GetMonth())) }},
	{"Line", "", plain, invoiceLine.title},
	{"Tariff", "tariff", plain, func(l invoiceLine) cell { return text(l.GetTariff()) }},
	{"Devices", "devices", wideNumeric, func(l invoiceLine) cell {
		if !l.isAboutDevices() {
			return cell{exact: "0"}
		}
		return count(l.GetDevices())
	}},
	{"Traffic", "bytes", numeric, func(l invoiceLine) cell {
		if l.GetKind() == "fee" || !l.isAboutDevices() {
			return cell{exact: "0"}
		}
		return traffic(l.GetBytes())
	}},
	{"Amount", "amount", numeric, func(l invoiceLine) cell { return price(moneyOf(l.GetAmount(), l.invoice.GetCurrency())) }},
	{"", "currency", plain, func(l invoiceLine) cell { return text(l.invoice.GetCurrency()) }},
	{"", "text", plain, func(l invoiceLine) cell { return text(l.GetText()) }},
}

var invoiceColumns = []column[*pb.Invoice]{
	{"Month", "month", plain, func(i *pb.Invoice) cell {
		return text(i.GetMonth()).to(address("customer", "id", i.GetCustomerId(), "month", i.GetMonth()))
	}},
	{"Number", "number", wide, func(i *pb.Invoice) cell { return text(i.GetNumber()) }},
	{"State", "state", plain, func(i *pb.Invoice) cell {
		switch {
		case i.GetClosed():
			return text("closed")
		case i.GetComplete():
			return text("ready to close")
		}
		return text("not final")
	}},
	{"Total", "total", numeric, func(i *pb.Invoice) cell { return price(moneyOf(i.GetTotal(), i.GetCurrency())) }},
	{"", "currency", plain, func(i *pb.Invoice) cell { return text(i.GetCurrency()) }},
}
