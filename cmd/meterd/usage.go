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

func usageCommand() *cobra.Command {
	c := newCommand("usage", "Show a device's open window, and its recent duplicates and rejections", config.Querying).printing()
	device := c.Flags().String("device", "", "the device's id")
	c.require("device")
	var gateway string
	c.relayFlag(&gateway)
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		usage, err := client.GetUsage(ctx, &pb.GetUsageRequest{DeviceId: *device, GatewayId: gateway})
		if err != nil {
			return err
		}
		open := usage.GetOpen()
		if open == nil {
			c.note(fmt.Sprintf("this gateway has accepted no heartbeat of %q", *device))
			open = &pb.Entry{DeviceId: *device, Amount: "0.00"}
		}
		row := report.Entry(open).Without("id").Without("kind").Without("reason").Without("lap")
		if c.format != report.Table {
			return c.printOne(append(row, report.Proto(usage).Without("open")...))
		}
		if err := c.printOne(append(row, report.Count("held", usage.GetHeld()))); err != nil {
			return err
		}
		if duplicates := usage.GetRecentDuplicates(); len(duplicates) > 0 {
			fmt.Fprintln(c.OutOrStdout(), "\nRecent duplicates")
			err = printAll(c, duplicates, "timestamp", "arrived", "up_bytes", "down_bytes")
		}
		if rejects := usage.GetRecentRejects(); len(rejects) > 0 && err == nil {
			fmt.Fprintln(c.OutOrStdout(), "\nRecent rejections")
			err = printAll(c, rejects, "id", "arrived", "cause")
		}
		return err
	})
}
