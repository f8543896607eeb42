package billing

import (
	"cmp"
	"fmt"
	"slices"
)

const (
	// maxCounters bounds a device's state. Past it, the longest silent counter loses its baseline.
	maxCounters = 256
	// maxDoubts bounds a counter's. Past it, each doubtful reading replaces the one before.
	maxDoubts = 64
)

// reading is a placed heartbeat of one counter.
type reading struct {
	beat
	spot spot
}

func (r *reading) value() usage { return usage{r.up, r.down} }

// counter is one of a device's sources of usage that is spread over time.
type counter struct {
	last reading
	// since is when the baseline came. Replayed readings from before then go to a twin that has earlier set.
	since   int64
	earlier bool
	// formerBoot is the boot before the last reading's, and fellAt the timestamp of the last restart or wrap.
	formerBoot uint32
	fellAt     int64
	hole       hole
	// passed counts the readings that had no sure place. The usage of later ones must cover their time.
	passed int64
	// perSecond is the bytes of each second in the last stretch that was spread.
	perSecond uint64
	// doubts are readings older than the last, in order: late ones, or the first on a clock that was set back.
	// A counter loses nothing by waiting for more to tell, and a wrong guess would bill its whole value again.
	doubts []reading
}

// hole is the latest stretch of timestamps in which a counter's readings are missing.
type hole struct {
	from, to int64
	// at is when the reading that ended it came or, with deltas, where that was placed.
	// It is 0 if the hole is only a guess, made before the rhythm was known.
	at int64
	// The counter rose from low to high in it. With deltas, high is what was spread over it.
	low, high usage
}

func (h *hole) spans(r *reading) bool { return h.from < r.stamp && r.stamp < h.to }

// fits reports that a counter's reading is one of those missing. If the clock was set back in the hole, only its value can tell.
func (h *hole) fits(r *reading) bool {
	return (h.spans(r) || h.to < h.from) && !r.value().below(h.low) && !h.high.below(r.value())
}

// isFresh reports that what is missing from a counter's hole may still be draining.
func (v *visit) isFresh(h *hole, r *reading) bool {
	return h.at != 0 && r.arrival-h.at <= silentWindows*v.settings.window()
}

// skipsAny reports that a reading may be missing between two.
func (v *visit) skipsAny(from, to *reading) bool {
	return !v.rhythm.steady || to.stamp < from.stamp || 2*(to.stamp-from.stamp) > 3*v.rhythm.interval
}

// meterReading bills what a reading adds to its counter, and returns the part that falls in its own window.
func (v *visit) meterReading(r reading) usage {
	find := func(earlier bool) int {
		return slices.IndexFunc(v.counters, func(c counter) bool { return c.earlier == earlier && c.last.from().counter == r.from().counter })
	}
	i := find(false)
	earlier := i >= 0 && r.arrival < v.counters[i].since && r.spot.reason == reasonReplayed
	if earlier {
		i = find(true)
	}
	switch {
	case i < 0:
		return v.takeBaseline(r, earlier)
	case v.settings.Cumulative:
		return v.readCounter(&v.counters[i], &r)
	}
	return v.spreadDelta(&v.counters[i], &r)
}

func (v *visit) takeBaseline(r reading, earlier bool) usage {
	if len(v.counters) == maxCounters {
		slices.SortFunc(v.counters, func(a, b counter) int { return cmp.Compare(b.last.arrival, a.last.arrival) })
		v.counters = v.counters[:maxCounters-1]
	}
	if v.counters = append(v.counters, counter{last: r, since: r.arrival, earlier: earlier, fellAt: never}); v.settings.Cumulative {
		return usage{}
	}
	return r.value()
}

func (v *visit) readCounter(c *counter, r *reading) usage {
	if c.isLate(r) {
		return usage{}
	}
	sameBoot := r.boot() == c.last.boot()
	if sameBoot && v.isAdrift(c, r) {
		c.passed++
		return usage{}
	}
	if n := len(c.doubts); sameBoot && n > 0 && r.stamp <= c.doubts[n-1].stamp {
		v.resolveDoubts(c, v.rebooted(c))
	}
	if sameBoot && r.stamp < c.last.stamp && !c.isSetBack(r) {
		if pace := paced(c.doubts, r); pace < v.settings.window() || pace <= tolerance {
			c.doubts = append(c.doubts[:min(len(c.doubts), maxDoubts-1)], *r)
			return usage{}
		}
		v.resolveDoubts(c, true)
	}
	if len(c.doubts) > 0 {
		v.resolveDoubts(c, sameBoot && v.confirms(c, r))
	}
	return v.advance(c, *r, false)
}

// isSetBack reports that an older reading cannot be a late one: it is higher, and the counter has not fallen since.
func (c *counter) isSetBack(r *reading) bool {
	return len(c.doubts) == 0 && c.fellAt < r.stamp && r.value() != c.last.value() && !r.value().below(c.last.value())
}

// isLate reports that a reading surely comes before the last.
func (c *counter) isLate(r *reading) bool {
	switch {
	case r.spot.reason == reasonReplayed && r.arrival < c.last.arrival:
		return true
	case r.boot() != c.last.boot():
		return r.boot() == c.formerBoot && r.boot() != 0
	}
	older := r.stamp < c.last.stamp
	if older && r.spot.reason == reasonUsualDelay {
		return !c.isSetBack(r) // The live heartbeats around it vouch for its timestamp.
	}
	return (older || r.value().below(c.last.value())) && c.hole.fits(r) && paced(c.doubts, r) == 0
}

