// Package gateway wires a gateway together: listener or source, task, stores, uplink and API.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/serve"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/serve/metrics"
	"github.com/meterd/meterd/internal/serve/notify"
	"github.com/meterd/meterd/internal/serve/page"
	"github.com/meterd/meterd/internal/serve/systemd"
	"github.com/meterd/meterd/internal/storage/disk"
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
	// unpackedDevices may be held in memory as they are, while they are busy. The rest are held encoded.
	unpackedDevices = 12_000
	// A closing minute lets heartbeats in after each timerSlice devices, and compresses its entries after each packEntriesAfter.
	// Either holds the task up for about 10 ms at most.
	timerSlice       = 512
	packEntriesAfter = 4096
)

// Options are what a gateway needs besides its settings.
type Options struct {
	Logger *slog.Logger
	// Reloads delivers new settings. Only the tariffs and the sources take effect.
	Reloads <-chan Reload
	// Ready, if set, is called once the gateway is restored and subscribed.
	Ready func(grpcAddr, brokerURL string)
}

type gateway struct {
	*store
	config  *config.Config
	logger  *slog.Logger
	sources atomic.Pointer[sources]
	// refusedReload is why the last reload failed, or nil.
	refusedReload atomic.Pointer[string]

	task *keyed.Task[billing.Input]
	// meter belongs to the mailbox.
	meter *billing.Meter
	clock
	disk *disk.Guard

	intake
	uploader *upload.Uploader // nil without an uplink
	progress progress
	unbilled unbilled
	copies   copies

	couriers *notify.Couriers

	metering, uploading, sampling, notifying *part
	exit                                     context.CancelFunc

	// admin lets one credit, replay or savepoint run at a time.
	admin          sync.Mutex
	rejectLogs     rate.Sometimes
	stateSizeCache stateSizeCache
}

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
			g.exit()
		}
	}()
	return p
}

// causeOf prefers the part's own failure to a caller's complaint that it has stopped.
func (p *part) causeOf(err error) error { return cmp.Or(p.stop(), err) }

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
	ctx, g.exit = context.WithCancel(ctx)
	defer g.exit()
	restored, unsupervised := systemd.Supervise(ctx)
	defer unsupervised()
	if err := g.awaitRoom(ctx); err != nil {
		return unlessStopped(ctx, err)
	}
	if g.store, err = openOrCreate(c, g.logger, g.observe); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, g.close()) }()
	front, err := serve.Open(c, g.credentials, g.logger)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, g.stop(front)) }()
	if err := g.begin(ctx); err != nil || ctx.Err() != nil {
		return unlessStopped(ctx, err)
	}
	probes := serve.Probes{Ready: g.ready, Healthy: g.healthy, Writable: g.disk.Writable}
	front.Serve(probes, g.register(front))
	restored(probes)
	g.logger.Info("gateway started", "id", g.identity().ID, "data", c.DataDir, "grpc", front.GRPCAddr(), "http", front.HTTPAddr(), "broker", g.mqttAddress())
	return unlessStopped(ctx, g.doChores(ctx, options, func() {
		if g.logger.Info("ready"); options.Ready != nil {
			options.Ready(front.GRPCAddr(), "tcp://"+g.mqttAddress())
			options.Ready = nil
		}
	}))
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// begin recovers the task, and then opens the gateway to the uplink and the broker.
func (g *gateway) begin(ctx context.Context) error {
	c := g.config
	options := pipelineOptions(c)
	options.Parallelism = c.Parallelism
	commitAfter := c.Inflight()
	if c.MQTT.URL == "" {
		commitAfter = 0 // The listener asks for each sync.
	}
	g.task = keyed.NewTask(g.job(&g.meter), keyed.Config[billing.Input]{
		Options: options, Store: roomyStore{g.state, ctx, g.disk}, Codec: billing.InputCodec(), Clock: g.readClock, Logger: g.logger,
		CommitAfter: commitAfter, Linger: c.Linger, Checkpoints: c.Checkpoints, Restarts: taskRestarts, Size: ledger.InputSize, TimerSlice: timerSlice,
	})
	if err := g.prepareIntake(); err != nil {
		return err
	}
	if err := g.prepareAlerts(); err != nil {
		return err
	}
	g.metering = g.start(g.task.Run)
	if err := g.apply(ctx, c); err != nil {
		return g.metering.causeOf(err)
	}
	if err := g.resumeCopies(ctx); err != nil {
		return g.metering.causeOf(err)
	}
	// Queries need the settings to be in force. The task itself judges a checkpoint that fails.
	if err := g.task.Checkpoint(ctx); errors.Is(err, keyed.ErrStopped) || ctx.Err() != nil {
		return g.metering.causeOf(err)
	}
	if err := g.route(c.Routes()); err != nil {
		return err
	}
	g.notifying = g.start(g.deliverAlerts)
	if err := g.startUplink(ctx); err != nil {
		return err
	}
	if err := g.disk.Problem(); err != nil {
		g.logger.Error("intake stopped", "cause", err)
	}
	return g.adjustIntake()
}

// register adds the gRPC services, and returns the HTTP site.
func (g *gateway) register(front *serve.Front) http.Handler {
	reader, own := gatewayBooks{g}, &service{gateway: g}
	shared := &api.Ledger{Books: reader, Statements: books.NewStatements(reader, g.ledger.Closings()), Status: g.getStatus}
	pb.RegisterLedgerServiceServer(front.GRPC, shared)
	pb.RegisterGatewayServiceServer(front.GRPC, own)
	pb.RegisterAccessServiceServer(front.GRPC, g.accessService(front.Tokens))
	pb.RegisterAlertServiceServer(front.GRPC, g.alertService())
	site := g.startSite(page.Calling(front.GRPC))
	site.Handle("/metrics", access.Readers, metrics.Handler(g.collect).ServeHTTP)
	return site
}

func pipelineOptions(c *config.Config) keyed.Options {
	options := keyed.Options{Backend: state.Backend{CachedKeys: unpackedDevices}, DropUnmatched: c.DropUnmatched}
	if c.Backend == "badger" {
		options.Backend = state.Badger(filepath.Join(c.DataDir, "scratch"))
	}
	return options
}

// stop lets the last acknowledgements go out. The listener waits for its own, and a source sends them as metering ends.
func (g *gateway) stop(front *serve.Front) error {
	deadline := time.After(uploadUntil)
	err := g.notifying.stop()
	if g.listener != nil {
		err = cmp.Or(err, g.stopIntake())
	}
	err = cmp.Or(g.metering.stop(), g.stopIntake(), err)
	if g.uploading != nil && err == nil {
		g.uploader.Finish()
		select {
		case <-g.uploading.done:
		case <-deadline:
			g.logger.Warn("stopping before central has confirmed everything; the rest goes at the next start")
		}
	}
	return cmp.Or(err, g.uploading.stop(), g.sampling.stop(), front.Close())
}

// observe logs what the operator should hear of, without letting a device flood the log.
func (g *gateway) observe(out billing.Output) {
	if out.Warning != "" {
		g.logger.Warn(out.Warning)
	}
	if r := out.Rejection; r != nil {
		g.countRejection(r)
		g.rejectLogs.Do(func() {
			g.logger.Warn("rejected input; meterd rejects lists it all", "cause", r.Cause, "topic", r.Topic, "source", r.Source, "total", r.ID)
		})
	}
}

// peek runs look on the mailbox, with one device's state.
func (g *gateway) peek(ctx context.Context, device string, look func(state.Context)) error {
	return g.task.Peek(ctx, billing.UID, device, look)
}
