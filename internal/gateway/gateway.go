// Package gateway wires a gateway together: broker, source, task, stores, uplink and API.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/api"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/ledger"
	"github.com/meterd/meterd/internal/serve"
	"github.com/meterd/meterd/keyed"
	pb "github.com/meterd/meterd/proto/meterd/v1"
	"github.com/meterd/meterd/state"
	"github.com/meterd/meterd/upload"
)

const (
	// uploadUntil is how long into a stop the last entries and snapshot may take. The whole stop has 5 s.
	uploadUntil = 3 * time.Second
	// taskRestarts is how often a failed task restarts before the process exits.
	taskRestarts = 5
	pruneEvery   = time.Minute
)

// Options are what a gateway needs besides its settings.
type Options struct {
	Logger *slog.Logger
	// Reloads delivers new settings. Only the tariffs and the payload mapping take effect.
	Reloads <-chan *config.Config
	// Ready, if set, is called once the gateway is restored and subscribed.
	Ready func(grpcAddr, brokerURL string)
}

type gateway struct {
	*store
	config  *config.Config
	logger  *slog.Logger
	decoder atomic.Pointer[ingest.Decoder]

	task *keyed.Task[billing.Input]
	// These belong to the mailbox.
	meter       *billing.Meter
	lastReading time.Time
	now         time.Time

	intake
	uploader *upload.Uploader // nil without an uplink
	progress progress

	// The parts stop in this order.
	metering, receiving, uploading *part
	// exit ends Run, with an error or, given errExit, without.
	exit context.CancelCauseFunc

	// admin lets one credit, replay or savepoint run at a time.
	admin      sync.Mutex
	rejectLogs rate.Sometimes
}

var errExit = errors.New("asked to exit")

// part is a goroutine that can be stopped by itself.
type part struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

// start runs a part. Its failure ends the gateway.
func (g *gateway) start(run func(context.Context) error) *part {
	ctx, cancel := context.WithCancel(context.Background())
	p := &part{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		if p.err = run(ctx); p.err != nil {
			g.exit(errExit)
		}
	}()
	return p
}

func (p *part) stop() error {
	if p == nil {
		return nil
	}
	p.cancel()
	<-p.done
	return p.err
}

// Run meters until ctx ends. It then checkpoints, leaving the open windows open.
func Run(ctx context.Context, c *config.Config, options Options) (err error) {
	g := &gateway{config: c, logger: options.Logger, rejectLogs: rate.Sometimes{First: 3, Interval: time.Minute}}
	ctx, g.exit = context.WithCancelCause(ctx)
	defer g.exit(nil)
	if g.store, err = openOrCreate(c, g.logger, g.observe); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, g.store.close()) }()
	front, err := serve.Open(c.GRPCListen, c.HTTPListen)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, g.stop(front)) }()
	if err := g.begin(ctx, front); err != nil || ctx.Err() != nil {
		return unlessStopped(ctx, err)
	}
	g.logger.Info("gateway started", "id", g.identity().ID, "data", c.DataDir, "grpc", front.GRPCAddr(), "http", front.HTTPAddr(), "broker", g.brokerAddress())
	return unlessStopped(ctx, g.serve(ctx, front, options))
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// begin recovers the task, and then opens the gateway to the uplink, the broker and callers.
func (g *gateway) begin(ctx context.Context, front *serve.Front) error {
	c := g.config
	g.task = keyed.NewTask(g.ledger.Job(&g.meter), keyed.Config[billing.Input]{
		Options: pipelineOptions(c), Store: g.state, Codec: billing.InputCodec(), Clock: g.clock, Logger: g.logger,
		CommitAfter: c.Inflight(), Linger: c.Linger, Checkpoints: c.Checkpoints, Restarts: taskRestarts,
	})
	if err := g.apply(ctx, c); err != nil {
		return err
	}
	g.metering = g.start(g.task.Run)
	select {
	case <-g.task.Started():
	case <-ctx.Done():
		return nil
	}
	// Queries need the settings to be in force, and a snapshot needs a checkpoint.
	if err := g.task.Checkpoint(ctx); err != nil {
		return err
	}
	if err := g.prepareSource(); err != nil {
		return err
	}
	g.startUplink(ctx)
	if g.identity().Progress.Fenced == "" {
		g.receiving = g.start(func(ctx context.Context) error { g.source.Run(ctx); return nil })
	}
	reader := gatewayBooks{g}
	pb.RegisterLedgerServiceServer(front.GRPC, &api.Ledger{Books: reader, Statements: books.NewStatements(reader, g.ledger.Notes()), Status: g.status})
	pb.RegisterGatewayServiceServer(front.GRPC, &service{gateway: g})
	front.Serve(serve.Probes{Ready: g.ready, Healthy: g.healthy})
	return nil
}

