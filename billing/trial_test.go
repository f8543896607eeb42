package billing

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

type drainOrder string

const (
	oldestFirst drainOrder = "oldest first"
	newestFirst drainOrder = "newest first"
	shuffled    drainOrder = "shuffled"
)

// step is a jump of a clock at a true time.
type step struct{ At, By int64 }

func (s step) read(at int64) int64 {
	if at >= s.At {
		return at + s.By
	}
	return at
}

// trial is one device's traffic and what goes wrong with it. Its times are true ones.
type trial struct {
	Seed                    uint64
	Interval, Jitter, Phase int64
	// Offset is how wrong the device's clock is.
	Offset           int64
	Frozen, Counters bool
	// Rate is the bytes of each millisecond. A bursty device uses up to twice that, or nothing.
	Rate   uint64
	Bursty bool
	// Daemon reads the gateway's clock between heartbeats too, as a capture cannot.
	Daemon bool
	End    int64

	faults
}

type faults struct {
	OutageFrom, OutageTo int64
	// GatewayDown says that the outage is the gateway's, so that no timer fires in it.
	GatewayDown bool
	// Spacing is the time between queued heartbeats as they drain.
	Spacing int64
	Order   drainOrder
	// LiveFirst lets new heartbeats pass the queue.
	LiveFirst               bool
	DeviceStep, GatewayStep step
	Retries                 bool
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// newTrial draws an outage that begins once the device has been live.
func newTrial(seed uint64) (trial, *rand.Rand) {
	random := rand.New(rand.NewPCG(seed, 0))
	t := trial{
		Seed: seed, Interval: pick(random, second, 10*second, 10*second, minute), Jitter: pick[int64](random, 0, 200, 900),
		Offset: pick(random, 0, 0, -hour, 400*days, 5*second-epoch), Rate: pick[uint64](random, 1000, 1500, 1750, 2500),
		Daemon: pick(random, false, true),
	}
	if t.Interval > second {
		t.Jitter *= 3
	}
	t.Phase = random.Int64N(t.Interval)
	t.OutageFrom = 5*minute + random.Int64N(minute)
	t.OutageTo = t.OutageFrom + random.Int64N(pick(random, 30*second, 3*minute, 10*minute))
	t.GatewayDown, t.LiveFirst, t.Retries = pick(random, false, true), pick(random, false, false, true), pick(random, false, true)
	t.Order = pick(random, oldestFirst, oldestFirst, newestFirst, shuffled)
	t.Spacing = t.Interval * pick[int64](random, 0, 1, 10, 50, 71, 90) / 100
	t.End = t.drained() + 5*minute
	return t, random
}

// drained is when the queue is empty at the latest.
func (t *trial) drained() int64 {
	return t.OutageTo + (t.OutageTo-t.OutageFrom+t.Interval)*t.Spacing/(t.Interval-t.Spacing)
}

// drawStep puts a step before, during or after the outage.
func (t *trial) drawStep(random *rand.Rand) step {
	from := t.OutageFrom - 2*minute
	return step{
		At: from + random.Int64N(min(t.drained(), t.OutageTo+5*minute)+2*minute-from),
		By: pick[int64](random, -1, 1) * (4*second + random.Int64N(pick(random, 30*second, 3*minute, 20*minute, 3*hour, 400*days))),
	}
}

func (t trial) faultless() *trial {
	t.faults = faults{}
	return &t
}

// delivery is a heartbeat, when it reaches the gateway, and when it would have without an outage.
type delivery struct {
	Heartbeat
	at, due int64
	bytes   uint64
}

func (t *trial) deliveries() (all []delivery) {
	random := rand.New(rand.NewPCG(t.Seed, 1))
	counter := uint64(5000 * MB)
	for at, n := t.Phase, uint64(0); at < t.End; at, n = at+t.Interval, n+1 {
		d := delivery{bytes: t.Rate * uint64(t.Interval), due: at + random.Int64N(t.Jitter+1)}
		if t.Bursty {
			d.bytes = n + random.Uint64N(2*d.bytes)
		}
		d.Heartbeat, d.at = heartbeat(t.DeviceStep.read(at)+t.Offset, d.bytes-n), d.due
		if d.Down = n; t.Frozen {
			d.Timestamp = heartbeat(t.Offset, 0).Timestamp
		}
		if counter += d.bytes; t.Counters {
			d.Up = counter - n
		}
		all = append(all, d)
	}
	t.queue(all, random)
	for _, d := range all {
		if t.Retries && random.IntN(8) == 0 {
			if d.at += random.Int64N(pick(random, second, 10*minute)); d.at < t.OutageFrom || d.at > t.OutageTo {
				all = append(all, d)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b delivery) int { return cmp.Compare(a.at, b.at) })
	return all
}

// queue holds up the deliveries that fall in the outage, and those behind them.
func (t *trial) queue(all []delivery, random *rand.Rand) {
	index := func(at int64) int {
		i, _ := slices.BinarySearchFunc(all, at, func(d delivery, at int64) int { return cmp.Compare(d.due, at) })
		return i
	}
	from, to := index(t.OutageFrom), index(t.OutageTo)
	switch queued := all[from:to]; t.Order {
	case newestFirst:
		slices.Reverse(queued)
	case shuffled:
		random.Shuffle(len(queued), func(i, j int) { queued[i], queued[j] = queued[j], queued[i] })
	case oldestFirst:
	}
	if !t.LiveFirst {
		to = len(all)
	}
	for i, next := from, t.OutageTo; i < to; i++ {
		all[i].at = max(all[i].due, next)
		next = all[i].at + t.Spacing
	}
}

// play runs the trial on a rig, and calls between, if set, after each delivery.
func (t *trial) play(r *rig, between func()) *rig {
	var last int64
	tick := func(at int64) {
		var jumped int64
		if s := t.GatewayStep; t.Daemon && last < s.At && s.At <= at && at-last <= second {
			jumped = s.By
		}
		r.clock(t.GatewayStep.read(at), jumped)
		last = at
	}
	for _, d := range t.deliveries() {
		for at := last + second; t.Daemon && at < d.at; at += second {
			if !t.GatewayDown || at < t.OutageFrom || at >= t.OutageTo {
				tick(at)
			}
		}
		tick(d.at)
		if r.harness.Process(Input{Heartbeat: d.Heartbeat}); between != nil {
			between()
		}
	}
	return r.settle()
}
