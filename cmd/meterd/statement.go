package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/api"
	"github.com/meterd/meterd/internal/config"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func statementCommand() *cobra.Command {
	c := newCommand("statement", "Total a month for each device and currency, rounded once", config.Querying).printing()
	req := &pb.GetStatementRequest{}
	c.Flags().StringVar(&req.Month, "month", "", "the month, such as 2026-03")
	c.Flags().StringVar(&req.TimeZone, "tz", "UTC", "the zone of the month's edges, such as Asia/Shanghai")
	c.Flags().BoolVar(&req.IncludeSimulated, "include-simulated", false, "also count devices whose id starts with sim-")
	closing := c.Flags().Bool("close", false, "freeze the month; later entries for it are carried over to the next")
	force := c.Flags().Bool("force", false, "close even though the month is still running, or a gateway is behind")
	c.require("month")
	return c.calls(func(ctx context.Context, client *api.Client, _ []string) error {
		if *closing {
			if _, err := client.ClosePeriod(ctx, &pb.ClosePeriodRequest{Month: req.Month, TimeZone: req.TimeZone, Force: *force}); err != nil {
				return err
			}
		} else if *force {
			return misuse("--force goes with --close")
		}
		statement, err := client.GetStatement(ctx, req)
		if err != nil {
			return err
		}
		if closed := statement.GetClosedAt(); closed != nil {
			c.note(req.Month + " was closed at " + closed.AsTime().Format(time.RFC3339))
		} else {
			c.note(req.Month + " is open, so entries may still be added")
			c.noteCompleteness(statement.GetCompleteness())
		}
		return printAll(c, statement.GetLines())
	})
}
