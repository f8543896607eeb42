package retention

import (
	"context"
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// addLayers stores the sums of a month's settled entries past a frontier. It takes the closings from the month's own on,
// and keeps apart what came between each two, since the later one carried that over.
func (s *Store) addLayers(ctx context.Context, state *settling.State, m *month, closings []books.Closing, past books.Frontier) error {
	var frontiers []books.Frontier
	for _, c := range closings {
		frontiers = append(frontiers, c.Frontier)
	}
	for _, within := range append(frontiers, state.Progress.Settled) {
		l, found := layerBetween(past, within)
		if !found {
			continue
		}
		accounts, err := s.sumUp(ctx, state, closings[0], books.Filter{From: m.From, To: m.To, Past: past, Within: within})
		if err != nil {
			return err
		}
		if past = within; len(accounts) == 0 {
			continue
		}
		if err := putLayer(s.db, layerPrefix(m.Name, len(m.Layers)), accounts); err != nil {
			return err
		}
		m.Layers = append(slices.Clip(m.Layers), l)
	}
	return nil
}

// sumUp returns the accounts of some of a closed month's entries, in the order of their devices.
func (s *Store) sumUp(ctx context.Context, state *settling.State, closed books.Closing, f books.Filter) (accounts []account, _ error) {
	totals, err := s.Store.Totals(ctx, f, books.Grouping{Device: true, Gateway: true})
	if err != nil || len(totals) == 0 {
		return nil, err
	}
	places := map[string]int{}
	for first, end := 0, 1; first < len(totals); end++ {
		if device := totals[first].Device; end == len(totals) || totals[end].Device != device {
			places[device], accounts = len(accounts), append(accounts, account{device: device, totals: totals[first:end]})
			first = end
		}
	}
	cuts, err := everyCut(state, closed)
	if err != nil {
		return nil, err
	}
	return accounts, s.Store.Sums(ctx, f, cuts, func(device string, sums []books.Sum) error {
		accounts[places[device]].sums = slices.Clone(sums)
		return nil
	})
}

// everyCut gives the cuts of all the catalogs and credits that a month has had, since a carried line is traced through those.
// A month that closed without a catalog has its late usage carried over by the newest.
func everyCut(s *settling.State, month books.Closing) (func(device string) []int64, error) {
	versions := []int{month.CatalogVersion}
	if month.CatalogVersion == 0 {
		versions[0] = s.Version()
	}
	for _, reissue := range month.Reissues {
		versions = append(versions, reissue.FormerVersion)
	}
	var catalogs []*catalog.Catalog
	for _, version := range versions {
		if c, err := s.CatalogOf(version); err != nil {
			return nil, err
		} else if c != nil {
			catalogs = append(catalogs, c)
		}
	}
	from, to := month.Windows().Bounds()
	credited := map[string][]int64{}
	for _, credit := range s.CreditLog {
		for _, edge := range []int64{credit.From, credit.To} {
			if from < edge && edge < to {
				credited[credit.Device] = append(credited[credit.Device], edge)
			}
		}
	}
	return func(device string) []int64 {
		cuts := [][]int64{credited[device]}
		for _, c := range catalogs {
			cuts = append(cuts, c.Cuts(device, from, to))
		}
		return rating.MergeCuts(cuts...)
	}, nil
}
