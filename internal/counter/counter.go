// Package counter turns the readings of one counter, in the order of their places, into usage over stretches of time.
//
// A reading that is out of line is believed only when the next one follows on from it.
// A jump that was believed is taken back if a later reading shows that it was no usage.
// The caller gives each reading to [Counter.Read], and calls [Counter.Settle] when it has waited long enough for the next.
//
// Times are milliseconds.
package counter

// shortest is the least time that two readings are taken to be apart.
const shortest = 3000

// Bytes is an amount in each direction.
type Bytes struct{ Up, Down uint64 }

// Add adds counts of bytes, and stops at the largest.
func Add(a, b uint64) uint64 { return a + min(b, ^a) }

// Total returns the sum of both directions.
func (b Bytes) Total() uint64 { return Add(b.Up, b.Down) }

func (b Bytes) reaches(other Bytes) bool { return b.Up >= other.Up && b.Down >= other.Down }

// Plus adds in each direction, and stops at the largest.
func (b Bytes) Plus(other Bytes) Bytes { return Bytes{Add(b.Up, other.Up), Add(b.Down, other.Down)} }

// Less subtracts in each direction, and stops at zero.
func (b Bytes) Less(other Bytes) Bytes {
	other = b.Least(other)
	return Bytes{b.Up - other.Up, b.Down - other.Down}
}

// Least returns the smaller count in each direction.
func (b Bytes) Least(other Bytes) Bytes { return Bytes{min(b.Up, other.Up), min(b.Down, other.Down)} }

// pace returns the bytes of a millisecond, if they passed in so long a time.
func (b Bytes) pace(length int64) float64 { return b.size() / float64(max(length, shortest)) }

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
	// TooFast is a jump that the line could not have carried. Its bytes are not to be billed.
	TooFast
	// TakeBack is no usage. Its bytes come off the usage that is in doubt, the latest first.
	TakeBack
)

// Usage is bytes that passed between two readings.
type Usage[T any] struct {
	Bytes
	From Reading
	To   Tagged[T]
	Kind Kind
	// InDoubt numbers, from 1, the usage that a TakeBack would come off. A 1 ends the doubt about all earlier usage.
	InDoubt int
}

// Counter is what is known of one counter. Start with its first reading as the Base.
type Counter[T any] struct {
	// Base is the reading that usage is counted from.
	Base Reading
	// Odd is a reading that is out of line, and not believed yet.
	Odd *Tagged[T]
	// OddUntil is the place of the last reading that had the odd one's value.
	OddUntil int64
	// Dip is a fall just before the odd reading, which passed for a glitch.
	Dip    *Reading
	Former *Fall
	Doubt  *Doubt
	// Ahead is what was billed twice between a false fall and the leap back. It comes off the next rises.
	Ahead Bytes
	// Restarts says that the latest fall was counted from zero, and RestartsAtBoot that such a fall came with a new boot.
	Restarts, RestartsAtBoot bool
	// NearZero says that a reading since the base was passed over as late, though it could be the first of a new count.
	NearZero bool
	// Peak is the highest value of the base's boot that was passed over as late, until a live reading speaks for it.
	Peak Bytes
	// Overtaker is the latest, for deltas.
	Overtaker *Overtaker
	// Pace is the bytes of a millisecond in the latest usage.
	Pace float64
}

