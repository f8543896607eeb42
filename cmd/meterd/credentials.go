package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// credentials are one kind's three commands.
type credentials struct {
	kind pb.CredentialKind
	role config.Role
	// name and secret are what the two parts are called in the output.
	name, secret string
}

func credentialCommands() []*cobra.Command {
	commands := func(c credentials) []*cobra.Command { return []*cobra.Command{c.add(), c.list(), c.revoke()} }
	return []*cobra.Command{
		group("device", "Let a device publish to a gateway or, at central, on all of them, only as itself",
			commands(credentials{pb.CredentialKind_CREDENTIAL_KIND_DEVICE, config.Querying, "username", "password"})...),
		group("gateway", "Let a gateway reach its own log and snapshots on central's embedded NATS server",
			commands(credentials{pb.CredentialKind_CREDENTIAL_KIND_GATEWAY, config.QueryingCentral, "username", "password"})...),
		group("token", "Let a caller use the gRPC and HTTP APIs of a gateway or central",
			commands(credentials{pb.CredentialKind_CREDENTIAL_KIND_TOKEN, config.Querying, "name", "token"})...),
	}
}

func (k credentials) add() *cobra.Command {
	c := newCommand("add NAME...", "Issue a secret, which is shown this once and replaces any earlier one", k.role).printing()
	c.Args = cobra.MinimumNArgs(1)
	req := &pb.IssueCredentialsRequest{Kind: k.kind}
	out := c.Flags().String("out", "", "write the secret to this new file, and do not print it")
	if k.kind == pb.CredentialKind_CREDENTIAL_KIND_TOKEN {
		c.Flags().BoolVar(&req.Admin, "admin", false, "also allow credits, savepoints, closing a period and credentials; the first token needs this")
		c.customerFlag(&req.CustomerId, "at central, allow only reading the invoices, devices, usage and alerts of the customer with this `id`")
		c.MarkFlagsMutuallyExclusive("admin", "customer")
	}
	var join string
	if k.kind == pb.CredentialKind_CREDENTIAL_KIND_GATEWAY {
		c.Flags().StringVar(&join, "join", "", "write this new file, which is all that meterd run --join needs")
		c.MarkFlagsMutuallyExclusive("join", "out")
	}
	return c.calls(func(ctx context.Context, client *client.Client, names []string) error {
		if join != "" && len(names) > 1 {
			return misuse("a join file is for one gateway")
		} else if join != "" {
			return c.writeJoinFile(ctx, client, names[0], join)
		}
		if err := checkKnowsCustomers(ctx, client, req.CustomerId); err != nil {
			return err
		}
		if req.Names = names; *out == "" {
			resp, err := client.IssueCredentials(ctx, req)
			if err != nil {
				return err
			}
			row := func(s *pb.IssuedSecret) report.Row {
				return report.Row{report.Text(k.name, s.GetName()), report.Text(k.secret, s.GetSecret())}
			}
			return report.WriteAll(c.rows(row(nil)), resp.GetSecrets(), row)
		}
		if len(names) > 1 {
			return misuse("--out holds one secret; for several, use --format csv")
		}
		return createFile(*out, func(w io.Writer) error {
			resp, err := client.IssueCredentials(ctx, req)
			if err == nil {
				_, err = fmt.Fprintln(w, resp.GetSecrets()[0].GetSecret())
			}
			return err
		})
	})
}

func (k credentials) list() *cobra.Command {
	c := newCommand("list", "List what has been issued", k.role).printing()
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		resp, err := client.ListCredentials(ctx, &pb.ListCredentialsRequest{Kind: k.kind})
		if err != nil {
			return err
		}
		return printAll(c, resp.GetCredentials())
	})
}

func (k credentials) revoke() *cobra.Command {
	c := newCommand("revoke NAME", "Shut a name out, and end its connections", k.role)
	return c.calls(func(ctx context.Context, client *client.Client, args []string) error {
		_, err := client.RevokeCredential(ctx, &pb.RevokeCredentialRequest{Kind: k.kind, Name: args[0]})
		return err
	})
}
