package warehouse

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Insert implements Store.
func (b *Badger) Insert(_ context.Context, entries []billing.Entry) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	byLog, inserted := map[logID][]*billing.Entry{}, int64(0)
	for i := range entries {
		e := &entries[i]
		log := logID{e.ID.Gateway, e.ID.Epoch}
		byLog[log] = append(byLog[log], e)
		inserted += weightOf(e)
	}
	// A fixed order of writes lets a seed replay a simulated crash.
	logs := slices.SortedFunc(maps.Keys(byLog), logID.compare)
	if err := b.change(logs, func(c *change, log logID) error { return c.add(log, byLog[log]) }); err != nil {
		return err
	}
	return b.tidy(logs, inserted)
}

// change is some new nodes, and the nodes that they replace. It reads the store as it was before any of them.
type change struct {
	store  *Badger
	before snapshot
	batch  *kv.Batch
	trees  map[logID]tree
	// replaced holds the nodes whose blocks are to be deleted.
	replaced    []*node
	tariffNames map[*billing.Tariff]string
}

// change applies edit to each log. A crash leaves each node either stored whole or absent: its blocks go first,
// then its record in one transaction with the removal of those that it replaces, and their blocks are deleted last.
func (b *Badger) change(logs []logID, edit func(*change, logID) error) error {
	c := &change{store: b, before: b.snapshot(), batch: b.db.Batch(), tariffNames: map[*billing.Tariff]string{}}
	c.trees = maps.Clone(c.before.trees)
	var failed error
	for _, log := range logs {
		// Part of the batch may be on disk already, so the edits before a failed one must still be completed.
		if failed = edit(c, log); failed != nil {
			break
		}
	}
	c.before.Close()
	if err := c.batch.Flush(); err != nil {
		return err
	}
	b.mu.Lock()
	b.trees = c.trees
	b.mu.Unlock()
	for _, n := range c.replaced {
		for p, count := range n.blocks {
			for number := int64(indexBlock); number < count; number++ {
				if number != indexBlock || count > 1 {
					c.batch.Delete(n.blockKey(part(p), number))
				}
			}
		}
	}
	return cmp.Or(failed, c.batch.Flush())
}

// add stores entries of one log. Those past its end make a new run. Any other rewrites the run that it belongs in or before.
func (c *change) add(log logID, entries []*billing.Entry) error {
	entries = lastOfEachSeq(entries)
	runs := c.before.trees[log][0]
	for len(entries) > 0 {
		i := endingBefore(runs, entries[0].ID.Seq)
		if i == len(runs) {
			c.link(c.putRun(log, entries, nil), nil)
			break
		}
		stored, err := c.before.entries(runs[i])
		if err != nil {
			return err
		}
		for len(entries) > 0 && entries[0].ID.Seq <= runs[i].lastSeq {
			stored = append(stored, entries[0])
			entries = entries[1:]
		}
		c.link(c.putRun(log, lastOfEachSeq(stored), runs[i:i+1]), runs[i:i+1])
	}
	return nil
}

func bySeq(a, b *billing.Entry) int { return cmp.Compare(a.ID.Seq, b.ID.Seq) }

// lastOfEachSeq sorts entries by sequence number, and keeps the last of any that share a number.
// The later entry is the one that the log's hash vouches for.
func lastOfEachSeq(entries []*billing.Entry) []*billing.Entry {
	slices.SortStableFunc(entries, bySeq)
	kept := entries[:0]
	for i, e := range entries {
		if i == len(entries)-1 || entries[i+1].ID.Seq != e.ID.Seq {
			kept = append(kept, e)
		}
	}
	return kept
}

func (c *change) newNode(log logID, level int) *node {
	c.store.lastNode++
	return &node{id: c.store.lastNode, log: log, level: level}
}

