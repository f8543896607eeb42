package settling

import (
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Settled returns the newest catalog, the credits, and the entries whose windows are settled under them.
// The catalog is nil before the first. While a pass has yet to catch up with a new one, the frontier is nil too.
// The bytes of the waiting windows may still change, since they wait for evidence.
func (a *Settler) Settled() (_ *catalog.Catalog, _ rating.Credits, _ books.Frontier, waiting []books.Span) {
	s := a.Current()
	if s.Progress.Version != s.Version() {
		return nil, s.Credits, nil, nil
	}
	if s.Progress.Settled == nil {
		return s.Catalog, s.Credits, books.Frontier{}, nil
	}
	for _, m := range s.marks {
		waiting = append(waiting, books.Span{Device: m.Device, From: m.affected.From, To: m.affected.To})
	}
	return s.Catalog, s.Credits, s.Progress.Settled, waiting
}
