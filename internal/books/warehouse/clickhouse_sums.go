package warehouse

import (
	"context"
	"maps"
	"slices"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
)

const startMillis = "toUnixTimestamp64Milli(window_start)"

// stretchSum is a device's sum, with the first and last start among its entries.
type stretchSum struct {
	books.Sum
	first, last int64
}

// Sums implements Store. ClickHouse keeps no sums, since a materialized view would count a resent entry twice.
// One query sums each device whole, and a second sums again those whose entries lie on both sides of a cut.
func (c *ClickHouse) Sums(ctx context.Context, f books.Filter, cuts func(string) []int64, visit func(string, []books.Sum) error) error {
	from, _ := f.Bounds()
	whole, err := c.sumsBy(ctx, filtered(f), "")
	if err != nil {
		return err
	}
	var split []string
	var stretches [][]int64
	for device, sums := range whole {
		starts := append([]int64{from}, cuts(device)...)
		if slices.ContainsFunc(sums, func(s stretchSum) bool { return stretch(starts, s.first) != stretch(starts, s.last) }) {
			split = append(split, device)
			stretches = append(stretches, starts)
		}
	}
	if split != nil {
		q := filtered(f)
		apart, err := c.sumsBy(ctx, q, ", "+q.cutsPassed(split, stretches))
		if err != nil {
			return err
		}
		maps.Copy(whole, apart)
	}
	var answer []books.Sum
	for device, sums := range whole {
		answer = answer[:0]
		at := cuts(device)
		for _, s := range sums {
			s.From = books.StretchStart(from, at, s.first)
			answer = append(answer, s.Sum)
		}
		if err := visit(device, answer); err != nil {
			return err
		}
	}
	return nil
}

// sumsBy groups by device, currency and any further keys, which start with a comma.
func (c *ClickHouse) sumsBy(ctx context.Context, q *query, further string) (map[string][]stretchSum, error) {
	bytes := func(up, down string) string { return upToMax(wideSum(up) + " + " + wideSum(down)) }
	what := "device_id, currency, toUnixTimestamp64Milli(min(window_start)), toUnixTimestamp64Milli(max(window_start)), " +
		bytes("up_bytes", "down_bytes") + ", " + bytes("withdrawn_up_bytes", "withdrawn_down_bytes") + ", toString(sum(toInt128(amount_nanos)))"
	sums := map[string][]stretchSum{}
	return sums, c.each(ctx, q, what, "GROUP BY device_id, currency"+further, func(rows driver.Rows) error {
		var s stretchSum
		var device, nanos string
		err := rows.Scan(&device, &s.Currency, &s.first, &s.last, &s.Bytes, &s.Withdrawn, &nanos)
		if err == nil && nanos != "0" {
			s.Amount, err = decimal.NewFromString(nanos + "e-9")
		}
		sums[device] = append(sums[device], s)
		return err
	})
}
