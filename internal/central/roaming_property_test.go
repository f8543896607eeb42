package central

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/testing/testenv"
)

var roamingSeeds = flag.Int("roaming-seeds", 8, "how many seeds TestRoamingDevicesAreBilledExactly runs on the embedded store")

// Each seed has three gateways and devices that move between them, with resends, outages, kills and lost disks.
// Odd seeds have the default time mode and some clocks that stand, and in every other of those a gateway is away for days.
// Entries and evidence reach central in any order, and central crashes too.
func TestRoamingDevicesAreBilledExactly(t *testing.T) {
	for seed := range *roamingSeeds {
		t.Run(fmt.Sprint("badger/", seed), func(t *testing.T) { newJourney(t, seed, nil).run() })
	}
	t.Run("clickhouse", func(t *testing.T) { newJourney(t, 1000, testenv.StartClickHouse(t)).run() })
}

const tick = 10 * time.Second

// rover is a device, and the truth about it.
type rover struct {
	id       string
	counter  *billing.Source
	steady   bool
	interval int // in ticks
	phase    time.Duration
	clockOff time.Duration
	// stands says that its clock does, so that only seq tells its deltas apart.
	stands bool
	// One heartbeat in so many is followed by a move.
	restless int

	at           *site
	offlineUntil int
	sent, queue  []billing.Heartbeat
	up, down     uint64
	used         netUsage
}

type journey struct {
	*territory
	// reference hears everything. It is nil unless devices' clocks choose the windows.
	reference *site
	rovers    []*rover
	now       time.Time
	downUntil map[*site]int
	// whole says that no delta is spread. Otherwise each gateway spreads by what it heard, and not as the reference does.
	whole bool
	// rash says that a disk may be lost with evidence that central has yet to ask for.
	rash bool
	// shunned is a gateway that devices keep away from, because its disk is about to be lost.
	shunned *site
	// queued is what the broker of a gateway that is down holds for it. It is nil unless a gateway is away for days.
	queued map[*site][]billing.Heartbeat
}

func newJourney(t *testing.T, seed int, clickHouse *testenv.ClickHouse) *journey {
	j := &journey{territory: newTerritory(t, seed, clickHouse), now: dawn, downUntil: map[*site]int{}, rash: seed%6 == 5}
	mode, skew := billing.ByProcessing, pick(j.Rand, 0, 40*time.Second, 3*time.Minute, time.Hour, time.Hour)
	if seed%4 == 3 {
		j.queued = map[*site][]billing.Heartbeat{}
	}
	if seed%2 == 0 {
		mode = billing.ByDevice
		j.reference = newSite(t, "all", mode, 0)
	}
	for _, id := range []string{"a", "b", "c"} {
		j.sites = append(j.sites, newSite(t, id, mode, time.Duration(j.Int64N(int64(skew/time.Millisecond)+1))*time.Millisecond))
	}
	if j.whole = seed%4 == 0; j.whole {
		for _, g := range append(slices.Clone(j.sites), j.reference) {
			g.Configure(func(s *billing.Settings) { s.SpreadLong = false })
		}
	}
	for i := range 12 {
		d := &rover{
			id: fmt.Sprint("truck-", i), steady: i%4 < 2, interval: pick(j.Rand, 1, 2, 3), at: pick(j.Rand, j.sites...),
			phase: time.Duration(i) * 700 * time.Millisecond, restless: pick(j.Rand, 3, 15, 80),
		}
		if i%2 == 1 {
			d.counter, d.interval = &billing.Source{Name: "counter", Cumulative: true, CounterBits: pick(j.Rand, 0, 32)}, pick(j.Rand, 1, 2, 3, 13)
		}
		if mode == billing.ByProcessing {
			d.clockOff = pick(j.Rand, 0, 0, -7*time.Hour, 400*24*time.Hour)
			if d.stands = i >= 8; d.stands {
				d.at = j.sites[1]
			}
		}
		j.rovers = append(j.rovers, d)
	}
	return j
}

