package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/client"
	"github.com/meterd/meterd/internal/tools/progress"
)

// command is what all commands share: settings, a format, and a way to reach a server.
type command struct {
	*cobra.Command
	loader *config.Loader
	config *config.Config
	format report.Format
	work   progress.Line
}

// newCommand takes one argument for each word after the first in use, or more if that ends with dots, and the role's settings as flags.
func newCommand(use, short string, role config.Role) *command {
	c := &command{Command: &cobra.Command{Use: use, Short: short}, format: report.Table}
	c.Args = func(_ *cobra.Command, args []string) error {
		switch wanted := strings.Fields(use)[1:]; {
		case len(args) < len(wanted):
			return fmt.Errorf("%s is missing", strings.TrimSuffix(wanted[len(args)], "..."))
		case len(args) > len(wanted) && !strings.HasSuffix(use, "..."):
			return fmt.Errorf("unexpected argument %q", args[len(wanted)])
		}
		return nil
	}
	c.PersistentPreRunE = func(*cobra.Command, []string) error { return c.checkRepeats(os.Args[1:]) }
	c.loader = config.NewLoader(role, c.Flags())
	return c
}

// group is a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

func (c *command) printing() *command {
	c.Flags().Var(&c.format, "format", "how to print")
	return c
}

func (c *command) require(flags ...string) {
	for _, name := range flags {
		cobra.CheckErr(c.MarkFlagRequired(name))
	}
}

// relayFlag adds --gateway, which makes central the server that is called by default.
func (c *command) relayFlag(gateway *string) {
	c.Flags().StringVar(gateway, "gateway", "", "have central ask this gateway, over its uplink")
	c.PreRun = func(*cobra.Command, []string) {
		if *gateway != "" {
			c.loader.Role = config.QueryingCentral
		}
	}
}

func (c *command) outFile() *string {
	out := c.Flags().String("out", "", "the file to create")
	c.require("out")
	return out
}

// does sets the command's work, which runs with its settings loaded.
func (c *command) does(work func(ctx context.Context, args []string) error) *cobra.Command {
	c.RunE = func(cmd *cobra.Command, args []string) (err error) {
		c.showWork()
		defer c.work.End()
		if c.config, err = c.loader.Load(); err == nil {
			err = work(cmd.Context(), args)
		}
		if err != nil {
			return failure{err}
		}
		return nil
	}
	return c.Command
}

// calls is does, with a client of the server at --addr.
func (c *command) calls(work func(ctx context.Context, client *client.Client, args []string) error) *cobra.Command {
	return c.does(func(ctx context.Context, args []string) error {
		return c.withClient(c.config.Addr, func(client *client.Client) error { return work(ctx, client, args) })
	})
}

func (c *command) withClient(addr string, use func(*client.Client) error) error {
	client, err := c.dial(addr)
	if err != nil {
		return err
	}
	err = cmp.Or(use(client), client.Close())
	switch status.Code(err) {
	case codes.Unavailable:
		return fmt.Errorf("cannot reach meterd at %s: %s; check that it is running, --addr (central's port is 7430 by default), and --tls-ca if it has TLS", addr, status.Convert(err).Message())
	case codes.Unimplemented:
		return fmt.Errorf("%s does not serve this command; it is for a gateway only, or for central only", addr)
	}
	return err
}

func (c *command) dial(addr string) (*client.Client, error) {
	presents := c.config.Caller
	presents.SecretFile = cmp.Or(presents.SecretFile, c.config.API.SecretFile)
	login, err := presents.Login()
	if err != nil {
		return nil, err
	}
	return client.Caller{Token: login.Password, TLS: login.TLS}.Dial(addr)
}

// brokerLogin is what a command presents when it publishes as a device.
func (c *command) brokerLogin() (mqttconn.Login, error) {
	presents := c.config.Caller
	presents.Username, presents.SecretFile = c.config.MQTT.Username, c.config.MQTT.SecretFile
	return presents.Login()
}

// note tells the user something that is not a row.
func (c *command) note(text string) { fmt.Fprintln(c.ErrOrStderr(), report.Printable(text)) }
