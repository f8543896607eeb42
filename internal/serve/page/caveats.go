package page

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// caveat says what a page's figures lack, and may link to more about that.
type caveat struct {
	Text string
	More link
}

func (v *visit) warn(text string, more link) { v.Caveats = append(v.Caveats, caveat{text, more}) }

// noteOwnBills keeps a gateway's figures from being taken for what is owed, if a central settles them.
func (v *visit) noteOwnBills() {
	if v.status.GetGateway().GetUplink() != nil {
		v.warn("These are this gateway's own bills. They lack central's changes, such as credits, roaming, fees and monthly prices. Central has what is owed.", link{})
	}
}

// detailGone is said of a month that central has pruned.
const detailGone = "The detail of this month is gone: its days, windows and heartbeats are no longer kept. Its invoices and each device's sums are."

func (s *Site) isPruned(from, to time.Time) bool {
	return s.rating != nil && s.rating.Pruned().Reaches(books.Filter{From: from, To: to})
}

func (s *Site) noteDetailGone(v *visit, from, to time.Time) {
	if s.isPruned(from, to) {
		v.warn(detailGone, link{})
	}
}

// deviceMonth is a device, and the end of a month in Unix milliseconds.
type deviceMonth struct {
	device string
	end    int64
}

// backlog is a gateway that has yet to send all of a month.
type backlog struct {
	gateway string
	// hasBilled says that it has billed the device before.
	hasBilled bool
	*pb.Completeness
}

// noteBacklogs warns of the gateways that may have usage of a device in a month, and have not sent it.
func (c *centralSite) noteBacklogs(v *visit, device string, month period) {
	backlogs, err := c.backlogs.get(v, deviceMonth{device, month.to.UnixMilli()}, func(ctx context.Context) ([]backlog, error) {
		return c.readBacklogs(ctx, device, month, v.Customer == "")
	})
	v.spare("the state of its gateways", err)
	if v.Customer != "" && len(backlogs) > 0 {
		v.warn("Some of this device's usage may not have reached us yet, so its totals may be too low.", link{})
		return
	}
	for _, b := range backlogs {
		missing := "all that it has metered is missing"
		if until := b.GetCompleteUntil(); until != nil {
			missing = "what it has metered since " + v.Moment(until.AsTime()) + " is missing"
		}
		who := "which has billed this device"
		if !b.hasBilled {
			who = "which may have heard this device"
		}
		v.warn(fmt.Sprintf("Gateway %s, %s, is behind: %s. These totals may be too low.", b.gateway, who, missing), link{"Gateways", address("gateways", "month", month.Name)})
	}
}

// readBacklogs looks at the gateways that have billed the device or, if none has, at all of them.
func (c *centralSite) readBacklogs(ctx context.Context, device string, month period, withTimes bool) ([]backlog, error) {
	totals, err := c.server.Ledger.GetTotals(ctx, &pb.GetTotalsRequest{Filter: &pb.EntryFilter{DeviceId: device, To: api.Timestamp(month.to)}, ByGateway: true})
	if err != nil {
		return nil, err
	}
	billers := convert(totals.GetTotals(), (*pb.Total).GetGatewayId)
	behind := filter(totals.GetCompleteness().GetGatewaysBehind(), func(id string) bool { return len(billers) == 0 || slices.Contains(billers, id) })
	backlogs := convert(behind[:min(len(behind), briefRows)], func(id string) backlog { return backlog{gateway: id, hasBilled: len(billers) > 0} })
	for i := 0; withTimes && i < len(backlogs); i++ {
		page, err := c.server.Ledger.ListEntries(ctx, &pb.ListEntriesRequest{Filter: &pb.EntryFilter{DeviceId: device, GatewayId: backlogs[i].gateway}, PageSize: 1})
		if err != nil {
			return nil, err
		}
		backlogs[i].Completeness = page.GetCompleteness()
	}
	return backlogs, nil
}
