package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func chargeCommand() *cobra.Command {
	c := newVersionMaker("charge", "Put a single amount on a customer's invoice").backdating("a --date")
	req := &pb.AddChargeRequest{AppliedBy: whoAmI()}
	c.Flags().StringVar(&req.CustomerId, "customer", "", "the customer's id")
	c.Flags().StringVar(&req.Amount, "amount", "", "before tax, such as 120.00; it may be negative")
	c.Flags().StringVar(&req.Currency, "currency", "", "such as EUR")
	c.Flags().StringVar(&req.Text, "text", "", "what it is for; it is shown to the customer, on the invoice")
	c.Flags().StringVar(&req.Date, "date", "", "its day, in the catalog's zone (default: today)")
	c.Flags().StringVar(&req.Id, "id", "", "any text, such as an order's number; repeating the command then adds no second charge")
	c.require("customer", "amount", "currency", "text")
	return c.edits(func(ctx context.Context, client *client.Client, _ []string) (editResponse, error) {
		req.DryRun, req.Backdate = c.dryRun, c.backdate
		return client.AddCharge(ctx, req)
	})
}
