package billing

import (
	"time"

	"github.com/meterd/meterd/state"
)

// The queries read a meter's state, so they must run where its callbacks do: see keyed.Task.Peek.

// Counts returns the meter's totals.
func (m *Meter) Counts() Counts { return m.tally.Counts }

// Settings returns the settings in force, if there are any yet.
func (m *Meter) Settings() (Settings, bool) {
	if m.book == nil {
		return Settings{}, false
	}
	return m.book.Settings, true
}

// ClosedUntil returns the time on the gateway's clock up to which windows are billed, given the
// time that the meter has been run to. Usage that comes late may still add entries before it.
func (m *Meter) ClosedUntil(now time.Time) time.Time {
	w := m.book.windowAt(now.UnixMilli())
	if m.book.Settings.spreads() || m.tally.Counts.Held > 0 {
		w.Start -= silentWindows * w.Length
	}
	return w.Begins()
}

// Usage is a device's open window so far.
type Usage struct {
	// Entry is what the window would be billed if it closed now.
	Entry Entry
	// Held counts the heartbeats that wait for their window to be chosen, and are not in Entry.
	Held int
	// Duplicates are the latest retries, oldest first.
	Duplicates []Observation
}

// Usage reports on the device whose state c holds, as of a reading of the gateway's clock.
// It returns false for a device that the meter does not know.
func (m *Meter) Usage(c state.Context, device string, reading time.Time) (Usage, bool, error) {
	if m.book == nil {
		return Usage{}, false, nil
	}
	v := m.load(c, reading.UnixMilli()+m.book.shift())
	if v.id = device; v.device == nil {
		return Usage{}, false, nil
	}
	w := openWindow{Window: m.book.windowAt(v.now)}
	if open := v.findOpen(w.Window); open != nil {
		w = *open
	}
	report := Usage{Held: len(v.held)}
	if len(v.held) > 0 && !v.timing.wasLive && !v.settings.spreads() && !v.placer().isBacklog(v.held) {
		// A new device's heartbeats are held, but will be billed on arrival.
		for _, b := range v.held {
			w.up, w.down, w.heartbeats = w.up+b.up, w.down+b.down, w.heartbeats+1
		}
		report.Held = 0
	}
	report.Entry = v.entryFor(&w)
	for _, b := range m.duplicates.Get(c) {
		arrived := time.UnixMilli(b.arrival - m.book.shiftAt(b.arrival)).UTC()
		report.Duplicates = append(report.Duplicates, Observation{Heartbeat: b.heartbeat(device), Arrived: arrived})
	}
	return report, true, v.err
}
