package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func statementCommand() *cobra.Command {
	c := newCommand("statement", "Total a month for each device and currency, rounded once", config.Querying).printing()
	req := &pb.GetStatementRequest{}
	c.Flags().StringVar(&req.Month, "month", "", "the month, such as 2026-03")
	c.Flags().StringVar(&req.TimeZone, "tz", "", "the zone of the month's edges, such as Asia/Shanghai (default: the catalog's, the zone last closed in, or UTC)")
	c.Flags().BoolVar(&req.IncludeSimulated, "include-simulated", false, "also count the devices that meterd simulate made")
	closing := c.Flags().Bool("close", false, "freeze the month; later entries for it are carried over to the next")
	force := c.forceClosingFlag()
	c.require("month")
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		if *closing {
			if err := c.closeMonth(ctx, client, &pb.ClosePeriodRequest{Month: req.Month, TimeZone: req.TimeZone, Force: *force, IncludeSimulated: req.IncludeSimulated}); err != nil {
				return err
			}
		} else if *force {
			return misuse("--force goes with --close")
		}
		statement, err := client.GetStatement(ctx, req)
		if err != nil {
			return err
		}
		c.noteStatement(req, statement)
		if *closing && req.TimeZone == "" {
			c.note("no --tz was given; a later month may close in another zone, and starts where this one ends")
		}
		return printNoted(c, statement.GetNote(), statement.GetLines())
	})
}

func (c *command) noteStatement(req *pb.GetStatementRequest, statement *pb.GetStatementResponse) {
	c.note(fmt.Sprintf("%s in %s runs from %s to %s", req.GetMonth(), statement.GetTimeZone(),
		statement.GetPeriodStart().AsTime().Format(time.RFC3339), statement.GetPeriodEnd().AsTime().Format(time.RFC3339)))
	if closed := statement.GetClosedAt(); closed != nil {
		c.note(req.GetMonth() + " was closed at " + closed.AsTime().Format(time.RFC3339))
	} else {
		c.note(req.GetMonth() + " is open, so entries may still be added")
		c.noteCompleteness(statement.GetCompleteness())
	}
	c.notePruned(statement.GetCompleteness(), "the statement counts them all the same")
	if statement.GetCompleteness().GetLacksPruned() {
		c.note("this statement is incomplete: it lacks entries that this gateway no longer has, and has no sums of")
	}
	noteUncountable(c, statement.GetLines())
	c.noteSimulated(statement.GetSimulatedDevicesLeftOut())
}

func (c *command) noteSimulated(count uint64) {
	if count == 1 {
		c.note("left out 1 simulated device; --include-simulated counts it")
	} else if count > 1 {
		c.note(fmt.Sprintf("left out %d simulated devices; --include-simulated counts them", count))
	}
}
