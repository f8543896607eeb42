package warehouse

import (
	"cmp"
	"slices"
	"strings"

	"github.com/meterd/meterd/billing"
)

func (k *Key) compare(other *Key) int {
	if k.Device != other.Device {
		return strings.Compare(k.Device, other.Device)
	}
	if k.Start != other.Start {
		return cmp.Compare(k.Start, other.Start)
	}
	return cmp.Or(strings.Compare(k.ID.Gateway, other.ID.Gateway), cmp.Compare(k.ID.Epoch, other.ID.Epoch), cmp.Compare(k.ID.Seq, other.ID.Seq))
}

// precedes compares two entries' keys, and builds them only for entries of one window.
func precedes(a, b *billing.Entry) bool {
	if order := strings.Compare(a.Device, b.Device); order != 0 {
		return order < 0
	}
	if a.Window.Start != b.Window.Start {
		return a.Window.Start < b.Window.Start
	}
	first, second := KeyOf(a), KeyOf(b)
	return first.compare(&second) < 0
}

// sortedByKey takes over the slice. Entries come as a few sorted stretches, such as runs or a gateway's windows,
// and merging those takes a quarter of the comparisons that sorting afresh does.
func sortedByKey(entries []*billing.Entry) []*billing.Entry {
	var ends []int
	for i := range entries {
		if i == len(entries)-1 || precedes(entries[i+1], entries[i]) {
			ends = append(ends, i+1)
		}
	}
	var spare []*billing.Entry
	for len(ends) > 1 {
		merged, mergedEnds := slices.Grow(spare[:0], len(entries)), ends[:0]
		for pair := range slices.Chunk(ends, 2) {
			middle, end := pair[0], pair[len(pair)-1]
			merged = appendMerged(merged, entries[len(merged):middle], entries[middle:end])
			mergedEnds = append(mergedEnds, end)
		}
		entries, spare, ends = merged, entries, mergedEnds
	}
	return entries
}

func appendMerged(dst, a, b []*billing.Entry) []*billing.Entry {
	for len(a) > 0 && len(b) > 0 {
		if precedes(b[0], a[0]) {
			dst, b = append(dst, b[0]), b[1:]
		} else {
			dst, a = append(dst, a[0]), a[1:]
		}
	}
	return append(append(dst, a...), b...)
}
