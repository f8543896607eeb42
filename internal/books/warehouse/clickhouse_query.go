package warehouse

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// query gathers conditions. Text goes as a parameter, and only numbers into the SQL.
type query struct {
	conditions []string
	parameters clickhouse.Parameters
	tables     []*ext.Table
	err        error
}

// text returns an expression for s. It goes in hexadecimal, because the driver and the server
// each unescape a parameter, differently for the two protocols.
func (q *query) text(s string) string {
	name := "p" + strconv.Itoa(len(q.parameters))
	q.parameters[name] = hex.EncodeToString([]byte(s))
	return "unhex({" + name + ":String})"
}

func instant(millis int64) string {
	return fmt.Sprintf("fromUnixTimestamp64Milli(toInt64(%d), 'UTC')", min(max(millis, earliest), latest))
}

func (q *query) where(condition string) { q.conditions = append(q.conditions, condition) }

// bound returns an expression for the frontier's last sequence number in a row's log. The frontier goes as an
// external table of one row, since a few thousand gateways outgrow the limits on parameters and on SQL.
func (q *query) bound(f books.Frontier) string {
	logs, lasts := []string{"."}, []uint64{0} // transform takes no empty list.
	for log, last := range f {
		logs, lasts = append(logs, log), append(lasts, last)
	}
	name := "frontier" + strconv.Itoa(len(q.tables))
	table, err := ext.NewTable(name, ext.Column("logs", "Array(String)"), ext.Column("lasts", "Array(UInt64)"))
	if err == nil {
		err = table.Append(logs, lasts)
	}
	q.tables = append(q.tables, table)
	q.err = cmp.Or(q.err, err)
	return fmt.Sprintf("transform(concat(gateway_id, '.', toString(epoch)), (SELECT logs FROM %[1]s), (SELECT lasts FROM %[1]s), toUInt64(0))", name)
}

func filtered(f books.Filter) *query {
	q := &query{parameters: clickhouse.Parameters{}}
	from, to := f.Bounds()
	q.where("window_start >= " + instant(from) + " AND window_start < " + instant(to))
	if f.Device != "" {
		q.where("device_id = " + q.text(f.Device))
	}
	if f.Gateway != "" {
		q.where("gateway_id = " + q.text(f.Gateway))
	}
	if f.Charged {
		q.where("amount_nanos != 0")
	}
	if f.Past != nil {
		q.where("seq > " + q.bound(f.Past))
	}
	if f.Within != nil {
		q.where("seq <= " + q.bound(f.Within))
	}
	return q
}

// collect runs "SELECT what ... rest" over the deduplicated table, and scans each row.
func collect[T any](ctx context.Context, c *ClickHouse, q *query, what, rest string, scan func(driver.Rows) (T, error)) (all []T, _ error) {
	if q.err != nil {
		return nil, q.err
	}
	sql := "SELECT " + what + " FROM entries_raw FINAL WHERE " + strings.Join(q.conditions, " AND ") + " " + rest
	rows, err := c.conn.Query(clickhouse.Context(ctx, clickhouse.WithParameters(q.parameters), clickhouse.WithExternalTable(q.tables...)), sql)
	if err != nil {
		return nil, err
	}
	for err == nil && rows.Next() {
		var row T
		row, err = scan(rows)
		all = append(all, row)
	}
	return all, cmp.Or(err, rows.Err(), rows.Close())
}

// List implements Store.
func (c *ClickHouse) List(ctx context.Context, f books.Filter, after *Key, limit int) ([]billing.Entry, error) {
	q := filtered(f)
	if after != nil {
		// The index cannot use a comparison of tuples, so the device and the start are also bounded by themselves.
		device, start := q.text(after.Device), instant(after.Start)
		q.where(fmt.Sprintf("(device_id > %[1]s OR device_id = %[1]s AND window_start >= %[2]s)", device, start))
		q.where(fmt.Sprintf("(device_id, window_start, gateway_id, epoch, seq) > (%s, %s, %s, %d, %d)",
			device, start, q.text(after.ID.Gateway), after.ID.Epoch, after.ID.Seq))
	}
	return collect(ctx, c, q, columnNames, "ORDER BY device_id, window_start, gateway_id, epoch, seq LIMIT "+strconv.Itoa(limit), entryScanner())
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
	what := device + " AS by_device, " + gateway + " AS by_gateway, toInt64(" + quarter + `) AS by_time, currency, count(),
		toString(sum(toUInt128(up_bytes))), toString(sum(toUInt128(down_bytes))), toString(sum(toUInt128(billable_bytes))),
		toString(sum(toUInt128(withdrawn_up_bytes))), toString(sum(toUInt128(withdrawn_down_bytes))), toString(sum(toInt128(amount_nanos)))`
	tally := books.NewTally(by)
	_, err := collect(ctx, c, filtered(f), what, "GROUP BY by_device, by_gateway, by_time, currency", func(rows driver.Rows) (struct{}, error) {
		part, err := scanTotal(rows)
		tally.Add(part)
		return struct{}{}, err
	})
	if err != nil {
		return nil, err
	}
	return tally.Totals()
}

func scanTotal(rows driver.Rows) (t books.Total, err error) {
	var bytes [5]string
	var nanos string
	if err := rows.Scan(&t.Device, &t.Gateway, &t.PeriodStart, &t.Currency, &t.Entries, &bytes[0], &bytes[1], &bytes[2], &bytes[3], &bytes[4], &nanos); err != nil {
		return t, err
	}
	for i, target := range []*uint64{&t.Up, &t.Down, &t.Billable, &t.WithdrawnUp, &t.WithdrawnDown} {
		if *target, err = strconv.ParseUint(bytes[i], 10, 64); err != nil {
			return t, books.ErrOverflow
		}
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
