package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// versionMaker is a command that makes a version of central's catalog.
type versionMaker struct {
	*command
	dryRun, backdate bool
	// datedBy names what dates the change.
	datedBy string
}

func newVersionMaker(use, short string) *versionMaker {
	c := &versionMaker{command: newCommand(use, short, config.QueryingCentral).printing()}
	c.Flags().BoolVar(&c.dryRun, "dry-run", false, "show how the open invoices would change, and store nothing")
	return c
}

func (c *versionMaker) backdating(datedBy string) *versionMaker {
	c.Flags().BoolVar(&c.backdate, "backdate", false, "apply it even if it changes what open invoices ask for time that has passed")
	c.datedBy = datedBy
	return c
}

type editResponse interface{ GetResult() *pb.EditResult }

// edits sets the command's one call, and tells what came of it.
func (c *versionMaker) edits(call func(context.Context, *client.Client, []string) (editResponse, error)) *cobra.Command {
	return c.calls(func(ctx context.Context, client *client.Client, args []string) error {
		resp, err := call(ctx, client, args)
		if err != nil {
			return err
		}
		for _, warning := range resp.GetResult().GetWarnings() {
			c.note("warning: " + warning)
		}
		if c.dryRun || resp.GetResult().GetOutcome() == pb.ApplyOutcome_APPLY_OUTCOME_NEEDS_BACKDATE {
			if err := printAll(c.command, resp.GetResult().GetDifferences()); err != nil {
				return err
			}
		}
		return c.tell(resp.GetResult())
	})
}

// verdict is central's answer to a file or an edit.
type verdict interface {
	GetOutcome() pb.ApplyOutcome
	GetVersion() *pb.CatalogVersion
	GetClosedMonths() []string
}

// tell says whether a version was made.
func (c *versionMaker) tell(v verdict) error {
	c.noteClosedMonths(v.GetClosedMonths())
	var edit string
	if summary := v.GetVersion().GetEdit(); summary != "" {
		edit = ": " + summary
	}
	switch version := v.GetVersion().GetVersion(); {
	case v.GetOutcome() == pb.ApplyOutcome_APPLY_OUTCOME_NEEDS_BACKDATE:
		return finding("nothing was applied, since it would change these open invoices for time that has passed; date the change with " + c.datedBy + " that is yet to come, or add --backdate")
	case v.GetOutcome() == pb.ApplyOutcome_APPLY_OUTCOME_UNCHANGED:
		c.note(fmt.Sprintf("nothing has changed since version %d", version))
	case c.dryRun:
		c.note("dry run: nothing was applied" + edit)
	default:
		c.note(fmt.Sprintf("applied version %d%s", version, edit))
	}
	return nil
}
