package gateway

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/serve"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/keyed"
	pb "github.com/meterd/meterd/proto/meterd/v1"
	"github.com/meterd/meterd/state"
)

// countsWait bounds the wait for the mailbox, so that a stuck gateway can still say so.
const countsWait = 3 * time.Second

// stuckAfter is how long the mailbox may go without coming round before the gateway is unhealthy.
const stuckAfter = 30 * time.Second

// idleRecords is how many records may all leave out a count before its path is suspect.
const idleRecords = 100

func (g *gateway) ready() error {
	if problem := g.fencedProblem(); problem != "" {
		return errors.New(problem)
	}
	if state := g.task.Status().State; state != keyed.Running {
		return errors.New("the task is " + string(state))
	}
	if problem := cmp.Or(g.disk.Problem(), g.intakeStatus().Problem); problem != nil || g.open.Load() || !g.identity().Resubscribing {
		return problem
	}
	return errors.New("changing the subscriptions")
}

// healthy judges only the process itself: being offline is normal, and a restart is no cure for a full disk.
func (g *gateway) healthy() error {
	if g.disk.Level() == disk.Full {
		return nil
	}
	if status := g.task.Status(); status.State == keyed.Running && time.Since(status.Progress) > stuckAfter && time.Since(status.Since) > stuckAfter {
		return errors.New("the task has made no progress since " + status.Progress.UTC().Format(time.RFC3339))
	}
	return nil
}

func (g *gateway) getStatus(ctx context.Context, req *pb.GetStatusRequest) (*pb.GetStatusResponse, error) {
	if err := g.checkAddressee(req.GetGatewayId()); err != nil {
		return nil, err
	}
	return g.status(ctx)
}

func (g *gateway) status(ctx context.Context) (*pb.GetStatusResponse, error) {
	self, task, source, extent := g.identity(), g.task.Status(), g.intakeStatus(), g.ledger.Extent()
	window, sources := g.config.Billing.Window, g.sources.Load()
	s := &pb.GatewayStatus{
		GatewayId: self.ID, Epoch: self.Progress.Epoch, State: string(task.State),
		Entries: extent.End - extent.Pruned, LedgerBytes: extent.Bytes + extent.SumBytes, Sources: sources.status(),
		Window: durationpb.New(window), ClosesIn: durationpb.New(window - time.Duration(time.Now().UnixNano())%window),
		Broker: &pb.BrokerStatus{
			Address: g.mqttAddress(), Embedded: g.config.MQTT.URL == "", Topic: strings.Join(sources.subscriptions, ", "),
			Subscribed: source.Subscribed, LostSessions: int32(source.LostSessions),
		},
		Task: &pb.TaskStatus{Restarts: int32(task.Restarts), Queued: int32(task.Queued), BackPressure: durationpb.New(task.BackPressure)},
	}
	s.Disk = api.Disk(g.disk)
	s.ClockSteps, s.MaxDevices = g.clockSteps.Load(), g.config.Billing.MaxDevices
	if until, _ := g.mark(ctx); !until.IsZero() {
		s.Lag = durationpb.New(max(time.Since(until), 0))
	}
	problem := func(applies bool, text string) {
		if applies {
			s.Problems = append(s.Problems, text)
		}
	}
	if fenced := g.fencedProblem(); fenced != "" {
		s.State, s.Problems = "FENCED", []string{fenced}
	} else if cause := cmp.Or(g.disk.Problem(), source.Problem); cause != nil {
		s.Problems = []string{cause.Error()}
	}
	if task.Failure != nil && task.State != keyed.Running {
		problem(true, "the task failed: "+task.Failure.Error())
	}
	problem(source.LostSessions > 0, "the broker lost the session, and any heartbeats queued in it; turn its persistence on")
	s.Problems = append(s.Problems, sources.router.NeverMatched(idleRecords)...)
	if g.listener != nil {
		s.Listener = listenerStatus(g.listener.Stats())
	}
	if cause := g.refusedReload.Load(); cause != nil {
		s.ReloadProblem = *cause
		problem(true, "the last reload failed, so the old settings stay in force: "+*cause)
	}
	for _, c := range g.config.Certificates() {
		s.Certificates = append(s.Certificates, api.Certificate(c))
		problem(c.Problem != "", c.Problem)
	}
	if cause := g.copies.problem.Load(); cause != nil {
		problem(true, *cause)
	}
	problem(len(self.Stranded) > 0, "an earlier epoch left entries unsent; save them with meterd export")
	neverPruned := "the newest entries and the sums of pruned ones"
	if g.prunableUpTo() < extent.End {
		neverPruned = "entries that central has not confirmed"
	}
	problem(extent.Over(int64(g.config.Retention.Budget)) > 0, "the ledger is over retention.budget; "+neverPruned+" are never pruned")

	s.AlertProblems = g.couriers.Problems()
	s.Problems = append(s.Problems, s.AlertProblems...)
	if counts, err := g.counts(ctx); err != nil {
		problem(true, "the task does not answer, so the counts are unknown")
	} else {
		s.Devices, s.Heartbeats = counts.Devices, &pb.HeartbeatCounts{
			Received: counts.Received, Accepted: counts.Accepted, Duplicate: counts.Duplicate, Rejected: counts.Rejected,
			Held: counts.Held, Missing: counts.Missing,
		}
	}
	var err error
	if g.uploader != nil {
		uplink := g.uploader.Status()
		problem(uplink.Problem != "" && s.State != "FENCED", "uplink: "+uplink.Problem)
		s.Uplink = &pb.UplinkStatus{Connected: uplink.Connected, BytesSent: uplink.BytesSent, LastSnapshot: api.Timestamp(uplink.LastSnapshot), Problem: uplink.Problem}
		err = g.describeUnsent(s.Uplink, self.Progress.Confirmed)
	}
	return &pb.GetStatusResponse{Version: serve.Version(), Role: &pb.GetStatusResponse_Gateway{Gateway: s}}, err
}

func (g *gateway) counts(ctx context.Context) (counts billing.Counts, err error) {
	ctx, cancel := context.WithTimeout(ctx, countsWait)
	defer cancel()
	err = g.peek(ctx, "", func(state.Context) { counts = g.meter.Counts() })
	return counts, err
}

func (g *gateway) describeUnsent(s *pb.UplinkStatus, confirmed uint64) error {
	for oldest, err := range g.ledger.Scan(ledger.Query{After: confirmed}) {
		if err == nil {
			s.UnsentEntries, s.UnsentAge = g.ledger.Extent().End-confirmed, durationpb.New(max(time.Since(time.UnixMilli(oldest.Written)), 0))
		}
		return err
	}
	return nil
}