// isAdrift reports that a reading has no sure place, because its backlog came out of order and the clock may have stepped.
func (v *visit) isAdrift(c *counter, r *reading) bool {
	if r.turn == resorted && r.spot.reason != reasonUsualDelay {
		return true
	}
	if len(c.doubts) > 0 || !r.value().below(c.last.value()) {
		return false
	}
	// If it is a restart after all, the next live reading shows that.
	dips := !r.value().below(usage{c.last.up / 4 * 3, c.last.down / 4 * 3})
	return r.turn == resorted || dips && (reasons[r.spot.reason].flags&FlagHeldUp != 0 || v.isFresh(&c.hole, r))
}

// paced returns for how long the readings before r have come at the clock's own pace.
func paced(before []reading, r *reading) (length int64) {
	for i := len(before) - 1; i >= 0 && before[i].stamp < r.stamp && near(before[i].delay(), r.delay()); i-- {
		length = r.arrival - before[i].arrival
	}
	return length
}

// confirms reports that r, which is no older than the last reading, goes on from the doubtful ones.
func (v *visit) confirms(c *counter, r *reading) bool {
	first, latest := &c.doubts[0], &c.doubts[len(c.doubts)-1]
	if r.value().below(latest.value()) {
		return false
	}
	stepped := first.spot.reason == reasonEvenly || first.spot.reason == reasonOwnWindows
	return r.value().below(c.last.value()) || // It restarted either way.
		paced(c.doubts, r) > tolerance && r.delay() > c.last.delay()+tolerance ||
		stepped && first.justBooted(v.settings.window())
}

// rebooted judges doubtful readings that nothing went on from. They follow a reboot if they keep the
// clock's pace, or that clock has run no longer than since the last reading came, or fell too far for a late one.
func (v *visit) rebooted(c *counter) bool {
	first, latest := &c.doubts[0], len(c.doubts)-1
	return paced(c.doubts[:latest], &c.doubts[latest]) > tolerance ||
		first.justBooted(first.arrival-c.last.arrival) || c.last.stamp-first.stamp > v.settings.maxBacklog()
}

func (r *reading) justBooted(within int64) bool { return r.stamp <= within+tolerance }

// resolveDoubts bills a counter's doubtful readings, or drops them as late ones.
func (v *visit) resolveDoubts(c *counter, accept bool) {
	for i := 0; accept && i < len(c.doubts); i++ {
		v.advance(c, c.doubts[i], true)
	}
	c.doubts = nil
}

// settleDoubts decides the doubtful readings whose wait is over.
func (v *visit) settleDoubts() {
	for i := range v.counters {
		if c := &v.counters[i]; len(c.doubts) > 0 && v.now >= v.doubtDeadline(c) && len(v.held) == 0 {
			v.resolveDoubts(c, v.rebooted(c))
		}
	}
}

func (v *visit) doubtDeadline(c *counter) int64 {
	return c.doubts[len(c.doubts)-1].arrival + silentWindows*max(v.settings.window(), v.rhythm.interval)
}

// advance moves a counter on to a reading, and spreads the usage between them.
// A reading that was doubted has its place in the evidence already.
func (v *visit) advance(c *counter, r reading, doubted bool) usage {
	from := c.last
	if r.boot() != from.boot() {
		c.formerBoot = from.boot()
	}
	switch {
	case r.value().below(from.value()):
		c.fellAt, c.hole = r.stamp, hole{}
	case !v.skipsAny(&from, &r):
	case !v.rhythm.steady:
		c.hole = hole{from.stamp, r.stamp, 0, from.value(), r.value()}
	case v.isFresh(&c.hole, &r):
		// A backlog that comes in pieces leaves several, and one hole spans them.
		c.hole.to, c.hole.at, c.hole.high = r.stamp, r.arrival, r.value()
	default:
		c.hole = hole{from.stamp, r.stamp, r.arrival, from.value(), r.value()}
	}
	used, restarted := difference(&from, &r, v.settings.CounterBits)
	over := v.stretchBetween(c, &from, &r, used)
	c.last, c.passed = r, max(c.passed-over.length/max(v.rhythm.interval, 1), 0)
	if limit := v.settings.MaxUsage; used.up > limit || used.down > limit || used.total() > limit {
		v.tally.Counts.Received--
		v.tally.Counts.Accepted--
		v.rejectBeat(&r.beat, FormFinal, fmt.Sprintf("the counter rose by more than limits.usage (%d bytes); it is the new baseline", limit))
		return usage{}
	}
	if restarted {
		v.windowFor(r.spot).flags |= FlagCounterRestart
	}
	return v.spread(used, over, &r, doubted)
}

// difference is the usage between two readings of a counter.
func difference(from, to *reading, width int) (used usage, restarted bool) {
	ranOn := to.stamp >= from.stamp && to.boot() == from.boot()
	if !ranOn && to.value().below(from.value()) {
		return to.value(), true // A reboot restarts both directions.
	}
	step := func(was, is uint64) uint64 {
		if is >= was {
			return is - was
		}
		if width >= 2 {
			if quarter := uint64(1) << (width - 2); was/quarter == 3 && is < quarter {
				return is + (4*quarter - was) // At 64 bits this overflows twice, to the right result.
			}
		}
		restarted = true
		return is
	}
	used = usage{step(from.up, to.up), step(from.down, to.down)}
	return used, restarted
}
