package audit

import (
	"fmt"
	"math"
	"slices"
)

// behaviour is something that honest devices do.
type behaviour struct {
	name   string
	faults []fault
	// intervals are shared out among a fleet. The default is 10 s and 30 s.
	intervals []float64
	// sessions says when a device is awake. The default is always.
	sessions schedule
}

// fault changes a healthy device's heartbeats.
type fault func(*device)

func does(name string, faults ...fault) behaviour { return behaviour{name: name, faults: faults} }

func (b behaviour) every(intervals ...float64) behaviour {
	b.intervals = intervals
	return b
}

func (b behaviour) in(sessions schedule) behaviour {
	b.sessions = sessions
	return b
}

var (
	naps  = onAndOff(span{70, 400}, span{60, 600})
	boots = onAndOff(span{400, 1200}, span{20, 90})

	quickNTP      = setsClockAfter(30, 120)
	uptimeOnly    = setsClockAfter(hour, hour+1)
	gatewayOutage = cutOff(span{900, 2100})
)

var behaviours = []behaviour{
	does("healthy 10 s").every(10),
	does("healthy 30 s").every(30),
	does("healthy 60 s").every(60),
	does("healthy 5 min").every(300),
	does("on the minute", keepsToTheMinute),
	does("5% take 3-20 s", slowLink(0.05)),
	does("40% take 3-20 s", slowLink(0.4)),
	does("TCP stalls", stalls),
	does("sleep").in(naps),
	does("sleep stops clock", clockSleepsToo).in(naps),
	does("batch arrays", uploadsArrays),
	does("batch bursts", uploadsBursts),
	does("1970 then NTP", setsClockAfter(30, 600)),
	does("drift to 2%", drifts),
	does("daylight saving", daylightSaving),
	does("reboots, boot_id", restartsCounter, namesBoots, quickNTP).in(boots),
	does("reboots, no boot_id", restartsCounter, uptimeOnly).in(boots),
	does("queue oldest first", drainsOldestFirst),
	does("queue newest first", drainsNewestFirst),
	does("new, 30 min backlog", cutOff(span{0, 1800})),
	does("counter reads 0 once", readsZeroOnce),
	does("outage, resends", gatewayOutage, resends),
	does("outage, slow reporters", gatewayOutage).every(60, 300),
	does("outage+DST", daylightSaving, gatewayOutage),
	does("outage+reboots", restartsCounter, namesBoots, quickNTP, gatewayOutage).in(boots),
	does("outage+reboots, no id", restartsCounter, quickNTP, gatewayOutage).in(boots),
	does("watchdog reboots", restartsCounter, namesBoots, quickNTP, gatewayOutage).in(watchdog),
	does("5 min+DST", daylightSaving).every(300),
	does("batch+DST", daylightSaving, uploadsArrays),
	does("batch+reboots", restartsCounter, namesBoots, uptimeOnly, uploadsArrays).in(boots),
}

// schedule says when a device is awake, in a run of some seconds.
type schedule func(d dice, run float64) []span

func always(d dice, run float64) []span { return []span{{d.between(0, 60), run}} }

// onAndOff draws the length of each session, and of each pause, from a range.
func onAndOff(on, off span) schedule {
	return func(d dice, run float64) (sessions []span) {
		for from := d.between(0, 60); from < run; {
			to := min(from+d.between(on.from, on.to), run)
			sessions = append(sessions, span{from, to})
			from = to + d.between(off.from, off.to)
		}
		return sessions
	}
}

// watchdog reboots three times during the gateway's outage.
func watchdog(d dice, run float64) []span {
	return []span{{d.between(0, 60), 1150}, {1180, 1480}, {1510, 1810}, {1840, run}}
}

// keepsToTheMinute reports on round seconds, by a clock that is up to half a second off.
func keepsToTheMinute(d *device) {
	offset := d.between(-0.5, 0.5)
	d.beats = nil
	for round := 2 * d.interval; round+offset < hour; round += d.interval {
		sent := round + offset
		d.beats = append(d.beats, &beat{span: span{sent - d.interval, sent}, stamp: epoch + round, arrival: sent + d.latency()})
	}
	d.count()
}

// Faults of the link.

// backToBack is the time between two messages that waited in one connection.
const backToBack = 0.002

func (d *device) queue(spacing float64) {
	for i := 1; i < len(d.beats); i++ {
		d.beats[i].arrival = max(d.beats[i].arrival, d.beats[i-1].arrival+spacing)
	}
}

func (d *device) hold(outage span, spacing float64) {
	for _, b := range d.beats {
		if outage.holds(b.arrival) {
			b.arrival = outage.to
		}
	}
	d.queue(spacing)
}

func cutOff(outage span) fault { return func(d *device) { d.hold(outage, backToBack) } }

func slowLink(share float64) fault {
	return func(d *device) {
		for _, b := range d.beats {
			if d.Float64() < share {
				b.arrival += d.between(3, 20)
			}
		}
		d.queue(backToBack)
	}
}

