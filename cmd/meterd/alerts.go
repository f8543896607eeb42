package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/client"
	"github.com/meterd/meterd/internal/wait"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// followEvery is how often --follow asks for new alerts.
const followEvery = time.Second

func alertsCommand() *cobra.Command {
	c := newCommand("alerts", "List the alerts that a gateway or central has raised", config.Querying).printing()
	req := &pb.ListAlertsRequest{}
	c.Flags().StringVar(&req.DeviceId, "device", "", "only this device")
	c.Flags().StringVar(&req.CustomerId, "customer", "", "only this customer, at central")
	c.Flags().StringVar(&req.GatewayId, "gateway", "", "at central, ask this gateway for its own list")
	follow := c.Flags().BoolP("follow", "f", false, "go on printing alerts as they come")
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		w := c.rows(report.Proto(&pb.Alert{}), "alert", "device_id", "customer_id", "period_start", "at", "bytes", "amount", "currency", "measure", "threshold", "per", "id")
		for {
			page, err := client.ListAlerts(ctx, req)
			if err == nil {
				req.PageToken, err = page.GetResumeToken(), report.WriteAll(w, page.GetAlerts(), protoRow)
			}
			restarting := *follow && req.PageToken != "" && status.Code(err) == codes.Unavailable
			switch {
			case *follow && ctx.Err() != nil:
				return nil
			case err != nil && !restarting:
				return err
			case page.GetNextPageToken() != "":
				continue
			case !*follow:
				if w.Rows() == 0 {
					c.note("no alerts")
				}
				return nil
			}
			wait.Sleep(ctx, followEvery)
		}
	})
}