func (j *journey) run() {
	const ticks = 6 * 70
	loss := 100 + j.IntN(250)
	for n := range ticks {
		for _, d := range j.rovers {
			j.now = dawn.Add(time.Duration(n)*tick + d.phase)
			if n%d.interval == 0 {
				j.report(d, n)
			}
		}
		j.strike(n, loss)
		j.exchange()
	}
	for _, g := range j.sites {
		j.revive(g, ticks+1000)
	}
	for _, d := range j.rovers {
		j.flush(d)
	}
	for g, queue := range j.queued {
		j.runAll(time.Hour)
		j.now = j.now.Add(3 * 24 * time.Hour)
		g.Restart(j.now)
		g.Hear(j.now, queue...)
		delete(j.queued, g)
	}
	j.runAll(time.Hour)
	j.audit()
}

// runAll lets some time pass at every gateway that is up, and brings central up to date.
func (j *journey) runAll(d time.Duration) {
	for _, g := range j.sites {
		if g.offline = j.isAway(g); !g.offline {
			g.RunTo(j.now.Add(d))
		}
	}
	j.catchUp()
}

func (j *journey) isAway(g *site) bool {
	_, away := j.queued[g]
	return away
}

// report makes a device's next heartbeat, and sends it unless the device or its gateway is off.
func (j *journey) report(d *rover, n int) {
	bytes := 15_500_000 * uint64(d.interval) // 93 MB a minute
	if !d.steady {
		bytes = (5_000_000 + j.Uint64N(20_000_000)) * uint64(d.interval)
	}
	up := j.Uint64N(bytes)
	h := billing.Heartbeat{Device: d.id, Timestamp: j.now.Add(d.clockOff), Up: up, Down: bytes - up, Source: d.counter}
	if d.stands {
		h.Timestamp = time.Unix(0, 0)
	}
	if d.stands && d.counter == nil {
		h.Seq, h.HasSeq = uint64(n/d.interval), true
	}
	if d.counter != nil {
		d.up, d.down = d.up+h.Up, d.down+h.Down
		h.Up, h.Down = d.up, d.down
		if d.counter.CounterBits > 0 {
			h.Up, h.Down = d.up%(1<<32), d.down%(1<<32)
		}
	}
	if d.counter == nil || n > 0 {
		d.used.Up, d.used.Down = d.used.Up+int64(up), d.used.Down+int64(bytes-up)
	}
	// A counter needs no queue, since its next reading makes up for those that were never sent.
	if d.counter != nil && d.restless == 15 && n > 0 {
		d.queue = nil
	}
	d.queue = append(d.queue, h)
	if n > 0 && (j.IntN(d.restless) == 0 || d.at == j.shunned) {
		j.move(d, n)
	}
	if j.IntN(100) == 0 && n > 0 {
		d.offlineUntil = n + j.IntN(40)
	}
	if n >= d.offlineUntil && j.downUntil[d.at] == 0 && d.at != j.shunned {
		j.flush(d)
	}
}

// move takes a device to another gateway, where it may send again what it thinks was not acknowledged.
func (j *journey) move(d *rover, n int) {
	// A gateway that lost its disk rejects the first heartbeats of a clock that stands, since it may have billed them.
	avoided := func(g *site) bool { return g == d.at || g == j.shunned || d.stands && g == j.sites[0] }
	d.at = pick(j.Rand, slices.DeleteFunc(slices.Clone(j.sites), avoided)...)
	again := len(d.sent) - min(len(d.sent), pick(j.Rand, 0, 0, 1, 2, 9))
	d.sent, d.queue = d.sent[:again], slices.Concat(d.sent[again:], d.queue)
	if j.reference == nil {
		// A gateway takes a backlog from before the device's last visit for a clock that runs fast.
		d.sent = nil
	}
	if j.IntN(4) == 0 {
		d.offlineUntil = n + j.IntN(20)
	}
}

func (j *journey) flush(d *rover) {
	if j.isAway(d.at) {
		j.queued[d.at] = append(j.queued[d.at], d.queue...)
	} else {
		d.at.Hear(j.now, d.queue...)
	}
	if j.reference != nil {
		j.reference.Hear(j.now, d.queue...)
	}
	d.sent, d.queue = append(d.sent, d.queue...), nil
}

