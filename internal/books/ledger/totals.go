package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Totals adds up the entries that match, pruned or not. It leaves out a sum of pruned entries that the filter or a
// period's edge would cut. If it has, or if entries without a sum may match, [books.ErrPruned] comes with the totals.
func (l *Ledger) Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error) {
	end := l.Extent().End
	view := l.db.View()
	defer view.Close()
	// One write moves a group to the sums and records it as pruned, so the view has each entry in just one place.
	deleted, err := kv.GetJSON[retained](view, retainedKey)
	if err != nil {
		return nil, err
	}
	tally, matches, q := books.NewTally(by), f.Matcher(), QueryFor(f, deleted.Entries)
	q.Reuse = true
	for stored, err := range l.scanIn(view, q, end) {
		if err == nil && stored.Position%1024 == 0 {
			err = ctx.Err()
		}
		if err != nil {
			return nil, err
		}
		if matches(&stored.Entry) {
			tally.AddEntry(&stored.Entry)
		}
	}
	lacks := l.pruned().Unsummed.mayMatch(f)
	for r, err := range runsBetween(view, q.From, q.To) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		cut, err := r.addTo(tally, view, f, by)
		if err != nil {
			return nil, err
		}
		lacks = lacks || cut
	}
	if lacks {
		return tally.Totals(), books.ErrPruned
	}
	return tally.Totals(), nil
}

// addTo tallies the run's sums that match, and reports whether it left out any that match in part.
func (r *run) addTo(tally *books.Tally, view kv.View, f books.Filter, by books.Grouping) (cut bool, _ error) {
	if !(books.Filter{Gateway: f.Gateway, Past: f.Past, Within: f.Within}).Matcher()(&billing.Entry{ID: r.Sample}) {
		return false, nil
	}
	from, to := f.Bounds()
	fit := func(s starts) bool {
		return from <= s.First && s.Last < to && (by.Period == 0 || by.PeriodStart(s.First) == by.PeriodStart(s.Last))
	}
	allFit := fit(r.starts)
	for s, err := range r.read(view, f.Device) {
		switch {
		case err != nil:
			return false, err
		case f.Charged && !s.charged || !s.touch(from, to):
		case allFit || fit(s.starts):
			s.Gateway, s.PeriodStart = r.Sample.Gateway, s.First
			tally.Add(s.Total)
		default:
			cut = true
		}
	}
	return cut, nil
}

// runsBetween yields the runs that may count windows which start from one instant and before another.
func runsBetween(view kv.View, from, to int64) iter.Seq2[*run, error] {
	return func(yield func(*run, error) bool) {
		for pair, err := range view.Scan(kv.Range{Prefix: stretchPrefix, From: stretchKey(from)}) {
			if err == nil && kv.Number(pair.Key) >= kv.Ordered(to) {
				return
			}
			var s stretch
			if err := cmp.Or(err, json.Unmarshal(pair.Value, &s)); err != nil {
				yield(nil, err)
				return
			}
			for i := range s.Runs {
				if s.Runs[i].touch(from, to) && !yield(&s.Runs[i], nil) {
					return
				}
			}
		}
	}
}

// HasPruned reports whether entries between a filter's From and To may be pruned.
func (l *Ledger) HasPruned(f books.Filter) (bool, error) {
	view := l.db.View()
	defer view.Close()
	from, to := f.Bounds()
	for _, err := range runsBetween(view, from, to) {
		return true, err
	}
	return l.pruned().Unsummed.mayMatch(f), nil
}

// unsummed describes the first entries of a ledger, if they are gone and have no sums.
// A release that kept no sums has pruned them, or they were on a lost disk.
type unsummed struct {
	// End is the last one's position, and Until a time on the gateway's clock by which all were written.
	End   uint64 `json:"end"`
	Until int64  `json:"until_ms"`
}

// findUnsummed describes all that is pruned, for a ledger that has kept no sums so far.
func (l *Ledger) findUnsummed() (*unsummed, error) {
	u := &unsummed{End: l.retained.Entries}
	if u.End == 0 {
		return u, nil
	}
	u.Until = cmp.Or(l.retained.Horizon, time.Now().UnixMilli())
	for pair, err := range l.db.Scan(kv.Range{Prefix: groupPrefix, From: kv.Key(groupPrefix, u.End+1)}) {
		if err != nil {
			return nil, err
		}
		oldest, err := decodeGroup(pair.Value)
		u.Until = min(u.Until, oldest.written)
		return u, err
	}
	return u, nil
}

func (u *unsummed) mayMatch(f books.Filter) bool {
	from, _ := f.Bounds()
	// The numbers in a gateway's frontier are its position then, and the largest number for each earlier epoch.
	leftOut := len(f.Past) > 0
	for _, last := range f.Past {
		leftOut = leftOut && last >= u.End
	}
	return u.End > 0 && from <= u.Until && !leftOut
}
