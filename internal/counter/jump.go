package counter

// mostInDoubt is how many jumps in a row may be false. More show a device that has become busy.
const mostInDoubt = 4

// Doubt is the latest jump that was believed, with those that directly followed it.
type Doubt struct {
	// Line is the reading before the jumps, and Pace the counter's pace then.
	Line Reading
	Pace float64
	// Jumps is their number, and Until the place of the last.
	Jumps int
	Until int64
	// Billed is what the jumps billed, and Since what the counter has risen by after them.
	Billed, Since Bytes
}

// weigh notes what some usage adds to the doubt. It takes back a jump from zero if the next rise is far slower or none,
// since the device then read zero only because its modem had not answered yet.
func (c *Counter[T]) weigh(rules Rules, u *Usage[T], out []Usage[T]) []Usage[T] {
	d, jumped := c.Doubt, u.Kind == Jump || u.Kind == TooFast
	follows := d != nil && d.Since == Bytes{}
	if follows && d.Jumps == 1 && d.Line.Bytes == (Bytes{}) && 4*u.pace(u.To.At-d.Until) < d.Billed.pace(d.Until-d.Line.At) {
		out = append(out, Usage[T]{Bytes: d.Billed, To: u.To, Kind: TakeBack})
		d, follows = nil, false
	}
	switch {
	case follows && !rules.allow(u.Bytes, d.Pace, c.since(u.To)):
		if d.Jumps == mostInDoubt {
			c.Doubt = nil
			return out
		}
	case jumped:
		d = &Doubt{Line: u.From, Pace: c.Pace}
	default:
		if c.Doubt = d; d != nil {
			d.Since = d.Since.Plus(u.Bytes)
		}
		return out
	}
	d.Jumps, d.Until = d.Jumps+1, u.To.At
	if u.Kind != TooFast {
		d.Billed = d.Billed.Plus(u.Bytes)
	}
	c.Doubt, u.InDoubt = d, d.Jumps
	return out
}

// keepsOnAt reports that a pace is that of several jumps in a row. They then show a busy device, and no false line.
func (d *Doubt) keepsOnAt(pace float64) bool {
	jumps := d.Billed.pace(d.Until - d.Line.At)
	return d.Jumps > 1 && jumps <= 2*pace && pace <= 2*jumps
}

// isOnOldLine reports that a reading has fallen to where the counter would be without the jumps in doubt.
func (c *Counter[T]) isOnOldLine(rules Rules, r Tagged[T]) bool {
	d := c.Doubt
	if d == nil || r.reaches(c.Base.Bytes) || r.Bytes == (Bytes{}) {
		return false
	}
	if r.reaches(d.Line.Bytes) && d.Line.clockReturns(c.Base, r.Reading) {
		return true // The higher readings were from another time.
	}
	line := d.Line.Plus(d.Since)
	hidden, jumps := r.Less(line), c.Base.Less(line).size()/float64(d.Jumps)
	if _, wrapped := c.inLine(rules, r); wrapped && d.Jumps > 1 || !r.reaches(line) || c.mayFollowBurst(rules, r, jumps, d.Pace) {
		return false
	}
	if d.Since == (Bytes{}) && d.Jumps == 1 {
		return rules.allow(hidden, d.Pace, r.At-d.Line.At) || 4*hidden.size() <= jumps
	}
	return 4*hidden.size() <= jumps || 2*hidden.size() <= jumps && rules.allow(hidden, d.Pace, d.Until-d.Line.At+c.running(rules, r))
}

// mayFollowBurst reports that a reading below a jump may count from zero, so that it does not show the jump to be false.
// That takes a reboot or a counter that restarts, and a value that fits the pace before the jump or that of the jump itself.
func (c *Counter[T]) mayFollowBurst(rules Rules, r Tagged[T], jump, pace float64) bool {
	return (c.Restarts || !c.Base.runsOn(r.Reading)) && r.size() <= 4*jump &&
		(rules.allow(r.Bytes, pace, c.running(rules, r)) || 8*r.size() >= jump)
}

// returnToOldLine takes the jumps back, and moves the base to the old line.
// If the counter rose after them, they keep their time's share of what the old line has gained unseen.
func (c *Counter[T]) returnToOldLine(r Tagged[T], out []Usage[T]) []Usage[T] {
	d := c.Doubt
	var share Bytes
	if d.Since == (Bytes{}) {
		c.Base = d.Line
	} else {
		line := c.offset(d.Line.Bytes, d.Since, r.Bytes)
		hidden, jumps := r.Less(line), float64(max(d.Until-d.Line.At, 1))
		part := jumps / (jumps + float64(max(r.At-c.Base.At, 1)))
		share = Bytes{uint64(part * float64(hidden.Up)), uint64(part * float64(hidden.Down))}
		c.Base.Bytes = line.Plus(share)
	}
	c.Doubt, c.Pace = nil, d.Pace
	return append(out, Usage[T]{Bytes: d.Billed.Less(share), To: r, Kind: TakeBack})
}
