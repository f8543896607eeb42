package books

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Objection is a reason to keep a month open, which force overrides.
type Objection struct{ Cause, Remedy string }

// overrule returns the causes that a forced closing overrides. Without force, any objection refuses the closing.
// The refusal names them all, so that force is never given for one and then overrides another unseen.
func overrule(month BillingMonth, objections []Objection, force bool) (causes []string, _ error) {
	var refusal strings.Builder
	for i, o := range objections {
		causes = append(causes, o.Cause)
		if i > 0 {
			refusal.WriteString(". Also, ")
		}
		refusal.WriteString(o.Cause + "; " + o.Remedy)
	}
	if force || len(objections) == 0 {
		return causes, nil
	}
	return nil, fmt.Errorf("%w: %s stays open: %s. To close it all the same, use --force", ErrRefused, month.Name, &refusal)
}

// objections says why an open month should not close yet. It fails for one that not even force may close.
func (s *Statements) objections(ctx context.Context, month BillingMonth, closed closings) (objections []Objection, _ error) {
	now := time.Now()
	if now.Before(month.From) {
		return nil, fmt.Errorf("%w: %s has not begun, so not even --force closes it; it is now %s", ErrRefused, month.Name, now.UTC().Format(time.RFC3339))
	}
	if len(closed) > 0 && closed.find(month.nameAfter(-1)) == nil {
		last := closed[len(closed)-1]
		return nil, fmt.Errorf("%w: months close in order; the last one closed is %s, so the next is %s", ErrRefused, last.Name, last.nameAfter(1))
	}
	complete := s.books.Completeness("", month.To)
	if complete.Pruned {
		statement, err := s.Statement(ctx, month, true)
		if err != nil {
			return nil, err
		}
		if statement.LacksPruned {
			objections = append(objections, Objection{"its statement lacks pruned entries that this gateway has no sums of", "take the month from a savepoint or a central that has them"})
		}
	}
	awaited := complete.Behind
	if now.Before(month.To) {
		awaited = slices.Concat([]string{"its end"}, awaited)
	}
	if len(awaited) > 0 {
		objections = append(objections, Objection{"it is not complete, waiting for " + strings.Join(awaited, ", "), "wait, or retire a gateway that is gone"})
	}
	skipped, err := s.skippedBy(ctx, month, closed)
	return append(objections, skipped...), err
}

// skippedBy objects to entries before the first closed month, since their own month can never close.
// A first closing looks at them all, and a later one at the usage that has come since the last.
func (s *Statements) skippedBy(ctx context.Context, month BillingMonth, closed closings) ([]Objection, error) {
	first, past := month, Frontier(nil)
	if len(closed) > 0 {
		first, past = closed[0].BillingMonth, closed[len(closed)-1].Frontier
	}
	zone, err := ParseZone(first.Zone)
	if err != nil {
		return nil, err
	}
	earlier, err := s.books.Totals(ctx, Filter{To: first.From, Past: past}, Grouping{Period: Month, Zone: zone})
	if len(closed) > 0 {
		earlier = slices.DeleteFunc(earlier, func(t Total) bool { return t.Up|t.Down|t.WithdrawnUp|t.WithdrawnDown == 0 }) // A credit is no usage.
	}
	if _, err := AllowPruned(err); err != nil || len(earlier) == 0 {
		return nil, err
	}
	name := func(t Total) string { return time.UnixMilli(t.PeriodStart).In(zone).Format("2006-01") }
	months := slices.Compact([]string{name(earlier[0]), name(earlier[len(earlier)-1])})
	const never = ", and a month before the first closed one can never close or be invoiced"
	if len(closed) > 0 {
		return []Objection{{"there is late usage in " + strings.Join(months, " to ") + never, "see meterd statement --month " + months[0] + ", and bill that by other means"}}, nil
	}
	return []Objection{{"it skips the entries of " + strings.Join(months, " to ") + never, "close " + months[0] + " first"}}, nil
}

// SomeOf lists the first few gateways.
func SomeOf(gateways []string) string {
	const shown = 10
	if len(gateways) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(gateways[:shown], ", "), len(gateways)-shown)
	}
	return strings.Join(gateways, ", ")
}
