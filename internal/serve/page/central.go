package page

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Central is what the console asks of central.
type Central struct {
	Server
	Fleet    pb.CentralServiceClient
	Invoices pb.InvoiceServiceClient
	Rating   Rating
}

type centralSite struct {
	*Site
	central      Central
	months       *cache[monthKey, *monthBooks]
	traffic      *cache[monthKey, []*pb.Total]
	invoices     *cache[*catalog.Catalog, map[string][]document]
	knownDevices *cache[*catalog.Catalog, []string]
	rejects      *cache[string, fleetRejects]
	carries      *cache[carriedKey, *invoice.Carried]
	lateChanges  *cache[monthKey, []lateChanges]
	backlogs     *cache[deviceMonth, []backlog]
}

// ForCentral makes the console.
func ForCentral(central Central) *Site {
	s := newSite(central.Server,
		link{"Overview", "./"}, link{"Customers", "customers"}, link{"Devices", "devices"}, link{"Gateways", "gateways"})
	c := &centralSite{
		Site: s, central: central, months: newCache[monthKey, *monthBooks](s.loads, 3), traffic: newCache[monthKey, []*pb.Total](s.loads, 3),
		invoices: newCache[*catalog.Catalog, map[string][]document](s.loads, 1), carries: newCache[carriedKey, *invoice.Carried](s.loads, 32),
		knownDevices: newCache[*catalog.Catalog, []string](s.loads, 1), rejects: newCache[string, fleetRejects](s.loads, 8),
		lateChanges: newCache[monthKey, []lateChanges](s.loads, 16), backlogs: newCache[deviceMonth, []backlog](s.loads, 16),
	}
	s.rating = central.Rating
	show(s, "/{$}", access.Customers, "central", orOwnPage(c.overview))
	show(s, "/customers", access.Customers, "customers", orOwnPage(c.customers))
	show(s, "/customer", access.Customers, "customer", c.customer)
	show(s, "/carried", access.Customers, "carried", c.carried)
	showWith(s, "/invoice", access.Customers, sendInvoice, c.invoice)
	show(s, "/devices", access.Customers, "central_devices", c.devices)
	show(s, "/device", access.Customers, "device", c.device)
	show(s, "/search", access.Customers, "search", c.search)
	show(s, "/gateways", access.Readers, "gateways", c.gateways)
	return s
}

// orOwnPage shows staff a page about all customers, and sends a customer on to its own.
func orOwnPage[T any](view func(*visit) (T, error)) func(*visit) (T, error) {
	return func(v *visit) (none T, _ error) {
		if v.Customer != "" {
			return none, redirect(address("customer", "id", v.Customer, "month", v.param("month")))
		}
		return view(v)
	}
}

// monthView is the head of each page about a month. Books is nil while they cannot be read.
type monthView struct {
	Month period
	Books *monthBooks
}

type centralView struct {
	monthView
	Status                               *pb.CentralStatus
	Days                                 chart
	Customers, Devices, Alerts, Gateways *table
}

func (c *centralSite) overview(v *visit) (o centralView, err error) {
	o.Status = v.status.GetCentral()
	if o.Month, err = v.month(); err != nil {
		return o, err
	}
	o.Alerts = c.briefAlerts(v, alertsOf{})
	// The fleet must show also while the entry store is down.
	o.Books, err = c.booksOf(v, o.Month)
	v.spare("the month's total", err)
	if err == nil {
		c.noteLateChanges(v, o.monthView, everyCustomer)
		owing := filter(o.Books.customers, func(c *customer) bool { return len(c.invoices) > 0 })
		o.Customers = newTable(v, "customers", leadersFirst(owing, len(o.Books.Charged)), customerColumns(o.Month, false)).brief(v.inMonth("customers"))
		o.Devices = newTable(v, "devices", o.Books.devices, deviceColumns(o.Month, false, false)).brief(v.inMonth("devices"))
	}
	c.noteDetailGone(v, o.Month.from, o.Month.to)
	totals, err := c.readTraffic(v, o.Month)
	v.spare("the month's traffic", err)
	days := convert(totals, func(t *pb.Total) figure { return figure{start: t.GetPeriodStart().AsTime(), bytes: netBytes(t)} })
	o.Days = v.drawDays(merge(days, sameStart), o.Month, func(time.Time) point { return point{} })
	o.Gateways, err = c.fleetTable(v, totals)
	if err == nil {
		o.Gateways.brief(v.inMonth("gateways"))
	}
	return o, err
}

// inMonth links to another page in the month that the address names.
func (v *visit) inMonth(page string) string { return address(page, "month", v.param("month")) }

// readTraffic returns a month's totals by gateway and day.
func (c *centralSite) readTraffic(v *visit, month period) ([]*pb.Total, error) {
	return c.traffic.get(v, monthKey{month.Name, c.server.Catalog()}, func(ctx context.Context) ([]*pb.Total, error) {
		totals, err := c.server.Ledger.GetTotals(ctx, &pb.GetTotalsRequest{
			Filter: &pb.EntryFilter{From: api.Timestamp(month.from), To: api.Timestamp(month.to)}, ByGateway: true, Period: pb.Period_PERIOD_DAY, TimeZone: v.Zone.String(),
		})
		return totals.GetTotals(), err
	})
}

