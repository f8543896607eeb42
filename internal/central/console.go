package central

import (
	"context"

	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// consoleRating gives the console its figures.
type consoleRating struct {
	*months.Months
	settler *settling.Settler
}

func (r consoleRating) Documents(ctx context.Context, month string, breakdown bool) (*invoice.Month, error) {
	return r.Invoices(ctx, months.Query{Month: month, Breakdown: breakdown, History: true})
}

func (r consoleRating) Credits(_ context.Context, device string, from, to int64) ([]rating.Credit, error) {
	credits := r.settler.Current().Credits
	if device == "" {
		return credits.AllBetween(from, to), nil
	}
	return credits.Between(device, from, to), nil
}

func (r consoleRating) ClosedMonths() (names []string) {
	for _, month := range r.settler.Current().Closed {
		names = append(names, month.Name)
	}
	return names
}

func (r consoleRating) Catalog(version int) (*catalog.Catalog, error) {
	return r.settler.Current().CatalogOf(version)
}
