package settling

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// OwnerStore is a [Store] that people query by themselves, and that so needs to know whose each entry is.
type OwnerStore interface {
	// PutOwners replaces what the store has for each device and month.
	PutOwners(ctx context.Context, owners []books.Owners) error
}

// deviceMonth is a device, and the start of a month in UTC.
type deviceMonth struct {
	device string
	month  int64
}

var utcMonths = books.Grouping{Device: true, Period: books.Month}

func nextUTCMonth(start int64) int64 { return time.UnixMilli(start).UTC().AddDate(0, 1, 0).UnixMilli() }

// listAllOwners lists them for every month the first time, and for the open ones if the catalog is newer than a version.
func (p *pass) listAllOwners(ctx context.Context, s *State, version int) error {
	var f books.Filter
	if p.next.OwnersListed {
		if version == s.Version() {
			return nil
		}
		f = s.Open()
		if devices, areFew := fewWithNewOwners(s, version); areFew {
			for _, f.Device = range devices {
				if err := p.listOwnersIn(ctx, s, f); err != nil {
					return err
				}
			}
			return nil
		}
	}
	p.next.OwnersListed = true
	clear(p.listed)
	return p.listOwnersIn(ctx, s, f)
}

// fewWithNewOwners returns the devices whose listed owners have changed since a version, if a query for each is quicker than one for all.
func fewWithNewOwners(s *State, version int) (devices []string, areFew bool) {
	const few = 20
	edits, onlyEdits := s.EditsSince(version)
	if !onlyEdits || slices.ContainsFunc(edits, (*catalog.Edit).Renames) {
		return nil, false
	}
	devices = slices.Collect(maps.Keys(catalog.MovedDevices(edits)))
	return devices, len(devices) <= few
}

func (p *pass) listCreditedOwners(ctx context.Context, s *State, credits []CreditRecord) error {
	done := map[string]bool{}
	for _, credit := range credits {
		if !done[credit.Device] {
			done[credit.Device] = true
			if err := p.listOwnersIn(ctx, s, books.Filter{Device: credit.Device}); err != nil {
				return err
			}
		}
	}
	return nil
}

// listOwnersIn goes a month at a time, which bounds memory.
func (p *pass) listOwnersIn(ctx context.Context, s *State, f books.Filter) error {
	if _, wanted := p.store.(OwnerStore); !wanted {
		return nil
	}
	totals, err := p.store.Totals(ctx, f, books.Grouping{Period: books.Month})
	if err != nil {
		return err
	}
	for _, total := range slices.CompactFunc(totals, func(a, b books.Total) bool { return a.PeriodStart == b.PeriodStart }) {
		var months []deviceMonth
		inMonth := books.Filter{Device: f.Device, From: time.UnixMilli(total.PeriodStart), To: time.UnixMilli(nextUTCMonth(total.PeriodStart)), Within: p.fleet.Frontier()}
		err := p.store.Sums(ctx, inMonth, books.NoCuts, func(device string, _ []books.Sum) error {
			months = append(months, deviceMonth{device, total.PeriodStart})
			return nil
		})
		if err := cmp.Or(err, p.listOwners(ctx, s, months)); err != nil {
			return err
		}
	}
	return nil
}

// listNewOwners lists them for the devices that may be new to a month.
func (p *pass) listNewOwners(ctx context.Context, s *State, spans []books.Span) error {
	const maxRemembered = 500_000
	if _, wanted := p.store.(OwnerStore); !wanted {
		return nil
	}
	var months []deviceMonth
	for _, span := range spans {
		for month := utcMonths.PeriodStart(span.From); month < span.To; month = nextUTCMonth(month) {
			if k := (deviceMonth{span.Device, month}); !p.listed[k] {
				months = append(months, k)
			}
		}
	}
	slices.SortFunc(months, func(a, b deviceMonth) int {
		return cmp.Or(cmp.Compare(a.month, b.month), cmp.Compare(a.device, b.device))
	})
	if err := p.listOwners(ctx, s, slices.Compact(months)); err != nil {
		return err
	}
	if len(p.listed) > maxRemembered {
		clear(p.listed)
	}
	for _, k := range months {
		p.listed[k] = true
	}
	return nil
}

// listOwners takes them in the order of their months, so that each closed month's catalog is read once.
func (p *pass) listOwners(ctx context.Context, s *State, months []deviceMonth) error {
	const rowsAtOnce = 10_000
	eras := s.eras()
	for some := range slices.Chunk(months, rowsAtOnce) {
		rows := make([]books.Owners, len(some))
		for i, k := range some {
			rows[i] = books.Owners{Device: k.device, Month: k.month}
			for _, e := range eras {
				if span, in := e.clip(books.Span{Device: k.device, From: k.month, To: nextUTCMonth(k.month)}); in {
					stretches, err := p.stretches(s, e, span)
					if err != nil {
						return err
					}
					rows[i].Stretches = append(rows[i].Stretches, stretches...)
				}
			}
		}
		if err := p.store.(OwnerStore).PutOwners(ctx, rows); err != nil {
			return err
		}
	}
	return nil
}

// stretches divides a span of one era, and of at most one month in UTC, wherever its terms change.
func (p *pass) stretches(s *State, e era, span books.Span) (stretches []books.Ownership, _ error) {
	c, err := s.CatalogOf(e.version)
	if c == nil {
		return []books.Ownership{{From: span.From}}, err
	}
	byMonth := books.Grouping{Period: books.Month, Zone: c.Zone()}
	starts := []int64{span.From}
	for edge := byMonth.PeriodStart(span.To - 1); edge > span.From; edge = byMonth.PeriodStart(edge - 1) {
		starts = append(starts, edge)
	}
	for _, from := range rating.MergeCuts(starts, c.Cuts(span.Device, span.From, span.To), s.Credits.Cuts(span.Device, span.From, span.To)) {
		month := cmp.Or(e.closed, MonthName(from, c.Zone()))
		if e.closed == "" && len(s.Closed) > 0 {
			month = max(month, s.FirstOpenMonth())
		}
		terms := c.Terms(span.Device, from)
		_, credited := s.Credits.Reason(span.Device, from)
		stretches = append(stretches, books.Ownership{
			From: from, Month: month, CustomerID: terms.Customer.ID, CustomerName: terms.Customer.Name,
			Tariff: terms.Tariff.Name, Currency: terms.Tariff.Currency, Credited: credited,
		})
	}
	return stretches, nil
}
