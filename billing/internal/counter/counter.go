// Package counter turns the readings of one counter, in the order of their places, into usage over stretches of time.
//
// A reading that is out of line is believed only when the next one follows on from it.
// The caller gives each reading to [Counter.Read], and calls [Counter.Settle] when it has waited long enough for the next.
//
// Times are milliseconds.
package counter

import "math"

// shortest is the least time that two readings are taken to be apart.
const shortest = 3000

// Bytes is an amount in each direction.
type Bytes struct{ Up, Down uint64 }

// Add adds counts of bytes, and stops at the largest.
func Add(a, b uint64) uint64 { return a + min(b, ^a) }

// Total returns the sum of both directions.
func (b Bytes) Total() uint64 { return Add(b.Up, b.Down) }

func (b Bytes) reaches(other Bytes) bool { return b.Up >= other.Up && b.Down >= other.Down }

func (b Bytes) size() float64 { return float64(b.Up) + float64(b.Down) }

// Reading is a counter's value, or a delta, at its place.
type Reading struct {
	Bytes
	At, Lap, Stamp int64
	Boot           uint32
}

// runsOn reports that neither clock nor boot began again between two readings.
func (r Reading) runsOn(to Reading) bool { return r.Boot == to.Boot && r.Stamp <= to.Stamp }

// Tagged is a reading with whatever the caller needs to bill it later.
type Tagged[T any] struct {
	Reading
	// Unseen is time since the reading before that the places do not show. It is negative where they show too much.
	Unseen int64
	// OnTime says that the reading did not wait in a queue.
	OnTime bool
	Tag    T
}

// Kind says what was out of the ordinary about some usage.
type Kind uint8

// The kinds of usage.
const (
	Ordinary Kind = iota
	// Jump is a rise that was out of line, and is believed.
	Jump
	// Restart is a fall that is believed.
	Restart
)

// Usage is bytes that passed between two readings.
type Usage[T any] struct {
	Bytes
	From Reading
	To   Tagged[T]
	Kind Kind
}

// Rules say what a counter can do.
type Rules struct {
	// Pace is the bytes of a millisecond that any device could use.
	Pace float64
	// If Wraps is set, the counter does so at Range. A Range of 0 is 2^64.
	Wraps bool
	Range uint64
}

// Fall is the reading before a fall that was believed, and what has been billed since.
type Fall struct {
	Reading
	Since Bytes
}

// Counter is what is known of one counter. Start with its first reading as the Base.
type Counter[T any] struct {
	// Base is the reading that usage is counted from.
	Base Reading
	// Odd is a reading that is out of line, and not believed yet.
	Odd *Tagged[T]
	// OddUntil is the place of the last reading that had the odd one's value.
	OddUntil int64
	Former   *Fall
	// Overtaker is the latest, for deltas.
	Overtaker *Overtaker
	// Pace is the bytes of a millisecond in the latest usage.
	Pace float64
}

// Read takes the next reading, and appends to out the usage that is now known.
func (c *Counter[T]) Read(rules Rules, r Tagged[T], out []Usage[T]) []Usage[T] {
	followsReboot := c.rebooted(rules) && r.reaches(c.Odd.Bytes)
	if c.isLate(r) && !followsReboot {
		return out
	}
	if odd := c.Odd; odd != nil {
		if odd.Bytes == r.Bytes {
			c.OddUntil = r.At // A value that is stuck proves nothing.
			return out
		}
		if r.Bytes == (Bytes{}) && odd.reaches(c.Base.Bytes) {
			return out // Nor does one that may have failed to read.
		}
		if pace, follows := c.confirms(rules, r); follows {
			c.Pace = max(c.Pace, pace)
			out = c.Settle(rules, out)
			c.Pace = max(c.Pace, pace)
		}
		c.Odd = nil
	}
	if c.leapsBack(rules, r) {
		// The fall was a glitch, so what was billed since comes off the rise from the old level.
		f := c.Former
		c.Base.Bytes = Bytes{f.Up + min(f.Since.Up, r.Up-f.Up), f.Down + min(f.Since.Down, r.Down-f.Down)}
		if c.Former = nil; f.Since == (Bytes{}) {
			c.Base = f.Reading
		}
	}
	if used, inLine := c.inLine(rules, r); inLine {
		return c.believe(r, used, Ordinary, out)
	}
	c.Odd, c.OddUntil = new(r), r.At
	return out
}

// isLate reports that a reading was overtaken: it is older and lower, yet nearer the base than zero.
// Its bytes are in the base already.
func (c *Counter[T]) isLate(r Tagged[T]) bool {
	older := c.Base.Stamp - r.Stamp
	return r.Boot == c.Base.Boot && older > 0 && (!r.OnTime || older <= 2*shortest) && c.Base.reaches(r.Bytes) && 2*r.size() > c.Base.size()
}

// inLine returns the usage up to a reading, and whether the device could have used it.
func (c *Counter[T]) inLine(rules Rules, r Tagged[T]) (Bytes, bool) {
	used, possible := rules.rise(c.Base, r.Reading)
	// A counter that reads nothing has more likely failed to read than wrapped to the byte.
	blank := r.Bytes == Bytes{} && used != Bytes{}
	return used, possible && !blank && c.couldUse(rules, used, r)
}

func (c *Counter[T]) couldUse(rules Rules, used Bytes, r Tagged[T]) bool {
	return used.size() <= 1+max(rules.Pace, 4*c.Pace)*float64(max(r.At-c.Base.At+r.Unseen, shortest))
}