// Read takes the next reading, and appends to out the usage that is now known.
func (c *Counter[T]) Read(rules Rules, r Tagged[T], out []Usage[T]) []Usage[T] {
	if !c.takes(rules, r.Bytes) {
		return out
	}
	if c.isLate(rules, r) && !c.followsReboot(rules, r) {
		return out
	}
	var dip *Reading
	if odd := c.Odd; odd != nil {
		if odd.Bytes == r.Bytes {
			c.OddUntil = r.At // A value that is stuck proves nothing.
			return out
		}
		if r.Bytes == (Bytes{}) && odd.reaches(c.Base.Bytes) {
			return out // Nor does one that may have failed to read.
		}
		caughtUp := c.caughtUp(rules, r)
		if pace, follows := c.confirms(rules, r); follows || caughtUp {
			from := c.Base.At
			out = c.settle(rules, pace, out)
			if r.Unseen < 0 {
				r.Unseen = min(r.Unseen+c.Base.At-from, 0) // Some of the time that it discounts lies before the new base.
			}
		} else if c.Base.reaches(odd.Bytes) && odd.Bytes != (Bytes{}) {
			dip = &odd.Reading
		}
		if c.Odd = nil; caughtUp && c.Former != nil && r.reaches(c.Former.Bytes) {
			c.Former = nil // It climbed past that level, and did not leap back to it.
		}
	}
	if c.leapsBack(rules, r) {
		c.undoFall(r.Bytes)
	} else if c.beganAbove(rules, r) {
		c.Doubt = nil
		return c.believe(rules, r, r.Bytes, Restart, out)
	}
	if used, inLine := c.inLine(rules, r); inLine {
		return c.believe(rules, r, used, Ordinary, out)
	}
	c.Odd, c.OddUntil, c.Dip = new(r), r.At, dip
	return out
}

// Pass takes a reading that seems late, and so bills nothing. It may instead be a live one, with an old time on its clock.
func (c *Counter[T]) Pass(rules Rules, r Reading) {
	c.NearZero = c.NearZero || r.Bytes != Bytes{} && !r.reaches(c.Base.Bytes) && r.pace(rules.Rhythm) <= 2*c.Pace
	fell := c.Former != nil && c.Former.Boot == r.Boot
	if r.Boot != 0 && r.Boot == c.Base.Boot && !fell && r.reaches(c.Base.Bytes) && r.reaches(c.Peak) {
		c.Peak = r.Bytes
	}
}

// takes reports that a value is a reading. All ones is a failed read, unless that direction has never read anything else.
// Its first true value is then its baseline.
func (c *Counter[T]) takes(rules Rules, value Bytes) bool {
	if rules.IsAllOnes(value.Up) && value.Up != c.Base.Up || rules.IsAllOnes(value.Down) && value.Down != c.Base.Down {
		return false
	}
	if rules.IsAllOnes(c.Base.Up) {
		c.Base.Up = value.Up
	}
	if rules.IsAllOnes(c.Base.Down) {
		c.Base.Down = value.Down
	}
	return true
}

// isLate reports that a reading was overtaken: it is older and lower, yet nearer the base than zero,
// or far more than the first after a reboot could be. Its bytes are in the base already.
func (c *Counter[T]) isLate(rules Rules, r Tagged[T]) bool {
	older := c.Base.Stamp - r.Stamp
	return r.Boot == c.Base.Boot && older > 0 && (!r.OnTime || older <= 2*shortest) && c.Base.reaches(r.Bytes) &&
		(2*r.size() > c.Base.size() || !rules.allow(r.Bytes, c.Pace, 16*c.running(rules, r)))
}

// inLine returns the usage up to a reading, and whether the device could have used it.
func (c *Counter[T]) inLine(rules Rules, r Tagged[T]) (Bytes, bool) {
	used, possible := rules.rise(c.Base, r.Reading)
	// A counter that reads nothing has more likely failed to read than wrapped to the byte.
	blank := r.Bytes == Bytes{} && used != Bytes{}
	return used, possible && !blank && c.couldUse(rules, used, r)
}

func (c *Counter[T]) couldUse(rules Rules, used Bytes, r Tagged[T]) bool {
	return rules.allow(used, c.Pace, c.since(r))
}

// since returns the time from the base to a reading.
func (c *Counter[T]) since(r Tagged[T]) int64 { return r.At - c.Base.At + r.Unseen }

