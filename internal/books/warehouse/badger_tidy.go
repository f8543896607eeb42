package warehouse

import (
	"cmp"
	"slices"
	"strings"

	"github.com/meterd/meterd/billing"
)

const (
	// entryWeight is about what an entry takes in memory, without its texts.
	entryWeight = 200
	// mergeRatio is how many times its own weight a run grows by in a merge, at least. So an entry is rewritten only a few times.
	mergeRatio = 8
	// maxMerged keeps the swap of the runs' records within one transaction.
	maxMerged = 256
	// A node has sums only if there are at least entriesPerSum entries for each, and at most maxSums in all.
	entriesPerSum = 3
	maxSums       = 250_000
	// maxCurrency keeps sums small, whatever a tariff calls its currency.
	maxCurrency = 16
)

// fullWeight ends a run's growth at about 48,000 entries, since merging and reading a log hold a whole run in memory.
// Tests lower it, to grow tall trees from few entries.
var fullWeight int64 = 10 << 20

func weightOf(e *billing.Entry) int64 { return int64(entryWeight + len(e.Device) + len(e.Reason)) }

// tidy merges runs and sums up full nodes. Gateways that send in step all fall due at once, so
// the work is bounded by the weight just inserted, and later inserts do the rest.
func (b *Badger) tidy(logs []logID, inserted int64) error {
	budget := 10*inserted + 4*fullWeight
	for len(logs) > 0 && budget > 0 {
		var changed []logID
		err := b.change(logs, func(c *change, log logID) error {
			if budget <= 0 {
				return nil
			}
			work, err := c.tidy(log)
			if work > 0 {
				budget -= work
				changed = append(changed, log)
			}
			return err
		})
		if err != nil {
			return err
		}
		logs = changed
	}
	return nil
}

// tidy takes one step in a log, and returns about the weight that it read, or 0 if nothing is due.
func (c *change) tidy(log logID) (work int64, _ error) {
	t := c.trees[log]
	if runs, weight := dueForMerge(t.uncovered(0)); runs != nil {
		entries, err := c.before.entries(runs...)
		if err == nil {
			c.link(c.putRun(log, entries, runs), runs)
		}
		return weight, err
	}
	for level := range levels - 1 {
		if nodes := t.uncovered(level); len(nodes) >= fanOut && !slices.ContainsFunc(nodes[:fanOut], isYoung) {
			parent, err := c.putParent(t, nodes[:fanOut])
			if err == nil {
				c.link(parent, nil)
			}
			return fullWeight, err
		}
	}
	return 0, nil
}

func isFull(n *node) bool  { return n.full }
func isYoung(n *node) bool { return !n.full }

// dueForMerge returns the oldest stretch of runs that would make a full run, or that outweighs its first run by mergeRatio.
func dueForMerge(runs []*node) ([]*node, int64) {
	for i, first := range runs {
		if first.full {
			continue
		}
		end, weight := i, int64(0)
		for end < len(runs) && end-i < maxMerged && weight < fullWeight {
			weight += runs[end].weight
			end++
		}
		// A run of a quarter of the full weight would soon be rewritten again, so its parts wait for that merge.
		worthwhile := weight >= mergeRatio*first.weight && weight < fullWeight/4
		if end-i > 1 && (weight >= fullWeight || worthwhile || end-i == maxMerged) {
			return runs[i:end], weight
		}
	}
	return nil, 0
}

// putParent writes the blocks of a node that covers some others.
func (c *change) putParent(t tree, children []*node) (*node, error) {
	first := children[0]
	parent := c.newNode(first.log, first.level+1)
	parent.full = true
	parent.firstSeq, parent.lastSeq = first.firstSeq, children[len(children)-1].lastSeq
	parent.firstStart, parent.lastStart, parent.firstDevice = first.firstStart, first.lastStart, first.firstDevice
	for _, n := range children {
		parent.firstStart, parent.lastStart = min(parent.firstStart, n.firstStart), max(parent.lastStart, n.lastStart)
		parent.firstDevice, parent.lastDevice = min(parent.firstDevice, n.firstDevice), max(parent.lastDevice, n.lastDevice)
		parent.entries += n.entries
		parent.weight += n.weight
	}
	sums, err := c.before.addSums(nil, t, children)
	if err != nil {
		return nil, err
	}
	c.putSums(parent, sums)
	return parent, nil
}

// addSums adds the nodes' sums to a list. It stops once the list is too long to be stored.
func (s snapshot) addSums(sums []sum, t tree, nodes []*node) (_ []sum, err error) {
	for _, n := range nodes {
		switch {
		case len(sums) > maxSums:
			return sums, nil
		case n.hasSums():
			for block, err := range s.sumBlocks(n, devices{}) {
				if err != nil {
					return nil, err
				}
				sums = append(sums, block...)
			}
		case n.level > 0:
			if sums, err = s.addSums(sums, t, t.children(n)); err != nil {
				return nil, err
			}
		default:
			entries, err := s.entries(n)
			if err != nil {
				return nil, err
			}
			sums = append(sums, sumEntries(entries)...)
		}
		sums = combine(sums)
	}
	return sums, nil
}

// sumEntries takes entries that are sorted by device.
func sumEntries(entries []*billing.Entry) []sum {
	devices := 0
	for i, e := range entries {
		if i == 0 || e.Device != entries[i-1].Device {
			devices++
		}
	}
	sums := make([]sum, 0, devices)
	for _, e := range entries {
		s := sumOf(e)
		if len(s.currency) > maxCurrency {
			s.currency, s.inexact = "", true
		}
		sums = appendSum(sums, &s)
	}
	return combine(sums)
}

// combine sorts sums, and leaves one for each device and currency.
func combine(sums []sum) []sum {
	slices.SortFunc(sums, func(a, b sum) int {
		return cmp.Or(strings.Compare(a.device, b.device), strings.Compare(a.currency, b.currency))
	})
	combined := sums[:0]
	for i := range sums {
		combined = appendSum(combined, &sums[i])
	}
	return combined
}

// appendSum adds to the last sum instead, if that has the same device and currency.
func appendSum(sums []sum, s *sum) []sum {
	if last := len(sums) - 1; last >= 0 && sums[last].device == s.device && sums[last].currency == s.currency {
		sums[last].add(s)
		return sums
	}
	return append(sums, *s)
}
