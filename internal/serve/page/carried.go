package page

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// carriedKey names the lines that a customer's invoices of one month carry over from another.
type carriedKey struct{ customer, month, from string }

func carriedLink(customer, month, from string) string {
	return address("carried", "customer", customer, "month", month, "from", from)
}

func (c *centralSite) readCarried(v *visit, of carriedKey) (*invoice.Carried, error) {
	return c.carries.get(v, of, func(ctx context.Context) (*invoice.Carried, error) {
		return c.central.Rating.Carried(ctx, of.customer, of.month, of.from)
	})
}

// countBehind gives each carried line the number of devices that it is for.
func (c *centralSite) countBehind(v *visit, lines []invoiceLine) {
	read := map[string]*invoice.Carried{}
	for i, l := range lines {
		if l.Kind != invoice.CarriedOver {
			continue
		}
		carried, known := read[l.Month]
		if !known {
			var err error
			carried, err = c.readCarried(v, carriedKey{l.invoice.Customer.ID, l.invoice.Month, l.Month})
			v.spare("what is carried over from "+l.Month, err)
			read[l.Month] = carried
		}
		if carried == nil {
			continue
		}
		for _, behind := range carried.Lines {
			if behind.Tariff == l.Tariff && behind.Currency == l.invoice.Currency {
				lines[i].behind = len(behind.Changes)
			}
		}
	}
}

type carriedView struct {
	Customer                         *customer
	Month, From                      period
	Total                            purse
	Reissued                         bool
	Changes, Late, Credits, Repriced *table
}

// change is a device's part in a carried line or, with no device, the rest of the line.
type change struct {
	line   *invoice.CarriedLine
	device *invoice.DeviceChange
	// isPruned says that the line's month is.
	isPruned bool
}

func (c *centralSite) carried(v *visit) (view carriedView, err error) {
	v.Title, v.Tab = "Carried over", "customers"
	if view.Month, err = v.month(); err != nil {
		return view, err
	}
	if view.From, err = v.period(books.Month, "from", monthLayout, view.Month.from.Add(-time.Second)); err != nil {
		return view, err
	}
	isPruned := c.isPruned(view.From.from, view.From.to)
	if isPruned {
		v.warn("The detail of "+view.From.Title+" is gone, so the days of its late usage may be missing.", link{})
	}
	id := v.query.Get("customer")
	v.subject = subject{cmp.Or(id, unowned), view.From.Name + "-carried-to-" + view.Month.Name}
	carried, err := c.readCarried(v, carriedKey{id, view.Month.Name, view.From.Name})
	if err != nil {
		return view, err
	}
	view.Customer, view.Reissued = &customer{Customer: carried.Customer}, carried.Reissued
	var changes []change
	for i := range carried.Lines {
		line := &carried.Lines[i]
		view.Total.add(money{line.Amount, line.Currency})
		for i := range line.Changes {
			changes = append(changes, change{line: line, device: &line.Changes[i]})
		}
		if !line.Rest().IsZero() {
			changes = append(changes, change{line: line, isPruned: isPruned})
		}
	}
	view.Changes = newTable(v, "changes", changes, changeColumns(view.From)).totalling(view.Total)
	view.Late = newTable(v, "late", carried.Late, []column[invoice.LateUsage]{
		{"Device", "device_id", plain, func(l invoice.LateUsage) cell { return text(l.Device) }},
		{"Used on", "day", timed, func(l invoice.LateUsage) cell {
			day := time.UnixMilli(l.Day).In(v.Zone)
			return text(day.Format(time.DateOnly)).to(v.dayLink(l.Device, day))
		}},
		{"Traffic", "bytes", numeric, func(l invoice.LateUsage) cell { return traffic(l.Bytes) }},
	})
	view.Credits = v.creditTable(convert(carried.Credits, func(c invoice.CreditChange) credit {
		if c.Revoked {
			return credit{c.Credit, "This one was revoked."}
		}
		return standingCredit(c.Credit)
	}))
	var repriced []invoiceLine
	for i := range carried.Repriced {
		repriced = append(repriced, filter(linesOf(&carried.Repriced[i]), func(l invoiceLine) bool { return l.Kind != invoice.Charge && l.Kind != invoice.Tax })...)
	}
	view.Repriced = newTable(v, "repriced", repriced, lineColumns)
	return view, nil
}

func changeColumns(from period) []column[change] {
	return []column[change]{
		{"Device", "device_id", plain, func(c change) cell {
			if c.device == nil {
				return cell{Text: c.rest()}
			}
			return deviceCell(c.device.ID, c.device.Pooled, from)
		}},
		{"Tariff", "tariff", wide, func(c change) cell { return text(c.line.Tariff) }},
		{"Traffic", "bytes", numeric, func(c change) cell {
			if c.device == nil {
				return cell{exact: "0"}
			}
			before, after := c.device.Before.Bytes, c.device.After.Bytes
			return traffic(after - before).noting(c.fromTo(size(before), size(after)))
		}},
		{"Amount", "amount", numeric, func(c change) cell {
			if c.device == nil {
				return price(money{c.line.Rest(), c.line.Currency})
			}
			before, after := money{c.device.Before.Amount, c.line.Currency}, money{c.device.After.Amount, c.line.Currency}
			return price(money{c.device.Amount(), c.line.Currency}).noting(c.fromTo(before.Figure(), after.Figure()))
		}},
		{"", "currency", plain, func(c change) cell { return text(c.line.Currency) }},
	}
}

// fromTo is empty for a month that closed without a catalog, since no invoice says what it was before.
func (c change) fromTo(before, after string) string {
	if !c.line.Invoiced.Valid || before == after {
		return ""
	}
	return before + " → " + after
}

// rest names the part of a line that is no device's.
func (c change) rest() string {
	switch {
	case c.line.Tariff == "" && c.line.Invoiced.Valid:
		return "The discount"
	case slices.ContainsFunc(c.line.Changes, func(d invoice.DeviceChange) bool { return d.Pooled }):
		return "The pool"
	case c.isPruned:
		return "Rounding, or a refund that a pruned month does not give"
	}
	return "Rounding"
}
