package months

import (
	"context"
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// carryOver works out what the closed months add to the first open one.
// Only an entry, a credit or a reissue that came after the last closing can have changed any of them.
func (d *draft) carryOver(ctx context.Context) (*invoice.Carry, error) {
	closed, last := d.s.Closed, d.s.Closed[len(d.s.Closed)-1]
	var edges []int64
	for _, month := range closed[1:] {
		edges = append(edges, month.From.UnixMilli())
	}
	hasLate := map[int64]bool{} // by the month's start
	late := books.Filter{From: closed[0].From, To: last.To, Past: last.Frontier, Within: d.within}
	err := d.store.Sums(ctx, late, func(string) []int64 { return edges }, func(_ string, sums []books.Sum) error {
		for _, sum := range sums {
			hasLate[sum.From] = true
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	carry := invoice.NewCarry()
	for i, month := range closed {
		isCredited := reaches(d.s.CreditLog[last.Credits:], month.BillingMonth)
		isReissued := slices.ContainsFunc(month.Reissues, func(r books.Reissue) bool { return r.LastClosed == last.Name })
		if isCredited || isReissued || hasLate[month.From.UnixMilli()] {
			if err := d.carryFrom(ctx, closed[i:], carry); err != nil {
				return nil, err
			}
			if err := d.withholdRefunds(ctx, closed[i:], carry); err != nil {
				return nil, err
			}
		}
	}
	return carry, nil
}

// carryFrom carries over what has changed in the first of some closed months, which run up to the last one closed.
func (d *draft) carryFrom(ctx context.Context, closed []books.Closing, carry *invoice.Carry) (err error) {
	var today []invoice.Invoice
	if month := closed[0]; month.CatalogVersion == 0 {
		basis := rating.Basis{Month: month.BillingMonth, Catalog: d.catalog, AsBilled: true}
		today, err = d.build(ctx, basis, closed[len(closed)-1].Frontier, d.simulated)
	} else {
		today, err = d.rateAgain(ctx, month, false)
	}
	if err != nil {
		return err
	}
	return d.carryInto(carry, closed, today)
}

// withholdRefunds lets the entries that came after the first of those months was pruned refund nothing.
// A refund that was already due at the pruning stays.
func (d *draft) withholdRefunds(ctx context.Context, closed []books.Closing, carry *invoice.Carry) error {
	month, pruned, due := closed[0], d.s.Pruned, invoice.NewCarry()
	if !pruned.Reaches(month.Windows()) {
		return nil
	}
	if within, isRecent := pruned.Recent[month.Name]; isRecent && pruned.Closings == len(d.s.Closed) {
		then := *d
		then.within = within
		if err := then.carryFrom(ctx, closed, due); err != nil {
			return err
		}
	}
	carry.LimitRefunds(month.Name, due)
	return nil
}

// carryInto takes today's invoices for the first of those months. If it closed without a catalog, they hold only its late entries.
func (d *draft) carryInto(carry *invoice.Carry, closed []books.Closing, today []invoice.Invoice) error {
	if closed[0].CatalogVersion == 0 {
		carry.Late(today)
		return nil
	}
	invoiced, err := d.standingIn(closed, d.audience, false)
	carry.Repriced(closed[0].Name, today, invoiced)
	return err
}

// rateAgain returns a closed month's invoices as they would be today, under the catalog that it keeps.
func (d *draft) rateAgain(ctx context.Context, month books.Closing, breakdown bool) ([]invoice.Invoice, error) {
	kept, err := d.s.CatalogOf(month.CatalogVersion)
	if err != nil {
		return nil, err
	}
	return d.rateClosed(ctx, month, rating.Basis{Month: month.BillingMonth, Catalog: kept, Breakdown: breakdown})
}

// rateClosed draws up a closed month from its stored sums and all that has come since, with no carried lines.
func (d *draft) rateClosed(ctx context.Context, month books.Closing, basis rating.Basis) (_ []invoice.Invoice, err error) {
	// A catalog that is being tried out on the open months has no say in this one.
	plain := &draft{Months: d.Months, s: d.s, within: d.within, unwritten: d.unwritten, audience: d.audience}
	var past books.Frontier
	if month.HasSums {
		past = month.Frontier
		if plain.stored, err = plain.storedSums(ctx, month, basis); err != nil {
			return nil, err
		}
	}
	return plain.build(ctx, basis, past, month.Simulated)
}
