package ledger

import (
	"cmp"
	"context"
	"errors"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// Prune deletes what the last checkpoint's meter no longer saw. It returns the input, if any, that has the
// meter stop seeing what the retention allows by now, but no entry past the position confirmed.
// Only one goroutine may call it.
func (l *Ledger) Prune(ctx context.Context, policy Retention, confirmed uint64) ([]billing.Input, error) {
	l.mu.Lock()
	committed := l.committed
	l.mu.Unlock()
	view := l.db.View()
	defer view.Close()
	if err := l.deleteUpTo(ctx, view, committed.Pruning); err != nil {
		return nil, err
	}
	return l.plan(ctx, view, committed, policy, confirmed)
}

func (l *Ledger) deleteUpTo(ctx context.Context, view kv.View, m marks) error {
	if err := l.finishPrune(view); err != nil {
		return err
	}
	if err := l.deleteBulky(ctx, view, m.Bulky); err != nil {
		return err
	}
	for g, err := range l.groupsAfter(view, l.pruned().Evidence, m.Evidence) {
		if err == nil {
			err = l.pruneEvidence(g, m)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	closings, err := l.Closings().Get()
	if err != nil {
		return err
	}
	for g, err := range l.groupsAfter(view, l.pruned().Entries, m.Entries) {
		if err == nil {
			err = l.pruneEntries(g, closings)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// View returns the whole store at a moment when no prune is half done.
func (l *Ledger) View() kv.View {
	l.pruning.Lock()
	defer l.pruning.Unlock()
	return l.db.View()
}

func (l *Ledger) pruned() retained {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.retained
}

// retain records how far the deletions have got, in one write with any other pairs.
func (l *Ledger) retain(next retained, with ...kv.Pair) error {
	if err := kv.PutJSON(l.db, retainedKey, next, with...); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retained = next
	return nil
}

// finishPrune deletes what a crash left of a pruned group.
func (l *Ledger) finishPrune(view kv.View) error {
	l.pruning.Lock()
	defer l.pruning.Unlock()
	batch := l.db.Batch()
	data, err := view.Get(kv.Key(groupPrefix, l.pruned().Entries))
	if errors.Is(err, kv.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	g, err := decodeGroup(data)
	if err != nil {
		return err
	}
	return l.deletePruned(batch, g)
}

// deletePruned deletes the group's own record last, so that finishPrune finds what a crash leaves.
func (l *Ledger) deletePruned(batch *kv.Batch, g *group) error {
	if err := l.deleteMerged(batch, g); err != nil {
		return err
	}
	deleteGroup(batch, g)
	return batch.Flush()
}

// MayHavePrunedEvidence reports whether pruning can be why an entry has no evidence.
func (l *Ledger) MayHavePrunedEvidence(e *Stored) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return e.Position <= l.committed.Pruning.Evidence && !isNotable(&e.Entry) || e.Position <= l.committed.Pruning.Bulky
}

// pruneEvidence records the group as done only once it is, so that a crash leaves no evidence to come back into view.
func (l *Ledger) pruneEvidence(g *group, m marks) error {
	l.pruning.Lock()
	defer l.pruning.Unlock()
	changes, freed, err := l.thinOrdinary(g, m)
	if err != nil {
		return err
	}
	if err := l.rewrite(changes); err != nil {
		return err
	}
	next := l.pruned()
	next.Evidence, next.Horizon, next.Freed = g.last(), g.written, next.Freed+freed
	return l.retain(next)
}

// rewrite makes the changes that thin worked out.
func (l *Ledger) rewrite(changes []kv.Pair) error {
	batch := l.db.Batch()
	for _, change := range changes {
		batch.Put(change.Key, change.Value)
	}
	defer l.evidenceCache.Purge()
	return batch.Flush()
}

// pruneEntries records the group as gone before it is, so that no reader looks for it. The same write makes its sums count.
func (l *Ledger) pruneEntries(g *group, closings []books.Closing) error {
	l.pruning.Lock()
	defer l.pruning.Unlock()
	changes, _, err := l.thin(g, func(*billing.Entry, billing.Evidence) bool { return false })
	if err != nil {
		return err
	}
	size, err := l.sizeOf(g)
	if err != nil {
		return err
	}
	batch := l.db.Batch()
	record, growth, err := l.addToSums(batch, g, closings)
	if err := cmp.Or(err, batch.Flush()); err != nil {
		return err
	}
	next := l.pruned()
	next.Entries, next.Freed, next.SumBytes = g.last(), next.Freed+size, next.SumBytes+growth
	if err := l.retain(next, record); err != nil {
		return err
	}
	for _, change := range changes {
		if change.Value == nil {
			batch.Delete(change.Key)
		}
	}
	return l.deletePruned(batch, g)
}

func (l *Ledger) sizeOf(g *group) (size int64, _ error) {
	for _, b := range g.blocks {
		for _, p := range []part{entriesPart, evidencePart} {
			data, err := l.db.Get(p.key(b.last))
			if err != nil {
				return 0, err
			}
			size += int64(len(data))
		}
	}
	return size, nil
}

// thinOrdinary is thin for the windows that are not notable under some marks.
func (l *Ledger) thinOrdinary(g *group, m marks) (changes []kv.Pair, freed int64, _ error) {
	// A free bill is part of the evidence for a later adjustment's charge, and that may be in another group.
	notable := notables{}
	for stored, err := range l.Scan(Query{After: m.Entries, Timed: true, From: g.start, To: g.start + 1}) {
		if err != nil {
			return nil, 0, err
		}
		notable.note(stored, m)
	}
	return l.thin(g, func(e *billing.Entry, _ billing.Evidence) bool { return notable.holds(e) })
}

// thin works out the writes that drop a group's evidence, except for what to keep, and the bytes they free.
func (l *Ledger) thin(g *group, keep func(*billing.Entry, billing.Evidence) bool) (changes []kv.Pair, freed int64, _ error) {
	view := l.db.View()
	defer view.Close()
	for _, b := range g.blocks {
		entries, err := l.entries(view, b)
		if err != nil {
			return nil, 0, err
		}
		packed, err := view.Get(evidencePart.key(b.last))
		if err != nil {
			return nil, 0, err
		}
		all, err := decodeEvidence(packed)
		if err != nil {
			return nil, 0, err
		}
		var kept []byte
		for i, evidence := range all {
			if !keep(&entries[i], evidence) {
				for _, fingerprint := range evidence.Fingerprints(&entries[i]) {
					if key := kv.Key(fingerprintPrefix, fingerprint); !leadsPast(view, key, b.last) {
						changes = append(changes, kv.Pair{Key: key})
					}
				}
				evidence = nil
			}
			kept = wire.Text(kept, evidence)
		}
		thinned := wire.Compress(kept)
		changes, freed = append(changes, kv.Pair{Key: evidencePart.key(b.last), Value: thinned}), freed+int64(len(packed)-len(thinned))
	}
	return changes, freed, nil
}

// leadsPast reports that a fingerprint has come again, in an entry after a position. Older records name no position.
func leadsPast(view kv.View, key []byte, position uint64) bool {
	data, err := view.Get(key)
	r := wire.Read(data)
	r.Int() // The window's start.
	return err == nil && r.More() && r.Uint() > position
}