type gatewaysView struct {
	Month             period
	Status            *pb.CentralStatus
	Gateways, Details *table
}

func (c *centralSite) gateways(v *visit) (g gatewaysView, err error) {
	v.Title, g.Status = "Gateways", v.status.GetCentral()
	if g.Month, err = v.month(); err != nil {
		return g, err
	}
	c.noteDetailGone(v, g.Month.from, g.Month.to)
	totals, err := c.readTraffic(v, g.Month)
	v.spare("the month's traffic", err)
	g.Gateways, err = c.fleetTable(v, totals)
	g.Details = v.tables["details"]
	return g, err
}

// fleetTable lists the gateways, with those that need a look first. It also makes the table of their details.
func (c *centralSite) fleetTable(v *visit, totals []*pb.Total) (*table, error) {
	fleet, fleetErr := c.central.Fleet.ListGateways(v.ctx, &pb.ListGatewaysRequest{})
	versions, versionsErr := c.central.Invoices.ListCatalogVersions(v.ctx, &pb.ListCatalogVersionsRequest{})
	newest, members := int64(len(versions.GetVersions())), fleet.GetGateways()
	slices.SortStableFunc(members, func(a, b *pb.FleetMember) int {
		if a.GetBehind() && b.GetBehind() {
			return a.GetProgressMark().AsTime().Compare(b.GetProgressMark().AsTime())
		}
		return urgency(b) - urgency(a)
	})
	carried := map[string]int64{}
	for _, t := range totals {
		carried[t.GetGatewayId()] = books.AddNetBytes(carried[t.GetGatewayId()], netBytes(t))
	}
	name := column[*pb.FleetMember]{"Gateway", "", plain, func(m *pb.FleetMember) cell { return text(m.GetGatewayId()) }}
	newTable(v, "details", members, []column[*pb.FleetMember]{
		name,
		{"Version", "", wide, func(m *pb.FleetMember) cell { return text(cmp.Or(m.GetVersion(), "–")) }},
		{"Newest snapshot", "", wideTimed, func(m *pb.FleetMember) cell { return v.when(m.GetNewestSnapshot()) }},
		{"Epoch", "", numeric, func(m *pb.FleetMember) cell { return count(m.GetEpoch()) }},
		{"Entries", "", numeric, func(m *pb.FleetMember) cell { return count(m.GetEntries()) }},
		{"Set aside", "", numeric, func(m *pb.FleetMember) cell { return count(m.GetBatchesSetAside()) }},
	}).downloadAs(report.Messages(members))
	return newTable(v, "gateways", members, []column[*pb.FleetMember]{
		name,
		{"State", "", plain, v.gatewayState},
		{"Last contact", "", wide, func(m *pb.FleetMember) cell {
			return cell{Text: ago(m.GetLastContact())}
		}},
		{"Catalog", "", plain, func(m *pb.FleetMember) cell { return catalogCell(m.GetCatalogVersion(), newest) }},
		{"Traffic", "", wideNumeric, func(m *pb.FleetMember) cell {
			if totals == nil {
				return cell{Text: "–"}
			}
			return traffic(carried[m.GetGatewayId()])
		}},
	}).downloadAs(report.Messages(members)), cmp.Or(fleetErr, versionsErr)
}

func urgency(m *pb.FleetMember) int {
	switch {
	case m.GetRetired():
		return 0
	case m.GetBehind():
		return 3
	case m.GetOutOfContact(), m.GetProblem() != "":
		return 2
	}
	return 1
}

func (v *visit) gatewayState(m *pb.FleetMember) cell {
	switch {
	case m.GetRetired():
		return cell{Flags: []string{"retired"}}
	case m.GetBehind() && m.GetProgressMark() == nil:
		return cell{Alarm: "behind", Note: cmp.Or(m.GetProblem(), "It has not yet reported a whole window.")}
	case m.GetBehind():
		return cell{Alarm: "behind", Text: "since " + v.when(m.GetProgressMark()).Text, Note: m.GetProblem()}
	case m.GetOutOfContact():
		return cell{Alarm: "out of contact", Text: "since " + v.when(m.GetLastContact()).Text, Note: m.GetProblem()}
	case m.GetProblem() != "":
		return cell{Alarm: "problem", Note: m.GetProblem()}
	}
	return text("up to date")
}

func catalogCell(version, newest int64) cell {
	c := count(version)
	if newest == 0 && version == 0 {
		return cell{}
	}
	c.Text = "version " + c.Text
	if version == 0 {
		c.Text = "none"
	}
	if version != newest {
		c.Note = "the newest is " + commas(newest)
	}
	return c
}
