package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func creditCommand() *cobra.Command {
	c := newCommand("credit", "Undo a device's charges over a period, with negative adjustments", config.Querying).printing()
	req := &pb.CreditRequest{}
	c.Flags().StringVar(&req.DeviceId, "device", "", "the device's id")
	c.Flags().Var(timeFlag(&req.From), "from", "windows that start at or after this: RFC 3339, a date in UTC, or an age such as 2h")
	c.Flags().Var(timeFlag(&req.To), "to", "windows that start before this, such as now")
	c.Flags().StringVar(&req.Reason, "reason", "", "why; it stays on each adjustment")
	c.Flags().BoolVar(&req.DryRun, "dry-run", false, "show the adjustments, and make none")
	c.require("device", "from", "to", "reason")
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		resp, err := client.Credit(ctx, req)
		if err != nil {
			return err
		}
		if resp.GetCoversLaterUsage() {
			c.noteKeptCredit(req, resp)
			return writeAll(c.entryRows(), resp.GetEntries(), entryRow)
		}
		if resp.GetUnknownDevice() {
			return finding(fmt.Sprintf("nothing was credited: the gateway knows no device %q; --device takes one exact id, not a pattern", req.DeviceId))
		}
		if len(resp.GetEntries()) == 0 {
			c.note("nothing to credit: no window of this device in that period is still charged")
		} else if req.DryRun {
			c.note("dry run: nothing was credited")
		}
		return writeAll(c.entryRows(), resp.GetEntries(), entryRow)
	})
}

func (c *command) noteKeptCredit(req *pb.CreditRequest, resp *pb.CreditResponse) {
	if resp.GetUnknownDevice() {
		c.note(fmt.Sprintf("warning: central has no entry of a device %q so far; check the id", req.GetDeviceId()))
	}
	if req.GetDryRun() {
		c.note("dry run: nothing was credited")
	} else {
		c.note("the period is free, with any later usage, and its bytes count toward no invoice")
	}
}
