package page

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const (
	sampleEvery = 3 * time.Second
	keptSamples = 100
	// The top devices are those of the last topWindows windows.
	topWindows, topDevices = 10, 8
	shownCheckpoints       = 8
)

// Gateway is a gateway's site.
type Gateway struct {
	*http.ServeMux
	ledger  pb.LedgerServiceServer
	gateway pb.GatewayServiceServer
	top     cached[[]*pb.Total]

	mu      sync.Mutex
	samples []sample
}

// sample is the heartbeats a second, and the share of the time that input waited.
type sample struct{ rate, pressure float64 }

// ForGateway makes the site. Its throughput shows while Sample runs.
func ForGateway(ledger pb.LedgerServiceServer, gateway pb.GatewayServiceServer) *Gateway {
	g := &Gateway{ServeMux: newMux(), ledger: ledger, gateway: gateway}
	g.Handle("GET /{$}", show("gateway", g.overview))
	g.Handle("GET /device", show("device", g.device))
	g.Handle("GET /entry", show("entry", g.entry))
	return g
}

// Sample follows the throughput until ctx ends.
func (g *Gateway) Sample(ctx context.Context) {
	var last *pb.GatewayStatus
	var lastAt time.Time
	for ctx.Err() == nil {
		if _, s, err := g.status(ctx); err == nil && s.GetHeartbeats() != nil {
			if elapsed := time.Since(lastAt).Seconds(); last != nil {
				waited := s.GetTask().GetBackPressure().AsDuration() - last.GetTask().GetBackPressure().AsDuration()
				g.add(sample{max(float64(s.GetHeartbeats().GetReceived()-last.GetHeartbeats().GetReceived()), 0) / elapsed, min(waited.Seconds()/elapsed, 1)})
			}
			last, lastAt = s, time.Now()
		}
		select {
		case <-time.After(sampleEvery):
		case <-ctx.Done():
		}
	}
}

func (g *Gateway) add(s sample) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.samples = append(g.samples[max(0, len(g.samples)-keptSamples+1):], s)
}

func (g *Gateway) status(ctx context.Context) (frame, *pb.GatewayStatus, error) {
	resp, err := g.ledger.GetStatus(ctx, &pb.GetStatusRequest{})
	s := resp.GetGateway()
	return frame{s.GetGatewayId(), "gateway", resp.GetVersion(), s.GetState(), s.GetProblems()}, s, err
}

type overview struct {
	frame
	Status         *pb.GatewayStatus
	Rate, Pressure string
	Throughput     chart
	Top            []*pb.Total
	TopWindows     int
	Checkpoints    []*pb.Checkpoint
}

func (g *Gateway) overview(r *http.Request) (v overview, err error) {
	if v.frame, v.Status, err = g.status(r.Context()); err != nil {
		return v, err
	}
	g.drawThroughput(&v)
	history, historyErr := g.gateway.ListCheckpoints(r.Context(), &pb.ListCheckpointsRequest{})
	v.Checkpoints = history.GetCheckpoints()[max(0, len(history.GetCheckpoints())-shownCheckpoints):]
	slices.Reverse(v.Checkpoints)
	v.TopWindows = topWindows
	v.Top, err = g.top.get(func() ([]*pb.Total, error) {
		from := time.Now().Add(-(topWindows + 1) * v.Status.GetWindow().AsDuration())
		resp, err := g.ledger.GetTotals(r.Context(), &pb.GetTotalsRequest{ByDevice: true, Filter: &pb.EntryFilter{From: api.Timestamp(from)}})
		totals := resp.GetTotals()
		slices.SortStableFunc(totals, func(a, b *pb.Total) int {
			return cmp.Compare(b.GetUpBytes()+b.GetDownBytes(), a.GetUpBytes()+a.GetDownBytes())
		})
		return slices.Clone(totals[:min(len(totals), topDevices)]), err
	})
	return v, cmp.Or(historyErr, err)
}

func (g *Gateway) drawThroughput(v *overview) {
	g.mu.Lock()
	defer g.mu.Unlock()
	perSecond := func(rate float64) string { return humanize.CommafWithDigits(rate, map[bool]int{true: 1}[rate < 100]) }
	var points []point
	var latest sample
	for i, s := range g.samples {
		p := point{slot: keptSamples - len(g.samples) + i, value: s.rate, title: fmt.Sprintf("%s a second, %.0f%% back-pressure", perSecond(s.rate), 100*s.pressure)}
		if s.pressure > 0.1 {
			p.class = "pressed"
		}
		points, latest = append(points, p), s
	}
	v.Rate, v.Pressure = perSecond(latest.rate), fmt.Sprintf("%.0f%%", 100*latest.pressure)
	v.Throughput = draw(points, keptSamples, 0, func(top float64) string { return perSecond(top) + " a second" })
	v.Throughput.From, v.Throughput.To = fmt.Sprintf("%.0f minutes ago", (keptSamples*sampleEvery).Minutes()), "now"
}
