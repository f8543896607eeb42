// Package demo shows meterd at work with nothing installed: real processes, real MQTT and real crashes.
package demo

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/internal/tools/child"
	"github.com/meterd/meterd/internal/tools/client"
	"github.com/meterd/meterd/internal/tools/simulate"
	"github.com/meterd/meterd/internal/wait"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Outcome is what central holds at the end.
type Outcome struct {
	// Totals has one element for each device.
	Totals []*pb.Total
	Sent   simulate.Result
	// Months hold the two customers' closed invoices, with their devices. There are two only if a month ended during the run.
	Months []*pb.ListInvoicesResponse
	simulate.Verdict
}

// server is one meterd process, which can be killed and started again.
type server struct {
	name                     string
	grpc, http, brokerOrNATS string
	args                     []string
	process                  *child.Process
}

type stage struct {
	dir     string
	say     func(string)
	servers []*server
}

// Run bills two customers' fleets through two gateways and central, kills one gateway and cuts the uplink,
// and compares central's entries and invoices with what the devices sent. It tells say of each step.
func Run(ctx context.Context, say func(string)) (_ Outcome, err error) {
	s := &stage{say: say}
	if s.dir, err = os.MkdirTemp("", "meterd-demo-"); err != nil {
		return Outcome{}, err
	}
	defer func() { err = cmp.Or(err, s.clear()) }()
	central, err := s.add(ctx, "central", "--nats-listen", "central")
	if err != nil {
		return Outcome{}, err
	}
	client, err := client.Dial(central.grpc)
	if err != nil {
		return Outcome{}, err
	}
	defer func() { err = cmp.Or(err, client.Close()) }()

	var fleets [2]*simulate.Fleet
	var audits [2]*simulate.Audit
	for i := range fleets {
		gateway, err := s.addGateway(ctx, central)
		if err != nil {
			return Outcome{}, err
		}
		plan := simulate.DefaultPlan()
		plan.URL, plan.Seed, plan.Devices, plan.Connections = gateway.brokerOrNATS, uint64(i), 5, 1
		plan.Interval, plan.Duration, plan.Heavy, plan.Retries, plan.Bad = 500*time.Millisecond, 10*time.Second, 0.4, 0.1, 0.02
		fleets[i] = simulate.New(plan)
		if audits[i], err = fleets[i].Watch(ctx, client); err != nil {
			return Outcome{}, err
		}
		defer audits[i].Stop()
	}
	if err := applyCatalog(ctx, client, fmt.Appendf(nil, catalogText, fleets[0].Prefix, fleets[1].Prefix), len(fleets)); err != nil {
		return Outcome{}, err
	}
	began := time.Now()
	say("Started central and two gateways, and applied a catalog of two customers.")
	say(fmt.Sprintf("Acme has 100 MB free in each %v window, then pays 0.01 CNY per MB.", Window))
	say("Birch pays 8.00 CNY a month for each device, which adds 200 MB to its pool, then 0.002 CNY per MB. It has 10% off.")
	say("Ten devices send heartbeats over MQTT for 10 s. Some are sent twice, and some are malformed.")

	var results [2]simulate.Result
	var verdicts [2]simulate.Verdict
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return s.misbehave(running, s.servers[1], central) })
	for i := range fleets {
		group.Go(func() (err error) {
			if results[i], err = fleets[i].Run(running); err == nil {
				verdicts[i], err = audits[i].Verify(running, results[i])
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Outcome{}, err
	}
	totals, err := client.GetTotals(ctx, &pb.GetTotalsRequest{ByDevice: true, ByGateway: true})
	if err != nil {
		return Outcome{}, err
	}
	say("Closing the month ahead of its end, which numbers its invoices.")
	months, err := closeSince(ctx, client, began)
	for i, customer := range customers {
		verdicts[i].Differences = append(verdicts[i].Differences, checkInvoiced(months, customer, results[i].Bytes)...)
	}
	a, b := results[0], results[1]
	return Outcome{
		Totals:  totals.GetTotals(),
		Months:  months,
		Sent:    simulate.Result{Heartbeats: a.Heartbeats + b.Heartbeats, Retries: a.Retries + b.Retries, Bad: a.Bad + b.Bad, Bytes: a.Bytes + b.Bytes},
		Verdict: simulate.Verdict{Entries: verdicts[0].Entries + verdicts[1].Entries, Differences: slices.Concat(verdicts[0].Differences, verdicts[1].Differences)},
	}, err
}

func (s *stage) misbehave(ctx context.Context, gateway, central *server) error {
	for _, step := range []struct {
		after  time.Duration
		story  string
		server *server
		kill   bool
	}{
		{2500 * time.Millisecond, "Killing gw-1 with SIGKILL, in the middle of a window.", gateway, true},
		{time.Second, "Starting gw-1 again.", gateway, false},
		{1500 * time.Millisecond, "Cutting the uplink: central is killed, and the gateways bill on alone.", central, true},
		{3 * time.Second, "The uplink is back.", central, false},
	} {
		if !wait.Sleep(ctx, step.after) {
			return ctx.Err()
		}
		if s.say(step.story); step.kill {
			step.server.process.Kill()
		} else if err := s.start(ctx, step.server); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) add(ctx context.Context, name, thirdPortFlag string, args ...string) (_ *server, err error) {
	added := &server{name: name}
	for _, addr := range []*string{&added.grpc, &added.http, &added.brokerOrNATS} {
		if *addr, err = child.FreeAddr(); err != nil {
			return nil, err
		}
	}
	added.args = slices.Concat(args, []string{
		"--data-dir", filepath.Join(s.dir, name), "--grpc-listen", added.grpc, "--http-listen", added.http, thirdPortFlag, added.brokerOrNATS,
	})
	s.servers = append(s.servers, added)
	return added, s.start(ctx, added)
}

func (s *stage) addGateway(ctx context.Context, central *server) (*server, error) {
	name := fmt.Sprint("gw-", len(s.servers))
	return s.add(ctx, name, "--mqtt-listen", "run", "--gateway-id", name, "--window", Window.String(), "--nats-url", central.brokerOrNATS)
}

func (s *stage) start(ctx context.Context, target *server) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var log bytes.Buffer
	if target.process, err = child.Start(&log, nil, self, target.args...); err != nil {
		return err
	}
	if err := target.process.AwaitOK(ctx, "http://"+target.http+"/readyz"); err != nil {
		target.process.Kill()
		return fmt.Errorf("start %s: %w\n%s", target.name, err, &log)
	}
	return nil
}

func (s *stage) clear() error {
	for _, server := range s.servers {
		if server.process != nil {
			server.process.Kill()
		}
	}
	return os.RemoveAll(s.dir)
}
