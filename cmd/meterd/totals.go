package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func totalsCommand() *cobra.Command {
	c := newCommand("totals", "Add entries up by device, gateway and period", config.Querying).printing()
	req, selected := &pb.GetTotalsRequest{}, c.filterFlags()
	c.customerFlag(&selected.customer, "at central, only the windows of the customer with this `id`; \"\" is the devices that no one owns")
	by := c.Flags().StringSlice("by", []string{"device"}, "any of device and gateway, and one of hour, day and month")
	c.Flags().StringVar(&selected.zone, "tz", "", "the zone of the periods and of dates, such as Asia/Shanghai (default: the catalog's, or UTC)")
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		columns := []string{"currency", "entries", "up_bytes", "down_bytes", "billable_bytes", "amount"}
		for _, name := range *by {
			name = strings.ToLower(strings.TrimSpace(name))
			switch period := pb.Period(pb.Period_value["PERIOD_"+strings.ToUpper(name)]); {
			case name == "device":
				req.ByDevice, columns = true, append(columns, "device_id")
			case name == "gateway":
				req.ByGateway, columns = true, append(columns, "gateway_id")
			case period != 0 && req.Period == 0:
				req.Period, columns = period, append(columns, "period_start")
			default:
				return misuse(fmt.Sprintf("--by %s: it takes device, gateway, and one of hour, day and month", name))
			}
		}
		if req.Period != 0 {
			if err := selected.findZone(ctx, client); err != nil {
				return err
			}
		}
		filter, err := c.filter(ctx, client, selected)
		if err != nil {
			return err
		}
		req.Filter, req.TimeZone = filter, selected.zone
		resp, err := client.GetTotals(ctx, req)
		if err != nil {
			return err
		}
		complete := resp.GetCompleteness()
		if until := complete.GetCompleteUntil(); until != nil && len(complete.GetGatewaysBehind()) == 0 && !complete.GetLacksPruned() {
			c.note("complete up to " + until.AsTime().Format(time.RFC3339))
		}
		c.noteCompleteness(complete)
		if !complete.GetLacksPruned() {
			c.notePruned(complete, "these totals count them all the same")
		} else if !c.notePruned(complete, "these totals lack some, since only whole months' sums are kept") {
			c.note("these totals lack entries that this gateway has pruned; it keeps their sums by the month")
		}
		noteUncountable(c, resp.GetTotals())
		return printNoted(c, resp.GetNote(), resp.GetTotals(), withWithdrawn(columns, resp.GetTotals())...)
	})
}
