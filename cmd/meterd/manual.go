package main

import (
	"io"

	mango "github.com/muesli/mango-cobra"
	"github.com/muesli/roff"
	"github.com/spf13/cobra"
)

// manualCommand is for building packages.
func manualCommand() *cobra.Command {
	return &cobra.Command{Use: "manual", Hidden: true, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		page, err := mango.NewManPage(1, cmd.Root())
		if err != nil {
			return err
		}
		page = page.
			WithSection("Files", "/etc/meterd/meterd.toml holds the settings. The rest of the manual is in /usr/share/doc/meterd.").
			WithSection("Exit status", "0 done, 1 failed, 2 bad usage or configuration, 3 done but input was rejected or a check differs.")
		_, err = io.WriteString(cmd.OutOrStdout(), page.Build(roff.NewDocument()))
		return err
	}}
}
