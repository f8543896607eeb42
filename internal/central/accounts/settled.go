package accounts

import (
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Settled returns the newest catalog, the credits, and the entries whose windows are settled under them.
// The catalog is nil before the first. While a pass has yet to catch up with a new one, the frontier is nil too.
func (a *Accounts) Settled() (*catalog.Catalog, rating.Credits, books.Frontier) {
	s := a.current()
	if s.progress.Version != s.version() {
		return nil, s.credits, nil
	}
	if s.progress.Settled == nil {
		return s.catalog, s.credits, books.Frontier{}
	}
	return s.catalog, s.credits, s.progress.Settled
}
