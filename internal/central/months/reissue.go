package months

import (
	"context"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// invoicesUnder returns a closed month's invoices as they would be under any catalog, and stores nothing. The state must be settled.
func (m *Months) invoicesUnder(ctx context.Context, s *settling.State, month books.Closing, c *catalog.Catalog, breakdown bool) ([]invoice.Invoice, error) {
	kept, err := s.CatalogOf(month.CatalogVersion)
	if err != nil {
		return nil, err
	}
	d := &draft{Months: m, s: s, within: s.Progress.Settled, catalog: c}
	spans, err := m.settler.Repriced(ctx, month.Windows(), d.within, kept, c)
	if err != nil {
		return nil, err
	}
	tally := d.newTally(month.BillingMonth)
	d.unwritten = map[string]*invoice.Tally{month.Name: tally}
	err = m.settler.Windows(ctx, spans, d.within, func(entries []billing.Entry) error {
		for _, adjustment := range (rating.Rules{Catalog: c, Credits: s.Credits}).Price(entries) {
			tally.Add(&adjustment)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return d.rateClosed(ctx, month, rating.Basis{Month: month.BillingMonth, Catalog: c, Breakdown: breakdown})
}
