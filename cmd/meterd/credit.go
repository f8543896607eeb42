package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func creditCommand() *cobra.Command {
	c := newCommand("credit", "Undo a device's charges over a period, with negative adjustments", config.Querying).printing()
	c.AddCommand(listCreditsCommand(), revokeCreditsCommand())
	req := &pb.CreditRequest{}
	c.Flags().StringVar(&req.DeviceId, "device", "", "the device's id")
	var credited period
	c.periodFlags(&credited)
	c.Flags().StringVar(&req.Reason, "reason", "", "why; it is shown to the customer, on the invoice, and stays on each adjustment")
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
			return c.printCreditChanges(resp.GetEntries(), resp.GetDifferences())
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
		return report.WriteAll(c.entryRows(), resp.GetEntries(), report.Entry)
	})
}

func (c *command) noteKeptCredit(req *pb.CreditRequest, resp *pb.CreditResponse) {
	if resp.GetUnknownDevice() {
		c.note(fmt.Sprintf("warning: central has no entry of a device %q so far; check the id", req.GetDeviceId()))
	}
	if req.GetDryRun() {
		c.note("dry run: nothing was credited")
	} else {
		c.note("the period is free, with any later usage, and its bytes count toward no invoice; to take that back: meterd credit revoke " + resp.GetCreditId())
	}
}

func listCreditsCommand() *cobra.Command {
	c := newCommand("list", "List central's credits with their ids, oldest first", config.QueryingCentral).printing()
	req := &pb.ListCreditsRequest{}
	c.Flags().StringVar(&req.DeviceId, "device", "", "only this device")
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		resp, err := client.ListCredits(ctx, req)
		if err != nil {
			return err
		}
		if len(resp.GetCredits()) == 0 {
			c.note("no credits")
		}
		return printAll(c, resp.GetCredits(), "id", "device_id", "from", "to", "reason", "revoked_at")
	})
}

func revokeCreditsCommand() *cobra.Command {
	c := newCommand("revoke ID...", "Charge a credit's windows again; for a closed month, on the first open invoice", config.QueryingCentral).printing()
	dryRun := c.Flags().Bool("dry-run", false, "show the adjustments and each invoice's change, and make none")
	return c.calls(func(ctx context.Context, client *client.Client, ids []string) error {
		resp, err := client.RevokeCredits(ctx, &pb.RevokeCreditsRequest{Ids: ids, DryRun: *dryRun})
		switch {
		case err != nil:
			return err
		case len(resp.GetCredits()) == 0:
			c.note("that was revoked already")
		case *dryRun:
			c.note("dry run: nothing was revoked")
		default:
			c.note("revoked " + someCredits(resp.GetCredits()))
		}
		if overlapping := resp.GetOverlapping(); len(overlapping) > 0 {
			c.note("some of that time stays free under " + someCredits(overlapping))
		}
		return c.printCreditChanges(resp.GetEntries(), resp.GetDifferences())
	})
}

func someCredits(credits []*pb.Credit) string {
	names := make([]string, len(credits))
	for i, credit := range credits {
		names[i] = fmt.Sprintf("%s (%s: %s)", credit.GetId(), credit.GetDeviceId(), credit.GetReason())
	}
	return books.SomeOf(names)
}

// printCreditChanges follows the adjustments with a table of the invoices. JSON and CSV hold rows of one shape, so there those are notes.
func (c *command) printCreditChanges(adjustments []*pb.Entry, differences []*pb.InvoiceDifference) error {
	if err := report.WriteAll(c.entryRows(), adjustments, report.Entry); err != nil {
		return err
	}
	if len(differences) == 0 {
		c.note("no open invoice changes with the usage so far")
		return nil
	}
	if c.format == report.Table {
		if len(adjustments) > 0 {
			fmt.Fprintln(c.OutOrStdout())
		}
		return printAll(c, differences)
	}
	for _, d := range differences {
		c.note(fmt.Sprintf("%s's invoice for %s: %s %s before, %s after (%s)",
			cmp.Or(d.GetCustomerId(), "no one"), d.GetMonth(), d.GetTotalBefore(), d.GetCurrency(), d.GetTotalAfter(), d.GetDifference()))
	}
	return nil
}
