package settling

import (
	"cmp"
	"context"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/charging/roaming"
)

// Overlap is a window in which a device was at several gateways, and how far that is settled.
type Overlap struct {
	warehouse.Overlap
	Settled, Estimated bool
	// WaitingFor lists the gateways whose evidence is missing.
	WaitingFor []string
	// Added and Withdrawn are the bytes of central's adjustments.
	Added, Withdrawn uint64
}

// Overlaps says how far the windows that several gateways billed are settled. It adds the changes of gateway
// that wait for evidence and have no such window, as a gap has none.
func (a *Settler) Overlaps(ctx context.Context, f books.Filter, billedTwice []warehouse.Overlap) ([]Overlap, error) {
	within, s := a.fleet.Frontier(), a.Current()
	overlaps, spans := make([]Overlap, len(billedTwice)), make([]books.Span, len(billedTwice))
	byDevice := map[string][]*Overlap{}
	for i, o := range billedTwice {
		overlaps[i], spans[i] = Overlap{Overlap: o}, books.Span{Device: o.Device, From: o.Start, To: o.Start + 1}
		byDevice[o.Device] = append(byDevice[o.Device], &overlaps[i])
	}
	isSettled := books.Filter{Within: s.Progress.Settled}.Matcher()
	err := a.Windows(ctx, spans, within, func(entries []billing.Entry) error {
		own, start := byDevice[entries[0].Device], entries[0].Window.Start
		at, _ := slices.BinarySearchFunc(own, start, func(o *Overlap, start int64) int { return cmp.Compare(o.Start, start) })
		o := own[at]
		o.Settled = s.Progress.Settled != nil && start >= s.Progress.BytesFrom
		for i := range entries {
			e := &entries[i]
			o.Settled = o.Settled && isSettled(e)
			if e.ID.Gateway == books.CentralID {
				o.Added, o.Withdrawn = o.Added+e.Up+e.Down, o.Withdrawn+e.WithdrawnUp+e.WithdrawnDown
				o.Estimated = o.Estimated || e.Flags&billing.FlagEstimated != 0
			}
		}
		return nil
	})
	var asked roaming.Stretch
	asked.From, asked.To = f.Bounds()
	var gaps []Overlap
	for _, m := range s.marks {
		if f.Device != "" && f.Device != m.Device || f.Gateway != "" && !slices.Contains(m.gateways, f.Gateway) || !asked.Overlaps(m.affected) {
			continue
		}
		listed := false
		for _, o := range byDevice[m.Device] {
			if m.affected.Holds(o.Start) {
				o.Settled, listed = false, true
				o.WaitingFor = a.yetToAnswer(slices.Concat(o.WaitingFor, m.awaited))
			}
		}
		if awaited := a.yetToAnswer(m.awaited); !listed && len(awaited) > 0 && len(overlaps)+len(gaps) < warehouse.MaxOverlaps {
			gap := Overlap{Overlap: warehouse.Overlap{Device: m.Device, Start: m.Changed.From, Gateways: m.gateways}, WaitingFor: awaited}
			// A later mark near this one finds it listed.
			gaps, byDevice[m.Device] = append(gaps, gap), append(byDevice[m.Device], &gap)
		}
	}
	overlaps = append(overlaps, gaps...)
	slices.SortFunc(overlaps, func(a, b Overlap) int { return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Start, b.Start)) })
	return overlaps, err
}
