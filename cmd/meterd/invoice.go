package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/invoicepage"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func invoiceCommand() *cobra.Command {
	c := newCommand("invoice", "Show each customer's invoice for a month, close the month, or reissue it", config.QueryingCentral)
	req := c.invoiceFlags()
	c.Flags().StringVar(&req.Month, "month", "", "the month, such as 2026-03, in the catalog's zone")
	customer := c.Flags().String("customer", "", `only the customer with this id; "" is the devices that no one owns`)
	c.Flags().BoolVar(&req.History, "history", false, "also show the invoices that were cancelled, and their credit notes")
	closing := c.Flags().Bool("close", false, "freeze and number the month's invoices, of all customers; later changes are carried over to the next")
	reissuing := c.Flags().Bool("reissue", false, "price a closed month again by the newest catalog; cancel and replace each invoice that differs")
	reason := c.Flags().String("reason", "", "why it is reissued; the customer sees this on each new document")
	dryRun := c.Flags().Bool("dry-run", false, "show what --reissue would issue, and store nothing")
	force := c.forceClosingFlag()
	c.Flag("force").Usage += "; or reissue even though more devices' usage would have no owner"
	c.require("month")
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		if c.Flags().Changed("customer") {
			req.CustomerId = customer
		}
		switch {
		case *reissuing && (*closing || req.History):
			return misuse("--reissue goes with neither --close nor --history")
		case *reissuing && req.CustomerId != nil:
			return misuse("--reissue is for all customers, so leave out --customer; --dry-run shows whose invoices differ")
		case *reissuing && *reason == "":
			return misuse("--reissue needs a --reason, which the customer sees on each new document")
		case *reissuing:
			return c.reissue(ctx, client, &pb.ReissueInvoicesRequest{Month: req.Month, Reason: *reason, DryRun: *dryRun, Force: *force, Devices: req.Devices})
		case *dryRun || *reason != "":
			return misuse("--dry-run and --reason go with --reissue")
		case *force && !*closing:
			return misuse("--force goes with --close or --reissue")
		}
		// Asking first keeps a month open if there is no catalog, or no such customer.
		month, err := client.ListInvoices(ctx, req)
		if err == nil && *closing {
			if err = c.closeMonth(ctx, client, &pb.ClosePeriodRequest{Month: req.Month, Force: *force, IncludeSimulated: req.IncludeSimulated}); err == nil {
				month, err = client.ListInvoices(ctx, req)
			}
		}
		if err != nil {
			return err
		}
		if month.GetCatalogVersion() == 0 {
			c.note(req.Month + " has no catalog, so it keeps the gateways' prices and has no customers")
		}
		if month.GetClosedAt() == nil {
			c.noteWaiting(req.Month+" is not complete,", month.GetWaitingFor())
		} else {
			c.noteWaiting(req.Month+" was closed while", month.GetWaitingFor())
		}
		return c.printInvoices(req, month)
	})
}

// noteWaiting says what a month's figures may lack, if anything.
func (c *command) noteWaiting(lead string, causes []string) {
	if len(causes) > 0 {
		c.note(lead + " waiting for " + strings.Join(causes, "; "))
	}
}

// invoiceFlags adds those that invoice and rate share.
func (c *command) invoiceFlags() *pb.ListInvoicesRequest {
	req := &pb.ListInvoicesRequest{}
	c.Flags().Var(report.InvoiceFormat{Format: &c.format}, "format", "how to print")
	c.Flags().BoolVar(&req.Devices, "devices", false, "break each invoice down by device, and list its credits")
	c.Flags().BoolVar(&req.IncludeSimulated, "include-simulated", false, "also invoice the devices that meterd simulate made")
	return req
}

func (c *command) printInvoices(req *pb.ListInvoicesRequest, month *pb.ListInvoicesResponse) error {
	if len(month.GetInvoices()) == 0 {
		c.note("there is nothing to invoice for " + req.GetMonth())
	}
	if month.GetSimulatedDevicesLeftOut() > 0 && month.GetClosedAt() == nil {
		c.note("simulated devices are left out; --include-simulated counts them")
	}
	for _, v := range month.GetInvoices() {
		if slices.ContainsFunc(v.GetLines(), func(line *pb.InvoiceLine) bool { return line.GetBytes() == math.MaxInt64 }) {
			c.note(fmt.Sprintf("the invoice of %q has more bytes than a line counts; --devices shows whose, and meterd credit takes them off", v.GetCustomerId()))
		}
	}
	if c.format == report.HTML {
		if keys := invoicepage.Lacks(month); len(keys) > 0 {
			c.note("tax law commonly asks for what the month's catalog does not give: " + strings.Join(keys, ", "))
		}
	}
	return report.Invoices(c.OutOrStdout(), c.format, month, req.GetDevices())
}
