package counter

import "math"

// jitter is the factor by which a steady pace may vary.
const jitter = 1.1

// Fall is the reading before a fall that was believed, and what has been billed since.
type Fall struct {
	Reading
	Since Bytes
}

// believeFall bills a reading that fell from zero, if it fits a restart. Otherwise it is a new baseline.
func (c *Counter[T]) believeFall(rules Rules, r Tagged[T], out []Usage[T]) []Usage[T] {
	// A direction that fell starts from zero, as both do after a reboot.
	base, used := c.Base, r.Bytes
	if base.runsOn(r.Reading) && r.Up >= base.Up {
		used.Up -= base.Up
	}
	if base.runsOn(r.Reading) && r.Down >= base.Down {
		used.Down -= base.Down
	}
	c.Restarts = c.fitsRestart(rules, used, r)
	if base.Boot != r.Boot {
		c.RestartsAtBoot = c.Restarts
	}
	if !c.Restarts {
		used = Bytes{}
	}
	c.Doubt = nil
	// No live reading will cover what the old boot's last ones added, if they passed for late.
	last := c.Peak.Less(base.Bytes)
	if base.Boot == r.Boot || !c.couldUse(rules, last, r) {
		last = Bytes{}
	}
	base.Bytes = base.Plus(last)
	out = c.believe(rules, r, used.Plus(last), Restart, out)
	// The higher level stays remembered through a second new baseline, and while little has been counted since.
	if f := c.Former; f == nil || used != (Bytes{}) && 16*f.Since.size() > f.size() {
		c.Former = &Fall{base, used}
	}
	return out
}

// fitsRestart reports that a device could have counted some bytes from zero by the time of a reading. A counter that is
// kept in flash falls too, to what was last saved. So the nearer the value is to the old level, the better it must fit.
func (c *Counter[T]) fitsRestart(rules Rules, used Bytes, r Tagged[T]) bool {
	if !c.couldUse(rules, used, r) {
		return false
	}
	deep := c.NearZero || 8*used.size() <= c.Base.size() || c.Restarts && 4*used.size() <= 3*c.Base.size()
	pace := c.Pace
	if d := c.Doubt; d != nil && d.Jumps == 1 && d.Since == (Bytes{}) && d.Pace > 0 && !c.Restarts &&
		(c.Base.runsOn(r.Reading) || r.reaches(d.Line.Bytes)) {
		pace = d.Pace // A lone jump may be false, and must not make the whole counter look like one interval's usage.
	}
	return deep || pace == 0 || used.pace(c.running(rules, r)) <= 2*pace
}

// running returns how long the device is known to have run since the base. It may have been off for the rest of a silence.
func (c *Counter[T]) running(rules Rules, r Tagged[T]) int64 {
	length := c.since(r)
	if rules.Rhythm == 0 {
		return length
	}
	if r.Stamp < c.Base.Stamp && r.Stamp <= length {
		return min(length, max(r.Stamp, rules.Rhythm)) // Its clock counts from the boot.
	}
	return min(length, rules.Rhythm)
}

// misfit returns by what factor a pace differs from the recent one.
func (c *Counter[T]) misfit(pace float64) float64 { return max(pace/c.Pace, c.Pace/pace) }

// fitsLine reports that the rise from the base to a reading keeps the recent pace.
func (c *Counter[T]) fitsLine(r Tagged[T]) bool {
	return c.misfit(r.Less(c.Base.Bytes).pace(c.since(r))) <= 2
}

// caughtUp reports that the odd reading was a restart, though the next has passed the old level:
// the recent pace fits a rise from the odd reading better than one from the base.
func (c *Counter[T]) caughtUp(rules Rules, r Tagged[T]) bool {
	odd := c.Odd
	if c.Pace == 0 || odd.reaches(c.Base.Bytes) || !r.reaches(odd.Bytes) || !r.reaches(c.Base.Bytes) || r.Bytes == c.Base.Bytes ||
		!c.fitsRestart(rules, odd.Bytes, *odd) {
		return false
	}
	restart := c.misfit(r.Less(odd.Bytes).pace(r.At - c.OddUntil))
	glitch := c.misfit(r.Less(c.Base.Bytes).pace(c.running(rules, *odd) + r.At - odd.At))
	if stride := r.Stamp - c.Base.Stamp; odd.Stamp < c.Base.Stamp && c.Base.runsOn(r.Reading) && stride > 0 {
		// An old reading that comes again may be given time that never passed, which the clock around it shows.
		glitch = min(glitch, c.misfit(r.Less(c.Base.Bytes).pace(stride)))
	}
	worst := 1.5 // A glitch before a lull sends the same readings, so only a close fit is believed without other signs.
	if c.Restarts || !c.Base.runsOn(odd.Reading) {
		worst = 4
	}
	return restart < min(glitch, worst)
}

