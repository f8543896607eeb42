package settling

import (
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Settled returns the newest catalog, the credits, and the entries whose windows are settled under them.
// The catalog is nil before the first. While a pass has yet to catch up with a new one, the frontier is nil too.
func (a *Settler) Settled() (*catalog.Catalog, rating.Credits, books.Frontier) {
	s := a.Current()
	if s.Progress.Version != s.Version() {
		return nil, s.Credits, nil
	}
	if s.Progress.Settled == nil {
		return s.Catalog, s.Credits, books.Frontier{}
	}
	return s.Catalog, s.Credits, s.Progress.Settled
}