func (j *journey) revive(g *site, n int) {
	if until := j.downUntil[g]; until != 0 && until <= n {
		delete(j.downUntil, g)
		g.Restart(j.now)
	}
}

func (j *journey) strike(n, loss int) {
	if g := j.sites[2]; j.queued != nil && n == loss+20 {
		delete(j.downUntil, g)
		j.queued[g], g.offline = nil, true
	}
	for _, g := range j.sites {
		if j.isAway(g) {
			continue
		}
		j.revive(g, n)
		if j.IntN(150) == 0 && n > 0 && g != j.shunned {
			j.downUntil[g] = n + 1 + j.IntN(30)
		}
		if j.IntN(40) == 0 {
			g.offline = !g.offline
		}
		if j.downUntil[g] == 0 {
			g.RunTo(j.now)
		}
	}
	switch g := j.sites[0]; {
	case j.rash && n == loss:
		g.loseDisk(j.now)
	case j.rash:
	case n == loss-100:
		j.shunned = g
	case n == loss:
		// The gateway has billed all that it heard, and central has asked it for all that it needs so far.
		for _, g := range j.sites {
			g.offline = false
		}
		j.catchUp()
		g.loseDisk(j.now)
		j.shunned = nil
	}
}

// exchange lets some entries and evidence through to central.
func (j *journey) exchange() {
	g := pick(j.Rand, j.sites...)
	switch roll := j.IntN(12); {
	case roll == 0:
		j.settle()
	case g.offline || j.downUntil[g] != 0:
	case roll < 3:
		j.upload(g, 1+j.IntN(100))
	case roll < 6:
		j.question(g)
	}
}

func (j *journey) audit() {
	if j.reference != nil {
		j.reference.RunTo(j.now.Add(time.Hour))
	}
	for _, d := range j.rovers {
		entries := j.entries(books.Filter{Device: d.id})
		billed, about := netOf(entries), fmt.Sprintf("%s, every %d ticks, counter %v", d.id, d.interval, d.counter)
		if j.rash {
			require.LessOrEqual(j.t, billed.Up+billed.Down, d.used.Up+d.used.Down, "a lost disk raises the bytes of %s", about)
			require.Greater(j.t, billed.Up+billed.Down, (d.used.Up+d.used.Down)/2, about)
			continue
		}
		require.Equal(j.t, d.used, netUsage{Up: billed.Up, Down: billed.Down}, "the bytes of %s", about)
		if d.steady {
			require.Zero(j.t, billed.Amount, "%s is steadily under its allowance, and has %v", about, byMinute(entries))
		}
		if j.reference != nil && (j.whole || d.counter != nil) {
			var whole []billing.Entry
			for _, c := range j.reference.Ledger {
				if c.Device == d.id {
					whole = append(whole, c.Entry)
				}
			}
			require.Equal(j.t, byMinute(whole), byMinute(entries), "the minutes of %s", about)
		}
	}
	// Reviewing every window afresh, and all at once, must find nothing to add.
	before := j.entries(books.Filter{Gateway: books.CentralID})
	require.NotEmpty(j.t, before)
	require.NoError(j.t, j.central.db.Write(kv.Pair{Key: []byte("books/progress")}))
	require.NoError(j.t, j.central.Close())
	j.open()
	j.catchUp()
	for _, d := range j.rovers {
		was := slices.DeleteFunc(slices.Clone(before), func(e billing.Entry) bool { return e.Device != d.id })
		switch is := j.entries(books.Filter{Gateway: books.CentralID, Device: d.id}); {
		case j.rash:
		case d.stands && j.queued != nil:
			// Nothing leads from the absence to a queue that came days later, so only the look at that queue ends at the same sums.
			require.Equal(j.t, byMinute(was), byMinute(is), d.id)
		default:
			require.Len(j.t, is, len(was), d.id)
		}
	}
	require.Empty(j.t, j.invoices("2025-03").WaitingFor)
}
