package settling

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/roaming"
)

const (
	// looksAtOnce bounds the histories that are in memory together.
	looksAtOnce = 500
	// entriesPerPass is how many a pass weighs before it leaves its other marks to the next, and so gives up the lock.
	entriesPerPass = 50_000
)

// lookAtAll takes marks that are sorted by device, and adds those that it does not settle to the pass's.
// Devices take turns, with one look each. So none holds up the others, and each look sees the adjustments of the one before.
func (p *pass) lookAtAll(ctx context.Context, marks []roaming.Mark) error {
	var queue [][]roaming.Mark
	for i, m := range marks {
		if i == 0 || m.Device != marks[i-1].Device {
			queue = append(queue, nil)
		}
		queue[len(queue)-1] = append(queue[len(queue)-1], m)
	}
	for len(queue) > 0 && p.weighed < entriesPerPass {
		turn := queue[:min(len(queue), looksAtOnce)]
		queue = queue[len(turn):]
		looks := make([]*roaming.Look, len(turn))
		for i, own := range turn {
			trail, err := p.trail(own[0].Device, roaming.Trail{})
			if err != nil {
				return err
			}
			looks[i] = roaming.NewLook(own[0], trail)
		}
		if err := p.read(ctx, p.within(), looks...); err != nil {
			return err
		}
		for i, l := range looks {
			if later := slices.DeleteFunc(turn[i][1:], l.Absorb); len(later) > 0 {
				queue = append(queue, later)
			}
		}
		if err := p.settleLooks(ctx, looks); err != nil {
			return err
		}
	}
	p.marks = append(p.marks, awaitingTurn(slices.Concat(queue...))...)
	return nil
}

// read gives looks at different devices all the entries that they need.
func (a *Settler) read(ctx context.Context, within books.Frontier, looks ...*roaming.Look) error {
	for roamsFrom := a.Current().roamsFrom(); ; {
		var spans []books.Span
		for _, l := range looks {
			spans = append(spans, l.Unread()...)
		}
		if len(spans) == 0 {
			return nil
		}
		for i := range spans {
			spans[i].From = max(spans[i].From, roamsFrom)
		}
		spans = slices.DeleteFunc(spans, func(span books.Span) bool { return span.From >= span.To })
		added := map[string][]billing.Entry{}
		err := a.Windows(ctx, spans, within, func(entries []billing.Entry) error {
			added[entries[0].Device] = append(added[entries[0].Device], entries...)
			return nil
		})
		if err != nil {
			return err
		}
		for _, l := range looks {
			l.Add(added[l.Device])
		}
	}
}

// settleLooks stores the adjustments that looks give, and keeps the marks of those that must wait for evidence.
func (p *pass) settleLooks(ctx context.Context, looks []*roaming.Look) error {
	var widened []*roaming.Look
	for _, l := range looks {
		entries, roams := l.Entries()
		p.trails[l.Device], p.weighed = l.Trail(roams), p.weighed+len(entries)
		if !roams {
			continue
		}
		awaited, err := p.fleet.FillEvidence(entries)
		switch {
		case err != nil:
		case len(awaited) > 0:
			p.marks = append(p.marks, mark{l.Mark, l.Affected, gatewaysOf(entries), awaited, time.Now()})
		case slices.ContainsFunc(entries, func(c billing.Closed) bool { return c.Evidence == nil }) && l.Estimate():
			widened = append(widened, l)
		default:
			if adjustments := l.Sparing(p.Current().Pruned, l.Bytes(entries)); l.Reconsider(entries, adjustments) {
				widened = append(widened, l)
			} else {
				err = p.add(ctx, adjustments)
			}
		}
		if err != nil {
			return err
		}
	}
	if len(widened) == 0 {
		return p.flush(ctx)
	}
	if err := p.read(ctx, p.within(), widened...); err != nil {
		return err
	}
	return p.settleLooks(ctx, widened)
}

func gatewaysOf(entries []billing.Closed) []string {
	gateways := map[string]bool{}
	for i := range entries {
		gateways[entries[i].ID.Gateway] = true
	}
	return slices.Sorted(maps.Keys(gateways))
}

// LookAt returns a look at an entry's window, which has read all that it needs.
func (a *Settler) LookAt(ctx context.Context, e *billing.Entry) (*roaming.Look, error) {
	l := roaming.NewLook(roaming.MarkFor(e), roaming.Trail{})
	return l, a.read(ctx, a.fleet.Frontier(), l)
}
