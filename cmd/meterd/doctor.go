package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/doctor"
)

func doctorCommand() *cobra.Command {
	c := newCommand("doctor", "Check a gateway or central, running or stopped, and say what to do about each fault", config.Gateway|config.Central|config.Querying).printing()
	central := c.Flags().Bool("central", false, "check central, even if there is a gateway too; the settings file is then "+config.CentralFile+" by default")
	loadAs := func(role config.Role, file string) func() (*config.Config, error) {
		return func() (_ *config.Config, err error) {
			c.loader.Role, c.loader.DefaultFile = role, file
			c.config, err = c.loader.Load()
			return c.config, err
		}
	}
	// Bad settings are a finding here, so they are not loaded ahead as for other commands.
	c.RunE = func(cmd *cobra.Command, _ []string) error {
		c.showWork()
		defer c.work.End()
		findings := doctor.Examine(cmd.Context(), doctor.Patient{
			Central: *central, Load: loadAs(config.Gateway, config.DefaultFile), LoadCentral: loadAs(config.Central, config.CentralFile),
			Dial: c.dial, Now: time.Now, TimeSync: doctor.TimeSync,
		})
		if err := c.printFindings(findings); err != nil {
			return failure{err}
		}
		return nil
	}
	return c.Command
}

func (c *command) printFindings(findings []doctor.Finding) (err error) {
	row := func(f doctor.Finding) report.Row {
		return report.Row{
			report.Text("check", f.Check), report.Bool("ok", f.OK()), report.Text("phase", string(f.Phase)),
			report.Text("cause", f.Cause), report.Text("remedy", f.Remedy),
		}
	}
	faults := 0
	for _, f := range findings {
		line := fmt.Sprintf("ok     %-12s %s\n", f.Check, report.Printable(f.Cause))
		if !f.OK() {
			faults++
			line = fmt.Sprintf("FAULT  %-12s %s\n%20sphase:  %s\n%20sremedy: %s\n", f.Check, report.Printable(f.Cause), "", f.Phase, "", report.Printable(f.Remedy))
		}
		if c.format == report.Table {
			fmt.Fprint(c.OutOrStdout(), line)
		}
	}
	if c.format != report.Table {
		err = report.WriteAll(c.rows(row(doctor.Finding{})), findings, row)
	}
	if err == nil && faults > 0 {
		return finding(fmt.Sprintf("%d of %d checks found a fault", faults, len(findings)))
	}
	return err
}
