package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const editTimeUsage = "a date or time in the catalog's zone, or today (default: now)"

func assignCommand() *cobra.Command {
	c := newVersionMaker("assign DEVICE...", "Give devices to a customer, and end their present assignments").backdating("a --from")
	req := &pb.AssignDevicesRequest{AppliedBy: whoAmI()}
	c.Flags().StringVar(&req.CustomerId, "customer", "", "the customer's id")
	c.Flags().StringVar(&req.Tariff, "tariff", "", "the tariff's name (default: the catalog's default_tariff)")
	c.Flags().StringVar(&req.From, "from", "", "when it begins: "+editTimeUsage)
	c.require("customer")
	return c.edits(func(ctx context.Context, client *client.Client, devices []string) (editResponse, error) {
		req.DeviceIds, req.DryRun, req.Backdate = devices, c.dryRun, c.backdate
		return client.AssignDevices(ctx, req)
	})
}

func unassignCommand() *cobra.Command {
	c := newVersionMaker("unassign DEVICE...", "End devices' assignments, so that no one owns them").backdating("an --until")
	until := c.Flags().String("until", "", "the first instant without an owner: "+editTimeUsage)
	return c.edits(func(ctx context.Context, client *client.Client, devices []string) (editResponse, error) {
		return client.UnassignDevices(ctx, &pb.UnassignDevicesRequest{DeviceIds: devices, Until: *until, DryRun: c.dryRun, Backdate: c.backdate, AppliedBy: whoAmI()})
	})
}
