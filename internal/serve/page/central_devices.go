package page

import (
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// deviceCell links to a device on the month's last day, or today.
func deviceCell(id string, isPooled bool, month period) cell {
	day := ""
	if !month.IsNow {
		day = month.to.Add(-time.Second).Format(time.DateOnly)
	}
	name := text(id).to(address("device", "id", id, "day", day))
	if isPooled {
		return name.flagged("pooled")
	}
	return name
}

// deviceColumns has the terms of each device if withTerms is set, and its owner if withOwner is.
func deviceColumns(month period, withTerms, withOwner bool) []column[*deviceLine] {
	columns := []column[*deviceLine]{{"Device", "", plain, func(d *deviceLine) cell { return deviceCell(d.ID, d.Pooled, month) }}}
	if withOwner {
		columns = append(columns,
			column[*deviceLine]{"Customer", "", wide, func(d *deviceLine) cell { return text(d.Customer.Title()).to(d.Customer.Link(month)) }})
	}
	if withTerms {
		columns = append(columns,
			column[*deviceLine]{"Tariff", "", wide, func(d *deviceLine) cell { return text(d.Tariff).noting(d.Days()) }},
			column[*deviceLine]{"Allowance", "", wide, func(d *deviceLine) cell { return gaugeCell(d.OwnGauges()) }})
	}
	return append(columns, []column[*deviceLine]{
		{"Traffic", "", numeric, func(d *deviceLine) cell { return traffic(d.Bytes) }},
		{"Amount", "", numeric, func(d *deviceLine) cell { return price(d.Owed()) }},
	}...)
}

type centralDevicesView struct {
	monthView
	Search  string
	Devices *table
}

// devices lists a month's devices, or those whose id holds some text.
func (c *centralSite) devices(v *visit) (view centralDevicesView, err error) {
	v.Title, view.Search = "Devices", v.param("q")
	if view.Month, view.Books, err = c.readMonth(v); err != nil {
		return view, err
	}
	b := view.Books
	c.noteLateChanges(v, view.monthView, everyCustomer)
	found := matching(b.devices, view.Search, func(d *deviceLine) string { return d.ID })
	view.Devices = c.deviceTable(v, view.monthView, found, deviceColumns(view.Month, b.HasCatalog, b.HasCatalog))
	if view.Search == "" && !b.HasCatalog {
		view.Devices.Total = b.Charged
	}
	return view, nil
}

// deviceAccount is what only central knows of a device.
type deviceAccount struct {
	// Owner and Tariff are those at the end of the chosen day. Tariff is nil if the visitor may not know them.
	Owner  *customer
	Tariff *catalog.Tariff
	// Lines are the device's parts in the month's invoices.
	Lines    []*deviceLine
	Workings []working
}

func (c *centralSite) device(v *visit) (deviceView, error) {
	id := v.param("id")
	if id == "" {
		return deviceView{}, redirect("devices")
	}
	d, err := c.Site.device(v, id, nil)
	if err != nil {
		return d, err
	}
	c.noteBacklogs(v, id, d.Month)
	c.noteDetailGone(v, d.Month.from, d.Month.to)
	// at is the end of the chosen day, as far as that has come.
	at := max(min(d.Day.to.UnixMilli()-1, v.now.UnixMilli()), d.Day.from.UnixMilli())
	var terms catalog.Terms
	if newest := c.server.Catalog(); newest != nil {
		if terms = newest.Terms(id, at); !v.sees(terms.Customer.ID) {
			terms = catalog.Terms{}
		}
		d.Account = &deviceAccount{}
	}
	if d.All.Count == 0 && d.LastDay == "" && terms.Customer.ID == "" && !v.query.Has("day") {
		err = c.searchIfUnknown(v, id)
	}
	if err != nil || d.Account == nil {
		return d, err
	}
	d.Account.Owner, d.Account.Tariff = &customer{Customer: terms.Customer}, terms.Tariff
	b, err := c.booksOf(v, d.Month)
	v.spare("the month's invoices", err)
	if err == nil {
		d.addInvoices(v, b, at)
		c.noteLateUsage(v, id, d.Month, b)
	}
	return d, nil
}

// addInvoices adds the device's part in the month's invoices. Account's owner and tariff are those at an instant.
func (d *deviceView) addInvoices(v *visit, b *monthBooks, at int64) {
	a := d.Account
	a.Lines = filter(b.devices, func(line *deviceLine) bool { return line.ID == d.ID })
	d.Credits = v.creditTable(b.sinceClosing(d.credits, func(_, device string) bool { return device == d.ID }))
	if b.terms == nil {
		return
	}
	// An invoice leaves out a simulated device, heard or not.
	mayBeUnheard := b.ClosedAt.IsZero() && a.Tariff != nil && a.Tariff.Monthly && books.FirstOfRun(d.ID) == ""
	if mayBeUnheard && !slices.ContainsFunc(a.Lines, func(line *deviceLine) bool { return line.Customer.ID == a.Owner.ID && line.Tariff == a.Tariff.Name }) {
		a.Lines = append(a.Lines, b.unheardLine(d.ID, at))
	}
	a.Workings = v.workings(a.Lines)
	// A gateway may have billed by a tariff of its own, and then the catalog's counts.
	if d.drawWindows != nil {
		d.Windows = d.drawWindows(b.terms.WindowTariff(d.ID, d.lastWindow.UnixMilli()).Tiers)
	}
}

// searchIfUnknown sends the visitor on to the search if no entry has exactly this id.
func (c *centralSite) searchIfUnknown(v *visit, id string) error {
	isKnown, err := c.hasEntries(v, id)
	if err == nil && !isKnown {
		return v.searchFor(id)
	}
	return err
}
