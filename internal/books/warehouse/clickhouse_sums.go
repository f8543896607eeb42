package warehouse

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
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

// Touched implements Store.
func (c *ClickHouse) Touched(ctx context.Context, past, within books.Frontier) ([]books.Span, error) {
	touched := daySpans{}
	unknown := c.recent.take(past, within, touched)
	if grownLogs(past, unknown) == nil {
		return touched.sorted(), nil
	}
	q := filtered(books.Filter{Past: past, Within: unknown})
	q.copiesHarmless = true
	what := "device_id, min(" + startMillis + "), max(" + startMillis + ")"
	err := c.each(ctx, q, what, fmt.Sprintf("GROUP BY device_id, intDiv(%s - (%d), %d)", startMillis, earliest, dayMillis), func(rows driver.Rows) error {
		var device string
		var first, last int64
		err := rows.Scan(&device, &first, &last)
		touched.add(device, first, last)
		return err
	})
	return touched.sorted(), err
}

// Windows implements Store.
func (c *ClickHouse) Windows(ctx context.Context, spans []books.Span, within books.Frontier, visit func([]billing.Entry) error) error {
	return windowsByAge(ctx, c, spans, within, visit)
}

// page lists each device from the start of its first span to the end of its last.
func (c *ClickHouse) page(ctx context.Context, f books.Filter, spans spanList, after *Key, limit int) ([]billing.Entry, error) {
	var devices []string
	var froms, tos []int64
	for i, span := range spans {
		if i > 0 && spans[i-1].Device == span.Device {
			tos[len(tos)-1] = span.To
			continue
		}
		devices = append(devices, span.Device)
		froms, tos = append(froms, span.From), append(tos, span.To)
	}
	q := filtered(f)
	table := q.table(array("devices", "String", devices), array("froms", "Int64", froms), array("tos", "Int64", tos))
	q.where("device_id IN (SELECT arrayJoin(devices) FROM " + table + ")")
	q.where("window_start >= " + instant(slices.Min(froms)) + " AND window_start < " + instant(slices.Max(tos)))
	q.where(startMillis + " >= " + lookUp("device_id", table, "devices", "froms", "toInt64(0)"))
	q.where(startMillis + " < " + lookUp("device_id", table, "devices", "tos", "toInt64(0)"))
	q.whereAfter(after)
	return collect(ctx, c, q, columnNames, inKeyOrderSQL+strconv.Itoa(limit), entryScanner())
}
