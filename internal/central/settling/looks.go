package settling

import (
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/roaming"
)

// reviewsAtOnce bounds the histories that are in memory together.
const reviewsAtOnce = 500

// reviewAll settles moves that are sorted by device, and returns those that must wait for evidence.
// A device's moves take turns, so that each sees the adjustments of the one before.
func (p *pass) reviewAll(ctx context.Context, moves []move, homes *homes) (waiting []move, _ error) {
	for len(moves) > 0 {
		var turn, later []move
		for i, m := range moves {
			if i > 0 && moves[i-1].Device == m.Device {
				later = append(later, m)
			} else {
				turn = append(turn, m)
			}
		}
		for some := range slices.Chunk(turn, reviewsAtOnce) {
			unfinished, err := p.review(ctx, some, homes)
			if err != nil {
				return nil, err
			}
			waiting = append(waiting, unfinished...)
		}
		if err := p.flush(ctx); err != nil {
			return nil, err
		}
		moves = later
	}
	return waiting, nil
}

// inquest is the review of one move.
type inquest struct {
	move
	history roaming.History
	// needs is the stretch that the history is to hold next.
	needs   roaming.Stretch
	lacking bool
}

func newInquest(m move) *inquest {
	q := &inquest{move: m, needs: roaming.FirstLook(m.Changed)}
	q.history.Stretch = roaming.Stretch{From: m.Changed.From, To: m.Changed.From}
	return q
}

// review settles moves of different devices. It reads more of their histories for as long as any needs more.
func (p *pass) review(ctx context.Context, moves []move, homes *homes) (waiting []move, _ error) {
	open := make([]*inquest, len(moves))
	for i, m := range moves {
		open[i] = newInquest(m)
	}
	for len(open) > 0 {
		if err := p.extend(ctx, open, p.within()); err != nil {
			return nil, err
		}
		var undecided []*inquest
		for _, q := range open {
			decided, err := p.decide(ctx, q, homes)
			switch {
			case err != nil:
				return nil, err
			case !decided:
				undecided = append(undecided, q)
			case len(q.awaited) > 0:
				waiting = append(waiting, q.move)
			}
		}
		open = undecided
	}
	return waiting, nil
}

func (a *Settler) extend(ctx context.Context, open []*inquest, within books.Frontier) error {
	var spans []books.Span
	for _, q := range open {
		if has := q.history.Stretch; has.From == has.To {
			spans = append(spans, books.Span{Device: q.Device, From: q.needs.From, To: q.needs.To})
		} else {
			spans = append(spans, books.Span{Device: q.Device, From: q.needs.From, To: has.From}, books.Span{Device: q.Device, From: has.To, To: q.needs.To})
		}
	}
	spans = slices.DeleteFunc(spans, func(s books.Span) bool { return s.From >= s.To })
	added := map[string][]billing.Entry{}
	err := a.Windows(ctx, spans, within, func(entries []billing.Entry) error {
		added[entries[0].Device] = append(added[entries[0].Device], entries...)
		return nil
	})
	for _, q := range open {
		q.history.Extend(q.needs, added[q.Device])
	}
	return err
}

// decide settles a move, or notes whom it waits for. It reports false if more of the history is needed first.
func (p *pass) decide(ctx context.Context, q *inquest, homes *homes) (bool, error) {
	review := q.history.Review(q.Changed, q.lacking)
	if review.Needs != q.history.Stretch {
		q.needs = review.Needs
		return false, nil
	}
	q.awaited = nil
	if home, isHome := review.Home(); isHome {
		homes.set(q.Device, home)
	}
	if !review.IsRoaming() {
		return true, nil
	}
	witnesses := review.Witnesses()
	awaited, err := p.fleet.Testify(witnesses)
	if err != nil || len(awaited) > 0 {
		q.affected, q.gateways, q.awaited, q.reviewed = review.Affected, gatewaysOf(witnesses), awaited, time.Now()
		return true, err
	}
	if !q.lacking && slices.ContainsFunc(witnesses, func(c billing.Closed) bool { return c.Evidence == nil }) {
		q.lacking = true
		return p.decide(ctx, q, homes)
	}
	return true, p.add(ctx, review.Bytes(witnesses, p.Current().Catalog))
}

func gatewaysOf(witnesses []billing.Closed) (gateways []string) {
	for i := range witnesses {
		if gateway := witnesses[i].ID.Gateway; !slices.Contains(gateways, gateway) {
			gateways = append(gateways, gateway)
		}
	}
	slices.Sort(gateways)
	return gateways
}

// Witnesses returns the gateways' entries that say most about one of central's own, without their evidence.
func (a *Settler) Witnesses(ctx context.Context, e *billing.Entry) ([]billing.Closed, error) {
	q, within := newInquest(move{Device: e.Device, Changed: roaming.Stretch{From: e.Window.Start, To: e.Window.Start + 1}}), a.fleet.Frontier()
	for {
		if err := a.extend(ctx, []*inquest{q}, within); err != nil {
			return nil, err
		}
		review := q.history.Review(q.Changed, false)
		if review.Needs == q.history.Stretch {
			return review.Nearest(e), nil
		}
		q.needs = review.Needs
	}
}
