package ledger

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Restore shows the token's output, and discards what a crash left after it.
func (l *Ledger) Restore(encoded []byte) error {
	t, err := parseToken(encoded)
	if err != nil {
		return err
	}
	if err := l.discardAfter(t); err != nil {
		return err
	}
	l.entryCache.Purge()
	l.evidenceCache.Purge()
	l.groupCache.Purge()
	t.Pruning = t.Pruning.covering(l.pruned(), t.End)
	l.pending, l.hidden, l.prepared, l.broken = pending{}, t.Pruning, t, nil
	l.numbered = t.End
	l.mu.Lock()
	l.ranBefore, l.opened = t.Running, time.Now()
	l.mu.Unlock()
	if err := l.show(t); err != nil {
		return err
	}
	return l.measureRejects()
}

func (l *Ledger) discardAfter(t token) error {
	if shown := l.Extent(); t.End > shown.Pruned {
		if _, err := l.db.Get(kv.Key(groupPrefix, t.End)); err != nil {
			return kv.Damaged(fmt.Sprintf("the checkpoint counts %d entries, but the ledger lacks the last: %v", t.End, err))
		}
	}
	batch := l.db.Batch()
	for pair, err := range l.db.Scan(kv.Range{Prefix: groupPrefix, From: kv.Key(groupPrefix, t.End+1)}) {
		if err != nil {
			return err
		}
		g, err := decodeGroup(pair.Value)
		if err != nil {
			return err
		}
		// The group's fingerprints may stay: they are hints, and the replay writes them again.
		deleteGroup(batch, g)
	}
	batch.DeleteRange(kv.Range{Prefix: rejectPrefix, From: kv.Key(rejectPrefix, t.LastReject+1)}, nil)
	return batch.Flush()
}

// deleteGroup undoes writeGroup, in the opposite order.
func deleteGroup(batch *kv.Batch, g *group) {
	batch.Delete(g.windowKey())
	batch.Delete(kv.Key(bulkyPrefix, g.last()))
	for _, b := range g.blocks {
		batch.Delete(entriesPart.key(b.last))
		batch.Delete(evidencePart.key(b.last))
	}
	batch.Delete(kv.Key(groupPrefix, g.last()))
}

// Write takes one output of the meter.
func (l *Ledger) Write(out billing.Output) error {
	switch p := &l.pending; {
	case out.Closed != nil:
		p.closed = append(p.closed, out.Closed)
		if p.written++; l.options.PackAfter > 0 && p.written%l.options.PackAfter == 0 {
			l.packEarly()
		}
	case out.Rejection != nil:
		p.rejections = append(p.rejections, out.Rejection)
	case out.Replayed != 0:
		p.replayed = append(p.replayed, out.Replayed)
	case out.Pruning != "":
		return l.hide(out.Pruning)
	}
	if l.options.Observe != nil {
		l.options.Observe(out)
	}
	return nil
}

// Barrier cuts the output. What an earlier barrier wrote stays as it is, even if its checkpoint
// failed: that checkpoint may have reached the disk all the same.
func (l *Ledger) Barrier() func() ([]byte, error) {
	p := &l.pending
	closed, rejections, replayed := slices.Clone(p.closed[p.cut.closed:]), p.rejections[p.cut.rejections:], slices.Clone(p.replayed)
	packed, numbered, hidden := p.packed[p.cut.packed:], l.numbered, l.hidden
	p.cut = counts{len(p.packed), len(p.closed), len(p.rejections), len(p.replayed)}
	l.numbered += uint64(len(closed))
	return func() ([]byte, error) {
		l.pruning.Lock()
		defer l.pruning.Unlock()
		l.prepared.Pruning = hidden
		if l.broken == nil {
			l.broken = l.prepare(slices.Concat(packed, l.pack(sorted(closed), numbered)), rejections, replayed)
		}
		if l.broken != nil {
			return nil, l.broken
		}
		return json.Marshal(l.prepared)
	}
}

func (l *Ledger) prepare(blocks []packedBlock, rejections []*billing.Rejection, replayed []uint64) error {
	t := &l.prepared
	t.Running = l.running()
	t.Replayed = replayed
	batch := l.db.Batch()
	writeGroups(batch, t, blocks)
	if err := l.writeRejections(batch, t, rejections); err != nil {
		return err
	}
	if err := batch.Flush(); err != nil {
		return err
	}
	return l.trimRejections()
}

// Commit shows the output up to the last barrier.
func (l *Ledger) Commit([]byte) error {
	l.pending.dropCut()
	return l.show(l.prepared)
}

func (l *Ledger) show(t token) error {
	l.mu.Lock()
	if t.End != l.committed.End {
		close(l.grown)
		l.grown = make(chan struct{})
	}
	l.committed = t
	l.mu.Unlock()
	return l.deleteRejections(t.Replayed)
}

// Uncommitted counts the entries that wait for a checkpoint. Call it on the mailbox.
func (l *Ledger) Uncommitted() int {
	return int(l.numbered-l.committed.End) + len(l.pending.closed) - l.pending.cut.closed
}

// Inherit makes an empty ledger continue a lost ledger. It takes a snapshot's token, moves its end back by before
// entries, and returns it to be restored. The entries up to that end, and all evidence up to now, count as pruned.
func (l *Ledger) Inherit(encoded []byte, before uint64, now time.Time) ([]byte, error) {
	t, err := parseToken(encoded)
	if err != nil {
		return nil, err
	}
	t.End -= min(before, t.End)
	t.Pruning = marks{}
	lost := &unsummed{t.End, now.UnixMilli()}
	if err := l.retain(retained{Entries: t.End, Evidence: t.End, Horizon: now.UnixMilli(), Freed: t.Bytes, Unsummed: lost}); err != nil {
		return nil, err
	}
	return json.Marshal(t)
}

// EndOf returns the last position that a token covers.
func EndOf(encoded []byte) (uint64, error) {
	t, err := parseToken(encoded)
	return t.End, err
}

func parseToken(encoded []byte) (t token, _ error) {
	if encoded == nil {
		return t, nil
	}
	if err := json.Unmarshal(encoded, &t); err != nil {
		return t, fmt.Errorf("read ledger token: %w", err)
	}
	return t, nil
}