// putRun writes the blocks of a run that is to replace some others.
func (c *change) putRun(log logID, entries []*billing.Entry, replaced []*node) *node {
	entries = sortedByKey(entries)
	first, run := entries[0], c.newNode(log, 0)
	run.firstDevice, run.lastDevice = first.Device, entries[len(entries)-1].Device
	run.firstSeq, run.firstStart, run.lastStart = first.ID.Seq, first.Window.Start, first.Window.Start
	for _, e := range entries {
		run.firstSeq, run.lastSeq = min(run.firstSeq, e.ID.Seq), max(run.lastSeq, e.ID.Seq)
		run.firstStart, run.lastStart = min(run.firstStart, e.Window.Start), max(run.lastStart, e.Window.Start)
		run.entries++
		run.weight += weightOf(e)
	}
	// What a drop leaves of a full run stays full, since only full nodes have parents.
	run.full = run.weight >= fullWeight || slices.ContainsFunc(replaced, isFull)
	index, block := []string{run.firstDevice}, make([]billing.Entry, 0, min(blockSize, len(entries)))
	for some := range slices.Chunk(entries, blockSize) {
		block = block[:0]
		for _, e := range some {
			block = append(block, *e)
		}
		c.putBlock(run, entriesPart, entrypack.EncodeWith(block, c.putTariff))
		index = append(index, some[len(some)-1].Device)
	}
	c.putIndex(run, entriesPart, index)
	c.putSums(run, sumEntries(entries))
	return run
}

func (c *change) putBlock(n *node, p part, data []byte) {
	c.batch.Put(n.blockKey(p, n.blocks[p]), data)
	n.blocks[p]++
}

func (c *change) putIndex(n *node, p part, index []string) {
	if n.blocks[p] > 1 {
		c.batch.Put(n.blockKey(p, indexBlock), encodeIndex(index))
	}
}

// putSums stores sums only if they are few enough to be worth their room. A device's sums share a block.
func (c *change) putSums(n *node, sums []sum) {
	if len(sums) > maxSums || int64(len(sums))*entriesPerSum > n.entries {
		return
	}
	index := []string{n.firstDevice}
	for len(sums) > 0 {
		end := min(blockSize, len(sums)) - 1
		end += len(leadingDevice(sums[end:]))
		c.putBlock(n, sumsPart, encodeSums(sums[:end]))
		index = append(index, sums[end-1].device)
		sums = sums[end:]
	}
	c.putIndex(n, sumsPart, index)
}

// putTariff stores a tariff unless it is stored already, and returns its name.
func (c *change) putTariff(tariff *billing.Tariff) []byte {
	if c.tariffNames[tariff] == "" {
		data := entrypack.TariffJSON(tariff)
		name := tariffName(data)
		if _, err := c.before.tariff(name); err != nil {
			c.batch.Put([]byte(tariffPrefix+name), data)
		}
		c.tariffNames[tariff] = name
	}
	return []byte(c.tariffNames[tariff])
}

// link puts a node whose blocks are written into its tree, in place of some nodes that follow each other.
func (c *change) link(n *node, replaced []*node) {
	t := c.trees[n.log]
	// The sums above a rewritten run are out of date. Deleting from the top and the end leaves each level a prefix after a crash.
	for level := levels - 1; level > n.level; level-- {
		valid := endingBefore(t[level], n.firstSeq)
		for _, outdated := range slices.Backward(t[level][valid:]) {
			c.deleteNode(outdated)
		}
		t[level] = t[level][:valid]
	}
	c.trees[n.log] = t
	c.swap(n, replaced)
}

func (c *change) deleteNode(n *node) {
	c.batch.Delete(n.key())
	c.replaced = append(c.replaced, n)
}

// swap is link, but leaves the levels above as they are.
func (c *change) swap(n *node, replaced []*node) {
	t := c.trees[n.log]
	pairs := []kv.Pair{{Key: n.key(), Value: n.encode()}}
	for _, old := range replaced {
		pairs = append(pairs, kv.Pair{Key: old.key()})
	}
	c.batch.PutTogether(pairs...)
	c.replaced = append(c.replaced, replaced...)
	place := endingBefore(t[n.level], n.firstSeq)
	t[n.level] = slices.Concat(t[n.level][:place], []*node{n}, t[n.level][place+len(replaced):])
	c.trees[n.log] = t
}
