package page

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// shownWindows are on one page of a device.
const shownWindows = 60

type deviceView struct {
	frame
	ID      string
	Usage   *pb.GetUsageResponse
	Windows chart
	Entries []*pb.Entry
	// Earlier is the end of the page before this one.
	Earlier string
}

func (g *Gateway) device(r *http.Request) (v deviceView, err error) {
	var status *pb.GatewayStatus
	if v.frame, status, err = g.status(r.Context()); err != nil {
		return v, err
	}
	v.ID = strings.TrimSpace(r.FormValue("id"))
	if v.Usage, err = g.gateway.GetUsage(r.Context(), &pb.GetUsageRequest{DeviceId: v.ID}); err != nil {
		return v, err
	}
	window := status.GetWindow().AsDuration()
	to, err := time.Parse(time.RFC3339, r.FormValue("to"))
	if err != nil {
		now := time.Now().UnixMilli()
		to = time.UnixMilli(now - now%window.Milliseconds()).Add(window).UTC()
	}
	from := to.Add(-shownWindows * window)
	filter := &pb.EntryFilter{DeviceId: v.ID, From: api.Timestamp(from), To: api.Timestamp(to)}
	list, err := g.ledger.ListEntries(r.Context(), &pb.ListEntriesRequest{Filter: filter})
	v.Entries, v.Earlier = list.GetEntries(), from.Format(time.RFC3339Nano)
	drawn := slices.Clone(v.Entries)
	if open := v.Usage.GetOpen(); open.GetHeartbeats() > 0 && open.GetWindowStart().AsTime().Before(to) {
		drawn = append(drawn, open)
	}
	v.Windows = drawWindows(drawn, from, window)
	v.Windows.From, v.Windows.To = from.Format(time.DateTime), to.Format(time.TimeOnly)+" UTC"
	slices.Reverse(v.Entries)
	return v, err
}

// drawWindows gives each window one bar, of all its entries. Those with one label share a slot.
func drawWindows(entries []*pb.Entry, from time.Time, window time.Duration) chart {
	var points []point
	var allowance uint64
	index := map[[2]int64]int{}
	for _, e := range entries {
		start := e.GetWindowStart().AsTime()
		key := [2]int64{start.UnixMilli(), e.GetLap()}
		if _, seen := index[key]; !seen {
			p := point{slot: int(start.Sub(from) / window), link: "entry?id=" + url.QueryEscape(e.GetId())}
			if e.GetId() == "" {
				p.link, p.class = "", "open"
			}
			index[key], points = len(points), append(points, p)
		}
		p := &points[index[key]]
		p.value += float64(e.GetUpBytes() + e.GetDownBytes())
		p.title = fmt.Sprintf("%s: %s", start.Format(time.TimeOnly), humanize.Bytes(uint64(p.value)))
		allowance = e.GetTiers()[0].GetAboveBytes()
	}
	c := draw(points, shownWindows, float64(allowance), func(top float64) string { return humanize.Bytes(uint64(top)) })
	c.LimitLabel = humanize.Bytes(allowance) + " allowance"
	return c
}

type entryView struct {
	frame
	*pb.ExplainEntryResponse
}

func (g *Gateway) entry(r *http.Request) (v entryView, err error) {
	if v.frame, _, err = g.status(r.Context()); err == nil {
		v.ExplainEntryResponse, err = g.gateway.ExplainEntry(r.Context(), &pb.ExplainEntryRequest{Id: r.FormValue("id")})
	}
	return v, err
}
