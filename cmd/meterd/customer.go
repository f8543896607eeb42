package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func customerCommand() *cobra.Command {
	return group("customer", "Add, change and list the catalog's customers", customerAddCommand(), customerSetCommand(), customerListCommand())
}

// customerFlags are a customer's details. One that was not given is nil.
type customerFlags struct{ name, address, taxID, reference, discount, tax, language, note *string }

func (c *command) customerFlags() *customerFlags {
	f := &customerFlags{}
	line := func(typed string) (*string, error) { return &typed, nil }
	// A shell leaves \n in quotes as two characters.
	lines := func(typed string) (*string, error) { return line(strings.ReplaceAll(typed, `\n`, "\n")) }
	add := func(target **string, name string, parse func(string) (*string, error), usage string) {
		c.Flags().Var(&parsed[*string]{target: target, kind: "string", parse: parse}, name, usage)
	}
	add(&f.name, "name", line, "the name on its invoices")
	add(&f.address, "address", lines, `its address, with \n between the lines`)
	add(&f.taxID, "tax-id", line, "its tax number")
	add(&f.reference, "reference", line, "its own reference, or a debtor number")
	add(&f.discount, "discount", line, "off its fees and usage, such as 10%")
	add(&f.tax, "tax", line, "in place of the seller's, such as 0%")
	add(&f.language, "language", line, "of its invoices: en, de or zh")
	add(&f.note, "note", lines, "printed on each of its invoices")
	return f
}

func customerAddCommand() *cobra.Command {
	c := newVersionMaker("add ID", "Add a customer to the catalog")
	f := c.customerFlags()
	c.require("name")
	return c.edits(func(ctx context.Context, client *client.Client, args []string) (editResponse, error) {
		return client.AddCustomer(ctx, &pb.AddCustomerRequest{
			Id: args[0], Name: f.name, Address: f.address, TaxId: f.taxID, Reference: f.reference, Discount: f.discount, Tax: f.tax, Language: f.language, Note: f.note,
			DryRun: c.dryRun, AppliedBy: whoAmI(),
		})
	})
}

func customerSetCommand() *cobra.Command {
	c := newVersionMaker("set ID", `Change a customer's details; "" removes one`).backdating("a --from")
	f := c.customerFlags()
	from := c.Flags().String("from", "", "the first day of the month from which --discount and --tax apply (default: all time)")
	return c.edits(func(ctx context.Context, client *client.Client, args []string) (editResponse, error) {
		return client.SetCustomer(ctx, &pb.SetCustomerRequest{
			Id: args[0], Name: f.name, Address: f.address, TaxId: f.taxID, Reference: f.reference, Discount: f.discount, Tax: f.tax, Language: f.language, Note: f.note,
			From: *from, DryRun: c.dryRun, Backdate: c.backdate, AppliedBy: whoAmI(),
		})
	})
}

func customerListCommand() *cobra.Command {
	c := newCommand("list", "List the customers, with the devices and terms that each has now", config.QueryingCentral).printing()
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		resp, err := client.ListCustomers(ctx, &pb.ListCustomersRequest{})
		if err != nil {
			return err
		}
		if len(resp.GetCustomers()) == 0 {
			c.note("the catalog has no customers; add one with meterd customer add")
		}
		return printAll(c, resp.GetCustomers(), "id", "name", "devices", "patterns", "reference", "discount_percent", "tax_percent")
	})
}
