package page

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// lateChanges are what a later month's invoices carry over from a closed one.
type lateChanges struct {
	// onto is zero for a statement, since none says which month its carried amounts are from.
	onto       period
	byCustomer map[string]usage
}

func (u usage) plus(amount money, bytes int64) usage {
	u.Charged = slices.Clone(u.Charged)
	u.Charged.add(amount)
	return usage{u.Charged, books.AddNetBytes(u.Bytes, bytes)}
}

// lateChangesOf returns nothing for a month that is open, and while the answer is not known.
func (c *centralSite) lateChangesOf(v *visit, month period, b *monthBooks) []lateChanges {
	if b.ClosedAt.IsZero() {
		return nil
	}
	late, err := c.lateChanges.get(v, monthKey{month.Name, c.server.Catalog()}, func(ctx context.Context) ([]lateChanges, error) {
		if !b.HasCatalog {
			return c.readLateEntries(ctx, month)
		}
		return c.readLateLines(ctx, month, func(before period) period { return v.periodAt(books.Month, before.to) })
	})
	v.spare("the changes since the month closed", err)
	return late
}

// readLateLines reads the months after a closed one, up to the first that is open.
func (c *centralSite) readLateLines(ctx context.Context, closed period, next func(period) period) (all []lateChanges, _ error) {
	for month := next(closed); ; month = next(month) {
		issued, err := c.central.Rating.Documents(ctx, month.Name, false)
		if err != nil {
			return nil, err
		}
		late := lateChanges{month, map[string]usage{}}
		for _, v := range invoice.Standing(issued.Invoices) {
			for _, line := range filter(v.Lines, func(l invoice.Line) bool { return l.Month == closed.Name }) {
				late.byCustomer[v.Customer.ID] = late.byCustomer[v.Customer.ID].plus(money{line.Amount, v.Currency}, line.Bytes)
			}
		}
		if all = append(all, late); issued.ClosedAt.IsZero() {
			return all, nil
		}
	}
}

// readLateEntries returns what a closed month's entries come to beyond its statement.
func (c *centralSite) readLateEntries(ctx context.Context, closed period) ([]lateChanges, error) {
	statement, err := c.server.Ledger.GetStatement(ctx, &pb.GetStatementRequest{Month: closed.Name})
	if err != nil {
		return nil, err
	}
	totals, err := c.server.Ledger.GetTotals(ctx, &pb.GetTotalsRequest{Filter: &pb.EntryFilter{From: statement.GetPeriodStart(), To: statement.GetPeriodEnd()}, ByDevice: true})
	var beyond purse
	isStated := map[string]bool{}
	for _, line := range statement.GetLines() {
		isStated[line.GetDeviceId()] = true
		beyond.add(money{moneyOf(line.GetCharges(), "").Amount.Neg(), line.GetCurrency()})
	}
	for _, t := range totals.GetTotals() {
		// A statement leaves simulated devices out.
		if isStated[t.GetDeviceId()] || books.FirstOfRun(t.GetDeviceId()) == "" {
			beyond.add(moneyOf(t.GetAmount(), t.GetCurrency()))
		}
	}
	return []lateChanges{{byCustomer: map[string]usage{"": {Charged: beyond}}}}, err
}

// noteLateChanges warns of what was carried over from a closed month, for the customers that a page is about.
func (c *centralSite) noteLateChanges(v *visit, view monthView, isAbout func(customer string) bool) {
	month, b := view.Month, view.Books
	for _, late := range c.lateChangesOf(v, month, b) {
		var sum usage
		var customers []string
		for id, own := range late.byCustomer {
			if isAbout(id) {
				customers, sum.Bytes = append(customers, id), books.AddNetBytes(sum.Bytes, own.Bytes)
				for _, amount := range own.Charged {
					sum.Charged.add(amount)
				}
			}
		}
		more := address("customers", "month", late.onto.Name)
		if !b.HasCatalog {
			more = address("devices", "month", month.Next)
		} else if len(customers) == 1 {
			more = carriedLink(customers[0], late.onto.Name, month.Name)
		}
		v.warnOfCarried(month, late.onto, sum, more)
	}
}

func everyCustomer(string) bool { return true }

// noteLateUsage is noteLateChanges for one device.
func (c *centralSite) noteLateUsage(v *visit, device string, month period, b *monthBooks) {
	terms, from := cmp.Or(b.terms, c.server.Catalog()), month.from.UnixMilli()
	cuts := append([]int64{from}, terms.Cuts(device, from, month.to.UnixMilli())...)
	owners := union(convert(cuts, func(at int64) string { return terms.Terms(device, at).Customer.ID }), nil)
	for _, late := range c.lateChangesOf(v, month, b) {
		for _, owner := range owners {
			if _, hasLines := late.byCustomer[owner]; !hasLines {
				continue
			}
			carried, err := c.readCarried(v, carriedKey{owner, late.onto.Name, month.Name})
			v.spare("what is carried over to "+late.onto.Name, err)
			if err == nil {
				v.warnOfCarried(month, late.onto, partOf(device, carried), carriedLink(owner, late.onto.Name, month.Name))
			}
		}
	}
}

// partOf is a device's part in some carried lines.
func partOf(device string, carried *invoice.Carried) (part usage) {
	for _, line := range carried.Lines {
		for _, change := range filter(line.Changes, func(c invoice.DeviceChange) bool { return c.ID == device }) {
			part = part.plus(money{change.Amount(), line.Currency}, change.After.Bytes-change.Before.Bytes)
		}
	}
	return part
}

// warnOfCarried says nothing if nothing is carried.
func (v *visit) warnOfCarried(closed, onto period, carried usage, more string) {
	figures := convert(filter(carried.Charged, func(m money) bool { return !m.Amount.IsZero() }), func(m money) string { return m.Figure() + " " + m.Currency })
	if carried.Bytes != 0 {
		figures = append(figures, size(carried.Bytes))
	}
	if len(figures) > 0 {
		v.warn(fmt.Sprintf("%s closed without some late usage or other changes. Carried over to %s: %s.",
			closed.Title, cmp.Or(onto.Title, "a later statement"), strings.Join(figures, " and ")), link{"See what is carried over", more})
	}
}
