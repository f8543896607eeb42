package crashsim

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/gateway/alerting"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
	"github.com/meterd/meterd/upload"
)

const (
	gatewayID = "gw"
	// counterTopics starts the topics of the source that is cumulative.
	counterTopics = "counters/"
)

func (m *message) topic() string {
	if m.counts {
		return counterTopics + m.device + "/heartbeat"
	}
	return "devices/" + m.device + "/heartbeat"
}

var (
	quiet         = slog.New(slog.DiscardHandler)
	errCheckpoint = errors.New("simulated failure of a checkpoint")
)

// identity is the part of package gateway's record that matters here. Its Recover writes one too.
type identity struct {
	ID       string          `json:"id"`
	Progress upload.Progress `json:"progress"`
}

// process is one run of the gateway, wired as package gateway wires it, but without sockets.
type process struct {
	s           *simulation
	disk        *disk
	state       *checkpoint.Store
	ledger      *ledger.Ledger
	task        *keyed.Task[billing.Input]
	credentials *access.Registry
	uploader    *upload.Uploader

	// ctx ends at a stop, and alive only with the process.
	ctx, alive   context.Context
	cancel, kill context.CancelFunc
	parts        sync.WaitGroup
	// failing is how many checkpoints are yet to fail.
	failing atomic.Int32

	// These belong to the mailbox.
	meter       *billing.Meter
	lastOffset  time.Duration
	toldOfStart bool

	// These belong to the world.
	progress             upload.Progress
	listener             *listenerLoop // nil with a broker, and until the gateway is ready
	subscribed, stopping bool
	received             int
	// troubled says that its disk has failed it, which excuses it from keeping up.
	troubled bool
}

func (s *simulation) boot() {
	s.disk.powerOn()
	g := &process{s: s, disk: s.disk, lastOffset: time.Duration(s.clockOffset.Load())}
	if !s.must("open the stores", g.open(filepath.Join(s.config.DataDir, "store"))) {
		return
	}
	s.note("the gateway starts")
	s.gateway = g
	g.alive, g.kill = context.WithCancel(s.alive)
	g.ctx, g.cancel = context.WithCancel(g.alive)
	alerts, err := g.ledger.Alerts()
	s.must("open the alerts", err)
	noAlerts := alerting.Gateway{Rules: func() *alerting.Rules { return nil }, Listening: func() time.Duration { return 0 }, List: alerts}
	tail := access.Mirror(g.credentials, keyed.Into[billing.Output](ledger.UID, slowLedger{g.ledger, g, s.split()}))
	job := g.ledger.Job(&g.meter, nil, alerting.Before(tail, noAlerts))
	options := keyed.Options{Backend: state.Backend{CachedKeys: 1}}
	if s.plan.parallel {
		options.Parallelism = []int{2, 7, 1}[s.starts%3]
	}
	s.starts++
	g.task = keyed.NewTask(job, keyed.Config[billing.Input]{
		Options: options, TimerSlice: 1,
		Store: slowStore{g.state, g, s.split(), s.split()}, Codec: billing.InputCodec(), Clock: g.clock, Logger: quiet,
		Queue: 4 * inflight, CommitAfter: inflight, Linger: s.config.Linger, Checkpoints: s.config.Checkpoints, Restarts: 5,
	})
	if s.stormy && s.oneIn(5) {
		s.armFuse(3) // A crash in the recovery from a crash.
	}
	g.start(g.task.Run)
	g.after(time.Millisecond, g.begin)
}

func (g *process) open(dir string) (err error) {
	if g.ledger, err = ledger.Open(filepath.Join(dir, "ledger"), ledger.Options{MaxRejectBytes: 1 << 20, PackAfter: 3}); err != nil {
		return err
	}
	self, err := ledger.Identity[identity](g.ledger).Get()
	if g.progress = self.Progress; err == nil && self.ID == "" {
		g.progress = upload.NewProgress(1)
		err = g.saveProgress(g.progress)
	}
	if err != nil {
		return err
	}
	if g.credentials, err = access.OpenTable(ledger.Credentials[access.Credential](g.ledger)); err != nil {
		return err
	}
	g.ledger.Issue(gatewayID, g.progress.Epoch)
	g.state, err = checkpoint.Open(filepath.Join(dir, "state"))
	return err
}

func (g *process) saveProgress(p upload.Progress) error {
	return ledger.Identity[identity](g.ledger).Put(identity{gatewayID, p})
}

// start runs a part. Its end, unless that was asked for, ends the process.
func (g *process) start(run func(context.Context) error) {
	g.parts.Go(func() {
		err := run(g.ctx)
		g.post(func() { g.partEnded(err) })
	})
}

func (g *process) partEnded(err error) {
	if err != nil && !g.troubled {
		g.s.violate("the gateway failed without a fault: %v", err)
	}
	if err != nil || !g.stopping {
		g.s.end(g)
	}
}

// post drops whatever a machine does once its power is cut.
func (g *process) post(do func()) {
	if !g.disk.isOff() {
		g.s.post(func() {
			if g.s.gateway == g {
				do()
			}
		})
	}
}

func (g *process) after(delay time.Duration, do func()) {
	g.s.after(g.s.between(delay, 2*delay), func() {
		if g.s.gateway == g && !g.stopping {
			do()
		}
	})
}

func (g *process) begin() {
	g.s.model.checkRestart(g.ledger)
	g.apply(func() {
		if g.stopping {
			return
		}
		if g.subscribed = true; g.s.model.firstReady.IsZero() {
			g.s.model.firstReady = time.Now()
		}
		if g.s.plan.listens {
			g.listen()
		}
		g.s.deliver()
		g.after(time.Millisecond, g.startUplink)
		g.after(window/2, g.prune)
	})
}

