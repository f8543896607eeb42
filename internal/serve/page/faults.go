package page

import (
	"iter"
	"time"

	"github.com/meterd/meterd/billing"
)

// symptom is one way in which a device's clock or counter misbehaves.
type symptom uint8

const (
	noSymptom symptom = iota
	clockUntrusted
	clockIsOff
	clockRanFast
	counterFell
	counterJumped
)

// symptoms has the words for each, and the entry's flag that shows it, if one does.
var symptoms = [...]struct {
	flag         billing.Flags
	what, remedy string
}{
	clockUntrusted: {billing.FlagEstimated, "Its clock could not be trusted", "Heartbeats were placed by estimate. Have the device set its clock before it reports, and send seq and boot_id."},
	clockIsOff:     {0, "Its clock is wrong", "Bills do not depend on a steady error, but a backlog is placed more surely with a true clock. Turn on time sync at the device."},
	clockRanFast:   {billing.FlagFastClock, "Its clock ran too fast", "Its timestamps showed more time than had passed. Check its time source."},
	counterFell:    {billing.FlagCounterRestart, "Its counter fell", "That was read as a restart from zero. If the counter wraps, set counter_bits; if the device reboots this often, find out why."},
	counterJumped:  {billing.FlagCounterJump, "Its counter jumped", "It rose faster than the device had been going. Open the window, and credit it if the rise is not real."},
}

// clockTolerance is how far outside its window a heartbeat's timestamp may lie before the page mentions it.
const clockTolerance = 5 * time.Minute

// symptomsOf yields an entry's symptoms. With clockIsOff comes how far ahead the device's clock was.
func symptomsOf(e *billing.Entry) iter.Seq2[symptom, time.Duration] {
	return func(yield func(symptom, time.Duration) bool) {
		for s := range symptoms {
			if e.Flags&symptoms[s].flag != 0 && !yield(symptom(s), 0) {
				return
			}
		}
		// Near a step of the gateway's own clock, a difference is not the device's doing.
		if e.Heartbeats == 0 || e.Flags&billing.FlagClockStep != 0 {
			return
		}
		stamped := time.UnixMilli(e.Stamps.Last)
		if stamped.Before(e.Window.Begins().Add(-clockTolerance)) || stamped.After(e.Window.Ends().Add(clockTolerance)) {
			yield(clockIsOff, stamped.Sub(e.Window.Ends()))
		}
	}
}

// fault is one symptom of one device.
type fault struct {
	device  string
	symptom symptom
	entries int64
	last    time.Time
	// offset is how far ahead the device's clock was, in the last of those entries.
	offset time.Duration
}

func (f *fault) remedy() string { return symptoms[f.symptom].remedy }

func (f *fault) describe() string {
	switch {
	case f.offset > 0:
		return "Its clock is " + lasting(f.offset) + " ahead"
	case f.offset < 0:
		return "Its clock is " + lasting(f.offset.Abs()) + " behind"
	}
	return symptoms[f.symptom].what
}

func (v *visit) faultColumns(withRemedy bool) []column[*fault] {
	return []column[*fault]{
		{"Device", "device_id", plain, func(f *fault) cell { return text(f.device).to(deviceLink(f.device)) }},
		{"What was seen", "symptom", plain, func(f *fault) cell {
			if withRemedy {
				return text(f.describe()).noting(f.remedy())
			}
			return text(f.describe())
		}},
		{"", "remedy", plain, func(f *fault) cell { return text(f.remedy()) }},
		{"Entries", "entries", wideNumeric, func(f *fault) cell { return count(f.entries) }},
		{"Last in", "last_window_start", timed, func(f *fault) cell { return v.moment(f.last).to(windowLink(f.device, f.last)) }},
	}
}

func (g *GatewaySite) misbehaving(v *visit) (*table, error) {
	v.Title = "Clocks and counters"
	hour, err := g.readLastHour(v)
	if err != nil {
		return nil, err
	}
	return newTable(v, "misbehaving", hour.faults, v.faultColumns(true)), nil
}
