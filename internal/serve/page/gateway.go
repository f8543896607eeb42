package page

import (
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/access"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const shownCheckpoints = 8

// Gateway is what the pages ask of a gateway.
type Gateway struct {
	Server
	// Follow returns a tail of the ledger, which keeps the sums up to date.
	Follow func(ledger.RunningSums) *ledger.Tail
	// HasPruned reports whether entries of a period may be pruned.
	HasPruned func(books.Filter) (bool, error)
	// Devices lists those that the meter knew at its last checkpoint.
	Devices func() ([]string, error)
	// TryCommand is a command line that sends this gateway a heartbeat, or is empty if it reads no standard payload.
	TryCommand func() string
}

// GatewaySite is a gateway's pages.
type GatewaySite struct {
	*Site
	gateway    Gateway
	throughput throughput
	running    runningHour
	lastHour   *cache[struct{}, *lastHour]
	rejections *cache[struct{}, *rejections]
}

// ForGateway makes the site, which the caller closes. Its throughput shows while Sample runs.
func ForGateway(gateway Gateway) *GatewaySite {
	s := newSite(gateway.Server,
		link{"Overview", "./"}, link{"Devices", "devices"}, link{"Rejected", "rejected"}, link{"Clocks", "misbehaving"})
	g := &GatewaySite{Site: s, gateway: gateway, lastHour: newCache[struct{}, *lastHour](s.loads, 1), rejections: newCache[struct{}, *rejections](s.loads, 1)}
	g.running.tail = gateway.Follow(&g.running.sums)
	go g.followLastHour()
	show(s, "/{$}", access.Readers, "gateway", g.overview)
	show(s, "/devices", access.Readers, "gateway_devices", g.devices)
	show(s, "/device", access.Readers, "device", g.device)
	show(s, "/search", access.Readers, "search", g.search)
	show(s, "/rejected", access.Readers, "rejected", g.rejected)
	show(s, "/rejection", access.Readers, "rejection", g.rejection)
	show(s, "/misbehaving", access.Readers, "misbehaving", g.misbehaving)
	return g
}

// notePruned has the page say so if entries of a period are pruned, unless it already says what it lacks.
func (g *GatewaySite) notePruned(v *visit, period books.Filter, lacks string) {
	pruned, err := g.gateway.HasPruned(period)
	v.spare("the sums of pruned entries", err)
	if pruned && v.Lacks == "" {
		v.Lacks = lacks
	}
}

type gatewayView struct {
	Status     *pb.GatewayStatus
	TryCommand string
	Throughput throughputView
	// LastHour and the tables are nil while they cannot be read.
	LastHour                                        *lastHour
	Top, Rejected, Misbehaving, Alerts, Checkpoints *table
}

func (g *GatewaySite) overview(v *visit) (o gatewayView, err error) {
	o = gatewayView{Status: v.status.GetGateway(), TryCommand: g.gateway.TryCommand(), Throughput: g.throughput.view()}
	v.noteOwnBills()
	o.Alerts = g.briefAlerts(v, alertsOf{})
	rejected, err := g.readRejections(v)
	v.spare("the rejected input", err)
	if err == nil {
		o.Rejected = newTable(v, "rejected", rejected.groups, briefRejectionColumns()).brief("rejected")
	}
	o.LastHour, err = g.readLastHour(v)
	v.spare("the last hour's entries", err)
	if err == nil {
		o.Top = newTable(v, "devices", o.LastHour.devices[:o.LastHour.Active], recentColumns).brief("devices")
		o.Misbehaving = newTable(v, "misbehaving", o.LastHour.faults, v.faultColumns(false)[:2]).brief("misbehaving")
	}
	history, err := g.server.Gateway.ListCheckpoints(v.ctx, &pb.ListCheckpointsRequest{})
	checkpoints := newestFirst(history.GetCheckpoints())
	o.Checkpoints = newTable(v, "checkpoints", checkpoints[:min(len(checkpoints), shownCheckpoints)], []column[*pb.Checkpoint]{
		{"Checkpoint", "", timed, func(c *pb.Checkpoint) cell { return v.when(c.GetStarted()).noting(c.GetFailure()) }},
		{"Trigger", "", wide, func(c *pb.Checkpoint) cell { return text(c.GetTrigger()) }},
		{"Size", "", wideNumeric, func(c *pb.Checkpoint) cell { return traffic(c.GetBytes()) }},
		{"On the mailbox", "", numeric, func(c *pb.Checkpoint) cell { return text(span(c.GetOnMailbox())) }},
		{"Off it", "", numeric, func(c *pb.Checkpoint) cell { return text(span(c.GetOffMailbox())) }},
	}).downloadAs(report.Messages(history.GetCheckpoints()))
	return o, err
}

type gatewayDevicesView struct {
	Search  string
	Devices *table
}

func (g *GatewaySite) devices(v *visit) (gatewayDevicesView, error) {
	v.Title = "Devices"
	v.noteOwnBills()
	hour, err := g.readLastHour(v)
	if err != nil {
		return gatewayDevicesView{}, err
	}
	search := v.param("q")
	found := matching(hour.devices, search, func(d recentDevice) string { return d.id })
	t := newTable(v, "devices", found, recentColumns)
	if search == "" {
		t.Total = hour.Charged
	}
	return gatewayDevicesView{search, t}, nil
}

// liveDevice is what only a gateway knows of a device.
type liveDevice struct {
	// Open is nil for a device that the meter does not know.
	Open             *pb.Entry
	Bytes, Held      int64
	Cost             money
	Rejected, Faults *table
}

func (g *GatewaySite) device(v *visit) (deviceView, error) {
	id := v.param("id")
	if id == "" {
		return deviceView{}, redirect("devices")
	}
	now, err := g.server.Gateway.GetUsage(v.ctx, &pb.GetUsageRequest{DeviceId: id})
	if err != nil {
		return deviceView{}, err
	}
	open := now.GetOpen()
	// A link to a day may be of a device that the meter has since forgotten.
	if open == nil && len(now.GetRecentRejects()) == 0 && !v.query.Has("day") && !v.query.Has("to") {
		return deviceView{}, v.searchFor(id)
	}
	d, err := g.Site.device(v, id, open)
	g.notePruned(v, books.Filter{From: d.Month.from, To: d.Month.to}, "Entries of this month are pruned. Its total counts them, but its days and windows may lack them.")
	d.Live = &liveDevice{Open: open, Bytes: netBytes(open), Held: now.GetHeld(), Cost: moneyOf(open.GetAmount(), open.GetCurrency())}
	var grouped rejections
	for _, r := range now.GetRecentRejects() {
		grouped.add(r)
	}
	d.Live.Rejected = newTable(v, "rejected", grouped.sorted(), v.rejectionColumns()[1:])
	if hour, err := g.readLastHour(v); err == nil {
		d.Live.Faults = newTable(v, "misbehaving", filter(hour.faults, func(f *fault) bool { return f.device == id }), v.faultColumns(true)[1:])
	}
	return d, err
}
