package months

import (
	"context"
	"maps"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// draft draws up invoices from the entries within one frontier.
type draft struct {
	*Months
	s      *settling.State
	within books.Frontier
	// catalog is that of the open months. It is nil for the time before the first.
	catalog              *catalog.Catalog
	simulated, breakdown bool
	audience             audience
	// rated is the last open month drawn up, and simulatedLeftOut counts the devices that it lacks.
	rated            *rating.Month
	simulatedLeftOut int
	// stored holds the sums that a closed month was closed with, by device, in a draft of that month alone.
	stored map[string][]books.Sum

	// The rest is for trying a catalog or a credit out.

	// unwritten holds adjustments that count as if they were stored, by month.
	unwritten map[string]*invoice.Tally
	// leftOut picks usage that does not count. Its answer changes only at the cuts of rival or catalog.
	leftOut func(device string, at int64) bool
	rival   *catalog.Catalog
}

// openMonth returns an open month's invoices, with what is carried over to it.
func (d *draft) openMonth(ctx context.Context, month books.BillingMonth) (_ []invoice.Invoice, err error) {
	basis := rating.Basis{Month: month, Catalog: d.catalog, AsBilled: d.catalog == nil, Breakdown: d.breakdown}
	if d.rated, d.simulatedLeftOut, err = d.rateEntries(ctx, basis, nil, d.simulated); err != nil {
		return nil, err
	}
	invoices := invoice.Draw(d.rated)
	if len(d.s.Closed) == 0 || !month.From.Equal(d.s.Open().From) {
		return d.audience.keep(invoices), nil
	}
	carry, err := d.carryOver(ctx)
	if err != nil {
		return nil, err
	}
	return d.audience.keep(carry.Onto(month.Name, invoices, d.catalog)), nil
}

func (d *draft) cuts(b *rating.Month) func(device string) []int64 {
	if d.rival == nil {
		return b.Cuts
	}
	from, to := b.Month.From.UnixMilli(), b.Month.To.UnixMilli()
	return func(device string) []int64 { return rating.MergeCuts(b.Cuts(device), d.rival.Cuts(device, from, to)) }
}

func (d *draft) rate(basis rating.Basis) *rating.Month {
	basis.Credits = d.s.Credits
	return rating.NewMonth(basis)
}

// newTally starts a month's unwritten adjustments.
func (d *draft) newTally(month books.BillingMonth) *invoice.Tally {
	return invoice.NewTally(month, d.cuts(d.rate(rating.Basis{Month: month, Catalog: d.catalog})))
}

// priceUnwritten counts the adjustments that one window's entries need under the draft's catalog, as if they were stored.
func (d *draft) priceUnwritten(entries []billing.Entry) {
	for _, adjustment := range (rating.Rules{Catalog: d.catalog, Credits: d.s.Credits}).Price(entries) {
		for _, tally := range d.unwritten {
			tally.Add(&adjustment)
		}
	}
}

// sums is [settling.Store.Sums], with the stored sums and the month's unwritten adjustments.
func (d *draft) sums(ctx context.Context, filter books.Filter, b *rating.Month, visit func(device string, sums []books.Sum)) error {
	pending := map[string][]books.Sum{}
	maps.Copy(pending, d.stored)
	if unwritten := d.unwritten[b.Month.Name]; unwritten != nil {
		for device := range unwritten.Devices() {
			pending[device] = slices.Concat(pending[device], unwritten.Sums(device))
		}
	}
	err := d.store.Sums(ctx, filter, d.cuts(b), func(device string, sums []books.Sum) error {
		visit(device, append(slices.Clip(sums), pending[device]...))
		delete(pending, device)
		return nil
	})
	for device, sums := range pending {
		visit(device, sums)
	}
	return err
}

// build draws up the invoices of a month's entries, or only of those past a frontier if one is given.
func (d *draft) build(ctx context.Context, basis rating.Basis, past books.Frontier, simulated bool) ([]invoice.Invoice, error) {
	rated, _, err := d.rateEntries(ctx, basis, past, simulated)
	if err != nil {
		return nil, err
	}
	return invoice.Draw(rated), nil
}

func (d *draft) rateEntries(ctx context.Context, basis rating.Basis, past books.Frontier, simulated bool) (_ *rating.Month, simulatedLeftOut int, _ error) {
	filter := books.Filter{From: basis.Month.From, To: basis.Month.To, Past: past, Within: d.within}
	basis.Catalog, filter = d.audience.narrow(basis.Catalog, filter)
	b := d.rate(basis)
	add := func(device string, sums []books.Sum) {
		if d.leftOut != nil {
			sums = slices.DeleteFunc(slices.Clone(sums), func(sum books.Sum) bool { return d.leftOut(device, sum.From) })
		}
		b.Add(device, sums)
	}
	// held are the devices whose ids look simulated, until it is known whether they are.
	held := map[string][]books.Sum{}
	err := d.sums(ctx, filter, b, func(device string, sums []books.Sum) {
		switch {
		case !d.audience.needs(device, basis.Catalog, basis.Month):
		case simulated || books.FirstOfRun(device) == "":
			add(device, sums)
		default:
			held[device] = slices.Clone(sums)
		}
	})
	if err != nil {
		return nil, 0, err
	}
	leftOut, err := d.simulatedAmong(ctx, slices.Collect(maps.Keys(held)), basis.Month, d.within)
	for device, sums := range held {
		if !leftOut[device] {
			add(device, sums)
		}
	}
	return b, len(leftOut), err
}

// simulatedAmong is [books.Simulated], for devices that have entries in a month.
func (m *Months) simulatedAmong(ctx context.Context, devices []string, month books.BillingMonth, within books.Frontier) (map[string]bool, error) {
	return books.Simulated(devices, func(first string) (bool, error) {
		return m.hasEntries(ctx, books.Filter{Device: first, From: books.RunsSince(month.From), To: month.To, Within: within})
	})
}
