package rate

import (
	"cmp"
	"context"
	"math"

	"github.com/meterd/meterd/billing"
)

// Times in this file are milliseconds.
const (
	// A timestamp under longestUptime counts from a boot.
	longestUptime = 1e11
	// A timestamp under firstSetClock, in 2001, is from a clock that was never set.
	firstSetClock = 1e12
	// firstStride stands for a counter's interval until that is known.
	firstStride = 60_000
)

// clocks finds the counters of a bare file whose clocks start again. Sorting those by timestamp would mix their boots,
// so they keep the file's order: each reading gets a lag, which lays its boot after the one before.
type clocks map[counterKey]*clock

type counterKey struct{ device, counter string }

func keyOf(h *billing.Heartbeat) counterKey { return counterKey{h.Device, h.Counter} }

type reading struct {
	stamp, lag int64
	up, down   uint64
	boot       string
}

func readingOf(h *billing.Heartbeat, lag int64) reading {
	return reading{h.Timestamp.UnixMilli(), lag, h.Up, h.Down, h.BootID}
}

// paceTo returns the bytes of a millisecond up to a later reading. It is negative if the counter fell.
func (r reading) paceTo(later reading) float64 {
	return (later.total() - r.total()) / float64(later.stamp-r.stamp)
}

func (r reading) total() float64 { return float64(r.up) + float64(r.down) }

// clock is what one counter's timestamps show.
type clock struct {
	// These follow the file's order.
	last     reading
	earliest int64
	strides  [2]int64
	readings int
	// falls counts the steps back, and beginnings those that go to the start of a clock that was never set.
	falls, beginnings int
	// fromZero counts those at which the counter falls to two intervals' usage or less.
	fromZero int
	// slowest and fastest are paces between lines that follow each other.
	slowest, fastest float64

	// These follow the order of the timestamps.
	before *reading
	// crowded counts the readings that fall between those of another part of the file, closer than the device reports.
	crowded int
	// contradicts says that two such parts cannot be from one run of the counter.
	contradicts bool
	// seams counts the times that one part follows another, and misfits those with a rise at a pace that no part has.
	seams, misfits int
}

// stride is the counter's interval. It is the shorter of the last two, since one may span a silence.
func (c *clock) stride() int64 {
	return cmp.Or(min(c.strides[0], c.strides[1]), c.strides[0], firstStride)
}

// follow takes the file's next reading, and returns the lag that would keep it after the one before.
func (all clocks) follow(h *billing.Heartbeat) int64 {
	c := all[keyOf(h)]
	if c == nil {
		c = &clock{last: readingOf(h, 0), earliest: h.Timestamp.UnixMilli(), slowest: math.Inf(1)}
		all[keyOf(h)] = c
	}
	r, stride, reached := readingOf(h, c.last.lag), c.stride(), c.last.stamp+c.last.lag
	switch step := r.stamp - c.last.stamp; {
	case step < 0:
		c.falls++
		if r.stamp < firstSetClock && (r.boot != c.last.boot || r.boot == "" && r.stamp <= c.earliest+stride) {
			c.beginnings++
		}
		if r.total() < c.last.total() && r.total() <= 2*float64(stride)*c.fastest {
			c.fromZero++
		}
		if r.stamp < longestUptime {
			stride = max(stride, r.stamp) // At least its uptime has passed.
		}
		r.lag = reached + stride - r.stamp
	case r.lag > 0 && step > 2*stride && r.stamp > reached-stride:
		r.lag = max(reached+1-r.stamp, 0) // The clock was set again.
	case step > 0:
		c.strides = [2]int64{step, c.strides[0]}
		if pace := c.last.paceTo(r); pace >= 0 {
			c.slowest, c.fastest = min(c.slowest, pace), max(c.fastest, pace)
		}
	}
	c.last, c.earliest, c.readings = r, min(c.earliest, r.stamp), c.readings+1
	return r.lag
}

// keepSuspects forgets the counters that never step back, and those whose lines are in no order worth keeping.
func (all clocks) keepSuspects() {
	for key, c := range all {
		if c.falls == 0 || 3*c.falls > c.readings {
			delete(all, key)
		}
	}
}

// compare takes the next reading by timestamp.
func (all clocks) compare(h *billing.Heartbeat, lag int64) {
	c := all[keyOf(h)]
	if c == nil {
		return
	}
	r, before := readingOf(h, lag), c.before
	if c.before = &r; before == nil || before.lag == lag {
		return
	}
	apart := r.stamp - before.stamp
	if apart == 0 && r.up == before.up && r.down == before.down && r.boot == before.boot {
		return // It is a retry.
	}
	if 2*apart <= c.stride() {
		c.crowded++
	}
	c.seams++
	if pace := before.paceTo(r); pace >= 0 && (2*pace < c.slowest || pace > 2*c.fastest) {
		c.misfits++
	}
	c.contradicts = c.contradicts || apart == 0 || r.up < before.up || r.down < before.down || r.boot != before.boot
}

// startsAgain reports that restarts explain a counter's steps back. Late lines, or files joined in the wrong order, would fit together when sorted.
func (all clocks) startsAgain(h *billing.Heartbeat) bool {
	c := all[keyOf(h)]
	if c == nil {
		return false
	}
	breaksPace := c.misfits > 0 && 2*c.misfits >= c.seams
	return 2*c.beginnings >= c.falls || c.contradicts && c.crowded >= c.falls || breaksPace && c.fromZero == c.falls
}

// reorder returns a sorter that has the readings of restarting clocks in the file's order, and all others as they were.
func (all clocks) reorder(ctx context.Context, byStamp *sorter) (*sorter, error) {
	if all.keepSuspects(); len(all) == 0 {
		return byStamp, nil
	}
	for next, err := range byStamp.sorted() {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		all.compare(&next.input.Heartbeat, next.fileLag)
	}
	reordered := &sorter{dir: byStamp.dir}
	for next, err := range byStamp.sorted() {
		if err == nil {
			if all.startsAgain(&next.input.Heartbeat) {
				next.lag = next.fileLag
			}
			err = reordered.add(next)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
	}
	return reordered, nil
}
