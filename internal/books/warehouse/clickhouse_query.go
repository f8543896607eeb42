package warehouse

import (
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/shopspring/decimal"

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

// Totals implements Store. The server sums quarter hours, on which every zone's periods begin,
// so that both stores use one calendar. It sums in 128 bits, because sum(UInt64) wraps.
func (c *ClickHouse) Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error) {
	device, gateway, quarter := "''", "''", "toInt64(0)"
	if by.Device {
		device = "device_id"
	}
	if by.Gateway {
		gateway = "gateway_id"
	}
	if by.Period != 0 {
		quarter = "toUnixTimestamp64Milli(window_start) - positiveModulo(toUnixTimestamp64Milli(window_start), 900000)"
	}
	what := device + " AS by_device, " + gateway + " AS by_gateway, toInt64(" + quarter + ") AS by_time, currency, count(), "
	for _, column := range []string{"up_bytes", "down_bytes", "billable_bytes", "withdrawn_up_bytes", "withdrawn_down_bytes"} {
		what += upToMax(wideSum(column)) + ", "
	}
	what += "toString(sum(toInt128(amount_nanos)))"
	tally := books.NewTally(by)
	err := c.each(ctx, filtered(f), what, "GROUP BY by_device, by_gateway, by_time, currency", func(rows driver.Rows) error {
		part, err := scanTotal(rows)
		tally.Add(part)
		return err
	})
	if err != nil {
		return nil, err
	}
	return tally.Totals(), nil
}

// upToMax narrows a wide sum as [books.AddBytes] would have.
func upToMax(sum string) string {
	return fmt.Sprintf("toUInt64(least(%s, %d))", sum, uint64(math.MaxUint64))
}

func scanTotal(rows driver.Rows) (t books.Total, err error) {
	var nanos string
	if err := rows.Scan(&t.Device, &t.Gateway, &t.PeriodStart, &t.Currency, &t.Entries, &t.Up, &t.Down, &t.Billable, &t.WithdrawnUp, &t.WithdrawnDown, &nanos); err != nil {
		return t, err
	}
	t.Amount, err = decimal.NewFromString(nanos + "e-9")
	return t, err
}

// Overlaps implements Store.
func (c *ClickHouse) Overlaps(ctx context.Context, f books.Filter) ([]Overlap, error) {
	const what = "device_id, toUnixTimestamp64Milli(window_start), arraySort(groupUniqArray(toString(gateway_id))) AS gateways"
	involved, having := f.Gateway, "length(gateways) > 1"
	f.Gateway = ""
	q := filtered(f)
	q.where("gateway_id != " + q.text(books.CentralID))
	if involved != "" {
		having += " AND has(gateways, " + q.text(involved) + ")"
	}
	rest := "GROUP BY device_id, window_start HAVING " + having + " ORDER BY device_id, window_start LIMIT " + strconv.Itoa(MaxOverlaps) +
		" SETTINGS optimize_aggregation_in_order = 1"
	return collect(ctx, c, q, what, rest, func(rows driver.Rows) (o Overlap, err error) {
		err = rows.Scan(&o.Device, &o.Start, &o.Gateways)
		return o, err
	})
}
