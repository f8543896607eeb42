package main

import (
	"context"

	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// forceClosingFlag adds the --force that statement and invoice share.
func (c *command) forceClosingFlag() *bool {
	return c.Flags().Bool("force", false, "close even though the month is not complete, devices that no one owns have usage, or a first closing skips entries")
}

func (c *command) closeMonth(ctx context.Context, client *client.Client, req *pb.ClosePeriodRequest) error {
	resp, err := client.ClosePeriod(ctx, req)
	for _, cause := range resp.GetOverrode() {
		c.note("--force overrode: " + cause)
	}
	return err
}
