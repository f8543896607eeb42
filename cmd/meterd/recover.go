package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/gateway"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func recoverCommand() *cobra.Command {
	c := newCommand("recover", "Build a lost gateway's replacement from central, and fence the old one", config.Recovering).printing()
	snapshot := c.Flags().String("snapshot", "", "the snapshot to start from, or "+gateway.NoSnapshot+"; the newest if not given")
	return c.does(func(ctx context.Context, _ []string) error {
		r, err := gateway.Recover(ctx, c.config, *snapshot, func(stage string, steps int64) func(int64) {
			bar := c.progress(stage, steps)
			return func(done int64) { _ = bar.Add64(done) } // The bar is only a courtesy.
		})
		switch {
		case err != nil:
			return err
		case !r.Rebuilt && r.Entries > 0:
			c.note(fmt.Sprintf("the directory keeps its data; once it runs, save its %d unsent entries with meterd export", r.Entries))
		case r.Rebuilt && r.LostFrom.IsZero():
			c.note("usage that the old gateway took in, and had not sent to central, was lost with its disk")
		case r.Rebuilt:
			c.note("usage that the old gateway took in from " + r.LostFrom.Format(time.RFC3339) + " until it stopped may be lost with its disk")
		}
		return c.printOne(report.Row{
			report.Text("gateway_id", r.Gateway), report.Count("epoch", int64(r.Epoch)), report.Bool("rebuilt", r.Rebuilt),
			report.Text("snapshot", r.Snapshot.ID), report.Count("entries", int64(r.Entries)),
		})
	})
}

func exportCommand() *cobra.Command {
	c := newCommand("export", "Save a fenced or offline gateway's unsent entries, for meterd central import", config.Querying)
	out := c.outFile()
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		return createFile(*out, func(w io.Writer) error {
			stream, err := client.ExportUnsent(ctx, &pb.ExportUnsentRequest{})
			if err != nil {
				return err
			}
			return api.ReceiveFile(c.work.Writing(w), stream.Recv)
		})
	})
}
