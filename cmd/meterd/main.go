// Meterd meters IoT devices' traffic from their MQTT heartbeats, and bills every byte exactly once.
// Run meterd help for its commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve"
	"github.com/meterd/meterd/internal/serve/systemd"
)

func main() { os.Exit(execute()) }

func execute() int {
	systemd.CrashBySignal()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)   // A second signal ends the process at once.
	signal.Ignore(syscall.SIGPIPE) // A closed pipe is then an error, and temporary files are removed.
	cmd, err := rootCommand().ExecuteContextC(ctx)
	return conclude(cmd, err)
}

func rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:          "meterd",
		Short:        "Meter IoT devices' traffic, and bill every byte exactly once",
		Version:      serve.Version(),
		SilenceUsage: true, SilenceErrors: true,
	}
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Try it:", []*cobra.Command{demoCommand(), sendCommand(), simulateCommand(), rateCommand()}},
		{"Serve:", []*cobra.Command{runCommand(), centralCommand()}},
		{"Bills:", []*cobra.Command{billsCommand(), totalsCommand(), statementCommand(), usageCommand(), explainCommand(), creditCommand(), rejectsCommand()}},
		{"Customers:", []*cobra.Command{catalogCommand(), customerCommand(), assignCommand(), unassignCommand(), chargeCommand(), invoiceCommand(), reconcileCommand(), alertsCommand()}},
		{"Operate:", []*cobra.Command{statusCommand(), doctorCommand(), configCommand(), fleetCommand(), checkpointsCommand(), savepointCommand(), recoverCommand(), exportCommand()}},
		{"Credentials:", credentialCommands()},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(versionCommand(), manualCommand())
	return root
}

func versionCommand() *cobra.Command {
	c := newCommand("version", "Print this build's version", 0).printing()
	return c.does(func(context.Context, []string) error {
		return c.printOne(report.Row{report.Text("version", serve.Version())})
	})
}
