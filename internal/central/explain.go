package central

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/roaming"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// explain answers from the evidence that central keeps. For an entry that it has none of, it asks the entry's gateway.
func (s *Central) explain(ctx context.Context, text string) (*pb.ExplainEntryResponse, error) {
	id, err := billing.ParseEntryID(text)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", books.ErrInvalid, err)
	}
	entry, window, err := s.findEntry(ctx, id)
	switch pruned := s.kept.Pruned(); {
	case err != nil:
		return nil, err
	case entry == nil && id.Seq > s.Bases()[books.Log(id.Gateway, id.Epoch)] && pruned.Within.Holds(id):
		return nil, fmt.Errorf("%w: central no longer has entry %s: %s", books.ErrNotFound, id, books.DetailGone(pruned.To))
	case entry != nil && entry.Kind == billing.Adjustment && pruned.Covers(entry.Window.Start):
		return s.explainLate(ctx, entry, pruned)
	case entry == nil && id.Gateway == books.CentralID:
		return nil, fmt.Errorf("%w: central has no entry %s", books.ErrNotFound, id)
	case entry == nil:
		return relay(ctx, s, id.Gateway, exchange.Explain, &pb.ExplainEntryRequest{Id: text}, &pb.ExplainEntryResponse{})
	case id.Gateway == books.CentralID:
		return s.explainOwn(ctx, entry, window)
	}
	var withdrawn withdrawals
	if roaming.IsShared(window) {
		if _, withdrawn, err = s.lookAround(ctx, window); err != nil {
			return nil, err
		}
	}
	var earlier uint64
	for i := range window {
		if e := &window[i]; e.ID.Gateway == id.Gateway && e.Window == entry.Window && isBefore(e.ID, id) {
			earlier = e.BytesAfter(earlier)
		}
	}
	explained := api.Explanation(entry, earlier)
	return explained, s.addHeartbeats(ctx, explained, entry, withdrawn)
}

// explainLate gives no working for an adjustment in a pruned month, since that starts from the window's earlier entries.
func (s *Central) explainLate(ctx context.Context, entry *billing.Entry, pruned books.Pruned) (*pb.ExplainEntryResponse, error) {
	steps := []string{books.DetailGone(pruned.To), fmt.Sprintf("= %s %s", entry.Amount, entry.Tariff.Currency)}
	explained := &pb.ExplainEntryResponse{Entry: api.Entry(entry), Arithmetic: steps}
	if entry.ID.Gateway == books.CentralID {
		return explained, nil
	}
	return explained, s.addHeartbeats(ctx, explained, entry, withdrawals{})
}

func isBefore(a, b billing.EntryID) bool {
	return a.Epoch < b.Epoch || a.Epoch == b.Epoch && a.Seq < b.Seq
}

// findEntry returns an entry, or nil, and all of its device's entries with the same start.
func (s *Central) findEntry(ctx context.Context, id billing.EntryID) (entry *billing.Entry, window []billing.Entry, _ error) {
	within := s.Frontier()
	if id.Seq == 0 || id.Seq > within[books.Log(id.Gateway, id.Epoch)] {
		return nil, nil, nil
	}
	found, err := s.entries.Log(ctx, billing.EntryID{Gateway: id.Gateway, Epoch: id.Epoch, Seq: id.Seq - 1}, id.Seq, 1)
	if err != nil || len(found) == 0 {
		return nil, nil, err
	}
	entry = &found[0]
	span := books.Span{Device: entry.Device, From: entry.Window.Start, To: entry.Window.Start + 1}
	err = s.entries.Windows(ctx, []books.Span{span}, within, func(entries []billing.Entry) error {
		window = slices.Clone(entries)
		return nil
	})
	return entry, window, err
}