func stalls(d *device) {
	for range 6 {
		from := d.between(0, hour)
		d.hold(span{from, from + d.between(20, 120)}, backToBack)
	}
}

// ownOutage draws an outage of one device, and the spacing at which its queue drains.
func (d *device) ownOutage() (outage span, spacing float64) {
	from := d.between(600, 1500)
	return span{from, from + d.between(300, 900)}, d.interval / d.oneOf(2, 5, 100)
}

func drainsOldestFirst(d *device) { d.hold(d.ownOutage()) }

func drainsNewestFirst(d *device) {
	outage, spacing := d.ownOutage()
	next := outage.to
	for _, b := range slices.Backward(d.beats) {
		if outage.holds(b.to) {
			b.arrival = next
			next += spacing
		}
	}
}

func resends(d *device) {
	for _, b := range d.beats {
		if d.IntN(20) == 0 {
			d.sendAgain(b, b.arrival+d.between(1, 300), false)
		}
	}
}

func (d *device) batch() {
	period := d.oneOf(120, 180, 300)
	d.uploadEvery(period, math.Mod(d.between(0, 300), period), span{0.05, 1})
}

// uploadEvery keeps each heartbeat for the next upload, each of which draws its own latency.
func (d *device) uploadEvery(period, upload float64, takes span) {
	latency := d.between(takes.from, takes.to)
	for _, b := range d.beats {
		for upload <= b.to {
			upload, latency = upload+period, d.between(takes.from, takes.to)
		}
		b.arrival = upload + latency
	}
}

func uploadsArrays(d *device) {
	d.batch()
	d.arrays = true
}

func uploadsBursts(d *device) {
	d.batch()
	d.queue(0.02)
}

// Faults of the clock.

// booting is what a clock has counted when its device wakes.
const booting = 20

// setsClockAfter counts from 1970 at each boot, until NTP answers within some seconds.
func setsClockAfter(least, most float64) fault {
	return func(d *device) {
		wait := d.between(least, most)
		for _, b := range d.beats {
			if uptime := b.to - b.awake; uptime < wait {
				b.stamp = booting + uptime
			}
		}
	}
}

func drifts(d *device) {
	drift := d.between(-0.02, 0.02)
	for _, b := range d.beats {
		b.stamp += drift * b.to
	}
}

// daylightSaving sends local time, which changes by an hour after 20 minutes.
func daylightSaving(d *device) {
	change := d.oneOf(-hour, hour)
	for _, b := range d.beats {
		b.stamp += hour
		if b.to >= 1200 {
			b.stamp += change
		}
	}
}

func clockSleepsToo(d *device) {
	var clock float64
	for i, b := range d.beats {
		if i > 0 && b.awake != d.beats[i-1].awake {
			clock += d.between(0, d.interval) // It ran on after the last heartbeat, until it slept.
		}
		clock += b.to - b.from
		b.stamp = clock
	}
}

// Faults of the counter.

func restartsCounter(d *device) {
	for i, b := range d.beats {
		b.counter = b.delta
		if i > 0 && b.awake == d.beats[i-1].awake {
			b.counter += d.beats[i-1].counter
		}
	}
}

func namesBoots(d *device) {
	for _, b := range d.beats {
		b.boot = fmt.Sprint("b", int(b.awake))
	}
}

func readsZeroOnce(d *device) { d.beats[5+d.IntN(len(d.beats)-10)].counter = 0 }

// wrongClock rewrites the nth heartbeat of a device that sends one every 10 s.
type wrongClock struct {
	name  string
	apply func(d dice, n int, b *beat)
}

// reads makes a wrong clock from what it shows, in seconds since the start, at a true time.
func reads(name string, shows func(n int, at float64) float64) wrongClock {
	return wrongClock{name, func(_ dice, n int, b *beat) { b.stamp = epoch + shows(n, b.to) }}
}

func runs(name string, speed float64) wrongClock {
	return reads(name, func(_ int, at float64) float64 { return speed * at })
}

var wrongClocks = []wrongClock{
	runs("honest", 1),
	reads("a day behind", func(_ int, at float64) float64 { return at - 24*hour }),
	runs("stands still", 0),
	{"new boot_id each time", func(_ dice, n int, b *beat) { b.boot = fmt.Sprint("b", n) }},
	runs("10% fast", 1.1),
	runs("2x fast", 2),
	runs("6x fast", 6),
	reads("microseconds of uptime", func(_ int, at float64) float64 { return 1000*at - epoch }),
	reads("6x fast after 5 min", func(_ int, at float64) float64 { return at + 5*max(at-300, 0) }),
	runs("runs back 6x", -6),
	reads("5 of 6 in the past", func(n int, at float64) float64 {
		if n < 12 || n%6 == 0 {
			return at
		}
		return float64(-60 * n)
	}),
	reads("+1 h every minute", func(n int, at float64) float64 { return at + float64(n/6*hour) }),
	{"random, last week", func(d dice, _ int, b *beat) { b.stamp = epoch - d.between(0, 7*24*hour) }},
}
