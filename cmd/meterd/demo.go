package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/tools/demo"
	"github.com/meterd/meterd/internal/tools/report"
)

func demoCommand() *cobra.Command {
	c := newCommand("demo", "Bill a small fleet through a crash and an outage, verify the bills, and invoice two customers", 0).printing()
	return c.does(func(ctx context.Context, _ []string) error {
		outcome, err := demo.Run(ctx, c.note)
		if err != nil {
			return err
		}
		c.note(fmt.Sprintf("The devices sent %d heartbeats, %d retries and %d bad payloads. Central holds %d entries:",
			outcome.Sent.Heartbeats, outcome.Sent.Retries, outcome.Sent.Bad, outcome.Entries))
		if err := printAll(c, outcome.Totals, "device_id", "gateway_id", "entries", "up_bytes", "down_bytes", "billable_bytes", "amount", "currency"); err != nil {
			return err
		}
		// JSON and CSV have one kind of row.
		if err := c.judge(outcome.Verdict); err != nil || c.format != report.Table {
			return err
		}
		for _, month := range outcome.Months {
			fmt.Fprintln(c.OutOrStdout())
			if err := report.Invoices(c.OutOrStdout(), c.format, month, false); err != nil {
				return err
			}
		}
		return nil
	})
}
