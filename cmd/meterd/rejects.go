package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func rejectsCommand() *cobra.Command {
	c := newCommand("rejects", "List rejected input, with its cause", config.Querying).printing()
	c.AddCommand(replayCommand())
	req := &pb.ListRejectsRequest{}
	c.Flags().StringVar(&req.DeviceId, "device", "", "only this device")
	c.relayFlag(&req.GatewayId)
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		w := c.rows(report.Proto(&pb.Reject{}), "id", "arrived", "topic", "cause", "source")
		for more := true; more; more = req.PageToken != "" {
			page, err := client.ListRejects(ctx, req)
			if err == nil {
				req.PageToken, err = page.GetNextPageToken(), report.WriteAll(w, page.GetRejects(), protoRow)
			}
			if err != nil {
				return err
			}
		}
		if w.Rows() == 0 {
			c.note("no rejected input is kept")
		}
		return nil
	})
}

func replayCommand() *cobra.Command {
	c := newCommand("replay", "Read rejected input again by the present settings, and bill what now passes", config.Querying).printing()
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		resp, err := client.ReplayRejects(ctx, &pb.ReplayRejectsRequest{})
		if err != nil {
			return err
		}
		if left := resp.GetStillRejected(); left > 0 {
			c.note(fmt.Sprintf("%d are still rejected; meterd rejects lists them", left))
		}
		return c.printOne(report.Proto(resp))
	})
}
