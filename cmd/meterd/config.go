package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
)

func configCommand() *cobra.Command {
	return group("config", "Check the settings, show where each came from, or try them on a message", tryCommand(),
		configSubcommand("check", "Check the settings, and the certificates and secrets that they name", checkConfig),
		configSubcommand("show", "Show every setting, and where it came from", showConfig),
		configSubcommand("example", "Print a settings file with every key explained", func(c *command, role config.Role) error {
			_, err := io.WriteString(c.OutOrStdout(), config.Example(role))
			return err
		}))
}

func configSubcommand(name, short string, work func(*command, config.Role) error) *cobra.Command {
	c := newCommand(name, short, config.Gateway|config.Central).printing()
	central := c.Flags().Bool("central", false, "as meterd central reads them, not meterd run")
	c.PreRun = func(*cobra.Command, []string) {
		if c.loader.Role = config.Gateway; *central {
			c.loader.Role = config.Central
		}
	}
	return c.does(func(context.Context, []string) error { return work(c, c.loader.Role) })
}

func checkConfig(c *command, _ config.Role) error {
	if _, err := c.config.CheckFiles(); err != nil {
		return err
	}
	for _, warning := range c.config.Warnings() {
		c.note("warning: " + warning)
	}
	c.note("the settings are valid")
	return nil
}

func showConfig(c *command, role config.Role) error {
	row := func(key, value string) report.Row {
		return report.Row{report.Text("key", key), report.Text("value", value), report.Text("source", c.config.Source(key))}
	}
	var rows []report.Row
	for _, s := range c.config.Settings() {
		if s.Roles&role != 0 && !c.config.IsOverridden(s.Key) {
			rows = append(rows, row(s.Key, s.Shown()))
		}
	}
	for i, settings := range c.config.SourceSettings() {
		for _, s := range settings {
			if role == config.Gateway {
				rows = append(rows, report.Row{report.Text("key", fmt.Sprintf("source.%d.%s", i+1, s.Key)), report.Text("value", s.Value), report.Text("source", s.From)})
			}
		}
	}
	if c.config.Source("tariff") != "default" && role == config.Gateway {
		for _, t := range c.config.Billing.Tariffs {
			rows = append(rows, row("tariff", fmt.Sprintf("%s in %s, %d tiers", t.Name, t.Currency, len(t.Tiers))))
		}
	}
	return report.WriteAll(c.rows(row("", "")), rows, slices.Clone)
}
