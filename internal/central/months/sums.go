package months

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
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
// They are one JSON object, with a line for each device.
func (d *draft) storeSums(ctx context.Context, month books.BillingMonth) error {
	filter, cuts := books.Filter{From: month.From, To: month.To, Within: d.within}, d.rate(rating.Basis{Month: month, Catalog: d.catalog}).Cuts
	file, err := files.Build(func(w io.Writer) error {
		_, openErr := io.WriteString(w, "{")
		separator := ""
		sumsErr := d.store.Sums(ctx, filter, cuts, func(device string, sums []books.Sum) error {
			id, idErr := json.Marshal(device)
			own, ownErr := json.Marshal(deviceSums{cuts(device), sums})
			_, err := fmt.Fprintf(w, "%s%s:%s\n", separator, id, own)
			separator = ","
			return cmp.Or(idErr, ownErr, err)
		})
		_, closeErr := io.WriteString(w, "}\n")
		return cmp.Or(openErr, sumsErr, closeErr)
	})
	if err != nil {
		return err
	}
	return files.Put(d.db, sumsFile(month.Name), file)
}

// deviceOn returns the device of a line that [draft.storeSums] wrote, unless it is the first or its id has an escape.
func deviceOn(line []byte) (device string, found bool) {
	rest, found := bytes.CutPrefix(line, []byte(`,"`))
	id, _, _ := bytes.Cut(rest, []byte(`"`))
	return string(id), found && !bytes.ContainsRune(id, '\\')
}

// maxQueries is how many devices' entries are read one by one. For more, the whole month is read at once.
const maxQueries = 100

// storedSums returns a closed month's sums by device, kept apart at a rating's cuts. It may leave out those that the audience does not need.
// A later credit for a part of the month divides a sum, and only the device's entries can say how.
func (d *draft) storedSums(ctx context.Context, month books.Closing, basis rating.Basis) (map[string][]books.Sum, error) {
	cuts := d.rate(basis).Cuts
	stored, err := files.GetSomeJSON[map[string]deviceSums](d.db, sumsFile(month.Name), d.audience.skipping(func(line []byte) bool {
		device, found := deviceOn(line)
		return found && !d.audience.needs(device, basis.Catalog, basis.Month)
	}))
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
		err := d.store.Sums(ctx, filter, cuts, func(device string, sums []books.Sum) error {
			byDevice[device] = slices.Clone(sums)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return byDevice, nil
}
