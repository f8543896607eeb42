package gateway

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/ledger"
)

// gatewayBooks reads the ledger. Its cursors are positions.
type gatewayBooks struct{ g *gateway }

// each visits the entries that match, past a position, until visit returns false. Visit must not keep its pointer.
func (b gatewayBooks) each(ctx context.Context, f books.Filter, after uint64, visit func(*ledger.Stored) bool) error {
	matches, q := f.Matcher(), ledger.QueryFor(f, after)
	q.Resumed, q.Reuse = after > 0, true
	for stored, err := range b.g.ledger.Scan(q) {
		if err == nil && stored.Position%1024 == 0 {
			err = ctx.Err()
		}
		if err != nil || matches(&stored.Entry) && !visit(stored) {
			return err
		}
	}
	return nil
}

func (b gatewayBooks) Since(ctx context.Context, f books.Filter, cursor string, limit int) (page books.Page, grown <-chan struct{}, err error) {
	extent := b.g.ledger.Extent()
	after, err := strconv.ParseUint("0"+cursor, 10, 64)
	if err != nil || after > extent.End {
		return page, nil, fmt.Errorf("%w: the cursor is not from this ledger", books.ErrInvalid)
	}
	err = b.each(ctx, f, after, func(stored *ledger.Stored) bool {
		page.Entries, after = append(page.Entries, stored.Entry), stored.Position
		return len(page.Entries) < limit
	})
	if len(page.Entries) < limit {
		after, grown = max(after, extent.End), extent.Grown
	}
	page.Cursor = strconv.FormatUint(after, 10)
	return page, grown, err
}

func (b gatewayBooks) List(ctx context.Context, f books.Filter, cursor string, limit int) (books.Page, error) {
	page, grown, err := b.Since(ctx, f, cursor, limit)
	if grown != nil {
		page.Cursor = ""
	}
	return page, err
}

func (b gatewayBooks) End() string { return strconv.FormatUint(b.g.ledger.Extent().End, 10) }

func (b gatewayBooks) Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error) {
	return b.g.ledger.Totals(ctx, f, by)
}

func (b gatewayBooks) Frontier() books.Frontier {
	self := b.g.identity()
	frontier := books.Frontier{books.Log(self.ID, self.Progress.Epoch): b.g.ledger.Extent().End}
	for epoch := range self.Progress.Epoch {
		frontier[books.Log(self.ID, epoch)] = math.MaxInt64 // An earlier epoch adds nothing more here.
	}
	return frontier
}

func (b gatewayBooks) Completeness(_ string, to time.Time) books.Completeness {
	until, _ := b.g.mark(context.Background())
	unbilled, _, err := b.g.unbilledSince(context.Background(), 0)
	c := books.Completeness{Until: books.CompleteUntil(until, unbilled), Pruned: b.g.ledger.Extent().Pruned > 0}
	// A meter that does not answer may hold anything.
	if books.IsBehind(until, to, b.g.config.Billing.Window) || books.HoldsBack(unbilled, to) || err != nil {
		c.Behind = []string{b.g.identity().ID}
	}
	return c
}
