package billing

import (
	"time"

	"github.com/meterd/meterd/billing/internal/timeline"
	"github.com/meterd/meterd/state"
)

// The queries read a meter's state, so they must run where its callbacks do: see keyed.Task.Peek.

// Counts returns the meter's totals.
func (m *Meter) Counts() Counts {
	counts := m.tally.Counts
	for _, subtask := range m.subtasks {
		subtask.heard.addTo(&counts)
	}
	return counts
}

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
	if s := &m.book.Settings; s.Spread || s.Cumulative || m.book.Spreads || m.tally.Counts.Held > 0 {
		w.Start -= timeline.SilentWindows * w.Length
	}
	return w.Begins()
}

// Busy reports that usage over long stretches is still being spread. The meter does that a little at a time,
// so that it holds up no other device: keep advancing its time, and taking checkpoints, to let it finish.
func (m *Meter) Busy() bool { return m.tally.Spreading > 0 }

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
	m = m.owner(c)
	v := m.load(c, reading.UnixMilli()+m.book.shift())
	if v.id = device; v.device == nil {
		return Usage{}, false, nil
	}
	w := openWindow{Window: m.book.windowAt(v.now)}
	if open := v.findOpen(w.Window); open != nil {
		w = *open
	}
	report := Usage{Held: int(v.held) + len(m.heldV1.Get(c))}
	for _, t := range v.tracks {
		if t.Begun() || t.source().spreads() {
			continue
		}
		// A new device's heartbeats wait, but will be billed on arrival. This ticks a copy of its timeline.
		t.Gaps = nil
		for _, p := range t.Tick(&v.rules, v.book.closeAfter(v.now), nil) {
			if p.Kind == timeline.First && v.book.windowAt(p.At) == w.Window {
				w.Bytes, w.heartbeats = sum(w.Bytes, p.Beat.bytes()), w.heartbeats+1
				report.Held--
			}
		}
	}
	report.Entry = v.entryFor(&w)
	for _, b := range m.duplicates.Get(c) {
		arrived := time.UnixMilli(b.arrival - m.book.shiftAt(b.arrival)).UTC()
		report.Duplicates = append(report.Duplicates, Observation{Heartbeat: b.heartbeat(device), Arrived: arrived})
	}
	return report, true, v.err
}
