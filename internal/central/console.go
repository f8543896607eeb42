package central

import (
	"context"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/scope"
)

// consoleRating gives the console its figures, each through the rule on who may read it.
type consoleRating struct {
	months  *months.Months
	settler *settling.Settler
	rule    *scope.Rule
}

func (r consoleRating) Documents(ctx context.Context, month string, breakdown bool) (*invoice.Month, error) {
	q := months.Query{Month: month, Breakdown: breakdown, History: true}
	if caller := access.CallerOf(ctx); !caller.SeesAll() {
		q.Customer = &caller.Customer
	}
	return r.read(ctx, q)
}

func (r consoleRating) DocumentsOf(ctx context.Context, customer, month string) (*invoice.Month, error) {
	return r.read(ctx, months.Query{Month: month, Breakdown: true, History: true, Customer: &customer})
}

func (r consoleRating) read(ctx context.Context, q months.Query) (*invoice.Month, error) {
	return r.rule.Month(ctx, func() (*invoice.Month, error) { return r.months.Invoices(ctx, q) })
}

func (r consoleRating) Carried(ctx context.Context, customer, month, from string) (*invoice.Carried, error) {
	return r.rule.Carried(ctx, customer, func() (*invoice.Carried, error) { return r.months.Carried(ctx, customer, month, from) })
}

func (r consoleRating) Credits(ctx context.Context, device string, from, to int64) ([]rating.Credit, error) {
	credits := r.settler.Current().Credits
	if device == "" {
		return r.rule.Credits(ctx, credits.AllBetween(from, to))
	}
	return r.rule.Credits(ctx, credits.Between(device, from, to))
}

func (r consoleRating) Pruned() books.Pruned { return r.settler.Current().Pruned }

func (r consoleRating) ClosedMonths() (names []string) {
	for _, month := range r.settler.Current().Closed {
		names = append(names, month.Name)
	}
	return names
}

func (r consoleRating) Catalog(version int) (*catalog.Catalog, error) {
	return r.settler.Current().CatalogOf(version)
}
