package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/tools/rate"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func rateCommand() *cobra.Command {
	c := newCommand("rate FILE", "Bill a file of heartbeats, or a capture from mosquitto_sub -F %j; - is standard input", config.Rating)
	catalogPath := c.Flags().String("catalog", "", "price by this catalog, in place of the settings' tariffs")
	req := c.invoiceFlags()
	c.Flags().StringVar(&req.Month, "invoice", "", "with --catalog, print this month's invoices in place of the entries, such as 2026-03")
	return c.does(func(ctx context.Context, args []string) (err error) {
		var prices *catalog.Catalog
		if *catalogPath != "" {
			if prices, err = c.loadCatalog(*catalogPath); err != nil {
				return err
			}
		}
		out, err := c.rateOutput(prices, req)
		if err != nil {
			return err
		}
		in := os.Stdin
		if args[0] != "-" {
			if in, err = os.Open(args[0]); err != nil {
				return err
			}
		}
		defer func() { _ = in.Close() }() // It was only read.
		summary, err := rate.Run(ctx, c.work.Reading(in), c.config, prices, rate.Listener{
			Entry:    out.take,
			Rejected: func(line int, cause string) { c.note(fmt.Sprintf("line %d: %s", line, cause)) },
			Warning:  func(text string) { c.note("warning: " + text) },
		})
		if err = cmp.Or(err, out.finish(err == nil)); err != nil {
			return fmt.Errorf("%s: %w", in.Name(), err)
		}
		account := fmt.Sprintf("%d heartbeats accepted, %d duplicate, %d rejected", summary.Accepted, summary.Duplicate, summary.Rejected)
		if summary.OtherTopics > 0 {
			setting, filters := "mqtt.topic", strings.Join(config.Subscriptions(c.config.Routes()), ", ")
			if c.config.HasSources() {
				setting = "any source"
			}
			account += fmt.Sprintf("; skipped %d messages whose topic does not match %s (%s)", summary.OtherTopics, setting, filters)
		}
		if summary.Skipped > 0 {
			account += fmt.Sprintf("; skipped %d records by where", summary.Skipped)
		}
		if summary.Rejected > 0 || summary.OtherTopics+summary.Skipped > 0 && summary.Accepted == 0 {
			return finding(account)
		}
		c.note(account)
		return nil
	})
}

// rated is where a file's entries go.
type rated struct {
	take func(*billing.Entry) error
	// finish prints what is left. The file may have been read only in part.
	finish func(whole bool) error
}

func (c *command) rateOutput(prices *catalog.Catalog, req *pb.ListInvoicesRequest) (rated, error) {
	if req.GetMonth() == "" {
		if req.GetDevices() || req.GetIncludeSimulated() || c.format == report.HTML {
			return rated{}, misuse("--devices, --include-simulated and --format html go with --invoice")
		}
		w := c.entryRows()
		return rated{
			take:   func(e *billing.Entry) error { return w.Write(c.listedEntry(api.Entry(e))) },
			finish: func(bool) error { return w.Flush() },
		}, nil
	}
	if prices == nil {
		return rated{}, misuse("--invoice goes with --catalog")
	}
	month, err := books.ParseMonth(req.GetMonth(), prices.Zone().String())
	if err != nil {
		return rated{}, misuse(err.Error())
	}
	invoicer := rate.NewInvoicer(rating.Basis{Month: month, Catalog: prices, Breakdown: req.GetDevices()})
	return rated{
		take: func(e *billing.Entry) error {
			invoicer.Add(e)
			return nil
		},
		finish: func(whole bool) error {
			if !whole {
				return nil
			}
			return c.printInvoices(req, api.Invoices(invoicer.Finish(req.GetIncludeSimulated())))
		},
	}, nil
}
