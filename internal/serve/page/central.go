package page

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

type centralSite struct {
	ledger  pb.LedgerServiceServer
	central pb.CentralServiceServer
	month   cached[month]
}

// month is the totals of the present month, in UTC.
type month struct {
	Name       string
	ByCurrency []*pb.Total
	ByGateway  map[string][]*pb.Total
	Days       chart
}

type fleetView struct {
	frame
	Status   *pb.CentralStatus
	Gateways []*pb.FleetMember
	Month    month
}

// ForCentral makes central's site.
func ForCentral(ledger pb.LedgerServiceServer, central pb.CentralServiceServer) *http.ServeMux {
	mux := newMux()
	mux.Handle("GET /{$}", show("central", (&centralSite{ledger: ledger, central: central}).fleet))
	return mux
}

func (c *centralSite) fleet(r *http.Request) (v fleetView, _ error) {
	status, statusErr := c.ledger.GetStatus(r.Context(), &pb.GetStatusRequest{})
	fleet, fleetErr := c.central.ListGateways(r.Context(), &pb.ListGatewaysRequest{})
	v.Status, v.Gateways = status.GetCentral(), fleet.GetGateways()
	v.frame = frame{"central", "central", status.GetVersion(), v.Status.GetState(), v.Status.GetProblems()}
	// The gateways that need a look come first.
	rank := func(m *pb.FleetMember) int { return map[bool]int{true: -1}[m.GetBehind() || m.GetProblem() != ""] }
	slices.SortStableFunc(v.Gateways, func(a, b *pb.FleetMember) int { return rank(a) - rank(b) })
	var err error
	if v.Month, err = c.month.get(func() (month, error) { return c.addUp(r.Context(), time.Now().UTC()) }); err != nil {
		v.Problems = append(v.Problems, "the totals cannot be read: "+err.Error())
	}
	return v, cmp.Or(statusErr, fleetErr)
}

func (c *centralSite) addUp(ctx context.Context, now time.Time) (month, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	from := time.Date(now.Year(), now.Month(), 1, 0, 0, 0, 0, time.UTC)
	last, filter := from.AddDate(0, 1, -1), &pb.EntryFilter{From: api.Timestamp(from), To: api.Timestamp(from.AddDate(0, 1, 0))}
	all, allErr := c.ledger.GetTotals(ctx, &pb.GetTotalsRequest{Filter: filter})
	gateways, gatewaysErr := c.ledger.GetTotals(ctx, &pb.GetTotalsRequest{Filter: filter, ByGateway: true})
	days, daysErr := c.ledger.GetTotals(ctx, &pb.GetTotalsRequest{Filter: filter, Period: pb.Period_PERIOD_DAY})

	m := month{Name: from.Format("January 2006"), ByCurrency: all.GetTotals(), ByGateway: map[string][]*pb.Total{}}
	for _, total := range gateways.GetTotals() {
		m.ByGateway[total.GetGatewayId()] = append(m.ByGateway[total.GetGatewayId()], total)
	}
	points := make([]point, now.Day())
	for _, total := range days.GetTotals() {
		points[min(total.GetPeriodStart().AsTime().Day(), len(points))-1].value += float64(total.GetUpBytes() + total.GetDownBytes())
	}
	for i := range points {
		points[i].slot, points[i].title = i, from.AddDate(0, 0, i).Format("2 January: ")+humanize.Bytes(uint64(points[i].value))
	}
	m.Days = draw(points, last.Day(), 0, func(top float64) string { return humanize.Bytes(uint64(top)) + " a day" })
	m.Days.From, m.Days.To = from.Format("2 January"), last.Format("2 January")
	return m, cmp.Or(allErr, gatewaysErr, daysErr)
}
