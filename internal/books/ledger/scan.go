package ledger

import (
	"fmt"
	"iter"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Query selects committed entries.
type Query struct {
	// After is the position to start past.
	After uint64
	// Device, if set, selects one device.
	Device string
	// Timed selects the windows that start from From, and before To.
	Timed    bool
	From, To int64
	Evidence bool
	// Resumed says that After is where an earlier page ended, so the entries that follow it are likely to be selected too.
	Resumed bool
	// Reuse lets the scan overwrite each Stored with the next, for a caller that keeps none. It also leaves the cache of entries alone.
	Reuse bool
}

// QueryFor returns a query for at least the entries that match a filter, past a position.
func QueryFor(f books.Filter, after uint64) Query {
	from, to := f.Bounds()
	return Query{After: after, Device: f.Device, Timed: !f.From.IsZero() || !f.To.IsZero(), From: from, To: to}
}

// Stored is an entry at its position.
type Stored struct {
	billing.Closed
	Position uint64
	// Written is when it was committed, in Unix milliseconds.
	Written int64
}

// Scan yields the selected entries in ledger order. It ends after an error.
func (l *Ledger) Scan(q Query) iter.Seq2[*Stored, error] {
	return func(yield func(*Stored, error) bool) {
		// End is read before the view opens and Pruned after, so the view holds every entry between those positions.
		end := l.Extent().End
		view := l.db.View()
		defer view.Close()
		q.After = max(q.After, l.Extent().Pruned)
		l.scanIn(view, q, end)(yield)
	}
}

// scanIn is Scan in a view that holds every entry past q.After and up to end.
func (l *Ledger) scanIn(view kv.View, q Query, end uint64) iter.Seq2[*Stored, error] {
	return func(yield func(*Stored, error) bool) {
		groups := l.groupsAfter(view, q.After, end)
		if q.Timed && q.Resumed {
			groups = l.groupsResumed(view, q, end)
		} else if q.Timed {
			groups = l.groupsBetween(view, q, end)
		}
		var room []billing.Entry
		for g, err := range groups {
			more := err == nil
			if more {
				more, err = l.scanGroup(view, g, q, &room, yield)
			}
			if err != nil {
				yield(nil, err)
			}
			if !more {
				return
			}
		}
	}
}

// At returns the committed entry at a position, with its evidence, or nil if there is none.
func (l *Ledger) At(position uint64) (*Stored, error) {
	if position == 0 {
		return nil, nil
	}
	for stored, err := range l.Scan(Query{After: position - 1, Evidence: true}) {
		if err != nil || stored.Position == position {
			return stored, err
		}
		break
	}
	return nil, nil
}

// scanGroup decodes into room if the query allows reuse.
func (l *Ledger) scanGroup(view kv.View, g *group, q Query, room *[]billing.Entry, yield func(*Stored, error) bool) (more bool, err error) {
	var stored *Stored
	for _, b := range g.blocks {
		if b.last <= q.After || !b.mayHold(q.Device) {
			continue
		}
		var entries []billing.Entry
		if q.Reuse {
			entries, err = entriesOver(*room, view, b)
			*room = entries
		} else {
			entries, err = l.entries(view, b)
		}
		if err != nil {
			return false, err
		}
		var evidence []billing.Evidence
		for i := range entries {
			position := b.last - uint64(len(entries)-1-i)
			if position <= q.After || q.Device != "" && entries[i].Device != q.Device {
				continue
			}
			if stored == nil || !q.Reuse {
				stored = new(Stored)
			}
			*stored = Stored{billing.Closed{Entry: entries[i]}, position, g.written}
			if q.Evidence && evidence == nil {
				if evidence, err = l.evidence(view, b); err != nil {
					return false, err
				}
			}
			if q.Evidence {
				stored.Evidence = evidence[i]
			}
			if !yield(stored, nil) {
				return false, nil
			}
		}
	}
	return true, nil
}

// groupsAfter yields the groups that hold the positions past after and up to end, and checks that none is missing.
func (l *Ledger) groupsAfter(view kv.View, after, end uint64) iter.Seq2[*group, error] {
	return func(yield func(*group, error) bool) {
		if after >= end {
			return
		}
		for pair, err := range view.Scan(kv.Range{Prefix: groupPrefix, From: kv.Key(groupPrefix, after+1), KeysOnly: true}) {
			var g *group
			if err == nil {
				g, err = l.group(view, kv.Number(pair.Key))
			}
			if err == nil && g.first > after+1 {
				break
			}
			if !yield(g, err) || err != nil || g.last() >= end {
				return
			}
			after = g.last()
		}
		yield(nil, kv.Damaged(fmt.Sprintf("the ledger lacks entry %d", after+1)))
	}
}

func (l *Ledger) groupsBetween(view kv.View, q Query, end uint64) iter.Seq2[*group, error] {
	return func(yield func(*group, error) bool) {
		lasts, err := lastsBetween(view, q, end)
		if err != nil {
			yield(nil, err)
		}
		for _, last := range lasts {
			if g, err := l.group(view, last); !yield(g, err) || err != nil {
				return
			}
		}
	}
}

// groupsResumed is groupsBetween, but reads the index only once a group is outside the period.
// The index is in the order of windows, so each page of a long period would otherwise read all of it.
func (l *Ledger) groupsResumed(view kv.View, q Query, end uint64) iter.Seq2[*group, error] {
	return func(yield func(*group, error) bool) {
		for g, err := range l.groupsAfter(view, q.After, end) {
			if err == nil && (g.start < q.From || g.start >= q.To) {
				q.After = g.last()
				l.groupsBetween(view, q, end)(yield)
				return
			}
			if !yield(g, err) {
				return
			}
		}
	}
}

// lastsBetween returns, in order, the last position of each group that a timed query selects, up to end.
func lastsBetween(view kv.View, q Query, end uint64) (lasts []uint64, _ error) {
	for pair, err := range view.Scan(kv.Range{Prefix: windowPrefix, From: kv.Key(windowPrefix, kv.Ordered(q.From)), KeysOnly: true}) {
		if err != nil {
			return nil, err
		}
		if kv.Number(pair.Key[:len(pair.Key)-8]) >= kv.Ordered(q.To) {
			break
		}
		if last := kv.Number(pair.Key); q.After < last && last <= end {
			lasts = append(lasts, last)
		}
	}
	slices.Sort(lasts)
	return lasts, nil
}
