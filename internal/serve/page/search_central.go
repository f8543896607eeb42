package page

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/serve/access"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func (c *centralSite) search(v *visit) (searchView, error) {
	view, err := c.beginSearch(v)
	if err != nil {
		return view, err
	}
	if view.Month, err = v.month(); err != nil {
		return view, err
	}
	if isBilled, err := c.hasEntries(v, view.Search); err != nil {
		return view, err
	} else if isBilled {
		return view, redirect(deviceCell(view.Search, false, view.Month).Link)
	}
	b, err := c.booksOf(v, view.Month)
	if err != nil {
		return view, err
	}
	v.subject = subject{"search-" + view.Search, view.Month.Name}
	customers := matching(b.customers, view.Search, func(c *customer) string { return c.ID + "\n" + c.Name })
	view.add("Customers", newTable(v, "customers", customers, customerColumns(view.Month, true)))
	view.add("Invoices", c.findInvoices(v, view.Search, b))
	devices := matching(b.devices, view.Search, func(d *deviceLine) string { return d.ID })
	// Asking every gateway costs uplink traffic, so it is for when nothing else explains the search.
	mayBeRejected := v.Customer == "" && len(view.Found) == 0 && !slices.ContainsFunc(devices, func(d *deviceLine) bool { return d.Bytes > 0 })
	view.add("Devices", c.deviceTable(v, monthView{view.Month, b}, devices, deviceColumns(view.Month, b.HasCatalog, b.HasCatalog)))
	view.add("Devices with no usage in "+view.Month.Title, c.findIdle(v, view, devices))
	if mayBeRejected {
		c.findRejected(v, &view)
	}
	return view, nil
}

func (c *centralSite) hasEntries(v *visit, device string) (bool, error) {
	first, err := c.server.Ledger.ListEntries(v.ctx, &pb.ListEntriesRequest{Filter: &pb.EntryFilter{DeviceId: device}, PageSize: 1})
	return len(first.GetEntries()) > 0, err
}

// findInvoices looks in the month that a number begins with or, for a part of a number, in the books at hand.
func (c *centralSite) findInvoices(v *visit, number string, b *monthBooks) *table {
	documents := b.documents
	if first, err := time.Parse(monthLayout, monthIn(number)); err == nil && b.HasCatalog {
		other, err := c.booksOf(v, v.periodOn(books.Month, first))
		if v.spare("the invoices of "+monthIn(number), err); err == nil {
			documents = other.documents
		}
	}
	customer := column[document]{"Customer", "customer_name", wide, func(d document) cell { return text(cmp.Or(d.Customer.Name, d.Customer.ID)) }}
	return newTable(v, "invoices", matching(documents, number, func(d document) string { return d.Number }), slices.Concat([]column[document]{customer}, documentColumns))
}

// findIdle lists the matching devices that are not among those found in the month.
func (c *centralSite) findIdle(v *visit, view searchView, found []*deviceLine) *table {
	newest := c.server.Catalog()
	known, err := c.knownDevices.get(v, newest, func(ctx context.Context) ([]string, error) { return c.listDevices(ctx, newest) })
	v.spare("the other months' devices", err)
	isFound := make(map[string]bool, len(found))
	for _, d := range found {
		isFound[d.ID] = true
	}
	idle := filter(matching(known, view.Search, func(id string) string { return id }), func(id string) bool { return !isFound[id] })
	return newTable(v, "idle", idle, []column[string]{{"Device", "device_id", plain, func(id string) cell { return deviceCell(id, false, view.Month) }}})
}

// listDevices returns the ids that have an entry, or that a catalog assigns, at any time. The catalog may be nil.
func (c *centralSite) listDevices(ctx context.Context, newest *catalog.Catalog) ([]string, error) {
	totals, err := c.server.Ledger.GetTotals(ctx, &pb.GetTotalsRequest{ByDevice: true})
	ids := convert(totals.GetTotals(), (*pb.Total).GetDeviceId)
	if caller := access.CallerOf(ctx); newest != nil {
		for id, assignments := range newest.Listed(catalog.Always, catalog.Forever, nil) {
			if slices.ContainsFunc(assignments, func(a catalog.Assignment) bool { return caller.Sees(a.Customer.ID) }) {
				ids = append(ids, string(id))
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// fleetRejects are the gateways' rejections that match a search, with one for each gateway and sender.
type fleetRejects struct {
	found      []gatewayReject
	unanswered int
}

type gatewayReject struct{ sender, gateway, cause string }

func (c *centralSite) findRejected(v *visit, view *searchView) {
	search := view.Search
	all, err := c.rejects.get(v, search, func(ctx context.Context) (fleetRejects, error) { return c.askForRejects(ctx, search) })
	v.spare("the gateways' rejected input", err)
	view.Unanswered = all.unanswered
	view.add("Rejected input", newTable(v, "rejected", all.found, []column[gatewayReject]{
		{"Device or topic", "sender", plain, func(r gatewayReject) cell { return text(r.sender) }},
		{"Gateway", "gateway_id", plain, func(r gatewayReject) cell { return text(r.gateway) }},
		{"Cause", "cause", plain, func(r gatewayReject) cell { return text(r.cause) }},
	}))
}

func (c *centralSite) askForRejects(ctx context.Context, search string) (all fleetRejects, _ error) {
	const gatewaysAtOnce, rejectsOfEach, answerWithin = 64, 50, 3 * time.Second
	fleet, err := c.central.Fleet.ListGateways(ctx, &pb.ListGatewaysRequest{})
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	var asking errgroup.Group
	var mu sync.Mutex
	asking.SetLimit(gatewaysAtOnce)
	for _, m := range filter(fleet.GetGateways(), func(m *pb.FleetMember) bool { return !m.GetRetired() }) {
		asking.Go(func() error {
			answer, err := c.server.Gateway.ListRejects(ctx, &pb.ListRejectsRequest{GatewayId: m.GetGatewayId(), Search: search, PageSize: rejectsOfEach})
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				all.unanswered++
			}
			for _, r := range answer.GetRejects() {
				all.found = append(all.found, gatewayReject{cmp.Or(r.GetDeviceId(), r.GetTopic()), m.GetGatewayId(), r.GetCause()})
			}
			return nil
		})
	}
	_ = asking.Wait() // A gateway's failure is counted, and not returned.
	// A gateway of an earlier release answers as if there were no search.
	all.found = matching(all.found, search, func(r gatewayReject) string { return r.sender })
	order := func(a, b gatewayReject) int {
		return cmp.Or(cmp.Compare(a.sender, b.sender), cmp.Compare(a.gateway, b.gateway))
	}
	slices.SortStableFunc(all.found, order)
	all.found = slices.CompactFunc(all.found, func(a, b gatewayReject) bool { return order(a, b) == 0 })
	return all, err
}
