package settling

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/charging/roaming"
)

// news is where a pass must read the store. Nearly every new entry is alone in its window, comes from the gateway
// that its device stays at, and has the right price. Sifting the arrivals leaves those out.
type news struct {
	// The entries past settled and within unsifted had no arrival, so all their windows are read.
	settled, unsifted books.Frontier
	// toFollow holds the sifted entries that may need a mark, and toPrice those that may need an adjustment.
	toFollow, toPrice warehouse.DaySpans
	// firstOfMonth holds those that may be their device's first in a month in UTC.
	firstOfMonth []books.Span
}

func (p *pass) noNews() news {
	settled := p.fleet.Bases()
	for log, last := range p.next.Settled {
		settled[log] = max(settled[log], last)
	}
	return news{settled: settled, unsifted: maps.Clone(settled), toFollow: warehouse.DaySpans{}, toPrice: warehouse.DaySpans{}}
}

// takeArrivals returns those of central's own logs or of the gateways', and leaves the entries without one unsifted.
func (p *pass) takeArrivals(own bool) (all []Arrival) {
	within := p.within()
	for _, log := range slices.Sorted(maps.Keys(within)) {
		if isOwnLog(log) == own {
			taken, follow := p.arrivals.take(log, p.news.settled[log], within[log])
			all, p.news.unsifted[log] = append(all, taken...), follow
		}
	}
	return all
}

// doubt has every window of some devices in the arrivals priced.
func (p *pass) doubt(arrivals []Arrival, isDoubtful func(device string) bool) error {
	return eachEntry(arrivals, func(e *billing.Entry) error {
		if isDoubtful(e.Device) {
			p.news.toPrice.AddWindow(e)
		}
		return nil
	})
}

// siftOwn finds the windows of central's adjustments, each of which is priced with the entries that it adjusts.
func (p *pass) siftOwn() error {
	return p.doubt(p.takeArrivals(true), func(string) bool { return true })
}

// siftGateways takes the devices that it meets to have no later entries in the store, and then checks that.
func (p *pass) siftGateways(ctx context.Context) error {
	s := p.Current()
	rules := rating.Rules{Catalog: s.Catalog, Credits: s.Credits}
	open, _ := s.Open().Bounds()
	var met []books.Span
	window := make([]billing.Entry, 1)
	arrivals := p.takeArrivals(false)
	p.known.trim()
	err := eachEntry(arrivals, func(e *billing.Entry) error {
		start, device := e.Window.Start, p.known.devices[e.Device]
		if device == nil {
			trail, err := p.trail(e.Device, roaming.FirstTrail(e.ID.Gateway))
			if err != nil {
				return err
			}
			device, met = p.known.add(e.Device, trail), append(met, books.Span{Device: e.Device, From: start, To: math.MaxInt64})
		}
		if _, needsMark := device.trail.Value().Follow(e); needsMark {
			p.news.toFollow.AddWindow(e)
		}
		window[0] = *e
		if start <= device.latest || start < open || len(rules.Credits.Lacks(window)) > 0 || len(rules.Price(window)) > 0 {
			p.news.toPrice.AddWindow(e)
		}
		if device.latest < utcMonths.PeriodStart(start) {
			p.news.firstOfMonth = append(p.news.firstOfMonth, books.Span{Device: e.Device, From: start, To: start + 1})
		}
		device.latest = max(device.latest, start)
		return nil
	})
	if err != nil {
		return err
	}
	if forgotten, err := p.checkMet(ctx, met); err != nil || forgotten == 0 {
		return err
	}
	return p.doubt(arrivals, func(device string) bool { return p.known.devices[device] == nil })
}

// checkMet forgets the devices that have an entry in their span which was not sifted.
func (p *pass) checkMet(ctx context.Context, met []books.Span) (forgotten int, _ error) {
	others := p.within()
	for log, last := range p.news.unsifted {
		if !isOwnLog(log) {
			others[log] = last
		}
	}
	sortSpans(met)
	for some := range slices.Chunk(met, spansAtOnce) {
		from := some[0].From
		for _, span := range some {
			from = min(from, span.From)
		}
		totals, err := p.store.Totals(ctx, books.Filter{From: time.UnixMilli(from), Within: others, Spans: some}, books.Grouping{Device: true})
		if err != nil {
			return 0, err
		}
		for _, total := range totals {
			delete(p.known.devices, total.Device)
		}
		forgotten += len(totals)
	}
	return forgotten, nil
}

// eachNew visits the spans of the unsifted entries, some entries at a time, and then some spans of the sifted ones.
// Each time, the entries in question are those past one frontier and within the next.
func (p *pass) eachNew(ctx context.Context, sifted warehouse.DaySpans, visit func(spans []books.Span, past, next books.Frontier) error) error {
	for past := p.news.settled; ; {
		next, moved := advance(past, p.news.unsifted, entriesAtOnce)
		if !moved {
			return visit(sifted.Sorted(), past, p.within())
		}
		spans, err := p.store.Touched(ctx, past, next)
		if err != nil {
			return err
		}
		if err := visit(spans, past, next); err != nil {
			return err
		}
		past = next
	}
}

// advance moves a frontier toward another by up to some entries.
func advance(from, to books.Frontier, entries uint64) (next books.Frontier, moved bool) {
	next = maps.Clone(from)
	for _, log := range slices.Sorted(maps.Keys(to)) {
		step := min(to[log]-min(from[log], to[log]), entries)
		next[log] += step
		entries -= step
		moved = moved || step > 0
	}
	return next, moved
}
