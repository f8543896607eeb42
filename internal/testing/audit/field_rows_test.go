package audit

import "math"

// trafficStep is the seconds for which a profile's traffic is constant.
const trafficStep = 5

// profile draws the MB a minute of at least so many steps.
type profile func(d dice, steps int) []float64

func (p profile) traffic(d dice, run float64) traffic {
	rates := p(d, int(run)/trafficStep+2)
	return trafficOf(int(run), func(second int) float64 { return rates[second/trafficStep] * mb })
}

func hold(rates []float64, rate float64, steps int) []float64 {
	for range steps {
		rates = append(rates, rate)
	}
	return rates
}

func level(low, high float64) profile {
	return func(d dice, steps int) (rates []float64) {
		mean := d.between(low, high)
		for range steps {
			rates = append(rates, mean*d.between(0.98, 1.02))
		}
		return rates
	}
}

// longBursts is light, but far over the allowance for about a third of the time.
func longBursts(d dice, steps int) (rates []float64) {
	for base := d.between(10, 50); len(rates) < steps; {
		rates = hold(rates, base, int(d.between(5*minute, 20*minute))/trafficStep)
		rates = hold(rates, d.between(200, 600), int(d.between(3*minute, 10*minute))/trafficStep)
	}
	return rates
}

// downloads is idle, but for four downloads of 10-20 s at 300-700 Mbit/s.
func downloads(d dice, steps int) []float64 {
	rates := hold(nil, d.between(1, 5), steps)
	for range 4 {
		copy(rates[24+d.IntN(steps-48):], hold(nil, d.between(2250, 5250), 2+d.IntN(3)))
	}
	return rates
}

var (
	// At 10 s, a minute of this may gain two heartbeats and still be free, so edges alone fail no cell.
	wellUnder = level(50, 73)
	justUnder = level(88, 97)
	sixTimes  = level(580, 620)
	gigabytes = level(1000, 6000)

	reboots     = onAndOff(span{600, 1500}, span{30, 90})
	powerCycles = onAndOff(span{90, 240}, span{30, 60})
	ntpSoon     = span{5, 45}
)

// row is something that devices do in the field.
type row struct {
	name          string
	faults        []fault
	modes         []mode
	model         model
	interval, run float64
	sessions      schedule
	// quiet devices owe nothing. A row may lack either kind.
	quiet, heavy profile
	// coarse says that reports were lost or reset, so that they cannot show each minute's traffic.
	coarse bool
	// blind says that an innocent and a liable device can send this very input, so that no rule is right for both.
	blind bool
}

func field(name string, faults ...fault) row {
	return row{
		name: name, faults: faults, modes: []mode{deltas, counters}, model: model{0.005, span{500 * mb, 2000 * mb}},
		interval: 10, run: hour, sessions: always, quiet: wellUnder, heavy: longBursts,
	}
}

func fieldCounter(name string, faults ...fault) row {
	r := field(name, faults...)
	r.modes = []mode{counters}
	return r
}

func (r row) every(interval float64) row    { r.interval = interval; return r }
func (r row) hours(n float64) row           { r.run = n * hour; return r }
func (r row) in(sessions schedule) row      { r.sessions = sessions; return r }
func (r row) uses(quiet, heavy profile) row { r.quiet, r.heavy = quiet, heavy; return r }
func (r row) isCoarse() row                 { r.coarse = true; return r }
func (r row) isBlind() row                  { r.blind = true; return r }

func (r row) byCron() row {
	r.model.wobble = 0
	return r.in(func(_ dice, run float64) []span { return []span{{0, run}} })
}

