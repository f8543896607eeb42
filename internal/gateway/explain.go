package gateway

import (
	"context"
	"fmt"
	"slices"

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
	resp := &pb.ExplainEntryResponse{Entry: api.Entry(&entry.Entry), EvidenceGone: entry.Evidence == nil && entry.Flags&billing.FlagCredit == 0}
	// Evidence that retention cannot have pruned was never on this disk.
	resp.EvidenceLost = resp.EvidenceGone && !isOfEpoch(entry.ID, s.identity()) && !s.ledger.MayHavePrunedEvidence(entry)
	for _, o := range entry.Observations() {
		resp.Heartbeats = append(resp.Heartbeats, &pb.Placement{Heartbeat: heartbeat(&o), UpBytes: o.Up, DownBytes: o.Down, Reason: o.Reason.String()})
	}
	for earlier, err := range s.ledger.Scan(ledger.Query{Device: entry.Device, Timed: true, From: entry.Window.Start, To: entry.Window.Start + 1}) {
		if err != nil {
			return nil, err
		}
		if earlier.Position < entry.Position && earlier.Window == entry.Window {
			resp.EarlierBytes += earlier.Up + earlier.Down
		}
	}
	earlierAmount, _ := entry.Tariff.Price(resp.EarlierBytes)
	resp.EarlierAmount = earlierAmount.String()
	resp.Charges = api.Map(entry.Tariff.Shares(resp.EarlierBytes+entry.Up+entry.Down), func(share *billing.Share) *pb.TierCharge {
		return &pb.TierCharge{Tier: api.Tier(&share.Tier), Bytes: share.Bytes, Amount: billing.FormatAmount(share.Cost())}
	})
	resp.Arithmetic = arithmetic(&entry.Entry, resp)
	return resp, nil
}

func arithmetic(e *billing.Entry, explained *pb.ExplainEntryResponse) []string {
	result := fmt.Sprintf("= %s %s", e.Amount, e.Tariff.Currency)
	if e.Flags&billing.FlagCredit != 0 {
		return []string{"a credit undoes all that the window was charged by then", result}
	}
	if !slices.ContainsFunc(e.Tariff.Tiers, func(t billing.Tier) bool { return t.PricePerMB.IsPositive() }) {
		return []string{fmt.Sprintf("tariff %q puts no price on a window; if it is monthly, central's invoice prices these bytes", e.Tariff.Name), result}
	}
	earlier := explained.GetEarlierBytes()
	before, _ := e.Tariff.Price(earlier)
	after, _ := e.Tariff.Price(earlier + e.Up + e.Down)
	if e.Kind == billing.Adjustment && after-before != e.Amount {
		return []string{
			fmt.Sprintf("%d bytes were added to a window whose earlier entries are not all kept here", e.Up+e.Down),
			fmt.Sprintf("the amount is what they added to the window's price, by tariff %q", e.Tariff.Name), result,
		}
	}
	steps := []string{fmt.Sprintf("%d bytes in the window; tariff %q has %d free", earlier+e.Up+e.Down, e.Tariff.Name, e.Tariff.Tiers[0].Above)}
	for _, charge := range explained.GetCharges() {
		tier := charge.GetTier()
		steps = append(steps, fmt.Sprintf("+ %s for %d bytes above %d, at %s per MB", charge.GetAmount(), charge.GetBytes(), tier.GetAboveBytes(), tier.GetPricePerMb()))
	}
	if e.Kind == billing.Adjustment {
		steps = append(steps, fmt.Sprintf("- %s for the %d bytes in earlier entries", explained.GetEarlierAmount(), earlier))
	}
	return append(steps, result)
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
