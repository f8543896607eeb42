package crashsim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
)

const (
	devices = 3
	// The storm is the time of faults.
	stormLength = 13 * window
)

// plan is what kind of run a seed draws. Leaving some faults out of each run lets the model be strict about the rest.
type plan struct {
	time                                           billing.TimeMode
	warmsUp, wrongDeviceClocks, clockSteps, prunes bool
	losesDisks, losesCentral                       bool
	// These add devices: one that counts, ones that reboot and step their clocks, and sleepers.
	counters, restless, sleepers bool
	// These add slow reporters, and devices whose backlogs drain behind their live heartbeats.
	slow, patchy bool
	// parallel has the gateway start with 2, 7 and 1 subtasks in turn.
	parallel bool
	// listens has a client connect to the gateway's listener, in place of the broker. syncsAlways is mqtt.sync_always.
	listens, syncsAlways bool
	// batch is the most entries in one message.
	batch int
}

func drawPlan(d dice) plan {
	p := plan{time: billing.ByProcessing, warmsUp: d.percent(75), clockSteps: d.percent(35), losesDisks: d.percent(30)}
	if d.percent(20) {
		p.time = []billing.TimeMode{billing.ByArrival, billing.ByDevice}[d.IntN(2)]
	}
	// The ledger reads the bubble's clock for its horizon, and that one cannot step.
	p.prunes = !p.clockSteps && d.percent(40)
	// Only a gateway that still has all its entries can refill a central.
	p.losesCentral = !p.prunes && !p.losesDisks
	p.batch = []int{2, 5, exchange.BatchEntries}[d.IntN(3)]
	p.wrongDeviceClocks = p.time != billing.ByDevice
	p.counters, p.restless, p.sleepers = d.percent(50), p.wrongDeviceClocks && d.percent(40), d.percent(20)
	return p
}

// simulation is one gateway with its devices, broker and central.
type simulation struct {
	*world
	plan    plan
	model   *model
	config  *config.Config
	decoder *ingest.Router
	// never is a context that has ended, for calls that must not wait.
	never context.Context
	// alive ends with the run.
	alive context.Context

	devices, sleepers []*device
	broker            broker
	client            *client // nil unless the plan listens
	disk              *disk
	gateway           *process // nil while it is down
	stopped           time.Time
	starts            int
	// clockOffset is how far the gateway's clock is from the true time.
	clockOffset atomic.Int64
	network
	headquarters
	recoveries sync.WaitGroup

	stormy, silent bool
	// doomed says that the disk is lost soon after the next start.
	doomed bool
}

// simulate runs one seed. Call it in a bubble. Only a recovery touches dir, to rename an empty folder.
func simulate(seed uint64, dir string) *world {
	time.Sleep(time.Until(time.Date(2024, 5, 30, 0, 0, 0, 0, time.UTC)))
	s := &simulation{world: newWorld(seed), disk: newDisk(), config: config.Default(config.Gateway)}
	s.plan = drawPlan(s.dice)
	s.plan.parallel = seed%2 == 1
	// The number decides these and not the dice, so that the seeds which tests and docs name stay the runs that they describe.
	s.plan.slow, s.plan.patchy = slices.Contains([]uint64{5, 6, 7}, seed%13), slices.Contains([]uint64{6, 7, 8}, seed%13)
	if s.plan.listens = seed%7 == 2 || seed%7 == 3; s.plan.listens {
		s.plan.syncsAlways, s.client = s.oneIn(4), newClient(s)
	}
	s.model = newModel(s.world, s.plan)
	s.note("seed %d: %+v", seed, s.plan)
	s.config.DataDir, s.config.GatewayID, s.config.Billing.Time = filepath.Join(dir, "gateway"), gatewayID, s.plan.time
	s.config.Checkpoints.Interval = s.between(20*time.Second, 2*window)
	s.config.NATS.URL, s.config.Snapshot.Interval = "nats://simulated", s.between(30*time.Second, 6*window)
	s.centralDisk, s.centralConfig = newDisk(), config.Default(config.Central)
	s.centralConfig.DataDir = filepath.Join(dir, "central")
	s.loadTariff()
	var cancel context.CancelFunc
	s.never, cancel = context.WithCancel(context.Background())
	cancel()
	s.alive, cancel = context.WithCancel(context.Background())

	defer func(badger func(string, kv.Options) (kv.Engine, error)) { kv.OpenEngine = badger }(kv.OpenEngine)
	kv.OpenEngine = func(path string, options kv.Options) (kv.Engine, error) {
		if draft := filepath.Dir(path); strings.HasSuffix(draft, ".draft") {
			return s.disk.open(filepath.Base(path), options), os.MkdirAll(draft, 0o700)
		}
		if strings.HasPrefix(path, s.config.DataDir) {
			return s.disk.open(filepath.Base(path), options), nil
		}
		return s.centralDisk.open(filepath.Base(path), options), nil
	}
	realDial := exchange.Dial
	defer func() { exchange.Dial = realDial }()
	exchange.Dial = s.dial

	var err error
	if s.decoder, err = ingest.NewRouter(ingest.Route{Mapping: s.config.Mapping}); s.must("make a decoder", err) {
		s.run()
	}
	if s.gateway != nil {
		s.remove()
	}
	cancel()
	s.recoveries.Wait()
	return s.world
}

