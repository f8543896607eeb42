package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func explainCommand() *cobra.Command {
	c := newCommand("explain ID", "Show the heartbeats behind an entry, why they are there, and the arithmetic", config.Querying).printing()
	var gateway string
	c.relayFlag(&gateway)
	return c.calls(func(ctx context.Context, client *client.Client, args []string) error {
		explained, err := client.ExplainEntry(ctx, &pb.ExplainEntryRequest{Id: args[0], GatewayId: gateway})
		if err != nil {
			return err
		}
		if why := api.WhyNoHeartbeats(explained); why != "" {
			c.note(why)
		}
		if c.format != report.Table {
			return c.printOne(report.Proto(explained))
		}
		if err := c.printOne(report.Entry(explained.GetEntry()).Without("lap")); err != nil {
			return err
		}
		fmt.Fprintln(c.OutOrStdout())
		columns := []string{"heartbeat.timestamp", "heartbeat.arrived", "up_bytes", "down_bytes", "reason"}
		if explained.GetEntry().GetGatewayId() == books.CentralID {
			columns = []string{"gateway_id", "heartbeat.timestamp", "heartbeat.up_bytes", "heartbeat.down_bytes", "placed", "up_bytes", "down_bytes", "reason"}
		}
		if slices.ContainsFunc(explained.GetHeartbeats(), func(p *pb.Placement) bool { return p.GetHeartbeat().GetSource() != "" }) {
			columns = append(columns, "heartbeat.source")
		}
		if slices.ContainsFunc(explained.GetHeartbeats(), func(p *pb.Placement) bool { return p.GetCentralWithdrewBytes() > 0 }) {
			columns = append(columns, "central_withdrew_bytes", "copy_of_gateway_id")
		}
		columns = withWithdrawn(columns, explained.GetHeartbeats())
		if err := printAll(c, explained.GetHeartbeats(), columns...); err != nil {
			return err
		}
		var steps []string
		for _, step := range explained.GetArithmetic() {
			steps = append(steps, report.Printable(step))
		}
		_, err = fmt.Fprintf(c.OutOrStdout(), "\n%s\n", strings.Join(steps, "\n"))
		return err
	})
}
