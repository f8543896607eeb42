package ledger

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
)

// RunningSums are what a [Tail] keeps up to date.
type RunningSums interface {
	// Count adds an entry if sign is 1, and takes it out again if sign is -1. The entry's memory is then reused.
	Count(e *billing.Entry, sign int64)
	Reset()
}

// Tail follows a ledger's latest windows, and reads only the entries that join or leave them. One goroutine may use it at a time.
type Tail struct {
	ledger *Ledger
	sums   RunningSums
	// counted has the last position of each group that the sums count.
	counted map[uint64]bool
	// torn says that the sums count only part of some group.
	torn bool
}

// Follow returns a tail for sums that count nothing yet.
func (l *Ledger) Follow(sums RunningSums) *Tail {
	return &Tail{ledger: l, sums: sums, counted: map[uint64]bool{}}
}

// MoveTo makes the sums count just the stored entries whose windows start at or after an instant.
// If ctx ends first, the next call goes on from where this one stopped.
func (t *Tail) MoveTo(ctx context.Context, from int64) error {
	// As in Scan, the view holds every entry between pruned and end.
	end := t.ledger.Extent().End
	view := t.ledger.db.View()
	defer view.Close()
	pruned := t.ledger.Extent().Pruned
	wanted, err := lastsBetween(view, Query{After: pruned, From: from, To: math.MaxInt64}, end)
	if err != nil {
		return err
	}
	leaving := slices.DeleteFunc(slices.Sorted(maps.Keys(t.counted)), func(last uint64) bool {
		_, stays := slices.BinarySearch(wanted, last)
		return stays
	})
	// A pruned group cannot be read to take it out.
	if t.torn || len(leaving) > 0 && leaving[0] <= pruned {
		t.sums.Reset()
		t.counted, t.torn, leaving = map[uint64]bool{}, false, nil
	}
	joining := slices.DeleteFunc(wanted, func(last uint64) bool { return t.counted[last] })
	if err := t.count(ctx, view, joining, 1); err != nil {
		return err
	}
	return t.count(ctx, view, leaving, -1)
}

// count reads past the caches, which are for the meter's look-ups.
func (t *Tail) count(ctx context.Context, view kv.View, lasts []uint64, sign int64) error {
	var entries []billing.Entry
	for _, last := range lasts {
		if err := ctx.Err(); err != nil {
			return err
		}
		g, err := readRecord(view, kv.Key(groupPrefix, last), last, decodeGroup)
		if err != nil {
			return err
		}
		t.torn = true
		for _, b := range g.blocks {
			if entries, err = entriesOver(entries, view, b); err != nil {
				return err
			}
			for i := range entries {
				t.sums.Count(&entries[i], sign)
			}
		}
		if t.torn, t.counted[last] = false, true; sign < 0 {
			delete(t.counted, last)
		}
	}
	return nil
}
