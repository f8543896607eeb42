package accounts

import (
	"encoding/json"
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/catalog"
	"github.com/meterd/meterd/internal/books/settle"
	"github.com/meterd/meterd/internal/storage/kv"
)

// The keys in central's own store, all of which a backup holds.
const (
	versionPrefix = "books/version/" // number
	creditPrefix  = "books/credit/"  // number, from 1
	filePrefix    = "books/file/"    // name, part
	progressKey   = "books/progress"
	overruledKey  = "books/overruled"
)

// state is the accounts at one moment. A published one is never changed.
type state struct {
	versions []Version
	// catalog is the newest version's, or nil before the first.
	catalog *catalog.Catalog
	// offer makes the newest version's part for gateways when it is first asked for.
	offer func() *Offer
	// overruled holds the hashes of gateways' catalogs that central lacks, and that an apply has replaced.
	overruled []string
	closed    []books.Closing
	credits   settle.Credits
	// freshCredits are the newest ones, whose windows are not settled yet.
	freshCredits []settle.Credit
	progress     progress
	// replaced is closed when there is a newer state.
	replaced chan struct{}
}

// progress is how far settling has come. It is stored after the adjustments, so a crash only repeats a pass.
type progress struct {
	// Settled bounds the entries whose windows are settled. It holds the adjustments that did so.
	Settled books.Frontier `json:"settled"`
	// Version is the catalog that the open months are settled under.
	Version int `json:"version"`
	// Credits counts those that are settled.
	Credits uint64 `json:"credits"`
	// Reopened names the closed months that may have changed since the last closing.
	Reopened []string `json:"reopened,omitempty"`
	// OwnersListed says that the store has been told the owners in every month.
	OwnersListed bool `json:"owners_listed,omitempty"`
}

func (a *Accounts) load() (s *state, err error) {
	s = &state{replaced: make(chan struct{})}
	if s.progress, err = kv.GetJSON[progress](a.db, []byte(progressKey)); err != nil {
		return nil, err
	}
	if s.overruled, err = kv.GetJSON[[]string](a.db, []byte(overruledKey)); err != nil {
		return nil, err
	}
	if s.closed, err = a.statements.Closings(); err != nil {
		return nil, err
	}
	credits, err := scanJSON[settle.Credit](a.db, creditPrefix)
	if err != nil {
		return nil, err
	}
	s.credits, s.freshCredits = s.credits.With(credits...), slices.Clone(credits[s.progress.Credits:])
	if s.versions, err = scanJSON[Version](a.db, versionPrefix); err != nil || len(s.versions) == 0 {
		return s, err
	}
	newest, err := a.readCatalog(s.version())
	s.setCatalog(newest)
	return s, err
}

func scanJSON[T any](db *kv.DB, prefix string) (values []T, _ error) {
	for pair, err := range db.Scan(kv.Range{Prefix: prefix}) {
		var value T
		if err == nil {
			err = json.Unmarshal(pair.Value, &value)
		}
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

// version is the newest catalog's number, or 0 before the first.
func (s *state) version() int { return len(s.versions) }

// isSettled reports that nothing within the frontier, and no catalog or credit, waits for a pass.
func (s *state) isSettled(within books.Frontier) bool {
	for log, last := range within {
		if last > s.progress.Settled[log] {
			return false
		}
	}
	return s.progress.Version == s.version() && len(s.freshCredits) == 0
}

// open selects the windows of the open months.
func (s *state) open() books.Filter {
	if len(s.closed) == 0 {
		return books.Filter{}
	}
	return books.Filter{From: s.closed[len(s.closed)-1].To}
}

// era is a stretch of window starts under one catalog.
type era struct {
	from, to int64
	// version is 0 where the gateways' prices stand.
	version int
	// closed is the month's name, if the era is a closed month.
	closed string
}

// eras divides all time: what lies before the first closed month, each closed month, and the open ones.
func (s *state) eras() (eras []era) {
	if len(s.closed) > 0 {
		from, to := books.Filter{To: s.closed[0].From}.Bounds()
		eras = append(eras, era{from: from, to: to})
	}
	for _, c := range s.closed {
		eras = append(eras, era{c.From.UnixMilli(), c.To.UnixMilli(), c.CatalogVersion, c.Name})
	}
	from, to := s.open().Bounds()
	return append(eras, era{from: from, to: to, version: s.version()})
}

// clip returns the part of a span that is in the era, if there is one.
func (e era) clip(span books.Span) (books.Span, bool) {
	span.From, span.To = max(span.From, e.from), min(span.To, e.to)
	return span, span.From < span.To
}
