package billing

import (
	"slices"
	"time"

	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// idle is the due time of a device that has nothing unbilled.
const idle = timeline.Never

// visit is one callback's work on one device: its state, loaded, and written back at the end.
type visit struct {
	*Meter
	*device // nil until the device is met
	c       *keyed.Context[Output]
	id      string
	now     int64
	onTimer bool

	settings    *Settings
	rules       timeline.Rules
	open        []openWindow
	openChanged bool
	// held and spreading are the device's part of the tally, as it was loaded.
	held, spreading int64
	err             error
	// nextLive is the live heartbeat that follows the one being recorded, if both were placed together.
	nextLive *placed
	// leaptBack says that some series has a false line.
	leaptBack bool
}

func (m *Meter) visit(c *keyed.Context[Output], now int64) *visit {
	m.scratch = m.load(c, now)
	v := &m.scratch
	v.c, v.id = c, c.Key()
	if v.device != nil && v.upgrading {
		v.upgrade()
	}
	if v.device != nil && !v.tallied {
		v.takeTurn()
		v.tallied = true
		v.tally.HeldWithHolds += v.held
		for i := range v.tracks {
			v.tracks[i].Measure(&v.rules)
		}
	}
	return v
}

func (m *Meter) load(c state.Context, now int64) visit {
	d, _ := m.devices.Get(c)
	v := visit{Meter: m, device: d, now: now, settings: &m.book.Settings, rules: m.book.timing(), open: m.windows.Get(c)}
	if d != nil {
		v.held, v.spreading = d.unfinished()
	}
	return v
}

func (d *device) unfinished() (held, spreading int64) {
	for i := range d.tracks {
		held += d.tracks[i].held()
		spreading += int64(len(d.tracks[i].spreads))
	}
	if d.tallied {
		spreading = min(spreading, 1) // Or else one device with many spreads would shorten every turn.
	}
	return held, spreading
}

func (v *visit) meet() {
	if v.device == nil {
		v.device = newDevice()
		v.tally.Counts.Devices++
	}
}

// tick does what has come due for one track.
func (v *visit) tick(t *track) {
	v.bill(t, t.Tick(&v.rules, v.now, v.placed[:0]))
	if t.replayDue() <= v.now {
		v.billReplay(t, false)
	}
	for i := range t.series {
		if s := &t.series[i]; v.now >= v.settlesAt(t, s) {
			v.settle(t, s)
		}
	}
	if v.spreadsAt(t) <= v.now {
		v.goOnSpreading(t, 0)
	}
}

// nextDue returns when the device next has something to close or decide.
func (v *visit) nextDue() int64 {
	due := idle
	for i := range v.open {
		due = min(due, v.closesAt(&v.open[i]))
	}
	for i := range v.tracks {
		t := &v.tracks[i]
		due = min(due, t.Due(&v.rules), t.replayDue())
		for j := range t.series {
			due = min(due, v.settlesAt(t, &t.series[j]))
		}
		due = min(due, v.spreadsAt(t))
	}
	return due
}

// leave writes the state back, and sets the device's one timer.
func (v *visit) leave() error {
	if v.leaptBack {
		v.withdrawFalseLines()
	}
	if v.device == nil || v.err != nil {
		return v.err
	}
	held, spreading := v.unfinished()
	if held != v.held || spreading+v.spreading > 0 {
		v.takeTurn()
		v.tally.Counts.Held += held - v.held
		v.tally.HeldWithHolds += held - v.held
		v.tally.Spreading += spreading - v.spreading
	}

	wake := min(v.nextDue(), v.updateHold())
	switch {
	case spreading > 0 && slices.ContainsFunc(v.tracks, func(t track) bool { return v.spreadsAt(&t) <= v.now }):
		wake = v.nextTurn()
	case wake == idle:
		wake = v.c.Now().Add(day).UnixMilli()
	default:
		// Devices wake together, twelve times a window at most, so that they share checkpoints.
		wake = v.book.tickAfter(max(wake, v.now+1))
	}
	if wake != v.wake {
		v.c.DeleteTimer(time.UnixMilli(v.wake))
		v.c.SetTimer(time.UnixMilli(wake))
		v.wake = wake
	}
	v.devices.Set(v.c, v.device)
	if v.openChanged {
		v.windows.Set(v.c, v.open)
	}
	return nil
}
