package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/tools/rate"
)

func rateCommand() *cobra.Command {
	c := newCommand("rate FILE", "Bill a file of heartbeats, or a capture from mosquitto_sub -F %j; - is standard input", config.Rating).printing()
	return c.does(func(ctx context.Context, args []string) (err error) {
		in := os.Stdin
		if args[0] != "-" {
			if in, err = os.Open(args[0]); err != nil {
				return err
			}
		}
		defer func() { _ = in.Close() }() // It was only read.
		w := c.entryRows()
		summary, err := rate.Run(ctx, in, c.config, rate.Listener{
			Entry:    func(e *billing.Entry) error { return w.Write(entryRow(api.Entry(e))) },
			Rejected: func(line int, cause string) { c.note(fmt.Sprintf("line %d: %s", line, cause)) },
			Warning:  func(text string) { c.note("warning: " + text) },
		})
		if err = cmp.Or(err, w.Flush()); err != nil {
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
