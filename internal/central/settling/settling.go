// Package settling keeps central's entries right: it adds adjustments for roaming, for the catalog's prices and for credits.
// The rules are in the packages roaming and rating. This one feeds them, and stores what they give.
//
// One change or one pass of settling runs at a time. Each stores its work, and then publishes a new
// state, so readers never wait for the lock.
//
// A pass runs about once a second, and looks only at windows that have a new entry, a new credit or a new price. A closed
// month is priced by the version that it closed with. A month that closed with no catalog, or lies before the first closed
// one, keeps the gateways' prices, but for central's own credits.
//
// After a restore, if ClickHouse held newer entries than the backup, central gives its gateways 30 s to report their
// catalogs before it settles, takes a credit or closes a month.
package settling

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Fleet is the logs of the gateways, and central's own.
type Fleet interface {
	Frontier() books.Frontier
	// Bases gives the number before each log's first entry.
	Bases() books.Frontier
	Completeness(gateway string, to time.Time) books.Completeness
	// Changed returns a channel that is closed when any of these answers may have changed.
	Changed() <-chan struct{}
	// CatalogHashes gives the catalog that each gateway last said it has, by gateway.
	CatalogHashes() map[string]string
	// Unheard lists the gateways that may have a newer catalog than a restored central knows of.
	Unheard() []string
	// FillEvidence fills in the entries' evidence, and leaves it nil where it is gone. It asks for what central lacks, and returns the gateways that have yet to answer.
	FillEvidence(entries []billing.Closed) (awaited []string, _ error)
	// IsAsking reports that a gateway has yet to give some of the evidence that it was asked for.
	IsAsking(gateway string) bool
	// OpenLog makes central's own log ready. It finishes an Append that failed or was cut off.
	OpenLog(ctx context.Context) error
	// Append gives entries their ids in central's own log, and stores them.
	Append(ctx context.Context, entries []billing.Entry) error
}

// Store is the part of an entry store that is read here.
type Store interface {
	Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error)
	Sums(ctx context.Context, f books.Filter, cuts func(device string) []int64, visit func(device string, sums []books.Sum) error) error
	Touched(ctx context.Context, past, within books.Frontier) ([]books.Span, error)
	Windows(ctx context.Context, spans []books.Span, within books.Frontier, visit func(entries []billing.Entry) error) error
}

// Settler is safe for concurrent use.
type Settler struct {
	db         *kv.DB
	records    records
	fleet      Fleet
	store      Store
	statements *books.Statements
	logger     *slog.Logger

	// busy holds a token during a change or a pass. Unlike a mutex, a caller can give up on it.
	busy chan struct{}
	// urgent asks for the next pass at once.
	urgent chan struct{}
	// listed holds the months whose owners this process has given to the store, by device.
	listed   map[deviceMonth]bool
	known    known
	arrivals arrivals

	mu    sync.Mutex
	state *State
	// failure is why the last pass failed, if it did.
	failure error
}

// Open reads what db holds. The closed months are those of statements.
func Open(db *kv.DB, fleet Fleet, store Store, statements *books.Statements, logger *slog.Logger) (*Settler, error) {
	a := &Settler{
		db: db, records: recordsIn(db), fleet: fleet, store: store, statements: statements, logger: logger,
		busy: make(chan struct{}, 1), urgent: make(chan struct{}, 1), listed: map[deviceMonth]bool{},
	}
	var err error
	if a.state, err = a.load(); err != nil {
		return nil, fmt.Errorf("read the catalog and credits: %w", err)
	}
	return a, nil
}

// Exclusively runs work under the lock, so that nothing else changes the state.
func (a *Settler) Exclusively(ctx context.Context, work func() error) error {
	select {
	case a.busy <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-a.busy }()
	return work()
}

// Current returns the newest state.
func (a *Settler) Current() *State {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state
}

// publish replaces the state with a changed copy. The change must be stored already.
func (a *Settler) publish(change func(*State)) *State {
	a.mu.Lock()
	defer a.mu.Unlock()
	next := *a.state
	change(&next)
	next.Replaced = make(chan struct{})
	close(a.state.Replaced)
	a.state = &next
	return a.state
}

// ChangeCatalogs publishes the history that change has stored. The caller holds the lock.
func (a *Settler) ChangeCatalogs(change func(catalogs.History) (catalogs.History, error)) error {
	history, err := change(a.Current().History)
	if err == nil {
		a.publish(func(s *State) { s.History = history })
	}
	return err
}

// FollowPruning publishes what is pruned by now. The caller holds the lock, unless nothing settles yet.
func (a *Settler) FollowPruning(pruned books.Pruned) {
	a.publish(func(s *State) { s.Pruned = pruned })
}

// FollowClosing publishes the closed months anew. The caller holds the lock.
func (a *Settler) FollowClosing() error {
	closed, err := a.statements.Closings()
	if err == nil {
		a.publish(func(s *State) { s.Closed = closed })
	}
	return err
}
