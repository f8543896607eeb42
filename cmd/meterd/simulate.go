package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/client"
	"github.com/meterd/meterd/internal/tools/demo"
	"github.com/meterd/meterd/internal/tools/simulate"
)

// noAddress is --verify without a value. pflag then takes an address after it as an argument.
const noAddress = "default"

// maxGateways bounds the throwaway ones, each of which is a process.
const maxGateways = 16

func simulateCommand() *cobra.Command {
	c := newCommand("simulate", "Run a fleet of simulated devices over MQTT, and check their bills", config.Simulating).printing()
	plan, flags := simulate.DefaultPlan(), c.Flags()
	// It is no setting: a file or a variable must never aim load at a broker in service.
	flags.StringVar(&plan.URL, "mqtt-url", "", "the broker, or several separated by commas; without one, a throwaway gateway is started and verified")
	gateways := flags.Int("gateways", 1, "how many throwaway gateways; several get a central, whose invoice is verified")
	flags.Float64Var(&plan.Roaming, "roaming", plan.Roaming, "share of devices that move between the gateways, and resend a heartbeat when they do")
	flags.IntVar(&plan.Devices, "devices", plan.Devices, "how many devices")
	flags.Var(durationFlag(&plan.Interval), "interval", "time between a device's heartbeats")
	flags.Var(durationFlag(&plan.Duration), "duration", "how long to run")
	flags.Uint64Var(&plan.Seed, "seed", plan.Seed, "the same seed gives the same usage and faults")
	flags.IntVar(&plan.Connections, "connections", plan.Connections, "MQTT connections that the devices share; 0 gives each its own, as far as this machine allows")
	flags.Float64Var(&plan.Heavy, "heavy", plan.Heavy, "share of devices that go over the allowance")
	flags.Float64Var(&plan.Retries, "retries", plan.Retries, "share of heartbeats that are sent twice")
	flags.Float64Var(&plan.Outages, "outages", plan.Outages, "share of devices that go offline for a third of the run, and then catch up")
	flags.Float64Var(&plan.Bad, "bad", plan.Bad, "share of heartbeats that a malformed payload follows")
	flags.Var(durationFlag(&plan.Skew), "skew", "the most that a device's clock is off")
	verify := flags.String("verify", "", "compare the run with the ledger at this gRPC `address`, and exit 3 if they differ")
	flags.Lookup("verify").NoOptDefVal = noAddress
	c.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && *verify == noAddress {
			*verify, args = args[0], args[1:]
		}
		switch {
		case *gateways < 1 || *gateways > maxGateways:
			return misuse(fmt.Sprintf("--gateways must be from 1 to %d", maxGateways))
		case plan.URL != "" && len(plan.Brokers()) == 0:
			return misuse("--mqtt-url names no broker")
		case *gateways > 1 && plan.URL != "":
			return misuse("--gateways starts throwaway ones; to use your own, list their brokers in --mqtt-url, separated by commas")
		case plan.Roaming > 0 && max(*gateways, len(plan.Brokers())) < 2:
			return misuse("--roaming needs several gateways: give --gateways, or several brokers in --mqtt-url")
		}
		if plan.URL == "" && *verify != "" && *verify != noAddress {
			return misuse("--verify with an address needs the --mqtt-url of that gateway's broker")
		}
		if err := plan.Check(); err != nil {
			return err
		}
		return cobra.NoArgs(cmd, args)
	}
	return c.does(func(ctx context.Context, _ []string) (err error) {
		if *gateways > 1 {
			c.note(fmt.Sprintf("starting a throwaway central and %d gateways with %v windows", *gateways, demo.Window))
			c.config = config.Default(config.Simulating)
			return demo.WithFleet(ctx, *gateways, func(ctx context.Context, addr string, brokerURLs []string) error {
				plan.URL = strings.Join(brokerURLs, ",")
				return c.simulateAndVerify(ctx, c.fleet(plan), addr)
			})
		}
		if plan.URL == "" {
			c.note(fmt.Sprintf("starting a throwaway gateway with %v windows", demo.Window))
			c.config = config.Default(config.Simulating)
			return demo.WithGateway(ctx, func(ctx context.Context, addr, brokerURL string) error {
				plan.URL, plan.InProcess = brokerURL, true
				return c.simulateAndVerify(ctx, c.fleet(plan), addr)
			})
		}
		if plan.Login, err = c.brokerLogin(); err != nil {
			return err
		}
		if plan.Topic = c.config.MQTT.Topic; *verify == noAddress {
			*verify = c.config.Addr
		}
		if *verify != "" {
			return c.simulateAndVerify(ctx, c.fleet(plan), *verify)
		}
		_, row, err := c.simulate(ctx, c.fleet(plan))
		if err != nil {
			return err
		}
		return c.printOne(row)
	})
}

