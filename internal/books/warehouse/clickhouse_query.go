package warehouse

import (
	"context"
	"fmt"
	"strconv"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

const inKeyOrderSQL = "ORDER BY device_id, window_start, gateway_id, epoch, seq LIMIT "

// List implements Store.
func (c *ClickHouse) List(ctx context.Context, f books.Filter, after *Key, limit int) ([]billing.Entry, error) {
	q := filtered(f)
	q.whereAfter(after)
	return collect(ctx, c, q, columnNames, inKeyOrderSQL+strconv.Itoa(limit), entryScanner())
}

// Log implements Store.
func (c *ClickHouse) Log(ctx context.Context, after billing.EntryID, last uint64, limit int) ([]billing.Entry, error) {
	q := filtered(books.Filter{Gateway: after.Gateway})
	q.where(fmt.Sprintf("epoch = %d AND seq > %d", after.Epoch, after.Seq))
	// A log seldom has holes, so first ask for just the next limit numbers, which reads far less than the whole range.
	for _, upTo := range []uint64{min(last, after.Seq+uint64(limit)), last} {
		rest := fmt.Sprintf("AND seq <= %d ORDER BY seq LIMIT %d", upTo, limit)
		if entries, err := collect(ctx, c, q, columnNames, rest, entryScanner()); err != nil || len(entries) > 0 || upTo == last {
			return entries, err
		}
	}
	return nil, nil
}

// Overlaps implements Store. The sums tell which devices several gateways have billed, and only their entries are read.
func (c *ClickHouse) Overlaps(ctx context.Context, f books.Filter) (overlaps []Overlap, _ error) {
	const what = "device_id, toUnixTimestamp64Milli(window_start), arraySort(groupUniqArray(toString(gateway_id))) AS gateways"
	involved := f.Gateway
	f.Gateway = ""
	err := c.withSums(f, func(kept *summary) (err error) {
		ofGateways := newQuery()
		ofGateways.where("gateway_id != " + ofGateways.text(books.CentralID))
		q, having := ofGateways.matching(f), "length(gateways) > 1"
		if len(kept.Months) > 0 {
			q.where("device_id IN (SELECT device_id FROM " + ofGateways.sumRows(kept, f, perDevice) + " GROUP BY device_id HAVING min(gateway_id) != max(gateway_id))")
		}
		if involved != "" {
			having += " AND has(gateways, " + q.text(involved) + ")"
		}
		rest := "GROUP BY device_id, window_start HAVING " + having + " ORDER BY device_id, window_start LIMIT " + strconv.Itoa(MaxOverlaps) +
			" SETTINGS optimize_aggregation_in_order = 1"
		overlaps, err = collect(ctx, c, q, what, rest, func(rows driver.Rows) (o Overlap, err error) {
			err = rows.Scan(&o.Device, &o.Start, &o.Gateways)
			return o, err
		})
		return err
	})
	return overlaps, err
}
