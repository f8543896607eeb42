package billing

import "slices"

const (
	// silentWindows is how long held heartbeats and counters wait for the next one.
	silentWindows = 3
	// patientWindows is how long they wait while others keep coming, none of them live.
	patientWindows = 30

	// Held heartbeats are placed early once a device has maxHeld of them, or has minHeld
	// while all devices together have heldBudget.
	maxHeld    = 16_384
	minHeld    = 12
	heldBudget = 200_000
)

// timing is what a meter knows of a device's clock.
type timing struct {
	// usual is the latest delay that held within the tolerance for a whole window.
	usual int64
	known bool
	// wasLive says that the device has had a live heartbeat. With no usual delay, its clock stands still.
	wasLive bool
	// settled is where the device's usage has been placed up to.
	settled int64
	streak  streak
	// backlog says that a device that was never live is draining one. Only silence ends that.
	backlog bool
	detour  detour
}

// streak is the latest heartbeats whose delays agree.
type streak struct {
	since     int64
	low, high int64
	begun     bool
}

func streakOf(b *beat) streak { return streak{b.arrival, b.delay(), b.delay(), true} }

func (s streak) with(b *beat) streak {
	s.low, s.high = min(s.low, b.delay()), max(s.high, b.delay())
	if !s.begun || s.high-s.low > tolerance {
		return streakOf(b)
	}
	return s
}

func (s streak) includes(b *beat) bool {
	return b.arrival >= s.since && s.low <= b.delay() && b.delay() <= s.high
}

func near(a, b int64) bool { return abs(a-b) <= tolerance }

// admit bills a new heartbeat where the time mode says, or holds it until that is known.
func (v *visit) admit(b beat) {
	switch v.settings.Time {
	case ByArrival:
		v.record(&b, onArrival(&b, reasonArrival))
	case ByDevice:
		if v.settings.Untimed || abs(b.delay()-v.book.shift()) <= v.settings.maxBacklog() {
			v.record(&b, spot{at: b.stamp, labelled: true, reason: reasonDeviceTime})
		} else {
			v.record(&b, onArrival(&b, reasonWrongClock))
		}
	default:
		v.judge(b)
	}
}

// judge tells live heartbeats from held-up ones.
func (v *visit) judge(b beat) {
	t := &v.timing
	v.releaseStill(b.arrival)
	if b.still {
		t.streak = streak{}
		v.hold(b)
		return
	}
	if !b.superseded {
		t.streak = t.streak.with(&b)
	}
	matured := !b.superseded && b.arrival-t.streak.since >= v.settings.window()
	switch {
	case t.known && near(b.delay(), t.usual):
		v.release(len(v.held), anchor{b.arrival, t.usual, true})
		v.recordLive(&b)
	case matured:
		v.hold(b)
		v.adoptStreak()
	default:
		v.hold(b)
	}
	if matured {
		t.usual, t.known, t.streak = t.streak.low, true, streakOf(&b)
	}
}

// adoptStreak makes the streak's heartbeats live, after placing those that were held before it.
func (v *visit) adoptStreak() {
	t := &v.timing
	// The streak is found from its end: in the backlog before it, a delay may match by chance.
	before := len(v.held)
	for before > 0 && (t.streak.includes(&v.held[before-1]) || v.held[before-1].superseded && v.held[before-1].arrival >= t.streak.since) {
		before--
	}
	v.release(before, anchor{t.streak.since, t.streak.low, true})
	t.usual, t.known, t.wasLive = t.streak.low, true, true
	for len(v.held) > 0 {
		// What lies between them came earlier in their batches.
		next := slices.IndexFunc(v.held, func(b beat) bool { return t.streak.includes(&b) })
		if next < 0 {
			return
		}
		v.release(next, anchor{v.held[next].arrival, t.usual, true})
		v.recordLive(&v.take(1)[0])
	}
}

// stillCandidate reports that the last held heartbeat is on a clock that stands still, and came
// clear of the one before it. It is live if the next one keeps clear too.
func (v *visit) stillCandidate() bool {
	return len(v.held) > 0 && v.held[len(v.held)-1].still && v.clear
}

func (v *visit) releaseStill(now int64) {
	if !v.stillCandidate() {
		return
	}
	if last := len(v.held) - 1; now-v.held[last].arrival > tolerance {
		v.release(last, anchor{arrival: v.held[last].arrival})
		v.timing.known = false
		v.recordLive(&v.take(1)[0])
	}
}

func (v *visit) recordLive(b *beat) {
	v.record(b, onArrival(b, reasonLive))
	// A backlog on a stale clock passes through the usual delay, so a detour ends only once that has lasted.
	if v.timing.wasLive = true; b.still || v.now-v.timing.streak.since > tolerance {
		v.timing.detour.lap = 0
	}
}

func (v *visit) hold(b beat) {
	v.held, v.heldChanged = append(v.held, b), true
	v.tally.Counts.Held++
	if n := len(v.held); n >= maxHeld || n >= minHeld && v.tally.Counts.Held > heldBudget && v.placer().isBacklog(v.held) {
		held := inOrder(v.take(n), false)
		v.timing.backlog = true
		v.recordAll(held, v.placer().early(held))
	}
}

// take removes the oldest held heartbeats.
func (v *visit) take(count int) []beat {
	taken := v.held[:count]
	v.held, v.heldChanged = v.held[count:], true
	v.tally.Counts.Held -= int64(count)
	return taken
}

// release places the oldest held heartbeats, now that a live one follows them.
func (v *visit) release(count int, after anchor) {
	if count > 0 {
		held := inOrder(v.take(count), true)
		v.recordAll(held, v.placer().before(held, after))
	}
}

// heldDeadline is when the held heartbeats next need a look.
func (v *visit) heldDeadline() int64 {
	first, last, window := v.held[0].arrival, v.held[len(v.held)-1].arrival, v.settings.window()
	deadline := min(last+silentWindows*window, first+patientWindows*max(window, tolerance))
	if v.stillCandidate() {
		deadline = last + tolerance + 1
	}
	if !v.timing.wasLive && !v.timing.backlog {
		deadline = min(deadline, v.book.closeAfter(first))
	}
	return deadline
}

// reviewHeld places the held heartbeats whose wait is over.
func (v *visit) reviewHeld() {
	v.releaseStill(v.now)
	if len(v.held) == 0 || v.now < v.heldDeadline() {
		return
	}
	if !v.timing.wasLive && !v.timing.backlog {
		if p := v.placer(); p.isBacklog(inOrder(slices.Clone(v.held), false)) || p.isReversed(v.held) {
			v.timing.backlog = true
			return
		}
		held := v.take(len(v.held))
		v.recordAll(held, allOnArrival(held, reasonFirst))
		return
	}
	if silence := v.now - v.held[len(v.held)-1].arrival; silence >= silentWindows*v.settings.window() {
		v.timing.backlog = false
	}
	held := inOrder(v.take(len(v.held)), false)
	v.recordAll(held, v.placer().unfollowed(held))
}

func (v *visit) recordAll(held []beat, spots []spot) {
	for i := range held {
		v.record(&held[i], spots[i])
	}
}

func (v *visit) placer() placer {
	return placer{
		timing: &v.timing, interval: v.rhythm.interval, last: v.rhythm.stamp,
		maxBacklog: v.settings.maxBacklog(), shift: v.book.shift(), cumulative: v.settings.Cumulative, ledger: v,
	}
}
