// Package warehouse holds central's entries, in Badger or in ClickHouse.
package warehouse

import (
	"context"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// MaxOverlaps bounds an answer of [Store.Overlaps].
const MaxOverlaps = 10_000

// Store holds entries until they are dropped.
type Store interface {
	// Prepare brings the store's schema up to date. It may be called again after a failure.
	Prepare(ctx context.Context) error
	// Insert returns once the entries are durable. They must have passed [Check]. Inserting one again changes nothing.
	Insert(ctx context.Context, entries []billing.Entry) error
	// List returns up to limit entries in the order of their keys, past after if that is not nil.
	List(ctx context.Context, f books.Filter, after *Key, limit int) ([]billing.Entry, error)
	// Log returns up to limit entries of one gateway and epoch in their order, past after.Seq and up to last.
	Log(ctx context.Context, after billing.EntryID, last uint64, limit int) ([]billing.Entry, error)
	Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error)
	// Sums visits each device that has entries in the filter, once, in any order. Its sums are kept apart by currency, and
	// at the ascending instants that cuts gives for it. The visitor must not keep the slice. Within must be set.
	Sums(ctx context.Context, f books.Filter, cuts func(device string) []int64, visit func(device string, sums []books.Sum) error) error
	// Touched covers the entries past one frontier and within another with a span for each device and UTC day, in order.
	Touched(ctx context.Context, past, within books.Frontier) ([]books.Span, error)
	// Windows visits each device and start in the spans once, with all its entries within the frontier. The spans must be
	// sorted by device and time, and must not overlap. The visitor may call Insert, and must not keep the slice.
	Windows(ctx context.Context, spans []books.Span, within books.Frontier, visit func(entries []billing.Entry) error) error
	// Overlaps returns the device windows that several gateways billed, by device and time. Central is no gateway.
	// If the filter names a gateway, only the overlaps that involve that gateway are returned.
	Overlaps(ctx context.Context, f books.Filter) ([]Overlap, error)
	// Drop deletes the entries from f.From to f.To that are within f.Within, and gives their disk back. It is not atomic:
	// until one call has succeeded, readers may see any part of those entries. Calling it again is cheap.
	Drop(ctx context.Context, f books.Filter) error
	Close() error
}

// Key is an entry's place in a listing.
type Key struct {
	Device string          `json:"device"`
	Start  int64           `json:"start"`
	ID     billing.EntryID `json:"id"`
}

// KeyOf returns an entry's key.
func KeyOf(e *billing.Entry) Key { return Key{e.Device, e.Window.Start, e.ID} }

// Overlap is one device window that several gateways billed.
type Overlap struct {
	Device   string
	Start    int64
	Gateways []string // sorted
}