var fieldRows = []row{
	field("healthy 10 s"),
	field("healthy 10 s, near the allowance").uses(justUnder, longBursts),
	field("healthy 25 s, near the allowance").every(25).uses(justUnder, longBursts),
	field("healthy 45 s").every(45).hours(2),
	field("healthy 1 min").every(minute).hours(6),
	field("healthy 1 min by cron").every(minute).hours(3).byCron(),
	field("healthy 5 min").every(5 * minute).hours(6),
	field("healthy 15 min").every(15*minute).hours(6).uses(level(10, 40), longBursts),
	field("healthy 60 min").every(hour).hours(8).uses(level(2, 20), level(150, 300)),
	field("jitter 5-20 s, 10 s", jitters),
	field("jitter 5-20 s, 10 s, unordered", jittersUnordered),
	field("jitter 5-20 s, 30 s, whole seconds", jitters, wholeSeconds).every(30).hours(2),
	field("jitter 5-20 s, 1 min", jitters).every(minute).hours(4),
	field("jitter 5-20 s, 2 h outage", jitters, down(2*hour).inOrder(0.5)).hours(3),
	field("outage 30 min, oldest first", down(30*minute).inOrder(2)).hours(2),
	field("outage 30 min, batches of 30 a minute", down(30*minute).inBatches(30, minute)).hours(2),
	field("outage 60 min, batches of 100 each 5 min", down(hour).inBatches(100, 5*minute)).hours(2),
	field("outage 10 min, one delta covers it", down(10*minute).inOneDelta).isCoarse(),
	field("outage 10 min, heartbeats lost", down(10*minute).losesAll).isCoarse(),
	field("outage 10 min, stamped when sent", down(10*minute).inOrder(0.2), stampsWhenSent),
	field("behind live 10 min, oldest first", down(10*minute).behindLive(oldestFirst, 1, 2)),
	field("behind live 30 min, one per heartbeat", down(30*minute).behindLive(oldestFirst, 1, 10)).hours(2),
	field("behind live 60 min, slow, oldest first", down(hour).behindLive(oldestFirst, 1, 5)).hours(2),
	field("behind live 60 min, slow, newest first", down(hour).behindLive(newestFirst, 1, 5)).hours(2),
	field("behind live 60 min, batches of 20", down(hour).behindLive(oldestFirst, 20, 2*minute)).hours(2),
	field("behind live 30 min, batches, newest first", down(30*minute).behindLive(newestFirst, 20, minute)).hours(2),
	field("behind live 60 min, 1 min reports", down(hour).behindLive(oldestFirst, 1, 20)).every(minute).hours(3),
	field("behind live, clock steps back 2 min", down(20*minute).behindLive(newestFirst, 1, 3), stepsBack(32*minute, 2*minute)),
	field("behind live, clock steps back 1 h", down(20*minute).behindLive(oldestFirst, 1, 3), stepsBack(32*minute, hour)),
	field("behind live, first backlog 20 min", downAtFirst(20*minute).behindLive(oldestFirst, 1, 3)),
	field("behind live, first backlog, newest first", downAtFirst(20*minute).behindLive(newestFirst, 1, 3)),
	field("25 dropouts, backfilled later", backfillsDropouts).hours(2),
	field("queue drains 3% faster than it fills", down(2*minute).inOrder(9.7)).hours(2).uses(justUnder, longBursts),
	field("first backlog 60 min, drains at 3x", downAtFirst(hour).inOrder(3.3)).hours(2),
	field("frozen clock, first backlog", frozen, downAtFirst(10*minute).inOrder(0.05)),
	field("frozen clock, slow drain", frozen, down(10*minute).inOrder(4)),
	field("frozen clock, 2 s interval", frozen, down(2*minute).inOrder(0.01)).every(2).hours(0.5).uses(wellUnder, sixTimes),
	field("hourly batch, 1 min samples", hourlyArrays).every(minute).hours(6),
	field("hourly burst, 10 s samples", hourlyBursts).hours(3),
	field("hourly batch, RC clock 1-3% fast", hourlyArrays, clockSpeed(1.01, 1.03)).every(minute).hours(6),
	field("hourly batch, clock resets in sleep", hourlyArrays, clockResetsInSleep).every(minute).hours(6),
	field("hourly batch, 5 min samples", hourlyArrays).every(5 * minute).hours(6),
	field("boots in 1970, NTP in seconds", restartsCounter, bootsClock(in1970, ntpSoon)).in(reboots),
	field("boots in 1970, power cycles often", restartsCounter, bootsClock(in1970, ntpSoon)).in(powerCycles).isCoarse(),
	field("fake-hwclock, NTP in seconds", restartsCounter, bootsClock(fromSavedTime, ntpSoon)).in(reboots).hours(2),
	field("fake-hwclock, power cycles often", restartsCounter, bootsClock(fromSavedTime, ntpSoon)).in(powerCycles).isCoarse(),
	field("fake-hwclock, no NTP until link is up", restartsCounter, bootsClock(fromSavedTime, span{120, 400}), down(30*minute).inOrder(0.1)).
		in(reboots).hours(2),
	fieldCounter("fake-hwclock, 1 min reports", restartsCounter, bootsClock(fromSavedTime, span{30, 150})).every(minute).in(reboots).hours(4),
	fieldCounter("uptime clock restarts into a gap", restartsCounter, restartsIntoAGap).isCoarse().
		in(func(_ dice, run float64) []span { return []span{{0, 1750}, {1800, 2200}, {2300, run}} }),
	fieldCounter("bare file, uptime clock, reboots", restartsCounter, uptimeOnly, savedBare).in(reboots),
	fieldCounter("modem resets each 2-10 min", resetsEvery(120, 600)).isCoarse(),
	fieldCounter("modem resets each 20-60 s", resetsEvery(20, 60)).isCoarse(),
	fieldCounter("modem resets each 2-10 min, 1 min reports", resetsEvery(120, 600)).every(minute).hours(4),
	fieldCounter("modem resets each 5-30 min, 5 min reports", resetsEvery(300, 1800)).every(5 * minute).hours(8),
	fieldCounter("daily reset, 10 s", hasCounted(50_000*mb), resetsAfterAnHour).hours(2).isCoarse(),
	fieldCounter("daily reset, 15 min", hasCounted(50_000*mb), resetsAfterAnHour).every(15 * minute).hours(4),
	fieldCounter("monthly reset, 45 min", hasCounted(2e6*mb), resetsAfterAnHour).every(45*minute).hours(8).uses(wellUnder, level(150, 300)),
	fieldCounter("monthly reset in an outage", hasCounted(2e6*mb), resetsAfterAnHour, down(50*minute).behindLive(newestFirst, 1, 2)).hours(2).isCoarse(),
	fieldCounter("counter restored from flash", restoresFromFlash).in(reboots).isCoarse(),
	fieldCounter("last reading all-ones, 32 bits", misreadsLast(math.MaxUint32)).uses(wellUnder, nil),
	fieldCounter("last reading all-ones, 64 bits", misreadsLast(math.MaxUint64)),
	fieldCounter("last reading spikes by 34 GB", misreadsLastBy(1<<34)),
	fieldCounter("last reading spikes by 270 MB", spikesAtLast(1<<28)).uses(wellUnder, nil).isBlind(),
	fieldCounter("last reading is a true burst", endsInABurst).uses(nil, wellUnder).isCoarse().isBlind(),
	fieldCounter("spike, and the next rises from it", flipsABitForGood),
	fieldCounter("all-ones for 1 min, then back", misreads(100, 106, math.MaxUint32)).uses(wellUnder, nil),
	fieldCounter("all-ones for 20 min, then back", misreads(100, 220, math.MaxUint32)).uses(wellUnder, nil),
	fieldCounter("zero for 20 min, then back", hasCounted(30_000*mb), misreads(100, 220, 0)).isCoarse(),
	fieldCounter("first reading is zero, modem not ready", hasCounted(30_000*mb), misreads(0, 1, 0)),
	fieldCounter("idle, then true 1 GB downloads").uses(nil, downloads).isCoarse(),
	fieldCounter("1-6 GB a minute, reboots, boot_id", restartsCounter, namesBoots).uses(nil, gigabytes).in(reboots),
	fieldCounter("1-6 GB a minute, reboots, no id", restartsCounter, bootsClock(in1970, ntpSoon)).uses(nil, gigabytes).in(reboots),
	fieldCounter("1-6 GB a minute, resets each 20-60 s", resetsEvery(20, 60)).uses(nil, gigabytes).isCoarse(),
	fieldCounter("1-6 GB a minute, 5 min reports, resets", resetsEvery(300, 1800)).every(5*minute).hours(6).uses(nil, gigabytes),
	field("retained, again after 1 h", retainsLast(hour)),
	field("retained, stale, again while live", retainsFirst),
	field("retained, again after 8 days", retainsLast(8*day)),
	field("retained, again after 92 days", retainsLast(92*day)),
	field("sent again after 8 days, at its pace", repeatsItsStart(8*day)),
	field("clock 2x fast for 1 h", clockSpeed(2, 2)).uses(wellUnder, level(180, 200)),
	field("clock 6x fast for 1 h", clockSpeed(6, 6)).uses(wellUnder, sixTimes),
	field("clock at half speed", clockSpeed(0.5, 0.5)),
	field("clock 6x fast, in short sessions", clockSpeed(6, 6)).uses(wellUnder, sixTimes).hours(4).in(onAndOff(span{300, 600}, span{1500, 2400})),
}
