package page

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/wait"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const (
	sampleEvery = 3 * time.Second
	keptSamples = 100
)

// throughput is a gateway's latest samples.
type throughput struct {
	mu      sync.Mutex
	samples []sample
}

// sample is the heartbeats a second, and the share of the time that input waited.
type sample struct{ rate, pressure float64 }

// Sample follows the throughput until ctx ends.
func (g *GatewaySite) Sample(ctx context.Context) {
	ctx = access.WithCaller(ctx, access.Caller{Scope: access.Readers})
	var last *pb.GatewayStatus
	var lastAt time.Time
	for ctx.Err() == nil {
		status, err := g.server.Ledger.GetStatus(ctx, &pb.GetStatusRequest{})
		if s := status.GetGateway(); err == nil && s.GetHeartbeats() != nil {
			if last != nil {
				elapsed := time.Since(lastAt).Seconds()
				received := max(s.GetHeartbeats().GetReceived()-last.GetHeartbeats().GetReceived(), 0)
				waited := s.GetTask().GetBackPressure().AsDuration() - last.GetTask().GetBackPressure().AsDuration()
				g.throughput.add(sample{float64(received) / elapsed, min(waited.Seconds()/elapsed, 1)})
			}
			last, lastAt = s, time.Now()
		}
		wait.Sleep(ctx, sampleEvery)
	}
}

func (t *throughput) add(s sample) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.samples = append(t.samples[max(0, len(t.samples)-keptSamples+1):], s)
}

type throughputView struct {
	Rate, Pressure string
	Chart          chart
}

func (t *throughput) view() (v throughputView) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var points []point
	var latest sample
	for i, s := range t.samples {
		latest = s
		if s.rate > 0 {
			title := fmt.Sprintf("%s a second, %.0f%% back-pressure", perSecond(s.rate), 100*s.pressure)
			points = append(points, point{slot: keptSamples - len(t.samples) + i, value: s.rate, title: title})
		}
	}
	v.Rate, v.Pressure = perSecond(latest.rate), fmt.Sprintf("%.0f%%", 100*latest.pressure)
	if points != nil {
		v.Chart = draw(points, keptSamples, 0, func(top float64) string { return perSecond(top) + " a second" })
		v.Chart.From, v.Chart.To = fmt.Sprintf("%.0f minutes ago", (keptSamples*sampleEvery).Minutes()), "now"
	}
	return v
}

func perSecond(rate float64) string {
	if rate < 100 {
		return humanize.CommafWithDigits(rate, 1)
	}
	return humanize.Comma(int64(rate))
}
