package page

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Link is the customer's page in a month.
func (c *customer) Link(month period) string {
	return address("customer", "id", c.ID, "month", month.Name)
}

func customerColumns(month period, isFull bool) []column[*customer] {
	columns := []column[*customer]{
		{"", "customer_id", plain, func(c *customer) cell { return text(c.ID) }},
		{"Customer", "customer_name", plain, func(c *customer) cell { return text(c.Title()).to(c.Link(month)) }},
		{"", "month", plain, func(*customer) cell { return text(month.Name) }},
		{"Allowance", "allowance_used", plain, func(c *customer) cell { return gaugeCell(c.Gauges()) }},
		{"Devices", "devices", wideNumeric, func(c *customer) cell { return count(c.DeviceCount()) }},
		{"Traffic", "bytes", wideNumeric, func(c *customer) cell { return traffic(c.Bytes) }},
		{"Amount", "total", numeric, func(c *customer) cell {
			if len(c.Charged) == 0 {
				return cell{Text: "–"}
			}
			return price(c.Charged[0])
		}},
		{"", "currency", plain, func(c *customer) cell { return text(c.invoice().Currency) }},
		{"", "number", plain, func(c *customer) cell { return text(c.invoice().Number) }},
	}
	if !isFull {
		columns[4].title, columns[5].title = "", ""
	}
	return columns
}

// invoice is that of a row of the month's customers. It is blank if the row has none.
func (c *customer) invoice() *invoice.Invoice {
	if len(c.invoices) == 0 {
		return &invoice.Invoice{}
	}
	return c.invoices[0]
}

func gaugeCell(gauges []gauge) cell {
	return cell{Gauges: gauges, exact: strings.Join(convert(gauges, func(g gauge) string { return g.Percent() + " " + g.Label }), "; ")}
}

type customersView struct {
	monthView
	Customers *table
}

func (c *centralSite) customers(v *visit) (view customersView, err error) {
	v.Title = "Customers"
	if view.Month, view.Books, err = c.readMonth(v); err == nil {
		view.Customers = newTable(v, "customers", view.Books.customers, customerColumns(view.Month, true)).totalling(view.Books.Charged)
		c.noteLateChanges(v, view.monthView, everyCustomer)
	}
	return view, err
}

// leadersFirst moves to the front those who owe most in each currency, so that a brief table has every currency.
func leadersFirst(ranked []*customer, currencies int) []*customer {
	var leaders, rest []*customer
	places := map[string]int{}
	for _, c := range ranked {
		currency := c.Charged[0].Currency
		if places[currency]++; places[currency] <= max(briefRows/currencies, 1) {
			leaders = append(leaders, c)
		} else {
			rest = append(rest, c)
		}
	}
	return append(leaders, rest...)
}

type customerView struct {
	monthView
	*customer
	// Invoices link to the pages to print.
	Invoices                                 []link
	Pools                                    []working
	Lines, Devices, Credits, History, Alerts *table
}

func (c *centralSite) customer(v *visit) (view customerView, err error) {
	v.Tab = "customers"
	if view.Month, view.Books, err = c.readMonth(v); err != nil {
		return view, err
	}
	id, b := v.query.Get("id"), view.Books
	if view.customer = b.customer(id); view.customer == nil && (id != "" || !b.HasCatalog) {
		return view, fmt.Errorf("%w: the catalog has no customer with the id %.100q", books.ErrNotFound, id)
	}
	view.customer = cmp.Or(view.customer, &customer{})
	v.Title, v.subject.whose = view.Title(), cmp.Or(id, unowned)
	c.noteLateChanges(v, view.monthView, func(customer string) bool { return customer == id })
	lines := slices.Concat(convert(view.invoices, linesOf)...)
	c.countBehind(v, lines)
	view.Invoices, view.Pools = convert(view.invoices, invoiceLink), v.pools(view.customer)
	view.Lines = newTable(v, "invoice", lines, lineColumns).totalling(view.Charged)
	b.downloadLines(view.Lines, id)
	view.Devices = c.deviceTable(v, view.monthView, view.devices, deviceColumns(view.Month, true, false))
	var credits []rating.Credit
	for _, credit := range c.readCredits(v, "", view.Month) {
		credits = append(credits, credit.OwnedBy(cmp.Or(b.terms, c.server.Catalog()), id)...)
	}
	view.Credits = v.creditTable(b.sinceClosing(credits, func(customer, _ string) bool { return customer == id }))
	if id != "" {
		view.Alerts = c.briefAlerts(v, alertsOf{customer: id})
	}
	history, err := c.readHistory(v)
	v.spare("the other months' invoices", err)
	if err == nil {
		// The chosen month is taken from above, so that the page never has two totals for it.
		all := slices.Concat(
			filter(history[id], func(d document) bool { return d.Month != view.Month.Name }),
			filter(b.documents, func(d document) bool { return d.Customer.ID == id }))
		slices.SortStableFunc(all, func(a, b document) int { return strings.Compare(b.Month, a.Month) })
		view.History = newTable(v, "invoices", all, documentColumns)
		view.History.when = v.untilToday()
	}
	return view, nil
}
