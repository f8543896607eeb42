package accounts

import (
	"fmt"
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/storage/kv"
)

// records are the accounts' part of central's own store, all of which a backup holds. Files have the rest.
type records struct {
	// versions and credits are named by their numbers, from 1.
	versions  kv.Table[Version]
	credits   kv.Table[rating.Credit]
	progress  kv.Record[progress]
	overruled kv.Record[[]string]
}

func recordsIn(db *kv.DB) records {
	return records{
		kv.NewTable[Version](db, "books/version/"), kv.NewTable[rating.Credit](db, "books/credit/"),
		kv.NewRecord[progress](db, "books/progress"), kv.NewRecord[[]string](db, "books/overruled"),
	}
}

// recordName sorts as the number does.
func recordName[N int | uint64](number N) string { return fmt.Sprintf("%012d", number) }

// state is the accounts at one moment. A published one is never changed.
type state struct {
	versions []Version
	// catalog is the newest version's, or nil before the first.
	catalog *catalog.Catalog
	offer   *Offer
	// overruled holds the hashes of gateways' catalogs that central lacks, and that an apply has replaced.
	overruled []string
	closed    []books.Closing
	credits   rating.Credits
	// freshCredits are the newest ones, whose windows are not settled yet.
	freshCredits []rating.Credit
	// moves wait for evidence.
	moves    []move
	progress progress
	// replaced is closed when there is a newer state.
	replaced chan struct{}
}

// progress is how far settling has come. It is stored after the adjustments, so a crash only repeats a pass.
type progress struct {
	// Settled bounds the entries whose windows are settled. It holds the adjustments that did so.
	Settled books.Frontier `json:"settled"`
	// Version is the catalog that the open months are settled under.
	Version int `json:"version"`
	// BytesFrom is the earliest window start at which roaming is looked for.
	BytesFrom int64 `json:"bytes_from,omitempty"`
	// Credits counts those that are settled.
	Credits uint64 `json:"credits"`
	// Reopened names the closed months that may have changed since the last closing.
	Reopened []string `json:"reopened,omitempty"`
	// OwnersListed says that the store has been told the owners in every month.
	OwnersListed bool `json:"owners_listed,omitempty"`
}

func (a *Accounts) load() (s *state, err error) {
	s = &state{replaced: make(chan struct{})}
	if s.progress, err = a.records.progress.Get(); err != nil {
		return nil, err
	}
	if s.moves, err = a.loadMoves(); err != nil {
		return nil, err
	}
	if s.overruled, err = a.records.overruled.Get(); err != nil {
		return nil, err
	}
	if s.closed, err = a.statements.Closings(); err != nil {
		return nil, err
	}
	credits, err := a.records.credits.All()
	if err != nil {
		return nil, err
	}
	s.credits, s.freshCredits = s.credits.With(credits...), slices.Clone(credits[s.progress.Credits:])
	if s.versions, err = a.records.versions.All(); err != nil || len(s.versions) == 0 {
		return s, err
	}
	newest, err := a.readCatalog(s.version())
	s.setCatalog(newest)
	return s, err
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
