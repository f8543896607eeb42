package page

import (
	"strconv"
	"time"

	"github.com/meterd/meterd/internal/charging/catalog"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// deviceColumns has the terms of each device if withTerms is set, and its owner if withOwner is.
func deviceColumns(month period, withTerms, withOwner bool) []column[*deviceLine] {
	day := ""
	if !month.IsNow {
		day = month.to.Add(-time.Second).Format(time.DateOnly)
	}
	columns := []column[*deviceLine]{{"Device", "device_id", plain, func(d *deviceLine) cell {
		name := text(d.ID).to(address("device", "id", d.ID, "day", day))
		if d.IsPooled {
			return name.flagged("pooled")
		}
		return name
	}}}
	if withOwner {
		columns = append(columns,
			column[*deviceLine]{"", "customer_id", plain, func(d *deviceLine) cell { return text(d.Customer.ID) }},
			column[*deviceLine]{"Customer", "", wide, func(d *deviceLine) cell { return text(d.Customer.Title()).to(d.Customer.Link(month)) }})
	}
	if withTerms {
		columns = append(columns,
			column[*deviceLine]{"Tariff", "tariff", wide, func(d *deviceLine) cell { return text(d.Tariff).noting(d.Days()) }},
			column[*deviceLine]{"Allowance", "allowance_used", wide, func(d *deviceLine) cell { return gaugeCell(d.Gauges()) }},
			column[*deviceLine]{"", "fee", plain, func(d *deviceLine) cell { return price(d.Fee) }},
			column[*deviceLine]{"", "pooled", plain, func(d *deviceLine) cell { return text(strconv.FormatBool(d.IsPooled)) }})
	}
	return append(columns, []column[*deviceLine]{
		{"Traffic", "bytes", numeric, func(d *deviceLine) cell { return traffic(d.Bytes) }},
		{"Amount", "amount", numeric, func(d *deviceLine) cell { return price(d.Owed()) }},
		{"", "currency", plain, func(d *deviceLine) cell { return text(d.Usage.Currency) }},
	}...)
}

type centralDevicesView struct {
	monthView
	Search             string
	Customers, Devices *table
}

// devices lists a month's devices, or the devices and customers that match a search.
func (c *centralSite) devices(v *visit) (view centralDevicesView, err error) {
	v.Title, view.Search = "Devices", v.param("q")
	if view.Month, view.Books, err = c.readMonth(v); err != nil {
		return view, err
	}
	b := view.Books
	found := matching(b.devices, view.Search, func(d *deviceLine) string { return d.ID })
	view.Devices = newTable(v, "devices", found, deviceColumns(view.Month, b.HasCatalog, b.HasCatalog))
	if view.Search != "" {
		found := matching(b.customers, view.Search, func(c *customer) string { return c.ID + "\n" + c.Name })
		view.Customers = newTable(v, "customers", found, customerColumns(view.Month, true))
	} else if !b.HasCatalog {
		view.Devices.Total = b.Charged
	}
	return view, nil
}

// deviceAccount is what only central knows of a device.
type deviceAccount struct {
	// Owner and Tariff are those at the end of the chosen day.
	Owner  *customer
	Tariff *catalog.Tariff
	// Lines are the device's parts in the month's invoices.
	Lines []*deviceLine
}

func (c *centralSite) device(v *visit) (deviceView, error) {
	id := v.param("id")
	if id == "" {
		return deviceView{}, redirect("devices")
	}
	d, err := c.Site.device(v, id, nil)
	if err == nil && d.All.Count == 0 && d.LastDay == "" {
		err = c.searchIfUnknown(v, id)
	}
	newest := c.server.Catalog()
	if err != nil || newest == nil {
		return d, err
	}
	terms := newest.Terms(id, min(d.Day.to.UnixMilli()-1, v.now.UnixMilli()))
	d.Account = &deviceAccount{Owner: &customer{Customer: terms.Customer}, Tariff: terms.Tariff}
	b, err := c.booksOf(v, d.Month)
	v.spare("the month's invoices", err)
	if err == nil {
		d.Account.Lines = filter(b.devices, func(line *deviceLine) bool { return line.ID == id })
	}
	return d, nil
}

// searchIfUnknown sends the visitor on to the search if no entry has exactly this id.
func (c *centralSite) searchIfUnknown(v *visit, id string) error {
	first, err := c.server.Ledger.ListEntries(v.ctx, &pb.ListEntriesRequest{Filter: &pb.EntryFilter{DeviceId: id}, PageSize: 1})
	if err == nil && len(first.GetEntries()) == 0 {
		return redirect(address("devices", "q", id))
	}
	return err
}
