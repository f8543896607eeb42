package audit

import (
	"math"
	"slices"
)

// each makes a fault of a change to every heartbeat.
func each(change func(b *beat)) fault {
	return func(d *device) {
		for _, b := range d.beats {
			change(b)
		}
	}
}

func (d *device) last() *beat { return d.beats[len(d.beats)-1] }

func (d *device) sentDuring(s span) []*beat {
	return slices.DeleteFunc(slices.Clone(d.beats), func(b *beat) bool { return !s.holds(b.to) })
}

// Faults of the link.

// outage draws the time for which a link is down.
type outage func(dice) span

// down starts once the device is no longer new.
func down(length float64) outage {
	return func(d dice) span {
		from := d.between(20*minute, 25*minute)
		return span{from, from + length*d.between(0.9, 1.1)}
	}
}

func downAtFirst(length float64) outage {
	return func(d dice) span { return span{0, length * d.between(0.9, 1.1)} }
}

// inOrder lets live heartbeats join the back of the queue.
func (o outage) inOrder(spacing float64) fault {
	return func(d *device) { d.hold(o(d.dice), spacing) }
}

func (o outage) inBatches(size int, period float64) fault {
	return func(d *device) {
		cut := o(d.dice)
		rest := d.sentDuring(span{cut.from, math.Inf(1)})
		for at, sent := cut.to, size; sent == size; at += period {
			for sent = 0; sent < min(size, len(rest)) && rest[sent].to < at; sent++ {
				rest[sent].arrival = at + 0.02*float64(sent)
			}
			rest = rest[sent:]
		}
		d.queue(backToBack)
	}
}

type order bool

const oldestFirst, newestFirst order = false, true

// behindLive sends live heartbeats at once, and a batch of the backlog in each period.
func (o outage) behindLive(first order, batch int, period float64) fault {
	return func(d *device) {
		cut := o(d.dice)
		backlog := d.sentDuring(cut)
		if first == newestFirst {
			slices.Reverse(backlog)
		}
		for i, b := range backlog {
			b.arrival = cut.to + 1 + float64(i/batch)*period + float64(i%batch)*0.02
		}
	}
}

// inOneDelta queues nothing: the next delta has all since the last one sent.
func (o outage) inOneDelta(d *device) {
	unsent := d.sentDuring(o(d.dice))
	i := slices.Index(d.beats, unsent[0])
	d.beats = slices.Delete(d.beats, i, i+len(unsent))
	next := d.beats[i]
	next.from = unsent[0].from
	next.delta = d.traffic.during(next.span)
}

func (o outage) losesAll(d *device) {
	for _, b := range d.sentDuring(o(d.dice)) {
		b.lost = true
	}
}

// backfillsDropouts drops out 25 times, and sends those heartbeats when it is back at the depot.
func backfillsDropouts(d *device) {
	var backlog []*beat
	at := 20.0 * minute
	for range 25 {
		end := at + d.between(30, 70)
		backlog = append(backlog, d.sentDuring(span{at, end})...)
		at = end + d.between(40, 80)
	}
	for i, b := range backlog {
		b.arrival = at + 0.1*float64(i)
	}
}

func jittersUnordered(d *device) {
	for _, b := range d.beats {
		b.arrival = b.to + d.between(5, 20)
	}
}

func jitters(d *device) {
	jittersUnordered(d)
	d.queue(backToBack)
}

func hourlyArrays(d *device) {
	d.uploadEvery(hour, d.between(0, hour), span{3, 15})
	d.arrays = true
}

func hourlyBursts(d *device) {
	d.uploadEvery(hour, d.between(0, hour), span{3, 15})
	d.queue(0.2)
}

func (d *device) sendAgain(b *beat, at float64, retained bool) {
	again := *b
	again.arrival, again.retained = at, retained
	d.retries = append(d.retries, &again)
}

func retainsLast(after float64) fault {
	return func(d *device) { d.sendAgain(d.last(), d.last().arrival+after, true) }
}

// retainsFirst has its first heartbeat come again at each of two subscriptions.
func retainsFirst(d *device) {
	d.sendAgain(d.beats[0], 1500, true)
	d.sendAgain(d.beats[0], 2500, true)
}

func repeatsItsStart(after float64) fault {
	return func(d *device) {
		for _, b := range d.beats[:60] {
			d.sendAgain(b, b.arrival+after, false)
		}
	}
}

