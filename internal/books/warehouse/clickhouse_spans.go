package warehouse

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// Touched implements Store.
func (c *ClickHouse) Touched(ctx context.Context, past, within books.Frontier) ([]books.Span, error) {
	if grownLogs(past, within) == nil {
		return nil, nil
	}
	touched, q := DaySpans{}, filtered(books.Filter{Past: past, Within: within})
	q.copiesHarmless = true
	what := "device_id, min(" + startMillis + "), max(" + startMillis + ")"
	err := c.each(ctx, q, what, fmt.Sprintf("GROUP BY device_id, intDiv(%s - (%d), %d)", startMillis, earliest, dayMillis), func(rows driver.Rows) error {
		var device string
		var first, last int64
		err := rows.Scan(&device, &first, &last)
		touched.Add(device, first, last)
		return err
	})
	return touched.Sorted(), err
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
