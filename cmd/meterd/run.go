package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/gateway"
	"github.com/meterd/meterd/internal/gateway/footprint"
	"github.com/meterd/meterd/internal/serve/systemd"
)

func runCommand() *cobra.Command {
	c := newCommand("run", "Run a gateway: take heartbeats over MQTT, and bill them", config.Gateway)
	return c.does(func(ctx context.Context, _ []string) error {
		go footprint.Keep(ctx)
		logger := c.logger()
		c.followCertificates(logger)
		return gateway.Run(ctx, c.config, gateway.Options{Logger: logger, Reloads: c.reloads(ctx)})
	})
}

func (c *command) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(c.ErrOrStderr(), &slog.HandlerOptions{Level: c.config.LogLevel}))
}

// followCertificates logs renewals. A handshake takes one up by itself, and a SIGHUP does so at once.
func (c *command) followCertificates(logger *slog.Logger) {
	c.config.LogRenewals(logger)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			c.config.Certificates()
		}
	}()
}

// reloads delivers the settings at each SIGHUP, or what is wrong with them.
func (c *command) reloads(ctx context.Context) <-chan gateway.Reload {
	hangups, reloads := make(chan os.Signal, 1), make(chan gateway.Reload)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			systemd.Reloading(func() {
				next, err := c.loader.Reload(c.config)
				select {
				case reloads <- gateway.Reload{Config: next, Err: err}:
				case <-ctx.Done():
				}
			})
		}
	}()
	return reloads
}
