package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func fleetCommand() *cobra.Command {
	c := newCommand("fleet", "List central's gateways", config.QueryingCentral).printing()
	c.AddCommand(overlapsCommand(), retireCommand())
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		fleet, err := client.ListGateways(ctx, &pb.ListGatewaysRequest{})
		if err != nil {
			return err
		}
		if len(fleet.GetGateways()) == 0 {
			c.note("no gateway has reported yet; start one with --nats-url")
		}
		if err := printAll(c, fleet.GetGateways()); err != nil {
			return err
		}
		if lengths := windowLengths(fleet.GetGateways()); len(lengths) > 1 {
			c.note("warning: the gateways' windows differ in length (" + strings.Join(lengths, ", ") +
				"), so one tariff gives different allowances, and a device that moves between them shares none; give all one billing.window")
		}
		recent := &pb.EntryFilter{From: api.Timestamp(time.Now().Add(-24 * time.Hour))}
		resp, err := client.ListOverlaps(ctx, &pb.ListOverlapsRequest{Filter: recent})
		overlaps := resp.GetOverlaps()
		if len(overlaps) == 0 {
			return err
		}
		c.note(fmt.Sprintf("in the last day, more than one gateway billed %d device windows; meterd fleet overlaps lists them all", len(overlaps)))
		if c.format != report.Table {
			return nil
		}
		return printAll(c, overlaps[:min(len(overlaps), 20)])
	})
}

// windowLengths lists the different ones, among the gateways that are in service.
func windowLengths(gateways []*pb.FleetMember) (lengths []string) {
	for _, g := range gateways {
		if length := g.GetWindow().AsDuration(); !g.GetRetired() && length > 0 && !slices.Contains(lengths, length.String()) {
			lengths = append(lengths, length.String())
		}
	}
	return lengths
}

func overlapsCommand() *cobra.Command {
	c := newCommand("overlaps", "List the device windows that more than one gateway billed, and how far they are settled", config.QueryingCentral).printing()
	selected := c.filterFlags()
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		filter, err := c.filter(ctx, client, selected)
		if err != nil {
			return err
		}
		resp, err := client.ListOverlaps(ctx, &pb.ListOverlapsRequest{Filter: filter})
		if err != nil {
			return err
		}
		return printAll(c, resp.GetOverlaps())
	})
}

func retireCommand() *cobra.Command {
	c := newCommand("retire GATEWAY", "Stop waiting for a gateway that is gone", config.QueryingCentral)
	return c.calls(func(ctx context.Context, client *client.Client, args []string) error {
		_, err := client.RetireGateway(ctx, &pb.RetireGatewayRequest{GatewayId: args[0]})
		if err == nil {
			c.note(args[0] + " is retired; it comes back by sending again")
		}
		return err
	})
}
