package warehouse

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
)

// maxRemoved is how many whole nodes one step of a drop removes. Inserts wait for a step.
const maxRemoved = 64

// Drop implements Store. It thins each tree from its runs upwards. A parent that has not had its turn, as after
// a crash, counts dropped entries too. That misleads only a reader of those entries, and the next Drop finds it.
func (b *Badger) Drop(ctx context.Context, f books.Filter) error {
	s := b.snapshot()
	doomed := s.selections(f)
	s.Close()
	slices.SortFunc(doomed, func(a, b selection) int { return a.log.compare(b.log) })
	for _, in := range doomed {
		for level := range levels {
			for rest := &in; rest != nil; {
				var err error
				if rest, err = b.dropSome(*rest, level); err != nil || ctx.Err() != nil {
					return cmp.Or(err, ctx.Err())
				}
			}
		}
	}
	return b.reclaim(ctx)
}

// dropSome takes one step in a level, and returns what is left to do there, or nil.
func (b *Badger) dropSome(in selection, level int) (rest *selection, _ error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	var due []*node
	for _, n := range overlapping(b.trees[in.log][level], in.firstSeq, in.lastSeq) {
		if !in.touches(n) {
			continue
		}
		// A node that stays in part must be read, which is enough for one step.
		if due = append(due, n); len(due) == maxRemoved || !in.covers(n) {
			break
		}
	}
	if len(due) == 0 {
		return nil, nil
	}
	err := b.change([]logID{in.log}, func(c *change, _ logID) error { return c.drop(&in, due) })
	b.unfinished.Store(nil)
	if last := due[len(due)-1].lastSeq; last < in.lastSeq {
		rest = new(in)
		rest.firstSeq = last + 1
	}
	return rest, err
}

// covers reports whether the selection holds all of a node's entries.
func (in *selection) covers(n *node) bool {
	return in.holds(n.firstSeq, n.firstStart) && in.holds(n.lastSeq, n.lastStart)
}

// drop takes the selected entries out of some nodes of one level. The level below must be done.
func (c *change) drop(in *selection, nodes []*node) error {
	for _, n := range nodes {
		left, err := c.without(in, n)
		if err != nil {
			return err
		}
		if left == n {
			continue
		}
		c.batch.Put([]byte(reclaimKey), []byte{})
		if left != nil {
			c.swap(left, []*node{n})
			continue
		}
		c.deleteNode(n)
		t := c.trees[n.log]
		place := endingBefore(t[n.level], n.firstSeq)
		t[n.level] = slices.Concat(t[n.level][:place], t[n.level][place+1:])
		c.trees[n.log] = t
	}
	return nil
}

// without writes the blocks of what is left of a node. It returns the node itself if all is left, and nil if nothing is.
func (c *change) without(in *selection, n *node) (*node, error) {
	if in.covers(n) {
		return nil, nil
	}
	if n.level > 0 {
		t := c.before.trees[n.log]
		switch children := t.children(n); countEntries(children) {
		case n.entries:
			return n, nil
		case 0:
			return nil, nil
		default:
			return c.putParent(t, children)
		}
	}
	entries, err := c.before.entries(n)
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e *billing.Entry) bool { return in.holds(e.ID.Seq, e.Window.Start) })
	switch int64(len(entries)) {
	case n.entries:
		return n, nil
	case 0:
		return nil, nil
	}
	return c.putRun(n.log, entries, []*node{n}), nil
}

func countEntries(nodes []*node) (count int64) {
	for _, n := range nodes {
		count += n.entries
	}
	return count
}

// reclaim gives back the disk of this drop, or of one that a crash cut short.
func (b *Badger) reclaim(ctx context.Context) error {
	_, err := b.db.Get([]byte(reclaimKey))
	if errors.Is(err, kv.ErrNotFound) {
		return nil
	}
	if err == nil {
		err = b.db.Reclaim(ctx)
	}
	if err != nil {
		return err
	}
	return b.db.Write(kv.Pair{Key: []byte(reclaimKey)})
}
