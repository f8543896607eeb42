package billing

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/meterd/meterd/billing/internal/timeline"
)

const tolerance = timeline.Tolerance

// The meter runs on steady time, which never goes back. Steady time is the gateway's clock plus a
// shift. A step back adds whole windows to the shift, so windows keep their edges and their length.

// clockStep records a step of the gateway's clock. Only [Meter.Clock] makes them.
type clockStep struct {
	// From is the steady time from which windows are labelled with this shift.
	From  int64 `json:"from"`
	Shift int64 `json:"shift"`
	// Windows that touch this stretch of steady time are flagged.
	FlagFrom  int64 `json:"flag_from"`
	FlagUntil int64 `json:"flag_until"`
	// Resumes is the steady time at which the meter goes on.
	Resumes int64 `json:"resumes,omitempty"`
}

// maxRemembered bounds the lists in a rulebook.
const maxRemembered = 256

// rulebook is what all devices share: the settings, and enough of the past to label and price any backlog.
type rulebook struct {
	Settings Settings `json:"settings"`
	// Catalog names the one that stands in for the settings' tariffs, if any does.
	Catalog string `json:"catalog,omitempty"`
	// Retired holds the tariffs that later settings replaced, oldest first.
	Retired []retiredTariffs `json:"retired,omitempty"`
	Steps   []clockStep      `json:"steps,omitempty"`
	// Reached is the steady time up to which a lost gateway had billed. Its replacement goes on from there.
	Reached int64 `json:"reached,omitempty"`
	// Started is the steady time at which the gateway last started, or its clock stepped.
	Started int64 `json:"started,omitempty"`
	// SourceName is the latest that the settings gave.
	SourceName string `json:"source_name,omitempty"`
	// FirstSource is the sole source as it was before this build first changed the settings.
	// Devices of format 1 do not say how they were metered, and may be visited long after.
	FirstSource *Source `json:"first_source,omitempty"`
	// Spreads says that some source's usage has been spread, so that windows wait for the reading after them.
	Spreads bool `json:"spreads,omitempty"`
}

type retiredTariffs struct {
	Until   int64   `json:"until"`
	Tariffs Tariffs `json:"tariffs"`
}

func remember[T any](list []T, next T) []T {
	return append(list[max(0, len(list)-maxRemembered+1):], next)
}

func (b *rulebook) change(next Settings, now int64) {
	was, _ := json.Marshal(b.Settings.Tariffs) // Tariffs hold nothing that JSON refuses.
	is, _ := json.Marshal(next.Tariffs)
	if !slices.Equal(was, is) {
		b.Retired = remember(b.Retired, retiredTariffs{now, b.Settings.Tariffs})
	}
	b.FirstSource = new(b.firstSource())
	b.Settings, b.SourceName = next, cmp.Or(next.SourceName, b.SourceName)
}

func (b *rulebook) firstSource() Source {
	if b.FirstSource == nil {
		return b.Settings.soleSource()
	}
	return *b.FirstSource
}

func (b *rulebook) timing() timeline.Rules {
	return timeline.Rules{Window: b.Settings.window(), MaxBacklog: b.Settings.maxBacklog(), Started: cmp.Or(b.Started, never)}
}

// tariff returns the version in force at the window's start, among the tariffs loaded then.
func (b *rulebook) tariff(device string, w Window) *Tariff {
	start := w.Start + w.Lap
	if w.Lap < 0 || b.Settings.Time == ByDevice {
		start = w.Start + b.shift()
	}
	for _, retired := range b.Retired {
		if start < retired.Until {
			return retired.Tariffs.find(device, w.Begins())
		}
	}
	return b.Settings.Tariffs.find(device, w.Begins())
}

func (b *rulebook) shift() int64 {
	if len(b.Steps) == 0 {
		return 0
	}
	return b.Steps[len(b.Steps)-1].Shift
}

func (b *rulebook) shiftAt(steady int64) int64 {
	for _, step := range slices.Backward(b.Steps) {
		if step.From <= steady {
			return step.Shift
		}
	}
	return 0
}

// windowAt returns the window that holds a steady time. Its lap is its shift.
func (b *rulebook) windowAt(steady int64) Window {
	shift, length := b.shiftAt(steady), b.Settings.window()
	return Window{floorTo(steady-shift, length), length, shift}
}

// closeAfter returns when the window that holds a steady time ends.
func (b *rulebook) closeAfter(steady int64) int64 {
	w := b.windowAt(steady)
	return w.Start + w.Lap + w.Length
}

// tickAfter rounds a steady time up to a twelfth of its window.
func (b *rulebook) tickAfter(steady int64) int64 {
	w := b.windowAt(steady)
	start := w.Start + w.Lap
	return start + min(ceilTo(steady-start, max(w.Length/12, 1)), w.Length)
}

func (b *rulebook) nearStep(w Window) bool {
	start := w.Start + w.Lap
	return slices.ContainsFunc(b.Steps, func(s clockStep) bool { return start+w.Length > s.FlagFrom && start <= s.FlagUntil })
}

// Clock turns a reading of the gateway's clock into the time to run the meter at, given the last
// such time. Where the caller knows that the clock jumped forward, it says by how much. If the clock
// stepped, time stands still until the returned input is processed, so that the windows which the step
// closes are flagged; the next call moves it on. Call it where the meter's callbacks run.
func (m *Meter) Clock(reading, last time.Time, jumped time.Duration) (time.Time, []Input) {
	if m.book == nil {
		return reading, nil
	}
	shift, length, before := m.book.shift(), m.book.Settings.window(), last.UnixMilli()
	if m.book.Reached != 0 {
		before = max(before, m.book.Reached)
	}
	now := reading.UnixMilli() + shift
	var repeats int64
	switch ahead := now - before; {
	case ahead < -tolerance:
		repeats = ceilTo(-ahead, length)
		shift += repeats
	case jumped.Milliseconds() > tolerance:
		// A step forward most likely corrects an earlier one back.
		shift -= min(shift, floorTo(min(jumped.Milliseconds(), max(ahead, 0)), length))
	case shift > 0 && ahead > max(m.book.Settings.maxBacklog(), length):
		shift -= min(shift, floorTo(ahead, length))
	default:
		return time.UnixMilli(now), nil
	}
	now = max(reading.UnixMilli()+shift, before)
	step := clockStep{From: m.book.closeAfter(before), Shift: shift, FlagFrom: before, FlagUntil: now + min(repeats, day.Milliseconds()), Resumes: now}
	return last, []Input{Control{ClockStep: &step}.Input()}
}
