package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/client"
	"github.com/meterd/meterd/internal/tools/report"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func creditCommand() *cobra.Command {
	c := newCommand("credit", "Undo a device's charges over a period, with negative adjustments", config.Querying).printing()
	req := &pb.CreditRequest{}
	c.Flags().StringVar(&req.DeviceId, "device", "", "the device's id")
	var credited period
	c.periodFlags(&credited)
	c.Flags().StringVar(&req.Reason, "reason", "", "why; it stays on each adjustment")
	c.Flags().BoolVar(&req.DryRun, "dry-run", false, "show the adjustments and each invoice's change, and make none")
	c.Flags().BoolVar(&req.Force, "force", false, "credit even a period that ends over a day from now")
	c.require("device", "from", "to", "reason")
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) (err error) {
		if req.From, req.To, err = c.bounds(ctx, client, &credited); err != nil {
			return err
		}
		resp, err := client.Credit(ctx, req)
		if err != nil {
			return err
		}
		if resp.GetCoversLaterUsage() {
			c.noteKeptCredit(req, resp)
			return cmp.Or(report.WriteAll(c.entryRows(), resp.GetEntries(), entryRow), c.printInvoiceChanges(resp))
		}
		if resp.GetNote() != "" {
			c.note(resp.GetNote())
		}
		if resp.GetUnknownDevice() {
			return finding(fmt.Sprintf("nothing was credited: the gateway knows no device %q; --device takes one exact id, not a pattern", req.DeviceId))
		}
		if len(resp.GetEntries()) == 0 {
			c.note("nothing to credit: no window of this device in that period is still charged")
		} else if req.DryRun {
			c.note("dry run: nothing was credited")
		}
		return report.WriteAll(c.entryRows(), resp.GetEntries(), entryRow)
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

// printInvoiceChanges follows the adjustments with a second table. JSON and CSV hold rows of one shape, so there they are notes.
func (c *command) printInvoiceChanges(resp *pb.CreditResponse) error {
	if len(resp.GetDifferences()) == 0 {
		c.note("no open invoice changes with the usage so far")
		return nil
	}
	if c.format == report.Table {
		if len(resp.GetEntries()) > 0 {
			fmt.Fprintln(c.OutOrStdout())
		}
		return printAll(c, resp.GetDifferences())
	}
	for _, d := range resp.GetDifferences() {
		c.note(fmt.Sprintf("%s's invoice for %s: %s %s before, %s after (%s)",
			cmp.Or(d.GetCustomerId(), "no one"), d.GetMonth(), d.GetTotalBefore(), d.GetCurrency(), d.GetTotalAfter(), d.GetDifference()))
	}
	return nil
}
