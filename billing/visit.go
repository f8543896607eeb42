package billing

import (
	"math"
	"slices"
	"time"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// idle is the due time of a device that has nothing unbilled.
const idle int64 = math.MaxInt64

// visit is one callback's work on one device: its state, loaded, and written back at the end.
type visit struct {
	*Meter
	*device // nil until the device is met
	c       *keyed.Context[Output]
	id      string
	now     int64
	onTimer bool

	settings                 *Settings
	open                     []openWindow
	held                     []beat
	openChanged, heldChanged bool
	err                      error
}

func (m *Meter) visit(c *keyed.Context[Output], now int64) *visit {
	m.scratch = m.load(c, now)
	m.scratch.c, m.scratch.id = c, c.Key()
	return &m.scratch
}

func (m *Meter) load(c state.Context, now int64) visit {
	d, _ := m.devices.Get(c)
	return visit{Meter: m, device: d, now: now, settings: &m.book.Settings, open: m.windows.Get(c), held: m.waiting.Get(c)}
}

func (v *visit) meet() {
	if v.device == nil {
		v.device = newDevice(v.now)
		v.tally.Counts.Devices++
	}
}

// nextDue returns when the device next has something to close or decide.
func (v *visit) nextDue() int64 {
	due := idle
	for i := range v.open {
		due = min(due, v.closesAt(&v.open[i]))
	}
	if len(v.held) > 0 {
		due = min(due, v.heldDeadline())
	}
	for i := range v.counters {
		if c := &v.counters[i]; len(c.doubts) > 0 && len(v.held) == 0 {
			due = min(due, v.doubtDeadline(c))
		}
	}
	return due
}

// leave writes the state back, and sets the device's one timer.
func (v *visit) leave() error {
	if v.device == nil || v.err != nil {
		return v.err
	}
	wake := v.nextDue()
	if wake == idle {
		wake = v.c.Now().Add(day).UnixMilli()
	} else {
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
	if v.heldChanged {
		v.waiting.Set(v.c, v.held)
	}
	return nil
}

// recover takes in an entry that a lost gateway billed after the snapshot that this one started from.
func (v *visit) recover(e *Entry) {
	if e.Flags&FlagCredit != 0 {
		return
	}
	v.meet()
	// What the snapshot had open in this window went into the entry, and the counters have moved on.
	v.open, v.openChanged = slices.DeleteFunc(v.open, func(w openWindow) bool { return w.Window == e.Window }), true
	v.counters = nil
	v.closedTo, v.longestWindow = max(v.closedTo, e.Window.Start), max(v.longestWindow, e.Window.Length)
	v.timing.detour.laps = max(v.timing.detour.laps, -e.Window.Lap)
	if e.Heartbeats == 0 {
		return
	}
	s, held := e.Stamps, len(v.held)
	v.held, v.heldChanged = slices.DeleteFunc(v.held, func(b beat) bool { return s.First <= b.stamp && b.stamp <= s.Last }), true
	v.tally.Counts.Held -= int64(held - len(v.held))
	v.newest = max(v.newest, s.Last)
	if w := e.Window; w.Lap >= 0 && v.settings.Time == ByProcessing {
		// Otherwise a backlog could be spaced out over the windows that were billed since the snapshot.
		v.timing.settled = max(v.timing.settled, w.Start+w.Lap+min(s.Last-s.First, w.Length))
	}
	if s.First == s.Last && e.Heartbeats > 1 && v.last.still {
		return // A clock that stands still leaves no run.
	}
	stretches := []Stamps{s}
	if reach := e.Window.Length + 2*tolerance; v.settings.Time != ByArrival && s.Last-s.First > 2*reach {
		// The clock stepped within the window. What lies between its two ends was never billed.
		stretches = []Stamps{{s.First, s.First + reach, s.Boot}, {s.Last - reach, s.Last, s.Boot}}
	}
	for _, stretch := range stretches {
		lag := e.Window.Start - stretch.First
		v.addRun(run{stretch, lag, lag})
	}
}
