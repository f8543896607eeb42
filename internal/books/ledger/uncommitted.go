package ledger

import (
	"math"
	"time"
)

// UncommittedSince returns the earliest window start among the entries that wait for a checkpoint,
// or the zero time if none does. Call it on the mailbox.
func (l *Ledger) UncommittedSince() time.Time {
	start := int64(math.MaxInt64)
	for i := range l.pending.packed {
		start = min(start, l.pending.packed[i].start)
	}
	for _, c := range l.pending.closed {
		start = min(start, c.Window.Start)
	}
	if start == math.MaxInt64 {
		return time.Time{}
	}
	return time.UnixMilli(start).UTC()
}
