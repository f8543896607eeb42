package gateway

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func (s *service) Credit(ctx context.Context, req *pb.CreditRequest) (*pb.CreditResponse, error) {
	filter, reason, err := api.CreditRequest(req)
	if err != nil {
		return nil, err
	}
	newest, err := s.catalogs.Newest()
	if err != nil {
		return nil, err
	}
	var note string
	if newest != nil {
		if tariff := monthlyTariff(newest, filter); tariff != nil {
			return nil, fmt.Errorf("%w: %.100q has the monthly tariff %q in that period, which only its invoice prices; give the credit at central, with --addr",
				books.ErrRefused, filter.Device, tariff.Name)
		}
		note = "a gateway only undoes its own charges so far; a credit at central frees the whole period at every gateway, and shows each invoice's change"
	}
	resp, err := s.undoCharges(ctx, filter, reason, req.GetDryRun())
	if err != nil {
		return nil, err
	}
	const outOfReach = "that period may have charges whose entries are pruned; they stay on this gateway's statement, and it cannot undo them"
	switch pruned, err := s.hasPrunedCharges(ctx, filter); {
	case err != nil:
		return nil, err
	case pruned && len(resp.GetEntries()) == 0:
		return nil, fmt.Errorf("%w: %s", books.ErrRefused, outOfReach)
	case pruned:
		note = strings.TrimSuffix(outOfReach+"; "+note, "; ")
	}
	resp.Note = note
	return resp, nil
}

// hasPrunedCharges reports whether the filter's totals may charge more than the entries that are kept.
func (s *service) hasPrunedCharges(ctx context.Context, filter books.Filter) (bool, error) {
	reader := gatewayBooks{s.gateway}
	filter.Charged, filter.Within = true, reader.Frontier()
	totals, err := reader.Totals(ctx, filter, books.Grouping{})
	if lacks, err := books.AllowPruned(err); lacks || err != nil {
		return lacks, err
	}
	var pruned decimal.Decimal
	for _, total := range totals {
		pruned = pruned.Add(total.Amount)
	}
	err = reader.each(ctx, filter, 0, func(kept *ledger.Stored) bool { pruned = pruned.Sub(kept.Amount.Decimal()); return true })
	return pruned.IsPositive(), err
}

// monthlyTariff returns the first monthly tariff that the filter's device has in its period, or nil.
func monthlyTariff(c *catalog.Catalog, filter books.Filter) *catalog.Tariff {
	from, to := filter.Bounds()
	for _, at := range slices.Concat([]int64{from}, c.Cuts(filter.Device, from, to)) {
		if tariff := c.Terms(filter.Device, at).Tariff; tariff.Monthly {
			return tariff
		}
	}
	return nil
}

func (s *service) undoCharges(ctx context.Context, filter books.Filter, reason string, dryRun bool) (*pb.CreditResponse, error) {
	filter.Charged = true
	s.admin.Lock()
	defer s.admin.Unlock()
	before := s.ledger.Extent().End
	planned, err := s.planCredits(ctx, filter, reason)
	if err != nil {
		return nil, err
	}
	if len(planned) == 0 {
		known, err := s.knows(ctx, filter)
		return &pb.CreditResponse{UnknownDevice: !known}, err
	}
	if dryRun {
		return &pb.CreditResponse{Entries: api.Map(planned, api.Entry)}, nil
	}
	// The meter works each amount out again, from what the window is charged by then.
	for _, e := range planned {
		if err := s.task.Submit(ctx, nil, billing.Control{Credit: &billing.Credit{Device: e.Device, Window: e.Window, Reason: reason}}.Input()); err != nil {
			return nil, err
		}
	}
	if err := s.task.Checkpoint(ctx); err != nil {
		return nil, err
	}
	resp := &pb.CreditResponse{}
	return resp, gatewayBooks{s.gateway}.each(ctx, filter, before, func(stored *ledger.Stored) bool {
		if stored.Flags&billing.FlagCredit != 0 {
			resp.Entries = append(resp.Entries, api.Entry(&stored.Entry))
		}
		return true
	})
}

// knows reports whether the meter knows the filter's device or, since it forgets silent ones, the period has an entry of it.
func (s *service) knows(ctx context.Context, filter books.Filter) (known bool, _ error) {
	_, known, err := s.usage(ctx, filter.Device)
	if err != nil || known {
		return known, err
	}
	filter.Charged = false
	err = gatewayBooks{s.gateway}.each(ctx, filter, 0, func(*ledger.Stored) bool { known = true; return false })
	return known, err
}

// planCredits returns an adjustment for each window that is still charged.
func (s *service) planCredits(ctx context.Context, filter books.Filter, reason string) (planned []billing.Entry, _ error) {
	indexes := map[billing.Window]int{}
	err := gatewayBooks{s.gateway}.each(ctx, filter, 0, func(stored *ledger.Stored) bool {
		i, seen := indexes[stored.Window]
		if !seen {
			i, indexes[stored.Window] = len(planned), len(planned)
			credit := billing.Credit{Device: stored.Device, Window: stored.Window, Reason: reason}
			planned = append(planned, credit.Entry(0, stored.Tariff))
			planned[i].ID.Gateway = stored.ID.Gateway
		}
		planned[i].Amount -= stored.Amount
		return true
	})
	return slices.DeleteFunc(planned, func(e billing.Entry) bool { return e.Amount >= 0 }), err
}