// explainOwn explains one of central's adjustments by what every gateway heard in its window.
func (s *Central) explainOwn(ctx context.Context, entry *billing.Entry, window []billing.Entry) (*pb.ExplainEntryResponse, error) {
	look, withdrawn, err := s.lookAround(ctx, window)
	if err != nil {
		return nil, err
	}
	window = slices.DeleteFunc(window, func(e billing.Entry) bool { return e.ID.Gateway == books.CentralID && !isBefore(e.ID, entry.ID) })
	entries := look.Nearest(entry)
	if _, err := s.recall(entries); err != nil {
		return nil, err
	}
	explained := &pb.ExplainEntryResponse{Entry: api.Entry(entry)}
	for i := range entries {
		c := &entries[i]
		if c.Window.Start != entry.Window.Start {
			explained.Heartbeats = append(explained.Heartbeats, inAnotherWindow(c)...)
		} else if err := s.addHeartbeats(ctx, explained, &c.Entry, withdrawn); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(explained.Heartbeats, func(a, b *pb.Placement) int {
		return a.GetHeartbeat().GetTimestamp().AsTime().Compare(b.GetHeartbeat().GetTimestamp().AsTime())
	})
	var earlierAmount billing.Money
	for i := range window {
		if e := &window[i]; e.Tariff.Currency == entry.Tariff.Currency {
			earlierAmount += e.Amount
		}
	}
	allowances := roaming.Allowances(window)
	for _, a := range allowances {
		explained.EarlierBytes += a.Bytes
	}
	explained.EarlierAmount = earlierAmount.String()
	if gateway, corrects := roaming.Corrected(entry, entries); corrects {
		explained.Arithmetic = correctionInWords(entry, gateway, entries)
	} else {
		explained.Arithmetic = priceInWords(entry, allowances, earlierAmount, explained)
	}
	return explained, nil
}

// inAnotherWindow returns an entry's heartbeats without their bytes.
func inAnotherWindow(c *billing.Closed) []*pb.Placement {
	placements := api.Placements(c)
	for _, p := range placements {
		p.UpBytes, p.DownBytes, p.WithdrawnUpBytes, p.WithdrawnDownBytes = 0, 0, 0, 0
		p.Reason = "in another window, entry " + c.ID.String()
	}
	return placements
}

func correctionInWords(e *billing.Entry, gateway string, entries []billing.Closed) (steps []string) {
	for i := range entries {
		c := &entries[i]
		if c.Window.Start != e.Window.Start {
			continue
		}
		if c.Bytes() > 0 || c.Withdrawn() == 0 {
			steps = append(steps, fmt.Sprintf("%s billed %d bytes in this window, in entry %s", c.ID.Gateway, c.Bytes(), c.ID))
		}
		if c.Withdrawn() > 0 {
			steps = append(steps, fmt.Sprintf("%s withdrew %d bytes from this window, in entry %s", c.ID.Gateway, c.Withdrawn(), c.ID))
		}
	}
	withdrawn, added := e.Withdrawn(), e.Bytes()
	switch {
	case withdrawn > 0 && e.Flags&billing.FlagEstimated != 0:
		steps = append(steps, fmt.Sprintf("- %d bytes at %s: evidence is gone, so where timestamps overlap only the larger gateway's bytes count", withdrawn, gateway))
	case withdrawn > 0:
		steps = append(steps, fmt.Sprintf("- %d bytes at %s: the heartbeats of all gateways together show that they were counted twice", withdrawn, gateway))
	}
	if added > 0 {
		steps = append(steps, fmt.Sprintf("+ %d bytes at %s: the heartbeats of all gateways together put them in this window", added, gateway))
	}
	if e.Flags&billing.FlagClockStep != 0 {
		steps = append(steps, "the gateways' clocks disagree, or their spread usage overlaps, so the window at "+gateway+" keeps an allowance of its own")
	}
	return append(steps, "= 0 "+e.Tariff.Currency+"; another adjustment settles the price, if that changes")
}

func priceInWords(e *billing.Entry, allowances []roaming.Allowance, earlier billing.Money, explained *pb.ExplainEntryResponse) (steps []string) {
	result := fmt.Sprintf("= %s %s", e.Amount, e.Tariff.Currency)
	if isCredit := e.Flags&billing.FlagCredit != 0; isCredit && e.Amount > 0 {
		return []string{"this takes back what the window was credited too much", result}
	} else if isCredit {
		return []string{"a credit undoes all that the window was charged by then", result}
	}
	var owed billing.Money
	for _, a := range allowances {
		if len(a.Gateways) > 1 {
			steps = append(steps, strings.Join(a.Gateways, " and ")+" share one allowance")
		}
		amount, _ := e.Tariff.Price(a.Bytes)
		owed += amount
		steps = append(steps, api.PriceInWords(e.Tariff, a.Bytes)...)
		explained.Charges = append(explained.Charges, api.Charges(e.Tariff, a.Bytes)...)
	}
	switch {
	case owed-earlier == e.Amount:
		return append(steps, fmt.Sprintf("- %s in the window's earlier entries", earlier), result)
	case -earlier == e.Amount:
		explained.Charges = nil
		return []string{fmt.Sprintf("the catalog asks nothing in %s for this window, so its %s are reversed", e.Tariff.Currency, earlier), result}
	}
	return append(steps, "that is the window as it is now; this adjustment brought its entries to the catalog's price as they were then", result)
}