func pipelineOptions(c *config.Config) keyed.Options {
	options := keyed.Options{DropUnmatched: c.DropUnmatched}
	if c.Backend == "badger" {
		options.Backend = state.Badger(filepath.Join(c.DataDir, "scratch"))
	}
	return options
}

// clock compares the system clock with the monotonic one, to tell a step forward from time passing.
func (g *gateway) clock(last time.Time) (_ time.Time, notices []billing.Input) {
	reading := time.Now()
	var jumped time.Duration
	if !g.lastReading.IsZero() {
		jumped = reading.Round(0).Sub(g.lastReading.Round(0)) - reading.Sub(g.lastReading)
	}
	if g.now, notices = g.meter.Clock(reading, last, jumped); notices != nil {
		g.logger.Warn("the clock stepped; entries around now are flagged", "now", reading.UTC())
	}
	g.lastReading = reading
	return g.now, notices
}

// apply puts billing settings and a mapping in force.
func (g *gateway) apply(ctx context.Context, c *config.Config) error {
	decoder, err := ingest.NewDecoder(c.Mapping)
	if err != nil {
		return err
	}
	g.decoder.Store(decoder)
	return g.task.Submit(ctx, nil, billing.Control{Settings: &c.Billing}.Input())
}

// serve does the gateway's chores until ctx ends.
func (g *gateway) serve(ctx context.Context, front *serve.Front, options Options) error {
	prune := time.NewTicker(min(pruneEvery, g.config.Retention.Evidence))
	defer prune.Stop()
	subscribed, fenced := g.source.Subscribed(), g.fenced
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-subscribed:
			subscribed = nil
			if err := g.admit(ctx); err != nil {
				return err
			}
			if g.logger.Info("ready"); options.Ready != nil {
				options.Ready(front.GRPCAddr(), g.brokerURL())
			}
		case <-fenced:
			fenced, subscribed = nil, nil
			g.logger.Error(g.fencedProblem())
			if err := g.leaveBroker(); err != nil {
				return err
			}
		case next := <-options.Reloads:
			if err := g.reload(ctx, next); err != nil {
				return err
			}
		case <-prune.C:
			policy := ledger.Retention{Evidence: g.config.Retention.Evidence, Entries: g.config.Retention.Entries, Budget: int64(g.config.Retention.Budget)}
			if err := g.ledger.Prune(ctx, policy, g.prunableUpTo()); err != nil {
				return fmt.Errorf("prune the ledger: %w", err)
			}
		}
	}
}

func (g *gateway) reload(ctx context.Context, next *config.Config) error {
	merged := *g.config
	merged.Billing.Tariffs, merged.Mapping = next.Billing.Tariffs, next.Mapping
	merged.Mapping.MaxPayload = g.config.Mapping.MaxPayload // The connection's own limit follows from it.
	if err := g.apply(ctx, &merged); err != nil {
		return err
	}
	if err := g.task.Checkpoint(ctx); err != nil {
		g.logger.Warn("the reloaded settings are not checkpointed yet", "cause", err)
	}
	g.logger.Info("reloaded the tariffs and the payload paths; other settings need a restart", "tariffs", len(merged.Billing.Tariffs))
	return nil
}

// stop ends metering before the source, so that the last acknowledgements reach the broker.
func (g *gateway) stop(front *serve.Front) error {
	deadline := time.After(uploadUntil)
	err := cmp.Or(g.metering.stop(), g.leaveBroker())
	if g.uploading != nil && err == nil {
		g.uploader.Finish()
		select {
		case <-g.uploading.done:
		case <-deadline:
			g.logger.Warn("stopping before central has confirmed everything; the rest goes at the next start")
		}
	}
	return cmp.Or(err, g.uploading.stop(), front.Close())
}

// observe logs what the operator should hear of, without letting a device flood the log.
func (g *gateway) observe(out billing.Output) {
	if out.Warning != "" {
		g.logger.Warn(out.Warning)
	}
	if r := out.Rejection; r != nil {
		g.rejectLogs.Do(func() {
			g.logger.Warn("rejected input; meterd rejects lists it all", "cause", r.Cause, "topic", r.Topic, "total", r.ID)
		})
	}
}

// peek runs look on the mailbox, with one device's state.
func (g *gateway) peek(ctx context.Context, device string, look func(state.Context)) error {
	return g.task.Peek(ctx, billing.UID, device, look)
}
