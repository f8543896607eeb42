package main

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// customerFlag adds --customer, which makes central the server that is called by default. Without the flag, id stays nil.
func (c *command) customerFlag(id **string, usage string) {
	c.Flags().Func("customer", usage, func(typed string) error {
		*id, c.loader.Role = &typed, config.QueryingCentral
		return nil
	})
}

// checkKnowsCustomers goes before a request that names a customer. An earlier release would pass over the name, and answer for all.
func checkKnowsCustomers(ctx context.Context, client *client.Client, id *string) error {
	if id == nil {
		return nil
	}
	_, err := client.GetTimeZone(ctx, &pb.GetTimeZoneRequest{})
	if status.Code(err) == codes.Unimplemented {
		return misuse("--customer is for central, and this server is a gateway or an earlier release")
	}
	return err
}