// fleet makes the plan's fleet, and says so if its devices cannot have a connection each.
func (c *command) fleet(plan simulate.Plan) *simulate.Fleet {
	fleet := simulate.New(plan)
	if plan.Connections == 0 && fleet.Connections < fleet.Devices {
		c.note(fmt.Sprintf("%d devices share %d connections, since this machine's open files (ulimit -n) or local ports allow no more", fleet.Devices, fleet.Connections))
	}
	return fleet
}

func (c *command) simulate(ctx context.Context, fleet *simulate.Fleet) (simulate.Result, report.Row, error) {
	bar := c.progress("heartbeats", int64(fleet.Devices)*int64(fleet.Rounds()))
	ended, drawn := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(drawn)
		for running := true; running; _ = bar.Set64(fleet.Sent()) { // The bar is only a courtesy.
			select {
			case <-time.After(200 * time.Millisecond):
			case <-ended:
				running = false
			}
		}
	}()
	r, err := fleet.Run(ctx)
	close(ended)
	<-drawn
	row := report.Row{
		report.Text("device_prefix", fleet.Prefix), report.Count("devices", fleet.Devices),
		report.Count("heartbeats", r.Heartbeats), report.Count("retries", r.Retries), report.Count("bad", r.Bad), report.Bytes("bytes", r.Bytes),
		report.Duration("elapsed", r.Elapsed), report.Count("per_second", int64(float64(r.Heartbeats)/max(r.Elapsed, fleet.Duration).Seconds())),
		report.Duration("ack_median", r.Median), report.Duration("ack_p99", r.P99),
	}
	if len(fleet.Brokers()) > 1 {
		row = append(row, report.Count("gateways", len(fleet.Brokers())), report.Count("moves", r.Moves))
	}
	return r, row, err
}

func (c *command) simulateAndVerify(ctx context.Context, fleet *simulate.Fleet, addr string) error {
	return c.withClient(addr, func(client *client.Client) error {
		audit, err := fleet.Watch(ctx, client)
		if err != nil {
			return err
		}
		defer audit.Stop()
		result, row, err := c.simulate(ctx, fleet)
		if err != nil {
			return err
		}
		c.note("waiting for the last windows to close")
		verdict, err := audit.Verify(ctx, result)
		if err != nil {
			return err
		}
		row = append(row, report.Count("entries", verdict.Entries), report.Count("differences", len(verdict.Differences)))
		if err := c.printOne(row); err != nil {
			return err
		}
		return c.judge(verdict)
	})
}

func (c *command) judge(verdict simulate.Verdict) error {
	if len(verdict.Differences) == 0 && verdict.Invoiced {
		c.note("verified: every device's bytes and amounts are exact, and so is central's invoice")
		return nil
	}
	if len(verdict.Differences) == 0 {
		c.note("verified: every device's bytes and amounts are exact")
		return nil
	}
	for _, difference := range verdict.Differences[:min(len(verdict.Differences), 10)] {
		c.note(difference)
	}
	return finding(fmt.Sprintf("the ledger differs from what was sent in %d places", len(verdict.Differences)))
}
