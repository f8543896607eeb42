package ledger

import (
	"slices"

	"github.com/meterd/meterd/billing"
)

// EvidenceOf yields the evidence of the entries with some ids, in their order, until yield returns false. It is nil where it is gone.
// An entry that was billed on this disk is at the position that its number gives, and no other has evidence here.
func (l *Ledger) EvidenceOf(ids []billing.EntryID, yield func(id billing.EntryID, evidence billing.Evidence) bool) error {
	for len(ids) > 0 {
		// One scan serves the ids that follow each other closely.
		taken, more := 0, true
		for stored, err := range l.Scan(Query{After: max(ids[0].Seq, 1) - 1, Evidence: true}) {
			if err != nil {
				return err
			}
			if next := ids[taken]; stored.ID == next {
				more = yield(next, stored.Evidence)
				taken++
			}
			if !more || taken == len(ids) || ids[taken].Seq <= stored.Position || ids[taken].Seq > stored.Position+blockEntries {
				break
			}
		}
		if taken == 0 {
			taken, more = 1, yield(ids[0], nil)
		}
		if !more {
			return nil
		}
		ids = ids[taken:]
	}
	return nil
}

// Vouchers returns the ids of the entries whose evidence should travel with this one: its own if its window is charged
// or flagged by then, and also those of the window's earlier entries, if this is the entry that makes it so.
// If central wants all evidence of the window, each entry takes its own.
func (l *Ledger) Vouchers(e *billing.Entry, wantsAll bool) (ids []billing.EntryID, _ error) {
	if wantsAll {
		return []billing.EntryID{e.ID}, nil
	}
	var earlier []billing.Entry
	if e.Kind == billing.Adjustment {
		for stored, err := range l.Scan(Query{Device: e.Device, Timed: true, From: e.Window.Start, To: e.Window.Start + 1}) {
			if err != nil {
				return nil, err
			}
			if stored.Window == e.Window && stored.ID.Epoch == e.ID.Epoch && stored.ID.Seq < e.ID.Seq {
				earlier = append(earlier, stored.Entry)
			}
		}
	}
	if slices.ContainsFunc(earlier, func(before billing.Entry) bool { return isNotable(&before) }) {
		return []billing.EntryID{e.ID}, nil
	}
	if !isNotable(e) {
		return nil, nil
	}
	for i := range earlier {
		ids = append(ids, earlier[i].ID)
	}
	return append(ids, e.ID), nil
}
