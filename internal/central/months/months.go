// Package months draws up and closes central's invoices, and says what a new catalog or a credit would do to them.
package months

import (
	"log/slog"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Months is safe for concurrent use. Its changes take the settler's lock.
type Months struct {
	db         *kv.DB
	settler    *settling.Settler
	fleet      settling.Fleet
	store      settling.Store
	statements *books.Statements
	logger     *slog.Logger
}

// New takes what the settler was opened with.
func New(settler *settling.Settler, db *kv.DB, fleet settling.Fleet, store settling.Store, statements *books.Statements, logger *slog.Logger) *Months {
	return &Months{db, settler, fleet, store, statements, logger}
}
