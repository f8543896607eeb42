package settling

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// These bound the memory of one query.
const (
	entriesAtOnce = 500_000
	spansAtOnce   = 100_000
)

// settlePrices looks only where something has changed: at the windows that a new catalog prices
// otherwise, in the open months or a reissued one, at those with new entries, and at those of credits that are new or revoked.
func (p *pass) settlePrices(ctx context.Context) error {
	if err := p.siftOwn(); err != nil {
		return err
	}
	s := p.Current()
	if p.next.Settled == nil && s.Catalog != nil {
		// The first catalog looks at every open window, and leaves the closed months' prices alone.
		p.news, p.known = news{}, known{}
	}
	// Pricing comes before the owners, since it frees the memory of the catalog before.
	before := p.next.Version
	if before != s.Version() {
		if err := p.priceCatalog(ctx, s); err != nil {
			return err
		}
	}
	if err := p.listAllOwners(ctx, s, before); err != nil {
		return err
	}
	if err := p.priceReissues(ctx, s); err != nil {
		return err
	}
	err := p.eachNew(ctx, p.news.toPrice, func(spans []books.Span, _, _ books.Frontier) error {
		p.known.noteEntries(spans)
		return cmp.Or(p.price(ctx, spans), p.listNewOwners(ctx, s, spans))
	})
	if err != nil {
		return err
	}
	return cmp.Or(p.listNewOwners(ctx, s, p.news.firstOfMonth), p.priceCredits(ctx))
}

func (p *pass) priceCatalog(ctx context.Context, s *State) error {
	spans, err := p.changedSpans(ctx, s)
	if err != nil {
		return err
	}
	p.next.Version = s.Version()
	return p.price(ctx, spans)
}

// changedSpans returns where the open months may have other prices than under the version that they are settled by.
func (p *pass) changedSpans(ctx context.Context, s *State) (spans []books.Span, err error) {
	if edits, onlyEdits := s.EditsSince(p.next.Version); onlyEdits {
		from, to := s.Open().Bounds()
		for device, since := range catalog.MovedDevices(edits) {
			spans = append(spans, books.Span{Device: device, From: max(from, since), To: to})
		}
		return spans, nil
	}
	// A pass that failed may have left windows at any version in between, so then none is assumed.
	var before *catalog.Catalog
	if p.next.Version == s.Version()-1 {
		if before, err = s.CatalogOf(p.next.Version); err != nil {
			return nil, err
		}
		s.Forget(p.next.Version)
	}
	return p.Repriced(ctx, s.Open(), p.within(), before, s.Catalog)
}

// Repriced returns the spans of a period in which two catalogs price windows differently.
func (a *Settler) Repriced(ctx context.Context, period books.Filter, within books.Frontier, before, after *catalog.Catalog) (spans []books.Span, _ error) {
	period.Within = within
	from, to := period.Bounds()
	// Most changes reprice few devices or none, so the store need not list them all.
	if devices, listed := after.RepricedDevices(before, warehouse.FewDevices); listed {
		devices = slices.DeleteFunc(devices, func(device string) bool { return !period.Spans.Touches(device, from, to-1) })
		if len(devices) == 0 {
			return nil, nil
		}
		period = warehouse.Among(period, devices)
	}
	err := a.store.Sums(ctx, period, books.NoCuts, func(device string, _ []books.Sum) error {
		spans = append(spans, rating.Repriced(books.Span{Device: device, From: from, To: to}, before, after)...)
		return nil
	})
	return spans, err
}

// priceCredits goes on until none is left, since the windows of one may hold the entry that records another.
func (p *pass) priceCredits(ctx context.Context) error {
	for p.next.Credits < len(p.Current().CreditLog) {
		fresh := p.Current().CreditLog[p.next.Credits:]
		if err := cmp.Or(p.price(ctx, spansOf(fresh)), p.listCreditedOwners(ctx, p.Current(), fresh)); err != nil {
			return err
		}
		p.next.Credits += len(fresh)
	}
	return nil
}

// spansOf returns the credits' windows as spans that do not overlap.
func spansOf(credits []CreditRecord) (spans []books.Span) {
	for _, credit := range credits {
		spans = append(spans, books.Span{Device: credit.Device, From: credit.From, To: credit.To})
	}
	sortSpans(spans)
	joined := spans[:0]
	for _, span := range spans {
		if last := len(joined) - 1; last >= 0 && joined[last].Device == span.Device && span.From <= joined[last].To {
			joined[last].To = max(joined[last].To, span.To)
		} else {
			joined = append(joined, span)
		}
	}
	return joined
}

func sortSpans(spans []books.Span) {
	slices.SortFunc(spans, func(a, b books.Span) int { return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.From, b.From)) })
}

// price settles the windows in spans that do not overlap, and keeps the credits that their entries record.
func (p *pass) price(ctx context.Context, spans []books.Span) error {
	s := p.Current()
	var found []CreditRecord
	isFound := map[rating.Credit]bool{}
	err := p.eachWindow(ctx, s, spans, p.within(), func(rules rating.Rules, entries []billing.Entry) error {
		for _, e := range s.Credits.Lacks(entries) {
			if credit := rating.CreditIn(e); rules.Catalog != nil && !rules.Pruned && !isFound[credit] {
				found, isFound[credit] = append(found, CreditRecord{Credit: credit, At: time.Now().UTC(), Entry: e.ID}), true
			}
		}
		return p.add(ctx, rules.Price(entries))
	})
	if err != nil {
		return err
	}
	if err := p.flush(ctx); err != nil {
		return err
	}
	return p.keepCredits(found)
}

// eachWindow visits the entries of each window start in the spans that may need an adjustment, with the rules of its era.
func (a *Settler) eachWindow(ctx context.Context, s *State, spans []books.Span, within books.Frontier, visit func(rating.Rules, []billing.Entry) error) error {
	for _, e := range s.eras() {
		rules := rating.Rules{Credits: s.Credits, IgnoresRoaming: e.version == 0 && e.from < s.bytesFrom(), Pruned: s.Pruned.Covers(e.from)}
		var parts []books.Span
		for _, whole := range spans {
			span, in := e.clip(whole)
			if !in {
				continue
			}
			var err error
			if rules.Catalog == nil {
				if rules.Catalog, err = s.CatalogOf(e.version); err != nil {
					return err
				}
			}
			if rules.Catalog != nil {
				parts = append(parts, rating.Repriced(span, nil, rules.Catalog)...)
			} else if !rules.IgnoresRoaming || s.Credits.EverFreed(span.Device, span.From, span.To) {
				parts = append(parts, span)
			}
		}
		err := a.Windows(ctx, parts, within, func(entries []billing.Entry) error {
			if rules.Pruned { // The store may not have dropped them all yet.
				entries = slices.DeleteFunc(slices.Clone(entries), func(e billing.Entry) bool { return s.Pruned.Holds(&e) })
			}
			if len(entries) == 0 {
				return nil
			}
			return visit(rules, entries)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Windows is [Store.Windows] for any number of spans, in any order.
func (a *Settler) Windows(ctx context.Context, spans []books.Span, within books.Frontier, visit func([]billing.Entry) error) error {
	sortSpans(spans)
	for some := range slices.Chunk(spans, spansAtOnce) {
		if err := a.store.Windows(ctx, some, within, visit); err != nil {
			return err
		}
	}
	return nil
}
