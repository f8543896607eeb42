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

func statusCommand() *cobra.Command {
	c := newCommand("status", "Show how a gateway or central is doing", config.Querying).printing()
	req := &pb.GetStatusRequest{}
	c.relayFlag(&req.GatewayId)
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		status, err := client.GetStatus(ctx, req)
		if err != nil {
			return err
		}
		role, row := "gateway", report.Proto(status.GetGateway())
		if central := status.GetCentral(); central != nil {
			role, row = "central", report.Proto(central)
		}
		row = append(report.Row{report.Text("role", role), report.Text("version", status.GetVersion())}, row...)
		sources := status.GetGateway().GetSources()
		if c.format != report.Table || len(sources) == 0 {
			return c.printOne(row)
		}
		if err := c.printOne(row.Without("sources")); err != nil {
			return err
		}
		fmt.Fprintln(c.OutOrStdout(), "\nsources, since the start:")
		return printAll(c, sources)
	})
}

func checkpointsCommand() *cobra.Command {
	c := newCommand("checkpoints", "Show a gateway's latest checkpoints", config.Querying).printing()
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		resp, err := client.ListCheckpoints(ctx, &pb.ListCheckpointsRequest{})
		if err != nil {
			return err
		}
		checkpoints := resp.GetCheckpoints()
		err = printAll(c, checkpoints, "number", "started", "trigger", "bytes", "on_mailbox", "off_mailbox", "failure")
		if err != nil || c.format != report.Table || len(checkpoints) == 0 {
			return err
		}
		last := checkpoints[len(checkpoints)-1]
		if len(last.GetSubtasks()) == 0 {
			return nil
		}
		fmt.Fprintf(c.OutOrStdout(), "\nSubtasks at checkpoint %d\n", last.GetNumber())
		return printAll(c, last.GetSubtasks())
	})
}
