// Package simulate runs a seeded fleet of devices over real MQTT, and checks a ledger against what it sent.
package simulate

import (
	"cmp"
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/mqttconn"
)

// Plan describes a fleet and its run.
type Plan struct {
	// URL is a gateway's broker, or several gateways' separated by commas.
	URL   string
	Login mqttconn.Login
	// Topic is a filter, whose wildcards each device fills with its id.
	Topic   string
	Devices int
	// Connections is how many the devices share, to each broker. With 0 each has its own, as far as [MaxConnections] allows.
	Connections int
	// InProcess says that the gateway runs in this process, where both ends of a connection take a descriptor.
	InProcess bool
	// Inflight is the most that a connection leaves unacknowledged.
	Inflight           int
	Interval, Duration time.Duration
	Seed               uint64
	// Heavy, Outages and Roaming are shares of the devices. Retries and Bad are shares of the heartbeats.
	Heavy, Outages, Roaming, Retries, Bad float64
	// Skew is the most that a device's clock is off, either way.
	Skew time.Duration
}

// DefaultPlan is a small fleet that behaves as real ones do on a good day.
func DefaultPlan() Plan {
	return Plan{
		Topic: ingest.DefaultTopic, Devices: 100, Inflight: 256, Interval: 10 * time.Second, Duration: 30 * time.Second,
		Seed: 1, Heavy: 0.1, Retries: 0.02,
	}
}

// Check names what is wrong with a plan, by its flag.
func (p Plan) Check() error {
	switch {
	case p.Devices < 1 || p.Devices > 1_000_000:
		return errors.New("--devices must be from 1 to 1000000")
	case p.Connections < 0:
		return errors.New("--connections must be at least 1, or 0 for one for each device")
	case p.Interval < time.Millisecond || p.Duration < time.Millisecond:
		return errors.New("--interval and --duration must be at least 1ms")
	case p.Skew < 0 || p.Skew > 10*365*24*time.Hour:
		return errors.New("--skew must be from 0 to 10 years")
	case slices.ContainsFunc([]float64{p.Heavy, p.Outages, p.Roaming, p.Retries, p.Bad}, func(share float64) bool { return !(share >= 0 && share <= 1) }):
		return errors.New("--heavy, --outages, --roaming, --retries and --bad are shares from 0 to 1")
	}
	return nil
}

// Brokers cuts URL at its commas, except those in a password.
func (p Plan) Brokers() (urls []string) {
	for part := range strings.SplitSeq(p.URL, ",") {
		last := len(urls) - 1
		if last >= 0 && strings.Contains(part, "@") && !strings.Contains(part, "://") && !strings.Contains(urls[last], "@") {
			urls[last] += "," + part
		} else if part = strings.TrimSpace(part); part != "" {
			urls = append(urls, part)
		}
	}
	return urls
}

// Rounds is how many heartbeats each device sends.
func (p Plan) Rounds() int { return int((p.Duration + p.Interval - 1) / p.Interval) }

// Fleet is one run of a plan.
type Fleet struct {
	Plan
	// Prefix starts each device's id, and differs from run to run. Statements know a run by the ids' shape.
	Prefix  string
	devices []device
	brokers []string
	pool    *pool
	began   time.Time

	heartbeats, retries, bad, moves atomic.Int64
}

// New makes the devices, and settles the number of connections. The same seed gives the same usage and faults.
func New(plan Plan) *Fleet {
	f := &Fleet{Plan: plan, Prefix: books.SimulatedPrefix + strings.ToLower(cryptorand.Text()[:6]) + "-", devices: make([]device, plan.Devices)}
	f.brokers = plan.Brokers()
	allowed := MaxConnections() / max(1, len(f.brokers))
	if plan.InProcess {
		allowed /= 2
	}
	f.Connections = min(plan.Devices, cmp.Or(plan.Connections, max(1, allowed)))
	f.pool = newPool(&f.Plan)
	for n := range f.devices {
		d := &f.devices[n]
		d.id, d.random = f.Prefix+strconv.Itoa(n), rand.New(rand.NewPCG(plan.Seed, uint64(n)))
		d.topic = topicOf(plan.Topic, d.id)
		d.heavy = float64(n) < plan.Heavy*float64(plan.Devices)
		d.skew = time.Duration((2*d.random.Float64() - 1) * float64(plan.Skew))
		if rounds := plan.Rounds(); d.random.Float64() < plan.Outages {
			d.offlineFrom = rounds/4 + d.random.IntN(rounds/4+1)
			d.offlineTo = min(d.offlineFrom+rounds/3, rounds-1)
		}
		d.gateway, d.roams = n, plan.Roaming > 0 && d.random.Float64() < plan.Roaming
	}
	return f
}

// Sent counts the distinct heartbeats so far. It may be called during Run.
func (f *Fleet) Sent() int64 { return f.heartbeats.Load() }

// Result is what a run sent. The broker acknowledged all of it.
type Result struct {
	Heartbeats, Retries, Bad int64
	// Moves counts the changes of gateway.
	Moves   int64
	Bytes   uint64
	Elapsed time.Duration
	// Median and P99 are of the time from a publish to the broker's acknowledgement.
	Median, P99 time.Duration
}

// Run publishes for the plan's duration. It rides out a broker that goes away and comes back.
func (f *Fleet) Run(ctx context.Context) (Result, error) {
	// Each of the connections is one to every broker.
	publishers := make([]*publisher, f.Connections*len(f.brokers))
	for i := range publishers {
		publishers[i] = &publisher{pool: f.pool, url: f.brokers[i%len(f.brokers)], clientID: fmt.Sprintf("%sc%d", f.Prefix, i)}
	}
	defer func() {
		for _, p := range publishers {
			p.disconnect()
		}
	}()
	if err := connectAll(ctx, publishers); err != nil {
		return Result{}, err
	}
	f.began = time.Now()
	group, ctx := errgroup.WithContext(ctx)
	for i, brokers := range slices.Collect(slices.Chunk(publishers, len(f.brokers))) {
		group.Go(func() error { return f.drive(ctx, brokers, i, f.Connections) })
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	result := Result{Heartbeats: f.heartbeats.Load(), Retries: f.retries.Load(), Bad: f.bad.Load(), Moves: f.moves.Load(), Elapsed: time.Since(f.began)}
	for i := range f.devices {
		result.Bytes += f.devices[i].up + f.devices[i].down
	}
	result.Median, result.P99 = f.pool.latencies.percentile(50), f.pool.latencies.percentile(99)
	return result, nil
}

// drive runs every step-th device from first. Their turns are spread evenly over the interval.
func (f *Fleet) drive(ctx context.Context, brokers []*publisher, first, step int) error {
	spread := float64(min(f.Interval, f.Duration)) / float64(f.Devices)
	for round := range f.Rounds() {
		for n := first; n < f.Devices; n += step {
			d := &f.devices[n]
			f.roam(d)
			p := brokers[d.gateway%len(brokers)]
			err := f.pool.idle(ctx, brokers, f.began.Add(time.Duration(round)*f.Interval+time.Duration(float64(n)*spread)))
			for _, payload := range f.turn(d, round) {
				err = cmp.Or(err, p.publish(ctx, d.topic, payload))
			}
			if err != nil {
				return err
			}
		}
	}
	var err error
	for _, p := range brokers {
		err = cmp.Or(err, p.drain(ctx, 0))
	}
	return err
}
