package roaming

import (
	"math"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// Sparing leaves out the adjustments that would undo a correction only because the entries that called for it are pruned.
// Those are the corrections from before the pruning, up to the device's first few windows with heartbeats after the pruned months.
func (l *Look) Sparing(pruned books.Pruned, adjustments []billing.Entry) []billing.Entry {
	if pruned.To.IsZero() || l.read.From >= pruned.To.UnixMilli() {
		return adjustments
	}
	edge, windows := int64(math.MaxInt64), 0
	for i, e := range l.heard {
		if i == 0 || e.Window.Start != l.heard[i-1].Window.Start {
			windows++
		}
		if windows > neighbours {
			edge = e.Window.Start
			break
		}
	}
	isOld := func(e billing.Entry) bool { return IsCorrection(&e) && pruned.Within.Holds(e.ID) }
	return slices.DeleteFunc(adjustments, func(a billing.Entry) bool {
		return a.Window.Start < edge && slices.ContainsFunc(l.in(windowOf(&a)), isOld)
	})
}
