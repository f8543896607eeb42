package page

import (
	"context"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Rating is where the console takes what customers owe from, and how that came about.
type Rating interface {
	// Documents returns every invoice and credit note of a month, in the order of issue, or its drafts while it is open.
	Documents(ctx context.Context, month string, breakdown bool) (*invoice.Month, error)
	// DocumentsOf is Documents for one customer, with the breakdown.
	DocumentsOf(ctx context.Context, customer, month string) (*invoice.Month, error)
	// Carried returns what is behind the lines that a customer's invoices of one month carry over from another.
	Carried(ctx context.Context, customer, month, from string) (*invoice.Carried, error)
	// Credits returns those that stand, cut to [from, to). Without a device, it returns every device's.
	Credits(ctx context.Context, device string, from, to int64) ([]rating.Credit, error)
	// ClosedMonths names them, in order.
	ClosedMonths() []string
	// Pruned returns the entries that central has dropped.
	Pruned() books.Pruned
	// Catalog returns the version of that number, or nil for 0.
	Catalog(version int) (*catalog.Catalog, error)
}
