package warehouse

import (
	"cmp"
	"context"
	"maps"
	"math"
	"math/bits"
	"slices"
	"sort"
	"strings"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// FewDevices is how many a store is asked for by name. For more, reading all is quicker.
const FewDevices = 20_000

// Among returns a filter for only some devices, which must be in order.
func Among(f books.Filter, devices []string) books.Filter {
	from, to := f.Bounds()
	f.Spans = make(books.Spans, len(devices))
	for i, device := range devices {
		f.Spans[i] = books.Span{Device: device, From: from, To: to}
	}
	return f
}

// spanList is [books.Spans], with what the stores need of it.
type spanList books.Spans

// from returns the spans of a device and of all later devices.
func (l spanList) from(device string) spanList {
	return l[sort.Search(len(l), func(i int) bool { return l[i].Device >= device }):]
}

func (l spanList) touches(device string, first, last int64) bool {
	return books.Spans(l).Touches(device, first, last)
}

// spansOf joins a filter's device and its spans.
func spansOf(f books.Filter) spanList {
	switch from, to := f.Bounds(); {
	case f.Device == "":
		return spanList(f.Spans)
	case f.Spans == nil:
		return spanList{{Device: f.Device, From: from, To: to}}
	}
	return spanList(slices.DeleteFunc(slices.Clone(f.Spans), func(span books.Span) bool { return span.Device != f.Device }))
}

// devices returns those of the spans. It is nil only for the nil list.
func (l spanList) devices() []string {
	if l == nil {
		return nil
	}
	devices := make([]string, len(l))
	for i, span := range l {
		devices[i] = span.Device
	}
	return slices.Compact(devices)
}

// bounds returns a range that holds every start in the spans, from a key on.
func (l spanList) bounds(after *Key) (from, to int64) {
	if l == nil {
		return math.MinInt64, math.MaxInt64
	}
	from, to = math.MaxInt64, math.MinInt64
	for _, span := range l.from(after.Device) {
		if span.Device == after.Device {
			span.From = max(span.From, after.Start)
		}
		from, to = min(from, span.From), max(to, span.To)
	}
	return from, to
}

const (
	hourMillis = 3_600_000
	dayMillis  = 24 * hourMillis
)

func dayOf(start int64) int64 { return (start - earliest) / dayMillis }

// DaySpans gathers a span for each device and UTC day.
type DaySpans map[deviceDay]books.Span

type deviceDay struct {
	device string
	day    int64
}

// Add takes a first and a last start that lie in one day.
func (d DaySpans) Add(device string, first, last int64) {
	key, span := deviceDay{device, dayOf(first)}, books.Span{Device: device, From: first, To: last + 1}
	if known, found := d[key]; found {
		span.From, span.To = min(span.From, known.From), max(span.To, known.To)
	}
	d[key] = span
}

// AddWindow takes an entry's window.
func (d DaySpans) AddWindow(e *billing.Entry) { d.Add(e.Device, e.Window.Start, e.Window.Start) }

// Sorted returns the spans by device and time.
func (d DaySpans) Sorted() []books.Span {
	return slices.SortedFunc(maps.Values(d), func(a, b books.Span) int {
		return cmp.Or(strings.Compare(a.Device, b.Device), cmp.Compare(a.From, b.From))
	})
}

// pager reads the entries in spans, a page at a time.
type pager interface {
	// page is [Store.List] for the entries in some spans. It may list other entries too.
	page(ctx context.Context, f books.Filter, spans spanList, after *Key, limit int) ([]billing.Entry, error)
	pageSize() int
}

// The embedded store's pages are small, since its merges and compactions need memory too. ClickHouse's are
// large, since each is a query. Tests lower both.
var badgerPage, clickHousePage = 10_000, 40_000

func (*Badger) pageSize() int     { return badgerPage }
func (*ClickHouse) pageSize() int { return clickHousePage }

// windowsByAge is [Store.Windows]. A store reads less for a shorter range of time, so spans of a like age
// are read together, and one late entry does not widen the range for all the others.
func windowsByAge(ctx context.Context, store pager, spans []books.Span, within books.Frontier, visit func([]billing.Entry) error) error {
	newest := earliest
	for _, span := range spans {
		newest = max(newest, min(span.From, latest))
	}
	var byAge [32]spanList
	for _, span := range spans {
		hours := (newest - min(max(span.From, earliest), latest)) / hourMillis
		age := (bits.Len64(uint64(hours)) + 2) / 3
		byAge[age] = append(byAge[age], span)
	}
	for _, spans := range byAge {
		if err := eachWindow(ctx, store, books.Filter{Within: within}, spans, visit); err != nil {
			return err
		}
	}
	return nil
}

// eachWindow visits the entries of each device and start in the spans, in order. No read is open during a visit.
func eachWindow(ctx context.Context, store pager, f books.Filter, spans spanList, visit func([]billing.Entry) error) error {
	var window []billing.Entry
	var after *Key
	for count := 256; len(spans) > 0; {
		some := spans[:min(count, len(spans))]
		entries, err := store.page(ctx, f, some, after, store.pageSize())
		if err != nil {
			return err
		}
		for i := range entries {
			e := &entries[i]
			if len(window) > 0 && (e.Device != window[0].Device || e.Window.Start != window[0].Window.Start) {
				if err := visit(window); err != nil {
					return err
				}
				window = window[:0]
			}
			if some.touches(e.Device, e.Window.Start, e.Window.Start) {
				window = append(window, *e)
			}
		}
		done := len(some)
		if len(entries) == store.pageSize() {
			after = new(KeyOf(&entries[len(entries)-1]))
			done -= len(some.from(after.Device))
		}
		spans = spans[done:]
		// A page that overflows reads entries only to drop them, so next take the spans that fill about three quarters of one.
		fitting := int64(done) * int64(store.pageSize()) * 3 / 4 / int64(len(entries)+1)
		count = int(max(min(fitting, 32*int64(done)), 1))
	}
	if len(window) == 0 {
		return nil
	}
	return visit(window)
}
