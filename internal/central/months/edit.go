package months

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Editing asks for an edit of the newest catalog.
type Editing struct {
	catalog.Request
	By               string
	DryRun, Backdate bool
}

// Edit stores an edit as the newest version, under the checks of [Months.Apply]. Edits take turns, and each sees those before it.
func (m *Months) Edit(ctx context.Context, request Editing) (Verdict, error) {
	return m.inTurn(ctx, func(now time.Time) (Verdict, error) { return m.edit(ctx, request, now) })
}

// edit rates only the months and the customers that the answer depends on, since a million devices take seconds.
func (m *Months) edit(ctx context.Context, request Editing, now time.Time) (Verdict, error) {
	if err := m.requireNewestCatalog(); err != nil {
		return Verdict{}, err
	}
	s := m.settler.Current()
	edit, warnings, err := s.Catalog.Resolve(request.Request, now.UnixMilli())
	if err != nil || edit == nil {
		return Verdict{Outcome: Unchanged, Version: s.Newest(), Warnings: warnings}, err
	}
	if c := edit.Charge; c != nil && (s.KeepsGatewayPrices(books.BillingMonth{From: time.UnixMilli(c.Date)}) || s.Pruned.Covers(c.Date)) {
		return Verdict{}, fmt.Errorf("%w: no invoice could ever hold a charge of that date; date it in %s or later", books.ErrRefused, s.FirstOpenMonth())
	}
	next, err := s.Edit(edit, request.By)
	if err != nil {
		return Verdict{}, err
	}
	next.Backdated = s.Catalog.MayBackdate(edit, now.UnixMilli())
	comparesOpen := request.DryRun || next.Backdated && !request.Backdate
	closed := slices.DeleteFunc(slices.Clone(s.Closed), func(month books.Closing) bool { return month.To.UnixMilli() <= edit.Since() })
	verdict, err := m.judge(ctx, next, audienceOf(s.Catalog.Concerned(edit, next.Catalog)...), comparesOpen, closed, now)
	if err != nil {
		return Verdict{}, err
	}
	if verdict.Warnings = warnings; edit.Charge != nil && len(closed) > 0 {
		verdict.Warnings = append(verdict.Warnings, "the charge is dated in a closed month, so it is on no invoice until that month is reissued")
	}
	return m.conclude(verdict, next, request.DryRun, request.Backdate)
}
