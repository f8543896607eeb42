package gateway

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/gateway/savepoint"
	"github.com/meterd/meterd/internal/serve/metrics"
	"github.com/meterd/meterd/keyed"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func (g *gateway) collect(ctx context.Context, s metrics.Scrape) error {
	status, err := g.status(ctx)
	if err != nil {
		return err
	}
	collectStatus(s, status.GetGateway())
	if status.GetGateway().GetHeartbeats() != nil { // Otherwise the task does not answer.
		if counts, err := g.counts(ctx); err == nil {
			collectCounts(s, counts)
		}
	}
	if g.listener != nil {
		collectListener(s, g.listener.Stats())
	}
	g.couriers.Collect(s)
	s.Disk(g.disk)
	s.Certificates(g.config.Certificates())
	s.Flag("ready", "Whether /readyz answers 200.", g.ready() == nil)
	collectCheckpoints(s, g.task.Status().Checkpoints)
	s.Store("state", g.state.Levels())
	s.Store("ledger", g.ledger.Levels())
	states, err := g.stateSizes()
	for _, state := range states {
		s.Gauge("state_bytes", "Encoded size of a state at a recent checkpoint.", float64(state.Bytes), "operator", state.Operator, "state", state.Name)
		s.Gauge("state_keys", "Keys that hold a state at a recent checkpoint.", float64(state.Keys), "operator", state.Operator, "state", state.Name)
	}
	return err
}

func collectCounts(s metrics.Scrape, counts billing.Counts) {
	// Prometheus takes a counter that falls to have restarted from zero.
	everRejected := counts.Rejected + counts.Withdrawn
	for outcome, count := range map[string]int64{"accepted": counts.Accepted, "duplicate": counts.Duplicate, "rejected": everRejected} {
		s.Counter("heartbeats", "Heartbeats received, by outcome. One that is replayed counts again.", float64(count), "outcome", outcome)
	}
	s.Counter("heartbeats_missing", "Heartbeats that never came, going by sequence numbers and rhythm.", float64(counts.Missing))
	s.Gauge("heartbeats_held", "Accepted heartbeats that wait for their window to be chosen.", float64(counts.Held))
	s.Gauge("devices", "Devices that the gateway knows.", float64(counts.Devices))
}

func collectStatus(s metrics.Scrape, g *pb.GatewayStatus) {
	if lag := g.GetLag(); lag != nil {
		s.Gauge("lag_seconds", "Time since the end of the last window that is known to be billed.", lag.AsDuration().Seconds())
	}
	s.Gauge("window_seconds", "Length of a billing window.", g.GetWindow().AsDuration().Seconds())
	s.Gauge("devices_limit", "The most devices allowed, limits.devices.", float64(g.GetMaxDevices()))
	s.Gauge("task_state", "The task's state.", 1, "state", g.GetState())
	s.Counter("task_restarts", "Restarts of the task from its checkpoint.", float64(g.GetTask().GetRestarts()))
	s.Gauge("task_queued", "Messages that wait for the mailbox.", float64(g.GetTask().GetQueued()))
	s.Counter("back_pressure_seconds", "Time that input has waited at a full queue.", g.GetTask().GetBackPressure().AsDuration().Seconds())
	s.Counter("clock_steps", "Steps of the gateway's clock.", float64(g.GetClockSteps()))
	s.Flag("broker_subscribed", "Whether the subscription stands.", g.GetBroker().GetSubscribed())
	s.Counter("broker_lost_sessions", "Times that the broker had forgotten the session, and its queue.", float64(g.GetBroker().GetLostSessions()))
	s.Flag("reload_failed", "Whether the last reload of the settings was refused.", g.GetReloadProblem() != "")
	s.Gauge("ledger_entries", "Entries in the ledger.", float64(g.GetEntries()))
	s.Gauge("ledger_bytes", "Size of the entries and their evidence.", float64(g.GetLedgerBytes()))
	for _, source := range g.GetSources() {
		s.Counter("source_messages", "Messages that a source has taken.", float64(source.GetMessages()), "source", source.GetName())
		s.Counter("source_rejected", "Rejections of a source's input.", float64(source.GetRejected()), "source", source.GetName())
		s.Counter("source_skipped", "Records that a source's where has left out.", float64(source.GetSkipped()), "source", source.GetName())
	}
	if uplink := g.GetUplink(); uplink != nil {
		s.Flag("upload_connected", "Whether NATS is in reach.", uplink.GetConnected())
		s.Gauge("upload_unsent_entries", "Entries that central has not confirmed.", float64(uplink.GetUnsentEntries()))
		s.Gauge("upload_unsent_age_seconds", "Age of the oldest of them.", uplink.GetUnsentAge().AsDuration().Seconds())
		s.Counter("upload_sent_bytes", "Bytes sent on the uplink.", float64(uplink.GetBytesSent()))
	}
}

func collectCheckpoints(s metrics.Scrape, history []keyed.CheckpointReport) {
	failures := 0
	for _, c := range slices.Backward(history) {
		if c.Failure != nil {
			failures++
			continue
		}
		s.Gauge("checkpoint_bytes", "Size of the last completed checkpoint.", float64(c.Bytes))
		s.Gauge("checkpoint_duration_seconds", "Time that it took, on and off the mailbox.", c.OnMailbox.Seconds(), "mailbox", "on")
		s.Gauge("checkpoint_duration_seconds", "Time that it took, on and off the mailbox.", c.OffMailbox.Seconds(), "mailbox", "off")
		for _, t := range c.Subtasks() {
			index := strconv.Itoa(t.Index)
			s.Gauge("subtask_alignment_seconds", "Time that the last checkpoint's barrier waited for a subtask.", t.Alignment.Seconds(), "subtask", index)
			s.Gauge("subtask_queued_bytes", "Size of the subtask's records that were ahead of that barrier.", float64(t.QueuedBytes), "subtask", index)
			s.Gauge("subtask_back_pressure_seconds", "Time that the task waited for the subtask between the last two checkpoints.", t.BackPressure.Seconds(), "subtask", index)
		}
		break
	}
	s.Gauge("checkpoint_failures", "Checkpoints that have failed since the last completed one.", float64(failures))
}

// stateSizeCache spares a scrape from reading the whole checkpoint each time.
type stateSizeCache struct {
	mu     sync.Mutex
	states []savepoint.State
	until  time.Time
}

// stateSizes spends at most a thousandth of the time on measuring.
func (g *gateway) stateSizes() ([]savepoint.State, error) {
	cache, began := &g.stateSizeCache, time.Now()
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if began.Before(cache.until) {
		return cache.states, nil
	}
	image, err := g.state.Pin()
	if err != nil {
		return nil, err
	}
	defer image.Release()
	cache.states, err = savepoint.States(image)
	cache.until = began.Add(1000 * time.Since(began))
	return cache.states, err
}
