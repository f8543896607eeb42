package page

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// lastHour is what one reading of a gateway's latest entries tells.
type lastHour struct {
	usage
	// devices has the busiest first. The first Active of them have entries in the hour.
	devices []recentDevice
	Active  int
	faults  []*fault
}

type recentDevice struct {
	id string
	figure
}

var recentColumns = []column[recentDevice]{
	{"Device", "device_id", plain, func(d recentDevice) cell { return text(d.id).to(deviceLink(d.id)) }},
	{"Traffic", "bytes", numeric, func(d recentDevice) cell { return traffic(d.bytes) }},
	{"Charged", "amount", numeric, func(d recentDevice) cell { return price(d.money) }},
	{"", "currency", plain, func(d recentDevice) cell { return text(d.Currency) }},
}

func (g *GatewaySite) readLastHour(v *visit) (*lastHour, error) {
	recent := books.Filter{From: time.Now().Add(-time.Hour - v.status.GetGateway().GetWindow().AsDuration())}
	g.notePruned(v, recent, "Entries of the last hour are pruned, so its figures may lack them.")
	return g.lastHour.get(v, struct{}{}, func(ctx context.Context) (*lastHour, error) {
		tally, found := books.NewTally(books.Grouping{Device: true}), faults{}
		entriesErr := g.gateway.EachEntry(ctx, recent, func(e *billing.Entry) {
			tally.AddEntry(e)
			found.examine(e)
		})
		totals := tally.Totals()
		known, devicesErr := g.gateway.Devices()

		hour, active := &lastHour{Active: len(totals), faults: found.sorted()}, map[string]bool{}
		for _, t := range totals {
			d := recentDevice{t.Device, figure{money: money{t.Amount, t.Currency}, bytes: books.NetBytes(books.AddBytes(t.Up, t.Down), books.AddBytes(t.WithdrawnUp, t.WithdrawnDown))}}
			hour.devices, active[d.id] = append(hour.devices, d), true
			hour.Charged.add(d.money)
			hour.Bytes = books.AddNetBytes(hour.Bytes, d.bytes)
		}
		slices.SortStableFunc(hour.devices, func(a, b recentDevice) int { return cmp.Compare(b.bytes, a.bytes) })
		for _, id := range known {
			if !active[id] {
				hour.devices = append(hour.devices, recentDevice{id: id})
			}
		}
		return hour, cmp.Or(entriesErr, devicesErr)
	})
}

// symptom is one way in which a device's clock or counter misbehaves.
type symptom struct{ what, remedy string }

// flagSymptoms are by the entry's flag that shows them.
var flagSymptoms = map[string]*symptom{
	"estimated":       {"Its clock could not be trusted", "Heartbeats were placed by estimate. Have the device set its clock before it reports, and send seq and boot_id."},
	"fast_clock":      {"Its clock ran too fast", "Its timestamps showed more time than had passed. Check its time source."},
	"counter_restart": {"Its counter fell", "That was read as a restart from zero. If the counter wraps, set counter_bits; if the device reboots this often, find out why."},
	"counter_jump":    {"Its counter jumped", "It rose faster than the device had been going. Open the window, and credit it if the rise is not real."},
}

var clockIsOff = &symptom{"Its clock is wrong", "Bills do not depend on a steady error, but a backlog is placed more surely with a true clock. Turn on time sync at the device."}

// clockTolerance is how far outside its window a heartbeat's timestamp may lie before the page mentions it.
const clockTolerance = 5 * time.Minute

// fault is one symptom of one device.
type fault struct {
	faultKey
	entries int
	last    time.Time
	// offset is how far ahead the device's clock was, in the last of those entries.
	offset time.Duration
}

type faultKey struct {
	device string
	*symptom
}

type faults map[faultKey]*fault

func (f faults) examine(e *billing.Entry) {
	if e.Flags != 0 {
		for _, flag := range e.Flags.Names() {
			if s := flagSymptoms[flag]; s != nil {
				f.note(e, s)
			}
		}
	}
	// Near a step of the gateway's own clock, a difference is not the device's doing.
	if e.Heartbeats == 0 || e.Flags&billing.FlagClockStep != 0 {
		return
	}
	stamped := time.UnixMilli(e.Stamps.Last)
	if stamped.Before(e.Window.Begins().Add(-clockTolerance)) || stamped.After(e.Window.Ends().Add(clockTolerance)) {
		f.note(e, clockIsOff).offset = stamped.Sub(e.Window.Ends())
	}
}

func (f faults) note(e *billing.Entry, s *symptom) *fault {
	key := faultKey{e.Device, s}
	if f[key] == nil {
		f[key] = &fault{faultKey: key}
	}
	f[key].entries++
	f[key].last = e.Window.Begins()
	return f[key]
}

func (f faults) sorted() []*fault {
	return slices.SortedFunc(maps.Values(f), func(a, b *fault) int {
		return cmp.Or(cmp.Compare(b.entries, a.entries), cmp.Compare(a.device, b.device), cmp.Compare(a.what, b.what))
	})
}

func (f *fault) describe() string {
	switch {
	case f.offset > 0:
		return "Its clock is " + lasting(f.offset) + " ahead"
	case f.offset < 0:
		return "Its clock is " + lasting(f.offset.Abs()) + " behind"
	}
	return f.what
}

func (v *visit) faultColumns(withRemedy bool) []column[*fault] {
	return []column[*fault]{
		{"Device", "device_id", plain, func(f *fault) cell { return text(f.device).to(deviceLink(f.device)) }},
		{"What was seen", "symptom", plain, func(f *fault) cell {
			if withRemedy {
				return text(f.describe()).noting(f.remedy)
			}
			return text(f.describe())
		}},
		{"", "remedy", plain, func(f *fault) cell { return text(f.remedy) }},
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
