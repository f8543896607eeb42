package settling

import (
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/storage/kv"
)

// records are settling's part of central's own store, all of which a backup holds.
type records struct {
	// credits are named by their numbers, from 1.
	credits  kv.Table[CreditRecord]
	progress kv.Record[progress]
}

func recordsIn(db *kv.DB) records {
	return records{
		kv.NewTable[CreditRecord](db, "books/credit/"),
		kv.NewRecord[progress](db, "books/progress"),
	}
}

// State is the catalogs, closed months, credits and progress at one moment. A published one is never changed.
type State struct {
	catalogs.History
	Closed  []books.Closing
	Pruned  books.Pruned
	Credits rating.Credits
	// CreditLog is how those came about. It only grows.
	CreditLog []CreditRecord
	// marks wait for evidence, or for their turn.
	marks    []mark
	Progress progress
	// Replaced is closed when there is a newer state.
	Replaced chan struct{}
}

// progress is how far settling has come. It is stored after the adjustments, so a crash only repeats a pass.
type progress struct {
	// Settled bounds the entries whose windows are settled. It holds the adjustments that did so.
	Settled books.Frontier `json:"settled"`
	// Version is the catalog that the open months are settled under.
	Version int `json:"version"`
	// BytesFrom is the earliest window start at which roaming is looked for.
	BytesFrom int64 `json:"bytes_from,omitempty"`
	// Credits counts the credit log's records that are settled.
	Credits int `json:"credits"`
	// Reissues counts those whose months are settled under their new catalog.
	Reissues int `json:"reissues,omitempty"`
	// OwnersListed says that the store has been told the owners in every month.
	OwnersListed bool `json:"owners_listed,omitempty"`
}

func (a *Settler) load() (s *State, err error) {
	s = &State{Replaced: make(chan struct{})}
	if s.Progress, err = a.records.progress.Get(); err != nil {
		return nil, err
	}
	if s.marks, err = a.loadMarks(); err != nil {
		return nil, err
	}
	if s.History, err = catalogs.Open(a.db, a.fleet.CatalogHashes); err != nil {
		return nil, err
	}
	if s.Closed, err = a.statements.Closings(); err != nil {
		return nil, err
	}
	credits, err := a.records.credits.All()
	if err != nil {
		return nil, err
	}
	return s.WithCredits(credits...), nil
}

// IsSettled reports that nothing within the frontier, and no catalog, credit or reissue, waits for a pass.
func (s *State) IsSettled(within books.Frontier) bool {
	for log, last := range within {
		if last > s.Progress.Settled[log] {
			return false
		}
	}
	return s.Progress.Version == s.Version() && s.Progress.Credits == len(s.CreditLog) && s.Progress.Reissues == books.CountReissues(s.Closed)
}

// Open selects the windows of the open months.
func (s *State) Open() books.Filter {
	if len(s.Closed) == 0 {
		return books.Filter{}
	}
	return books.Filter{From: s.Closed[len(s.Closed)-1].To}
}

// bytesFrom is the earliest window start at which roaming is settled. The first pass leaves the closed months alone.
func (s *State) bytesFrom() int64 {
	if s.Progress.Settled != nil {
		return s.Progress.BytesFrom
	}
	from, _ := s.Open().Bounds()
	return from
}

// roamsFrom is the end of the pruned months. Roaming looks at nothing earlier, since it would take their dropped entries for a gap to fill.
func (s *State) roamsFrom() int64 {
	from, _ := books.Filter{From: s.Pruned.To}.Bounds()
	return from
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
func (s *State) eras() (eras []era) {
	if len(s.Closed) > 0 {
		from, to := books.Filter{To: s.Closed[0].From}.Bounds()
		eras = append(eras, era{from: from, to: to})
	}
	for _, c := range s.Closed {
		eras = append(eras, era{c.From.UnixMilli(), c.To.UnixMilli(), c.CatalogVersion, c.Name})
	}
	from, to := s.Open().Bounds()
	return append(eras, era{from: from, to: to, version: s.Version()})
}

// clip returns the part of a span that is in the era, if there is one.
func (e era) clip(span books.Span) (books.Span, bool) {
	span.From, span.To = max(span.From, e.from), min(span.To, e.to)
	return span, span.From < span.To
}

// Closing returns that of a month, or nil while the month is open.
func (s *State) Closing(month string) *books.Closing {
	if i := slices.IndexFunc(s.Closed, func(c books.Closing) bool { return c.Name == month }); i >= 0 {
		return &s.Closed[i]
	}
	return nil
}

const monthLayout = "2006-01"

// MonthName names the month of an instant.
func MonthName(at int64, zone *time.Location) string {
	return time.UnixMilli(at).In(zone).Format(monthLayout)
}

// FirstOpenMonth names the month after the last closed one.
func (s *State) FirstOpenMonth() string {
	last, _ := time.Parse(monthLayout, s.Closed[len(s.Closed)-1].Name) // It was written so.
	return last.AddDate(0, 1, 0).Format(monthLayout)
}

// KeepsGatewayPrices reports that no catalog prices a month: it closed with none, or lies before the first closed one.
func (s *State) KeepsGatewayPrices(month books.BillingMonth) bool {
	start := month.From.UnixMilli()
	return slices.ContainsFunc(s.eras(), func(e era) bool { return e.version == 0 && e.from <= start && start < e.to })
}