func savedBare(d *device) { d.bare = true }

// Faults of the clock.

var (
	stampsWhenSent = each(func(b *beat) { b.stamp = epoch + b.arrival - 0.05 })
	wholeSeconds   = each(func(b *beat) { b.stamp = math.Floor(b.stamp) })
)

func clockSpeed(least, most float64) fault {
	return func(d *device) {
		speed := d.between(least, most)
		each(func(b *beat) { b.stamp = epoch + speed*b.to })(d)
	}
}

func stepsBack(at, by float64) fault {
	return each(func(b *beat) {
		if b.to >= at {
			b.stamp -= by
		}
	})
}

func frozen(d *device) {
	for i, b := range d.beats {
		b.stamp, b.seq = epoch, i+1
	}
}

func in1970(float64) float64 { return 0 }

// fromSavedTime is fake-hwclock, which saves the time at 17 minutes past each hour.
func fromSavedTime(stopped float64) float64 {
	return epoch + hour*math.Floor((stopped-17*minute)/hour) + 17*minute
}

// bootsClock sets the clock by when the device last stopped, until NTP answers. Each boot draws its own wait.
func bootsClock(resumes func(stopped float64) float64, wait span) fault {
	return func(d *device) {
		var start, answered float64
		before := &beat{span: span{to: -hour}, awake: -hour}
		for _, b := range d.beats {
			if b.awake != before.awake {
				start, answered = resumes(before.to), d.between(wait.from, wait.to)
			}
			if uptime := b.to - b.awake; uptime < answered {
				b.stamp = start + booting + uptime
			}
			before = b
		}
	}
}

// clockResetsInSleep starts the timestamps of each batch again.
func clockResetsInSleep(d *device) {
	first := d.beats[0]
	for _, b := range d.beats {
		if b.arrival != first.arrival {
			first = b
		}
		b.stamp = b.to - first.from
	}
}

// restartsIntoAGap loses ten minutes of its first boot. The second is first heard when its uptime is inside them.
var restartsIntoAGap = each(func(b *beat) {
	b.stamp = b.to - b.awake
	if b.to < 1800 {
		b.lost = span{2 * minute, 12 * minute}.holds(b.stamp)
	} else {
		b.lost = b.to < 2300 && b.stamp < 3*minute
	}
})

// Faults of the counter.

func hasCounted(bytes int64) fault { return each(func(b *beat) { b.counter += bytes }) }

// resetAt takes the counter to zero, while clock and heartbeats run on.
func (d *device) resetAt(at float64) {
	for _, b := range d.beats {
		if b.to > at {
			b.counter = d.traffic.during(span{at, b.to})
		}
	}
}

func resetsAfterAnHour(d *device) { d.resetAt(hour) }

func resetsEvery(least, most float64) fault {
	return func(d *device) {
		for at := d.between(least, most); at < d.last().to; at += d.between(least, most) {
			d.resetAt(at)
		}
	}
}

// restoresFromFlash goes on at each boot from a count that it saved up to five minutes before.
func restoresFromFlash(d *device) {
	var behind int64
	for i, b := range d.beats {
		if i > 0 && b.awake != d.beats[i-1].awake {
			behind += d.traffic.during(span{b.from - d.between(60, 300), b.from})
		}
		b.counter -= behind
	}
}

func misreads(from, to int, value uint64) fault {
	return func(d *device) {
		for _, b := range d.beats[from:to] {
			b.misread = &value
		}
	}
}

func misreadsLast(value uint64) fault { return func(d *device) { d.last().misread = &value } }

func misreadsLastBy(bytes int64) fault {
	return func(d *device) { misreadsLast(uint64(d.last().counter + bytes))(d) }
}

func spikesAtLast(bytes int64) fault { return func(d *device) { d.last().spike = bytes } }

// flipsABitForGood makes later readings rise from the spike.
func flipsABitForGood(d *device) {
	for _, b := range d.beats[200:] {
		b.spike = 1 << 35
	}
}

func endsInABurst(d *device) {
	last := d.last()
	for second := (int(last.from)/trafficStep + 1) * trafficStep; second+1 < len(d.traffic); second++ {
		d.traffic[second+1] = d.traffic[second] + 1500*mb/minute
	}
	more := d.traffic.during(last.span) - last.delta
	last.delta, last.counter = last.delta+more, last.counter+more
}
