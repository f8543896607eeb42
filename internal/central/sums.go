package central

import (
	"context"
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/wait"
)

const (
	// Sums are renewed once this many entries have come, once the layout changes, and after sumsLast in any case.
	manyUnsummed = 20_000
	sumsLast     = 30 * time.Second
	// summingRest keeps summing to a sixth of the time, under a flood of entries too.
	summingRest = 5
	// A flood that leaves this many entries unsummed ends the rest when it stops, since each question would read them all.
	unsummedBacklog = 500_000
)

// summingPace says when sums are renewed.
type summingPace struct {
	// The last summing had these entries and this layout.
	entries   uint64
	version   string
	ended     time.Time
	restUntil time.Time
	// seen counts the entries when isDue was last asked.
	seen uint64
}

// isDue is asked every second.
func (p *summingPace) isDue(now time.Time, entries uint64, version string) bool {
	isFlooded := entries >= p.seen+manyUnsummed
	p.seen = entries
	if now.Before(p.restUntil) {
		return !isFlooded && entries >= p.entries+unsummedBacklog
	}
	return entries >= p.entries+manyUnsummed || version != p.version || now.Sub(p.ended) >= sumsLast
}

// summed notes a summing for which isDue was last asked.
func (p *summingPace) summed(began, ended time.Time, version string) {
	p.entries, p.version, p.ended = p.seen, version, ended
	p.restUntil = ended.Add(min(summingRest*ended.Sub(began), 2*sumsLast))
}

// keepSums renews the sums in ClickHouse until ctx ends. The embedded store keeps its own as it inserts.
func (s *Central) keepSums(ctx context.Context) {
	store, needsThem := s.entries.(*warehouse.ClickHouse)
	if !needsThem {
		return
	}
	var pace summingPace
	var failure error
	for wait.Sleep(ctx, time.Second) {
		version := layoutOf(s.settler.Current()).Version
		if !pace.isDue(time.Now(), s.entryCount(), version) || !s.storeChecked.Load() {
			continue
		}
		// Invoices and alerts ask for the settled entries, and sums that reach past those would not serve them.
		within := s.Frontier()
		layout := layoutOf(s.settler.Await(ctx, within))
		began := time.Now()
		err := store.KeepSums(ctx, within, layout)
		if err != nil && failure == nil && ctx.Err() == nil {
			s.logger.Warn("not keeping sums, so invoices and totals slow down; retrying", "cause", err)
		}
		failure = err
		pace.summed(began, time.Now(), version)
	}
}

// layoutOf says where invoices and statements divide time.
func layoutOf(s *settling.State) warehouse.Layout {
	layout := warehouse.Layout{Zone: time.UTC, Cuts: s.Credits.Cuts, Version: fmt.Sprint(s.Version(), len(s.CreditLog), len(s.Closed))}
	layout.OpenFrom, _ = s.Open().Bounds()
	for _, month := range s.Closed {
		layout.Edges = append(layout.Edges, month.From.UnixMilli(), month.To.UnixMilli())
	}
	if s.Catalog != nil {
		layout.Zone = s.Catalog.Zone()
		layout.Cuts = func(device string, from, to int64) []int64 {
			return rating.MergeCuts(s.Credits.Cuts(device, from, to), s.Catalog.Cuts(device, from, to))
		}
	} else if len(s.Closed) > 0 {
		if zone, err := books.ParseZone(s.Closed[len(s.Closed)-1].Zone); err == nil {
			layout.Zone = zone
		}
	}
	return layout
}
