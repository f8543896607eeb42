package central

import (
	"context"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/exchange"
)

// dropEntries deletes pruned entries from the store, once no member's record relies on them.
func (s *Central) dropEntries(ctx context.Context, pruned books.Pruned) error {
	// A mistyped clickhouse.url must not prune another central's entries.
	if err := s.CheckStore(ctx); err != nil {
		return err
	}
	members, _ := s.All()
	for _, m := range members {
		if err := s.replaceWitness(ctx, m, pruned); err != nil {
			return err
		}
		if err := s.forgetOutdatedSnapshots(ctx, m, pruned); err != nil {
			return err
		}
	}
	return s.entries.Drop(ctx, pruned.Filter())
}

// storedEntry returns nil if the store lacks the entry.
func (s *Central) storedEntry(ctx context.Context, id billing.EntryID) (*billing.Entry, error) {
	found, err := s.entries.Log(ctx, billing.EntryID{Gateway: id.Gateway, Epoch: id.Epoch, Seq: id.Seq - 1}, id.Seq, 1)
	if len(found) == 0 {
		return nil, err
	}
	return &found[0], err
}

// replaceWitness gives [Central.CheckStore] an entry of a later month to look for, if the member's witness is pruned.
func (s *Central) replaceWitness(ctx context.Context, m *fleet.Member, pruned books.Pruned) error {
	id, exists := m.Witness()
	if !exists || !pruned.Within.Holds(id) {
		return nil
	}
	witness, err := s.storedEntry(ctx, id)
	if witness == nil || !pruned.Holds(witness) {
		return err
	}
	standIn := fleet.StandIn{For: m.Logs[len(m.Logs)-1].Stored.Seq}
	later := books.Filter{Gateway: m.ID, From: pruned.To, Within: books.Frontier{books.Log(m.ID, id.Epoch): standIn.For}}
	kept, err := s.entries.List(ctx, later, nil, 1)
	if err != nil {
		return err
	}
	if len(kept) > 0 {
		standIn.Seq = kept[0].ID.Seq
	}
	// A check that has read the old witness must find it before it goes.
	s.checking.Lock()
	defer s.checking.Unlock()
	_, err = s.inRound(ctx, func(r *round) error {
		r.edit(m.ID).Log(exchange.Sender{Epoch: id.Epoch}).StandIn = standIn
		return nil
	})
	return err
}

// forgetOutdatedSnapshots forgets those that were taken before a pruned entry.
// A replacement would not hear of that entry, and would bill the snapshot's open window again.
func (s *Central) forgetOutdatedSnapshots(ctx context.Context, m *fleet.Member, pruned books.Pruned) error {
	var outdated []exchange.Snapshot
	for _, snapshot := range m.Snapshots {
		since := books.Filter{Gateway: m.ID, From: pruned.From, To: pruned.To, Past: books.Frontier{}, Within: books.Frontier{}}
		for _, log := range m.Logs {
			if name, known := books.Log(m.ID, log.Epoch), snapshot.Knows(log.Span()); known < pruned.Within[name] {
				since.Past[name], since.Within[name] = known, pruned.Within[name]
			}
		}
		if len(since.Within) == 0 {
			continue
		}
		found, err := s.entries.List(ctx, since, nil, 1)
		if err != nil {
			return err
		}
		if len(found) > 0 {
			outdated = append(outdated, snapshot)
		}
	}
	if outdated == nil {
		return nil
	}
	_, err := s.inRound(ctx, func(r *round) error {
		edited := r.edit(m.ID)
		edited.Snapshots = slices.DeleteFunc(edited.Snapshots, func(snapshot exchange.Snapshot) bool { return slices.Contains(outdated, snapshot) })
		return nil
	})
	return err
}

// keptSpans returns a gateway's logs for its replacement, each from its first entry that retention has left.
// The replacement's ledger then knows that it lacks the earlier ones.
func (s *Central) keptSpans(ctx context.Context, m *fleet.Member) (spans []exchange.Span, _ error) {
	within := s.settler.Current().Pruned.Within
	for _, log := range m.Logs {
		span := log.Span()
		if within[books.Log(m.ID, log.Epoch)] > span.After {
			first, err := s.entries.Log(ctx, billing.EntryID{Gateway: m.ID, Epoch: log.Epoch, Seq: span.After}, span.Last, 1)
			if err != nil {
				return nil, err
			}
			if span.After = span.Last; len(first) > 0 {
				span.After = first[0].ID.Seq - 1
			}
		}
		spans = append(spans, span)
	}
	return spans, nil
}