// rise returns the usage between two readings, if it can be explained without a restart.
func (rules Rules) rise(from, to Reading) (Bytes, bool) {
	step := func(was, is uint64) (uint64, bool) {
		if is >= was {
			return is - was, true
		}
		return rules.Range - was + is, rules.Wraps && from.runsOn(to) && was <= rules.Range-1
	}
	up, upRose := step(from.Up, to.Up)
	down, downRose := step(from.Down, to.Down)
	return Bytes{up, down}, upRose && downRose
}

// confirms reports that a reading follows on from the odd one, and at what pace.
func (c *Counter[T]) confirms(rules Rules, r Tagged[T]) (pace float64, follows bool) {
	odd := c.Odd
	before, rose := rules.rise(c.Base, odd.Reading)
	after, rises := rules.rise(odd.Reading, r.Reading)
	if rises {
		pace = after.size() / float64(max(r.At-odd.At, shortest))
	}
	// A counter that wraps at every reading or two is out of line only until its pace is known.
	_, returns := c.inLine(rules, r)
	keepsPace := rose && rises && !returns && before.size() <= 4*after.size() && after.size() <= 4*before.size()
	clockStrayed := c.Base.runsOn(r.Reading) && (!c.Base.runsOn(odd.Reading) || !odd.runsOn(r.Reading))
	switch {
	case keepsPace:
		return pace, true
	case odd.reaches(c.Base.Bytes):
		// Only a return to the old line shows a spike: the counter's return or, if it has restarted since, the clock's.
		return pace, r.reaches(odd.Bytes) || !r.reaches(c.Base.Bytes) && !clockStrayed
	case c.rebooted(rules):
		// After a reboot a small counter may pass its old level at once, or start again.
		follows = odd.runsOn(r.Reading) && !clockStrayed || !r.reaches(c.Base.Bytes)
		return 0, follows
	}
	return pace, r.reaches(odd.Bytes) && !r.reaches(c.Base.Bytes)
}

// rebooted reports that the odd reading is what a device would have used since its clock or boot began again.
func (c *Counter[T]) rebooted(rules Rules) bool {
	odd := c.Odd
	return odd != nil && !c.Base.runsOn(odd.Reading) && odd.Bytes != Bytes{} && c.couldUse(rules, odd.Bytes, *odd)
}

// clockReturns reports that the clock of a later reading runs on from this one, as if the one between had only been late.
func (r Reading) clockReturns(between, later Reading) bool {
	drift := later.Stamp - r.Stamp - (later.At - r.At)
	return between.Boot == r.Boot && between.Stamp < r.Stamp && r.runsOn(later) && max(drift, -drift) <= shortest
}

// leapsBack reports that a reading is back at the level before a fall, and did not climb there.
func (c *Counter[T]) leapsBack(rules Rules, r Tagged[T]) bool {
	f := c.Former
	if f == nil || !r.reaches(f.Bytes) {
		return false
	}
	if c.Base.Bytes == (Bytes{}) && f.runsOn(r.Reading) || f.clockReturns(c.Base, r.Reading) {
		return true
	}
	leap, drop := r.size()-c.Base.size(), f.size()-(c.Base.size()-f.Since.size())
	if f.Since == c.Base.Bytes {
		// It restarted, so a burst may carry it past the old level. Only a leap of about that level is one back.
		_, climbed := c.inLine(rules, r)
		return !climbed && 4*math.Abs(leap-drop) <= drop
	}
	return leap-c.Pace*float64(r.At-c.Base.At) > drop/2
}

// Settle believes the odd reading, if there is one.
func (c *Counter[T]) Settle(rules Rules, out []Usage[T]) []Usage[T] {
	if c.Odd == nil {
		return out
	}
	out = c.believeOdd(rules, out)
	c.Base.At = max(c.Base.At, c.OddUntil)
	return out
}

func (c *Counter[T]) believeOdd(rules Rules, out []Usage[T]) []Usage[T] {
	odd, base := *c.Odd, c.Base
	used, inLine := c.inLine(rules, odd)
	if odd.reaches(base.Bytes) {
		return c.believe(odd, used, Jump, out)
	}
	if inLine {
		return c.believe(odd, used, Ordinary, out) // It wrapped, at the pace that the next reading showed.
	}
	// A direction that fell starts from zero, as both do after a reboot.
	used = odd.Bytes
	if base.runsOn(odd.Reading) && odd.Up >= base.Up {
		used.Up -= base.Up
	}
	if base.runsOn(odd.Reading) && odd.Down >= base.Down {
		used.Down -= base.Down
	}
	if !c.couldUse(rules, used, odd) {
		used = Bytes{}
	}
	out = c.believe(odd, used, Restart, out)
	if c.Former == nil || used != (Bytes{}) {
		c.Former = &Fall{base, used} // A second new baseline leaves the higher level remembered.
	}
	return out
}

func (c *Counter[T]) believe(r Tagged[T], used Bytes, kind Kind, out []Usage[T]) []Usage[T] {
	if used != (Bytes{}) {
		c.Pace = used.size() / float64(max(r.At-c.Base.At+r.Unseen, shortest))
	}
	if f := c.Former; f != nil && r.reaches(f.Bytes) {
		c.Former = nil
	} else if f != nil {
		f.Since = Bytes{f.Since.Up + used.Up, f.Since.Down + used.Down}
	}
	out = append(out, Usage[T]{used, c.Base, r, kind})
	c.Base, c.Odd = r.Reading, nil
	return out
}