// roseFromDip reports that the dip was a restart after all, at a pace that was not known yet:
// the rise from it to the odd reading has just the pace at which the next one followed.
func (c *Counter[T]) roseFromDip(rules Rules, next float64) bool {
	dip, odd := c.Dip, c.Odd
	if dip == nil || !odd.reaches(c.Base.Bytes) || !rules.carries(odd.Bytes, c.since(*odd)) {
		return false
	}
	pace := odd.Less(dip.Bytes).pace(odd.At - dip.At)
	return pace <= jitter*next && next <= jitter*pace && dip.pace(dip.At-c.Base.At) <= jitter*next
}

// beganAbove reports that a higher reading with a new boot counts from zero, as this counter has before,
// and that this fits the recent pace better than the rise does. If the base holds more than one interval's usage,
// a restart fits no better than a counter in flash that was slow at its boot, and the customer gets the doubt.
func (c *Counter[T]) beganAbove(rules Rules, r Tagged[T]) bool {
	if !c.RestartsAtBoot || r.Boot == c.Base.Boot || !r.reaches(c.Base.Bytes) || r.Bytes == c.Base.Bytes ||
		c.Former != nil && c.Former.Boot == r.Boot {
		return false
	}
	length := c.running(rules, r)
	return c.Base.pace(length) <= jitter*c.Pace && c.couldUse(rules, r.Bytes, r) && c.misfit(r.pace(length)) < c.misfit(r.Less(c.Base.Bytes).pace(length))
}

// rebooted reports that the odd reading is what a device would have used since its clock or boot began again.
func (c *Counter[T]) rebooted(rules Rules) bool {
	odd := c.Odd
	return odd != nil && !c.Base.runsOn(odd.Reading) && odd.Bytes != Bytes{} && c.couldUse(rules, odd.Bytes, *odd)
}

// followsReboot reports that a reading goes on from an odd one that came with a reboot. The device may have become busy
// meanwhile, so the rise between the two vouches for the odd one too.
func (c *Counter[T]) followsReboot(rules Rules, r Tagged[T]) bool {
	odd := c.Odd
	if odd == nil || !r.reaches(odd.Bytes) {
		return false
	}
	return c.rebooted(rules) || !c.Base.runsOn(odd.Reading) && odd.runsOn(r.Reading) && odd.Bytes != Bytes{} && odd.size() <= 2*r.Less(odd.Bytes).size()
}

// clockReturns reports that the clock of a later reading runs on from this one, as if the one between had only been late.
func (r Reading) clockReturns(between, later Reading) bool {
	drift := later.Stamp - r.Stamp - (later.At - r.At)
	return between.Boot == r.Boot && (between.Stamp < r.Stamp || between.Stamp > later.Stamp) && r.runsOn(later) && max(drift, -drift) <= shortest
}

// leapsBack reports that a reading is back at the level before a fall, and did not climb there.
func (c *Counter[T]) leapsBack(rules Rules, r Tagged[T]) bool {
	f := c.Former
	if f == nil || !r.reaches(f.Bytes) {
		return false
	}
	if c.Base.Bytes == (Bytes{}) && f.runsOn(r.Reading) || c.wereLate(rules, r) {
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

// wereLate reports that the readings since the fall were late ones, as the return of the old clock shows.
// A clock that is set after a reboot returns too, but then the counter only takes its next step.
func (c *Counter[T]) wereLate(rules Rules, r Tagged[T]) bool {
	f := c.Former
	steps := f.Since == c.Base.Bytes && r.Less(c.Base.Bytes).pace(c.running(rules, r)) <= 2*c.Pace
	return f.clockReturns(c.Base, r.Reading) && !steps || c.clockLeapsBack(r)
}

// clockLeapsBack reports that the clock went back with the fall and leaps past it again, with a rise that breaks the pace.
func (c *Counter[T]) clockLeapsBack(r Tagged[T]) bool {
	f, base := c.Former, c.Base
	return base.Boot == f.Boot && base.Stamp < f.Stamp && f.runsOn(r.Reading) &&
		r.Stamp-base.Stamp > r.At-base.At+shortest && r.Less(base.Bytes).pace(r.At-base.At) > 2*c.Pace
}

// undoFall takes the latest fall for a glitch, so that what was billed since comes off the rise from the old level.
func (c *Counter[T]) undoFall(value Bytes) {
	f := c.Former
	if f.Since == (Bytes{}) || c.Base.Stamp < f.Stamp {
		c.Base = f.Reading // The readings since tell nothing of when the rest was used.
	}
	c.Base.Bytes = c.offset(f.Bytes, f.Since, value)
	c.Former, c.Doubt, c.Restarts, c.RestartsAtBoot = nil, nil, false, false
}

// offset sets what was billed on a false line against the true line's rise from a level to a value.
// It returns the level that is then billed up to, and keeps the rest for later rises.
func (c *Counter[T]) offset(level, billed, value Bytes) Bytes {
	covered := billed.Least(value.Less(level))
	c.Ahead = c.Ahead.Plus(billed.Less(covered))
	return level.Plus(covered)
}
