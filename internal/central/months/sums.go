package months

import (
	"context"
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/files"
	"github.com/meterd/meterd/internal/charging/rating"
)

// deviceSums is one device's part of a closed month, as it is stored.
type deviceSums struct {
	// Cuts are the instants at which the sums are kept apart.
	Cuts []int64     `json:"cuts,omitempty"`
	Sums []books.Sum `json:"sums"`
}

func sumsFile(month string) string { return "sums/" + month }

// storeSums keeps the sums of every device in a month that is closing, simulated ones too.
func (d *draft) storeSums(ctx context.Context, month books.BillingMonth) error {
	all, cuts := map[string]deviceSums{}, d.rate(rating.Basis{Month: month, Catalog: d.catalog}).Cuts
	err := d.store.Sums(ctx, books.Filter{From: month.From, To: month.To, Within: d.within}, cuts, func(device string, sums []books.Sum) error {
		all[device] = deviceSums{cuts(device), slices.Clone(sums)}
		return nil
	})
	if err != nil {
		return err
	}
	return files.PutJSON(d.db, sumsFile(month.Name), all)
}

// maxQueries is how many devices' entries are read one by one. For more, the whole month is read at once.
const maxQueries = 100

// storedSums returns a closed month's sums by device, kept apart at the cuts.
// A later credit for a part of the month divides a sum, and only the device's entries can say how.
func (m *Months) storedSums(ctx context.Context, month books.Closing, cuts func(device string) []int64) (map[string][]books.Sum, error) {
	stored, err := files.GetJSON[map[string]deviceSums](m.db, sumsFile(month.Name))
	if err != nil {
		return nil, err
	}
	byDevice := make(map[string][]books.Sum, len(stored))
	var divided []string
	for device, own := range stored {
		byDevice[device] = own.Sums
		if !slices.Equal(own.Cuts, cuts(device)) {
			divided = append(divided, device)
		}
	}
	if len(divided) > maxQueries {
		divided = []string{""}
	}
	for _, device := range divided {
		filter := books.Filter{Device: device, From: month.From, To: month.To, Within: month.Frontier}
		err := m.store.Sums(ctx, filter, cuts, func(device string, sums []books.Sum) error {
			byDevice[device] = slices.Clone(sums)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return byDevice, nil
}
