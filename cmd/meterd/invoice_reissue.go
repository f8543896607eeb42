package main

import (
	"context"

	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// reissue prints the documents that are new, and says what they leave to an open month.
func (c *command) reissue(ctx context.Context, client *client.Client, req *pb.ReissueInvoicesRequest) error {
	resp, err := client.ReissueInvoices(ctx, req)
	if err != nil {
		return err
	}
	for _, cause := range resp.GetOverrode() {
		if req.GetForce() {
			c.note("--force overrode: " + cause)
		} else {
			c.note("the reissue will need --force, since " + cause)
		}
	}
	documents := resp.GetDocuments()
	if len(documents.GetInvoices()) == 0 {
		c.note("no invoice of " + req.GetMonth() + " differs, so there is no new document")
	}
	c.noteWaiting(req.GetMonth()+" is not complete,", documents.GetWaitingFor())
	if open := resp.GetTakenBackOn(); open != "" {
		c.note("later invoices had carried changes for " + req.GetMonth() + "; " + open + " takes those back")
	}
	if req.GetDryRun() {
		c.note("dry run: nothing was reissued")
	}
	return report.Invoices(c.OutOrStdout(), c.format, documents, req.GetDevices())
}
