package billing

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
)

// maxCounters bounds a device's state. Past it, the longest silent counter loses its baseline.
const maxCounters = 256

// reading is a placed heartbeat of one counter.
type reading struct {
	beat
	spot spot
}

// counter is one of a device's sources of usage that is spread over time.
type counter struct {
	last reading
	// formerBoot is the boot before the last reading's.
	formerBoot uint32
	// doubt is a reading older than the last: a late one, or the first on a clock that was set back.
	// A counter loses nothing by waiting for the next reading to tell.
	doubt *reading
}

func (c *counter) name() string { return c.last.from().counter }

// meterReading bills what a reading adds to its counter, and returns the part that falls in its own window.
func (v *visit) meterReading(r reading) usage {
	i := slices.IndexFunc(v.counters, func(c counter) bool { return c.name() == r.from().counter })
	if i < 0 {
		return v.takeBaseline(r)
	}
	c := &v.counters[i]
	if !v.settings.Cumulative {
		from := c.last
		if r.spot.at < from.spot.at && r.spot.lap == from.spot.lap {
			from.stamp, from.spot.at = r.stamp-v.rhythm.interval, r.spot.at-v.rhythm.interval
		} else {
			c.last = r
		}
		return v.spread(usage{r.up, r.down}, &from, &r, false)
	}
	switch rebooted := r.boot() != c.last.boot(); {
	case rebooted && r.boot() == c.formerBoot && r.boot() != 0:
		return usage{} // A late reading from before the reboot.
	case !rebooted && r.stamp < c.last.stamp:
		if c.doubt == nil || !keepsPace(c.doubt, &r) {
			c.doubt = &r
			return usage{}
		}
		if r.arrival-c.doubt.arrival <= tolerance {
			return usage{}
		}
		v.advance(c, *c.doubt, true)
	}
	return v.advance(c, r, false)
}

func (v *visit) takeBaseline(r reading) usage {
	if len(v.counters) == maxCounters {
		slices.SortFunc(v.counters, func(a, b counter) int { return cmp.Compare(b.last.arrival, a.last.arrival) })
		v.counters = v.counters[:maxCounters-1]
	}
	if v.counters = append(v.counters, counter{last: r}); v.settings.Cumulative {
		return usage{}
	}
	return usage{r.up, r.down}
}

// keepsPace reports that b moves on from a as a running clock and counter would.
func keepsPace(a, b *reading) bool {
	moved := b.stamp - a.stamp
	return moved > 0 && near(moved, b.arrival-a.arrival) && b.up >= a.up && b.down >= a.down
}

// settleDoubts decides the doubtful readings that no other followed. One is a reboot if its
// clock has run no longer than since the previous reading came, or fell too far for a late one.
func (v *visit) settleDoubts() {
	for i := range v.counters {
		c := &v.counters[i]
		if c.doubt == nil || v.now < v.doubtDeadline(c) {
			continue
		}
		doubt := *c.doubt
		c.doubt = nil
		if doubt.stamp <= doubt.arrival-c.last.arrival+tolerance || c.last.stamp-doubt.stamp > v.settings.maxBacklog() {
			v.advance(c, doubt, true)
		}
	}
}

func (v *visit) doubtDeadline(c *counter) int64 {
	return c.doubt.arrival + silentWindows*max(v.settings.window(), v.rhythm.interval)
}

// advance moves a counter on to a reading, and spreads the usage between them.
// A reading that was doubted has its place in the evidence already.
func (v *visit) advance(c *counter, r reading, doubted bool) usage {
	from := c.last
	if doubted && r.spot.at < from.spot.at {
		r.spot = onArrival(&r.beat, reasonWrongClock)
	}
	if r.boot() != from.boot() {
		c.formerBoot = from.boot()
	}
	c.last, c.doubt = r, nil
	used, restarted := difference(&from.beat, &r.beat, v.settings.CounterBits)
	if limit := v.settings.MaxUsage; used.up > limit || used.down > limit || used.total() > limit {
		v.tally.Counts.Received--
		v.tally.Counts.Accepted--
		v.rejectBeat(&r.beat, FormFinal, fmt.Sprintf("the counter rose by more than limits.usage (%d bytes); it is the new baseline", limit))
		return usage{}
	}
	if restarted {
		v.windowFor(r.spot).flags |= FlagCounterRestart
	}
	return v.spread(used, &from, &r, doubted)
}

// difference is the usage between two readings of a counter.
func difference(from, to *beat, width int) (used usage, restarted bool) {
	ranOn := to.stamp >= from.stamp && to.boot() == from.boot()
	if !ranOn && (to.up < from.up || to.down < from.down) {
		return usage{to.up, to.down}, true // A reboot restarts both directions.
	}
	step := func(was, is uint64) uint64 {
		if is >= was {
			return is - was
		}
		if width > 0 {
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

// spread shares usage among the windows between two readings, by time, to the byte. It returns the
// share of the later reading's own window for the caller to record, unless told to record that too.
func (v *visit) spread(used usage, from, to *reading, recordAll bool) (home usage) {
	end, span := to.spot, to.spot.at-from.spot.at
	byClock := to.stamp - from.stamp
	if byClock <= 0 || byClock > v.settings.maxBacklog() {
		byClock = v.rhythm.interval
	}
	switch {
	case from.spot.lap != end.lap || from.spot.labelled != end.labelled:
		span = byClock
	case v.settings.Time == ByProcessing && !end.labelled && byClock > span+max(tolerance, 2*v.rhythm.interval):
		// More time passed than the gateway's clock shows.
		own := detour{laps: v.timing.detour.laps}
		own.open(end.at - v.book.shift())
		v.timing.detour.laps = own.laps
		end, span = spot{own.at, true, own.lap, reasonOwnWindows}, byClock
	}
	span = min(max(span, 0), v.settings.maxBacklog())
	homeWindow, _ := v.locate(to.spot)
	var given usage
	for at := end.at - span; given != used; {
		part := spot{at, end.labelled, end.lap, reasonSpread}
		window, label := v.locate(part)
		at = min(at+window.Start+window.Length-label, end.at)
		sofar := usage{fraction(used.up, span-(end.at-at), span), fraction(used.down, span-(end.at-at), span)}
		share := usage{sofar.up - given.up, sofar.down - given.down}
		if given = sofar; window == homeWindow && !recordAll {
			home = share
		} else if share != (usage{}) {
			v.enter(&to.beat, part, share, false).flags |= reasons[end.reason].flags
		}
	}
	return home
}

// fraction returns n*part/whole, rounded down, for part up to whole.
func fraction(n uint64, part, whole int64) uint64 {
	if part == whole {
		return n
	}
	hi, lo := bits.Mul64(n, uint64(part))
	quotient, _ := bits.Div64(hi, lo, uint64(whole))
	return quotient
}

// awaitedUntil returns how long a window must wait for each counter's first reading past its end.
func (v *visit) awaitedUntil(w Window) (until int64) {
	for i := range v.counters {
		last := &v.counters[i].last
		if lastWindow, label := v.locate(last.spot); lastWindow.Lap == w.Lap && label < w.Start+w.Length {
			until = max(until, last.arrival+silentWindows*w.Length)
		}
	}
	return until
}
