package gateway

import (
	"context"
	"fmt"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func (s *service) ExplainEntry(ctx context.Context, req *pb.ExplainEntryRequest) (*pb.ExplainEntryResponse, error) {
	if err := s.checkAddressee(req.GetGatewayId()); err != nil {
		return nil, err
	}
	id, err := billing.ParseEntryID(req.GetId())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", books.ErrInvalid, err)
	}
	entry, err := s.find(ctx, id)
	if err != nil {
		return nil, err
	}
	var earlierBytes uint64
	for earlier, err := range s.ledger.Scan(ledger.Query{Device: entry.Device, Timed: true, From: entry.Window.Start, To: entry.Window.Start + 1}) {
		if err != nil {
			return nil, err
		}
		if earlier.Position < entry.Position && earlier.Window == entry.Window {
			earlierBytes = earlier.BytesAfter(earlierBytes)
		}
	}
	resp := api.Explanation(&entry.Entry, earlierBytes)
	resp.Heartbeats, resp.EvidenceGone = api.Placements(&entry.Closed), entry.Evidence == nil && entry.Flags&billing.FlagCredit == 0
	// Evidence that retention cannot have pruned was never on this disk.
	resp.EvidenceLost = resp.EvidenceGone && !isOfEpoch(entry.ID, s.identity()) && !s.ledger.MayHavePrunedEvidence(entry)
	return resp, nil
}

// find looks for an entry at the position that its number gives, which holds for all that were billed on this disk.
// Entries that a recovery brought were sorted anew, and lie anywhere before the present epoch's entries.
func (s *service) find(ctx context.Context, id billing.EntryID) (*ledger.Stored, error) {
	stored, err := s.ledger.At(id.Seq)
	if err != nil || stored != nil && stored.ID == id {
		return stored, err
	}
	var position uint64
	if self := s.identity(); !isOfEpoch(id, self) {
		err = gatewayBooks{s.gateway}.each(ctx, books.Filter{}, 0, func(stored *ledger.Stored) bool {
			if stored.ID == id {
				position = stored.Position
			}
			return position == 0 && !isOfEpoch(stored.ID, self)
		})
	}
	if err != nil {
		return nil, err
	}
	if stored, err = s.ledger.At(position); err != nil || stored != nil {
		return stored, err
	}
	return nil, fmt.Errorf("%w: gateway %s has no entry %s; it may be pruned, or another gateway's", books.ErrNotFound, s.identity().ID, id)
}

// isOfEpoch reports whether the gateway issued an id in its present epoch.
func isOfEpoch(id billing.EntryID, self identity) bool {
	return id.Gateway == self.ID && id.Epoch == self.Progress.Epoch
}
