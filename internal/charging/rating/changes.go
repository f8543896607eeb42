package rating

import (
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// MergeCuts joins lists of instants into one, in order.
func MergeCuts(lists ...[]int64) []int64 {
	cuts := slices.Concat(lists...)
	slices.Sort(cuts)
	return slices.Compact(cuts)
}

// Repriced returns the parts of a span in which a window may cost something else under one catalog than
// under the one before. With none before, that is all of it.
func Repriced(span books.Span, before, after *catalog.Catalog) (parts []books.Span) {
	cuts := after.Cuts(span.Device, span.From, span.To)
	if before != nil {
		cuts = MergeCuts(cuts, before.Cuts(span.Device, span.From, span.To))
	}
	from := span.From
	for _, to := range append(cuts, span.To) {
		if before == nil || !before.WindowTariff(span.Device, from).PricesLike(after.WindowTariff(span.Device, from)) {
			parts = append(parts, books.Span{Device: span.Device, From: from, To: to})
		}
		from = to
	}
	return parts
}