// confirms reports that a reading follows on from the odd one, and at what pace.
func (c *Counter[T]) confirms(rules Rules, r Tagged[T]) (pace float64, follows bool) {
	odd := c.Odd
	before, rose := rules.rise(c.Base, odd.Reading)
	after, rises := rules.rise(odd.Reading, r.Reading)
	if rises {
		pace = after.pace(r.At - odd.At)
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
		restarted := !r.reaches(c.Base.Bytes) || c.Restarts && !c.fitsLine(r) && c.mayFollowBurst(rules, r, before.size(), c.Pace)
		return pace, r.reaches(odd.Bytes) || restarted && !clockStrayed
	case c.rebooted(rules):
		// After a reboot a small counter may pass its old level at once, or start again.
		follows = odd.runsOn(r.Reading) && !clockStrayed || !r.reaches(c.Base.Bytes) || c.RestartsAtBoot && r.Boot != c.Base.Boot
		return pace, follows
	case c.isOnOldLine(rules, *odd):
		return pace, !r.reaches(c.Base.Bytes) || r.Less(odd.Bytes).size() <= 4*c.Doubt.Pace*float64(r.At-odd.At)
	}
	startsAgain := odd.Bytes != Bytes{} && c.fitsRestart(rules, odd.Bytes, *odd)
	return pace, !r.reaches(c.Base.Bytes) && (r.reaches(odd.Bytes) || startsAgain)
}

// Settle believes the odd reading, if there is one. Its repeats then count as a rise of nothing.
func (c *Counter[T]) Settle(rules Rules, out []Usage[T]) []Usage[T] {
	if c.Odd == nil {
		return out
	}
	last := *c.Odd
	repeated := c.OddUntil > last.At
	if out = c.settle(rules, 0, out); repeated {
		last.At = c.Base.At
		out = c.weigh(rules, &Usage[T]{From: c.Base, To: last}, out)
	}
	return out
}

// settle believes the odd reading, given the pace at which the next one followed.
func (c *Counter[T]) settle(rules Rules, next float64, out []Usage[T]) []Usage[T] {
	if !c.Odd.reaches(c.Base.Bytes) {
		c.Pace = max(c.Pace, next)
		if c.Doubt != nil && c.Doubt.keepsOnAt(next) {
			c.Doubt = nil
		}
	}
	if c.roseFromDip(rules, next) {
		c.Restarts, c.Doubt = true, nil
		out = c.believe(rules, *c.Odd, c.Odd.Bytes, Restart, out)
	} else {
		out = c.believeOdd(rules, out)
	}
	c.Pace, c.Base.At = max(c.Pace, next), max(c.Base.At, c.OddUntil)
	return out
}

func (c *Counter[T]) believeOdd(rules Rules, out []Usage[T]) []Usage[T] {
	odd := *c.Odd
	returned := c.isOnOldLine(rules, odd)
	if returned {
		out = c.returnToOldLine(odd, out)
	}
	used, inLine := c.inLine(rules, odd)
	switch rose := odd.reaches(c.Base.Bytes); {
	case rose && !rules.carries(used, c.since(odd)):
		return c.believe(rules, odd, used, TooFast, out)
	case rose && (!returned || !inLine):
		return c.believe(rules, odd, used, Jump, out)
	case inLine:
		return c.believe(rules, odd, used, Ordinary, out) // It returned, or it wrapped at the pace that the next reading showed.
	}
	return c.believeFall(rules, odd, out)
}

func (c *Counter[T]) believe(rules Rules, r Tagged[T], used Bytes, kind Kind, out []Usage[T]) []Usage[T] {
	u := Usage[T]{Bytes: used, From: c.Base, To: r, Kind: kind}
	if c.Doubt != nil || kind == Jump || kind == TooFast {
		out = c.weigh(rules, &u, out)
	}
	if kind == TooFast {
		used = Bytes{}
	} else {
		u.Bytes, c.Ahead = used.Less(c.Ahead), c.Ahead.Less(used)
	}
	// Time that a reading discounts makes it harder to believe, and must not make the device look faster.
	if pace := used.pace(c.since(r) - min(r.Unseen, 0)); kind == Restart {
		c.Pace = max(c.Pace, pace) // A restart hides part of its interval, so it cannot show a slower pace.
	} else if pace > 0 {
		c.Pace = pace
	}
	if f := c.Former; f != nil && r.reaches(f.Bytes) {
		c.Former = nil
	} else if f != nil {
		f.Since = f.Since.Plus(used)
	}
	if r.OnTime || r.reaches(c.Peak) || kind == Restart {
		c.Peak = Bytes{}
	}
	c.Base, c.Odd, c.Dip, c.NearZero = r.Reading, nil, nil, false
	return append(out, u)
}