// apply puts the newest settings in force, as a start or a reload does.
func (g *process) apply(then func()) {
	settings := g.s.config.Billing
	if g.task.Submit(g.s.never, nil, billing.Control{Settings: &settings}.Input()) != nil {
		return
	}
	g.after(time.Microsecond, func() {
		g.parts.Go(func() {
			_ = g.task.Checkpoint(g.ctx) // A failed one is retried.
			time.Sleep(time.Microsecond) // The task may be ending at this instant, and posts too.
			g.post(then)
		})
	})
}

func (g *process) clock(last time.Time) (time.Time, []billing.Input) {
	offset := time.Duration(g.s.clockOffset.Load())
	if !g.toldOfStart {
		g.toldOfStart = true
		if _, resumed := g.meter.Settings(); resumed {
			return last, []billing.Input{billing.Control{Started: time.Now().Add(offset)}.Input()}
		}
	}
	now, notices := g.meter.Clock(time.Now().Add(offset), last, offset-g.lastOffset)
	g.lastOffset = offset
	return now, notices
}

func (g *process) receive(m *message, acknowledged func()) {
	// It fails only while the task is failing, and the message then stays unacknowledged.
	if g.submit(m.topic(), m.payload, func() { g.post(acknowledged) }) != nil {
		connection := g.s.broker.connection
		g.s.after(time.Second, func() {
			if connection == g.s.broker.connection {
				g.s.disconnect()
				g.s.deliver()
			}
		})
	}
}

// submit does not wait for room.
func (g *process) submit(topic, payload string, ack func()) error {
	inputs, _ := g.s.decoder.Decode(nil, topic, payload)
	if strings.HasPrefix(topic, counterTopics) {
		inputs[0].Heartbeat.Source = &billing.Source{Name: "counters", Cumulative: true}
	}
	err := g.task.Submit(g.s.never, ack, inputs...)
	// Three devices seldom fill a queue, so now and then a barrier follows right behind a message.
	g.received++
	if g.s.plan.parallel && g.received%16 == 0 {
		_ = g.task.Checkpoint(g.s.never) // It only asks, and does not wait.
	}
	return err
}

func (g *process) prune() {
	if !g.s.plan.prunes {
		return
	}
	plan, err := g.ledger.Prune(g.ctx, ledger.Retention{Evidence: 7 * window, Entries: 10 * window, Budget: 1 << 30}, g.progress.Confirmed)
	if !errors.Is(err, errPowerCut) && !errors.Is(err, errWrite) {
		g.s.must("prune", err)
	}
	if plan != nil {
		_ = g.task.Submit(g.s.never, nil, plan...) // One that is lost is made again.
	}
	g.after(window/2, g.prune)
}

// end takes away a process that has lost power, failed or stopped, and starts another later.
func (s *simulation) end(g *process) {
	if s.gateway != g {
		return
	}
	s.model.observe(g.ledger)
	s.remove()
	s.after(s.outage(), s.reboot)
}

func (s *simulation) remove() {
	g := s.gateway
	s.gateway, s.stopped = nil, time.Now()
	g.disk.cutPower()
	g.kill()
	g.parts.Wait()
	s.disconnect()
}

// stop is SIGTERM. A listener first has a while to answer what it has been sent.
func (s *simulation) stop(g *process) {
	g.subscribed, g.stopping = false, true
	if g.listener == nil {
		s.stopTask(g)
		return
	}
	g.listener.server.Shut()
	g.listener.turn()
	g.listener.after(s.between(time.Millisecond, time.Second), func() { s.stopTask(g) })
}

// stopTask has the task take a last checkpoint. Its acknowledgements still go out.
func (s *simulation) stopTask(g *process) {
	g.cancel()
	g.finishUplink()
	s.after(5*time.Second, func() { s.end(g) })
}

// wait is the time that the disk takes. Now and then that is long.
func (g *process) wait(d dice) {
	took := d.between(100*time.Microsecond, 40*time.Millisecond)
	if d.oneIn(40) {
		took *= 30
	}
	select {
	case <-time.After(took):
	case <-g.alive.Done():
	}
}

// slowStore makes writes take time. The disk cannot: it is called under locks, which would stop the bubble's clock.
type slowStore struct {
	*checkpoint.Store
	g                     *process
	appending, committing dice
}

func (s slowStore) Append(batch []byte) (uint64, error) {
	s.g.wait(s.appending)
	defer s.g.wait(s.appending)
	return s.Store.Append(batch)
}

func (s slowStore) Commit(ctx context.Context, snapshot *state.Snapshot, position uint64) (size int64, err error) {
	if ctx.Err() != nil {
		return 0, ctx.Err() // The task may as well not have called, so this must take no time.
	}
	s.g.wait(s.committing)
	fails := s.g.failing.Add(-1) >= 0
	if !fails || s.committing.oneIn(2) { // One that reports a failure may be on the disk all the same.
		size, err = s.Store.Commit(ctx, snapshot, position)
	}
	if s.g.wait(s.committing); fails {
		s.g.post(func() { s.g.s.fault("checkpoint fails") })
		return 0, errCheckpoint
	}
	s.g.post(func() { s.g.s.model.observe(s.g.ledger) })
	return size, err
}

type slowLedger struct {
	*ledger.Ledger
	g *process
	dice
}

func (l slowLedger) Barrier() func() ([]byte, error) {
	prepare := l.Ledger.Barrier()
	return func() ([]byte, error) {
		l.g.wait(l.dice)
		return prepare()
	}
}
