package main

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/demo"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func demoCommand() *cobra.Command {
	c := newCommand("demo", "Bill a small fleet through a crash and an outage, verify the bills, and invoice two customers", 0).printing()
	out := c.Flags().String("out", "", "the file for the invoices' page, which is replaced; by default a new temporary one")
	return c.does(func(ctx context.Context, _ []string) error {
		if err := checkWritable(*out); err != nil {
			return err
		}
		outcome, err := demo.Run(ctx, c.note)
		if err != nil {
			return err
		}
		c.note(fmt.Sprintf("The devices sent %d heartbeats, %d retries and %d bad payloads. Central holds %d entries:",
			outcome.Sent.Heartbeats, outcome.Sent.Retries, outcome.Sent.Bad, outcome.Entries))
		if err := printAll(c, outcome.Totals, "device_id", "gateway_id", "entries", "up_bytes", "down_bytes", "billable_bytes", "amount", "currency"); err != nil {
			return err
		}
		if err := c.judge(outcome.Verdict); err != nil {
			return err
		}
		page, err := writeInvoicePage(*out, outcome.Months[0])
		if err != nil {
			return err
		}
		// JSON and CSV have one kind of row.
		if c.format == report.Table {
			for _, month := range outcome.Months {
				for _, v := range month.GetInvoices() {
					v.Devices = nil // The totals above have listed them.
				}
				fmt.Fprintln(c.OutOrStdout())
				if err := report.Invoices(c.OutOrStdout(), c.format, month, false); err != nil {
					return err
				}
			}
		}
		c.note("The closed invoices are ready to print. Open " + page.String())
		return nil
	})
}

// checkWritable leaves the file as it is, or absent. An empty path passes.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	_, absent := os.Lstat(path)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	if err = file.Close(); err == nil && absent != nil {
		err = os.Remove(path)
	}
	return err
}

// writeInvoicePage writes to a new temporary file if path is empty.
func writeInvoicePage(path string, month *pb.ListInvoicesResponse) (_ *url.URL, err error) {
	var file *os.File
	if path == "" {
		file, err = os.CreateTemp("", "meterd-invoices-*.html")
	} else {
		file, err = os.Create(path)
	}
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(report.Invoices(file, report.HTML, month, true), file.Close()); err != nil {
		return nil, err
	}
	path, err = filepath.Abs(file.Name())
	return &url.URL{Scheme: "file", Path: path}, err
}
