package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// Retention says what a ledger keeps. Ages are in running time, so a clock jump prunes nothing.
type Retention struct {
	// Evidence applies to free, unflagged windows. The others keep theirs as long as they stay.
	Evidence time.Duration
	Entries  time.Duration
	// Budget, in bytes, prunes the oldest evidence early, and then the oldest entries.
	Budget int64
}

// minKept is the running time for which even a full budget prunes nothing: late heartbeats need their windows.
const minKept = 10 * time.Minute

// Prune drops what the retention allows, but no entry past the position confirmed.
func (l *Ledger) Prune(ctx context.Context, policy Retention, confirmed uint64) error {
	l.pruning.Lock()
	defer l.pruning.Unlock()
	end := l.Extent().End
	view := l.db.View()
	defer view.Close()
	due := func(g *group, age time.Duration) bool {
		ran := l.running() - g.running
		return ran > age || ran > min(minKept, age) && l.Extent().Bytes > policy.Budget
	}
	if err := l.finishPrune(view); err != nil {
		return err
	}
	for g, err := range l.groupsAfter(view, l.pruned().Evidence, end) {
		if err != nil {
			return err
		}
		if ctx.Err() != nil || !due(g, policy.Evidence) {
			break
		}
		if err := l.pruneEvidence(g); err != nil {
			return err
		}
	}
	for g, err := range l.groupsAfter(view, l.pruned().Entries, l.pruned().Evidence) {
		if err != nil || ctx.Err() != nil || g.last() > confirmed || !due(g, policy.Entries) {
			return err
		}
		if err := l.pruneEntries(g); err != nil {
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

// retain records how far pruning has got. It comes before the deletions, so that
// evidence which is gone is always known to be.
func (l *Ledger) retain(next retained) error {
	if err := kv.PutJSON(l.db, retainedKey, next); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retained = next
	return nil
}

// finishPrune deletes what a crash left of a pruned group.
func (l *Ledger) finishPrune(view kv.View) error {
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
	deleteGroup(batch, g)
	return batch.Flush()
}

// isNotable reports whether an entry's window keeps its evidence for as long as its entries.
func isNotable(e *billing.Entry) bool { return e.Amount != 0 || e.Flags != 0 }

// MayHavePrunedEvidence reports whether pruning can be why an entry has no evidence.
func (l *Ledger) MayHavePrunedEvidence(e *Stored) bool {
	return e.Position <= l.pruned().Evidence && !isNotable(&e.Entry)
}

func (l *Ledger) pruneEvidence(g *group) error {
	next := l.pruned()
	next.Evidence, next.Horizon = g.last(), g.written
	// A free bill is part of the evidence for a later adjustment's charge, and that may be in another group.
	type deviceWindow struct {
		device string
		window billing.Window
	}
	notable := map[deviceWindow]bool{}
	for e, err := range l.Scan(Query{Timed: true, From: g.start, To: g.start + 1}) {
		if err != nil {
			return err
		}
		if isNotable(&e.Entry) {
			notable[deviceWindow{e.Device, e.Window}] = true
		}
	}
	changes, freed, err := l.thin(g, func(e *billing.Entry) bool { return notable[deviceWindow{e.Device, e.Window}] })
	if err != nil {
		return err
	}
	next.Freed += freed
	if err := l.retain(next); err != nil {
		return err
	}
	batch := l.db.Batch()
	for _, change := range changes {
		batch.Put(change.Key, change.Value)
	}
	defer l.evidenceCache.Purge()
	return batch.Flush()
}

func (l *Ledger) pruneEntries(g *group) error {
	next := l.pruned()
	next.Entries = g.last()
	changes, _, err := l.thin(g, func(*billing.Entry) bool { return false })
	if err != nil {
		return err
	}
	for _, b := range g.blocks {
		for _, p := range []part{entriesPart, evidencePart} {
			data, err := l.db.Get(p.key(b.last))
			if err != nil {
				return err
			}
			next.Freed += int64(len(data))
		}
	}
	if err := l.retain(next); err != nil {
		return err
	}
	batch := l.db.Batch()
	for _, change := range changes {
		if change.Value == nil {
			batch.Delete(change.Key)
		}
	}
	deleteGroup(batch, g)
	return batch.Flush()
}

// thin works out the writes that drop a group's evidence, except for the entries to keep, and the bytes they free.
func (l *Ledger) thin(g *group, keep func(*billing.Entry) bool) (changes []kv.Pair, freed int64, _ error) {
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
			if !keep(&entries[i]) {
				for _, fingerprint := range evidence.Fingerprints(&entries[i]) {
					changes = append(changes, kv.Pair{Key: kv.Key(fingerprintPrefix, fingerprint)})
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
