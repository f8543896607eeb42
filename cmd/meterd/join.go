package main

import (
	"context"
	"fmt"
	"io"

	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// writeJoinFile issues a gateway's secret only once the file can be made, since issuing replaces the earlier one.
func (c *command) writeJoinFile(ctx context.Context, central *client.Client, gateway, path string) error {
	var warnings []string
	err := createFile(path, func(w io.Writer) error {
		resp, err := central.IssueCredentials(ctx, &pb.IssueCredentialsRequest{Kind: pb.CredentialKind_CREDENTIAL_KIND_GATEWAY, Names: []string{gateway}, Join: true})
		if err != nil {
			return err
		}
		warnings = resp.GetWarnings()
		_, err = io.WriteString(w, resp.GetSecrets()[0].GetJoinFile())
		return err
	})
	if err != nil {
		return err
	}
	c.note(fmt.Sprintf("wrote %s; copy it to %s privately, and there run meterd run --join FILE", path, gateway))
	for _, warning := range warnings {
		c.note("warning: " + warning)
	}
	return nil
}