func (s *simulation) run() {
	s.runFor(s.between(0, window))
	s.bootCentral()
	if s.plan.sleepers {
		s.sleep()
	}
	s.boot()
	s.startDevices()
	if s.plan.warmsUp {
		s.runFor(s.between(2*window, 3*window))
	}
	if s.plan.warmsUp && s.plan.slow {
		s.runFor(2 * slices.Max(slowIntervals)) // Only its third heartbeat makes a device known.
	}
	s.stormy = true
	s.strike()
	for _, d := range s.sleepers {
		s.after(s.between(0, stormLength), func() { s.wake(d) })
	}
	s.runFor(stormLength)

	s.note("the storm is over")
	s.stormy = false
	s.disk.arm(fuse{})
	s.centralDisk.arm(fuse{})
	if g := s.gateway; g != nil && g.troubled {
		s.end(g)
	}
	if !s.runUntil(20*window, func() bool { return s.gateway != nil && s.gateway.subscribed && !s.broker.down && !s.linkDown }) {
		s.violate("the gateway does not come back")
	}

	s.note("the uplink is down for good, and all must be billed without it")
	s.setLink(false)
	s.runFor(s.between(0, 2*window))
	s.runUntil(20*window, func() bool { return !s.hasBacklog() })
	s.silent = true
	s.runUntil(10*window, func() bool { return s.gateway != nil && len(s.broker.queue) == 0 && s.settled() })
	if s.violation == nil {
		s.auditGateway()
	}

	s.note("the uplink is back")
	s.setLink(true)
	batches := time.Duration(len(s.model.seen) / s.plan.batch)
	s.runUntil(10*window+batches*time.Second, s.uploaded)
	if s.violation == nil {
		s.auditCentral()
	}
}

// strike brings on one fault, and plans the next.
func (s *simulation) strike() {
	if !s.stormy {
		return
	}
	s.after(s.between(0, 16*time.Second), s.strike)
	switch roll := s.IntN(100); {
	case roll < 30:
		s.strikeGateway()
	case roll < 35:
		s.brokerOutage()
	case roll < 55:
		s.retry()
	case roll < 59:
		s.sendJunk()
	case roll < 63:
		s.fault("tariff reload")
		if s.loadTariff(); s.gateway != nil && s.gateway.subscribed {
			s.gateway.apply(func() {})
		}
	case roll < 68:
		s.stepClock()
	case roll < 80:
		s.strikeNetwork()
	default:
		s.strikeCentral()
	}
}

func (s *simulation) strikeGateway() {
	g := s.gateway
	switch roll := s.IntN(10); {
	case g == nil || g.stopping:
	case roll < 6:
		s.armFuse(16)
	case roll < 7:
		s.fault("power cut between writes")
		s.end(g)
	case roll < 8:
		s.fault("clean stop")
		s.stop(g)
	default:
		g.troubled = true
		g.failing.Store(1 + s.Int32N(4)) // The third in a row restarts the task.
	}
}

// armFuse fails one of the gateway's next few writes.
func (s *simulation) armFuse(within int) {
	g, f := s.gateway, fuse{writes: 1 + s.IntN(within), lands: s.oneIn(2), cause: errPowerCut}
	if s.oneIn(4) {
		f.cause, g.troubled = errWrite, true
	}
	f.blown = func() {
		s.post(func() {
			if errors.Is(f.cause, errWrite) {
				s.fault("write error")
				return
			}
			s.fault("power cut at a write")
			s.end(g)
		})
	}
	s.disk.arm(f)
}

func (s *simulation) reboot() {
	if s.stormy && s.plan.clockSteps && s.oneIn(4) {
		s.fault("resumes on a stale clock")
		s.clockOffset.Add(-int64(time.Since(s.stopped)))
	}
	if s.stormy && s.plan.losesDisks && s.heardOf && s.oneIn(6) {
		s.fault("disk lost")
		s.replaceGateway(s.disk)
		return
	}
	s.boot()
	if g := s.gateway; s.doomed && g != nil {
		s.doomed = false
		s.after(s.between(0, 5*time.Second), func() {
			if s.gateway == g && s.stormy && s.heardOf {
				s.fault("disk lost after a stop in mid-spread")
				s.model.observe(g.ledger)
				s.remove()
				s.replaceGateway(s.disk)
			}
		})
	}
}

func (s *simulation) stepClock() {
	if !s.plan.clockSteps {
		return
	}
	s.fault("clock step")
	switch reach := []time.Duration{0, 20 * time.Second, 5 * window, 30 * time.Hour}[s.IntN(4)]; reach {
	case 0:
		s.clockOffset.Store(0)
	default:
		s.clockOffset.Add(int64(s.between(-reach, reach)))
	}
	s.note("the gateway's clock is off by %v", time.Duration(s.clockOffset.Load()))
}

// loadTariff changes the settings that the gateway reads at its next start or reload.
func (s *simulation) loadTariff() {
	t := tariff{loaded: time.Now(), allowance: 70e6 + s.Uint64N(60e6), nanosPerByte: 1 + s.Int64N(30)}
	name := fmt.Sprint("t", len(s.model.tariffs))
	s.model.tariffs[name] = t
	s.config.Billing.Tariffs = billing.Tariffs{{Name: name, Currency: "CNY", Tiers: []billing.Tier{{Above: t.allowance, PricePerMB: decimal.New(t.nanosPerByte, -3)}}}}
}
