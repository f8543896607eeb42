package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/gateway/savepoint"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func savepointCommand() *cobra.Command {
	return group("savepoint", "Copy a gateway's state and ledger to a file, look into it, or edit it", createCommand(), inspectCommand(), editCommand())
}

func createCommand() *cobra.Command {
	c := newCommand("create", "Take a savepoint of a running gateway", config.Querying)
	out := c.outFile()
	stop := c.Flags().Bool("stop", false, "stop the gateway at the savepoint, so that the file holds everything it acknowledged")
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		return createFile(*out, func(w io.Writer) error {
			stream, err := client.CreateSavepoint(ctx, &pb.CreateSavepointRequest{Stop: *stop})
			if err != nil {
				return err
			}
			return api.ReceiveFile(c.work.Writing(w), stream.Recv)
		})
	})
}

// opens is does, with the savepoint that the first argument names.
func (c *command) opens(work func(*checkpoint.Savepoint) error) *cobra.Command {
	return c.does(func(_ context.Context, args []string) error {
		s, err := checkpoint.OpenSavepoint(args[0])
		if err != nil {
			return err
		}
		defer s.Release()
		return work(s)
	})
}

func inspectCommand() *cobra.Command {
	c := newCommand("inspect FILE", "Show a savepoint's states, or one key's values", 0).printing()
	key := c.Flags().String("key", "", "show this key's values; an empty key shows the state that has none")
	return c.opens(func(s *checkpoint.Savepoint) error {
		c.note("taken at " + time.UnixMilli(s.Snapshot().Time).UTC().Format(time.RFC3339))
		if !c.Flags().Changed("key") {
			states, err := savepoint.States(s.Image)
			if err != nil {
				return err
			}
			return report.WriteAll(c.rows(stateRow(savepoint.State{})), states, stateRow)
		}
		values, err := savepoint.Values(s.Image, *key)
		if err != nil {
			return err
		}
		if len(values) == 0 {
			c.note(fmt.Sprintf("the key %q holds nothing", *key))
		}
		return report.WriteAll(c.rows(valueRow(savepoint.Value{})), values, valueRow)
	})
}

func stateRow(s savepoint.State) report.Row {
	largest := api.Map(s.Largest, func(k *savepoint.KeySize) string { return fmt.Sprintf("%s (%d)", k.Key, k.Bytes) })
	return report.Row{
		report.Text("operator", s.Operator), report.Text("state", s.Name), report.Text("kind", s.Kind), report.Text("type", s.Type),
		report.Count("version", s.Version), report.Count("keys", s.Keys), report.Count("items", s.Items), report.Count("bytes", s.Bytes),
		report.Texts("largest_keys", largest),
	}
}

func valueRow(v savepoint.Value) report.Row {
	return report.Row{report.Text("operator", v.Operator), report.Text("state", v.State), report.Text("value", v.Text)}
}

func editCommand() *cobra.Command {
	c := newCommand("edit FILE", "Write a copy of a savepoint without a state, some keys, or expired entries", 0)
	var edit savepoint.Edit
	out := c.outFile()
	c.Flags().StringArrayVar(&edit.States, "drop-state", nil, "a state to drop, as operator/state; may be repeated")
	c.Flags().StringArrayVar(&edit.Keys, "drop-key", nil, "a key to drop; may be repeated")
	expired := c.Flags().Bool("drop-expired", false, "drop what a TTL has ended by now")
	force := c.Flags().Bool("force", false, "go on even though unbilled usage is dropped")
	return c.opens(func(s *checkpoint.Savepoint) error {
		if *expired {
			edit.ExpiredAt = time.Now()
		}
		loss, err := edit.Check(s)
		if err != nil {
			return err
		}
		if warning := fmt.Sprintf("this drops unbilled usage of %d devices", loss.Unbilled); loss.Unbilled > 0 && !*force {
			return misuse(warning + "; nothing was written, and --force goes on")
		} else if loss.Unbilled > 0 {
			c.note("warning: " + warning)
		}
		if loss.Forgotten > 0 {
			c.note(fmt.Sprintf("warning: %d devices are forgotten, so a retry of their earlier heartbeats would be billed again", loss.Forgotten))
		}
		return createFile(*out, func(w io.Writer) error { return edit.Write(c.work.Writing(w), s) })
	})
}
