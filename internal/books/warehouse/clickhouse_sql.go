package warehouse

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	chcolumn "github.com/ClickHouse/clickhouse-go/v2/lib/column"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/meterd/meterd/internal/books"
)

const (
	startMillis = "toUnixTimestamp64Milli(window_start)"
	// logName is [books.Log] of a row.
	logName = "concat(gateway_id, '.', toString(epoch))"
)

// partition names a month in UTC as entries_raw does, such as 202603.
type partition string

func (p partition) windows() books.Filter {
	first, _ := time.Parse("200601", string(p)) // The server wrote it so.
	return books.Filter{From: first, To: first.AddDate(0, 1, 0)}
}

// query gathers the conditions of one SELECT. Text goes as a parameter or in hexadecimal, and only numbers into the SQL.
type query struct {
	*attachments
	conditions []string
	// copiesHarmless skips the deduplication, for an answer that a resent entry does not change.
	copiesHarmless bool
}

// attachments go with a statement, and are shared by all its SELECTs.
type attachments struct {
	parameters clickhouse.Parameters
	tables     []*ext.Table
	err        error
}

func (a *attachments) attachTo(ctx context.Context) context.Context {
	return clickhouse.Context(ctx, clickhouse.WithParameters(a.parameters), clickhouse.WithExternalTable(a.tables...))
}

func newQuery() *query {
	return &query{attachments: &attachments{parameters: clickhouse.Parameters{}}}
}

// branch starts another SELECT of the same statement, with the conditions so far.
func (q *query) branch() *query {
	return &query{q.attachments, slices.Clone(q.conditions), q.copiesHarmless}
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

// arrayColumn is a list to send with a query.
type arrayColumn struct {
	declare func(*ext.Table) error
	values  any
}

func array[T any](name, elementType string, values []T) arrayColumn {
	return arrayColumn{ext.Column(name, chcolumn.Type("Array("+elementType+")")), values}
}

// table sends lists as an external table of one row, and returns its name.
// A few thousand gateways or devices would outgrow the limits on parameters and on SQL.
func (q *query) table(arrays ...arrayColumn) string {
	var columns []func(*ext.Table) error
	var row []any
	for _, a := range arrays {
		columns = append(columns, a.declare)
		row = append(row, a.values)
	}
	name := "lists" + strconv.Itoa(len(q.tables))
	table, err := ext.NewTable(name, columns...)
	if err == nil {
		err = table.Append(row...)
	}
	q.tables = append(q.tables, table)
	q.err = cmp.Or(q.err, err)
	return name
}

// lookUp returns an expression that finds key in one list of a table, and gives the element beside it in another.
func lookUp(key, table, keys, values, otherwise string) string {
	return fmt.Sprintf("transform(%[1]s, (SELECT %[2]s FROM %[4]s), (SELECT %[3]s FROM %[4]s), %[5]s)", key, keys, values, table, otherwise)
}

// splitLog undoes [books.Log].
func splitLog(log string) (gateway string, epoch uint64) {
	dot := strings.LastIndexByte(log, '.')
	epoch, _ = strconv.ParseUint(log[dot+1:], 10, 64) // A malformed name matches no entry.
	return log[:max(dot, 0)], epoch
}

// bound returns an expression for the frontier's last sequence number in a row's log.
func (q *query) bound(f books.Frontier) string {
	logs, lasts := []string{"."}, []uint64{0} // transform takes no empty list.
	for log, last := range f {
		logs, lasts = append(logs, log), append(lasts, last)
	}
	table := q.table(array("logs", "String", logs), array("lasts", "UInt64", lasts))
	return lookUp(logName, table, "logs", "lasts", "toUInt64(0)")
}

// grownLogs lists the logs that have entries past one frontier and within another.
func grownLogs(past, within books.Frontier) (logs []string) {
	for log, last := range within {
		if last > past[log] {
			logs = append(logs, log)
		}
	}
	return logs
}

// hintPast lets the index by_log skip the rows that are well within past, which it cannot do for bound's expression.
// The server is slow to plan many conditions, so logs with like bounds share a condition.
func (q *query) hintPast(past, within books.Frontier) {
	const conditions, maxLength = 12, 96 << 10 // Over HTTP the SQL is a form field, which holds 128 KiB.
	logs := grownLogs(past, within)
	slices.SortFunc(logs, func(a, b string) int { return cmp.Compare(past[a], past[b]) })
	alternatives := []string{"0"}
	for alike := range slices.Chunk(logs, 1+len(logs)/conditions) {
		var names []string
		for _, log := range alike {
			gateway, epoch := splitLog(log)
			names = append(names, fmt.Sprintf("(x'%x', %d)", gateway, epoch))
		}
		alternatives = append(alternatives, fmt.Sprintf("(gateway_id, epoch) IN [%s] AND seq > %d", strings.Join(names, ","), past[alike[0]]))
	}
	hint := "(" + strings.Join(alternatives, " OR ") + ")"
	if len(hint) > maxLength {
		hint = fmt.Sprintf("seq > %d", past[logs[0]])
	}
	q.where(hint)
}

func (q *query) whereAfter(after *Key) {
	if after == nil {
		return
	}
	// The index cannot use a comparison of tuples, so the device and the start are also bounded by themselves.
	device, start := q.text(after.Device), instant(after.Start)
	q.where(fmt.Sprintf("(device_id > %[1]s OR device_id = %[1]s AND window_start >= %[2]s)", device, start))
	q.where(fmt.Sprintf("(device_id, window_start, gateway_id, epoch, seq) > (%s, %s, %s, %d, %d)",
		device, start, q.text(after.ID.Gateway), after.ID.Epoch, after.ID.Seq))
}

// isAmong returns the condition that a row's device is one of some.
func (q *query) isAmong(devices []string) string {
	return deviceTable(q.table(array("devices", "String", devices))).lists()
}

// deviceTable names an external table with a list of devices, and perhaps one of their cuts.
type deviceTable string

func (q *query) cutsTable(devices []string, cuts [][]int64) deviceTable {
	// transform takes no empty list, and no id holds a NUL.
	return deviceTable(q.table(array("devices", "String", append([]string{"\x00"}, devices...)), array("cuts", "Array(Int64)", append([][]int64{{}}, cuts...))))
}

// lists returns the condition that the table has a row's device.
func (t deviceTable) lists() string {
	return fmt.Sprintf("(device_id IN (SELECT arrayJoin(devices) FROM %s))", t)
}

// passed returns an expression for how many of a row's device's cuts an instant has reached.
func (t deviceTable) passed(instant string) string {
	own := fmt.Sprintf("(SELECT cuts FROM %[1]s)[transform(device_id, (SELECT devices FROM %[1]s), (SELECT arrayEnumerate(devices) FROM %[1]s), 1)]", t)
	return "arrayCount(cut -> cut <= " + instant + ", " + own + ")"
}

// picksOnlyDevices reports that a filter has spans, and that each covers its whole period.
// Their edges then need not be sent, which for thousands of devices takes longer than reading them.
func picksOnlyDevices(f books.Filter) bool {
	from, to := f.Bounds()
	return f.Spans != nil && !slices.ContainsFunc(f.Spans, func(span books.Span) bool { return span.From > from || span.To < to })
}

// spanEdges sends the edges of some spans as cuts. An instant in a span has reached an odd number of them.
func (q *query) spanEdges(spans spanList) deviceTable {
	var edges [][]int64
	for i, span := range spans {
		if i == 0 || span.Device != spans[i-1].Device {
			edges = append(edges, nil)
		}
		edges[len(edges)-1] = append(edges[len(edges)-1], span.From, span.To)
	}
	return q.cutsTable(spans.devices(), edges)
}

func inPeriod(f books.Filter) string {
	from, to := f.Bounds()
	return "window_start >= " + instant(from) + " AND window_start < " + instant(to)
}

func filtered(f books.Filter) *query { return newQuery().matching(f) }

// matching returns a branch that selects a filter's entries.
func (q *query) matching(f books.Filter) *query {
	q = q.branch()
	q.where(inPeriod(f))
	if f.Device != "" {
		q.where("device_id = " + q.text(f.Device))
	}
	if f.Gateway != "" {
		q.where("gateway_id = " + q.text(f.Gateway))
	}
	if picksOnlyDevices(f) {
		q.where(q.isAmong(spanList(f.Spans).devices()))
	} else if f.Spans != nil {
		edges := q.spanEdges(spanList(f.Spans))
		q.where(edges.lists() + " AND modulo(" + edges.passed(startMillis) + ", 2) = 1")
	}
	if f.Charged {
		q.where("amount_nanos != 0")
	}
	if f.Past != nil && f.Within != nil {
		q.hintPast(f.Past, f.Within)
	}
	if f.Past != nil {
		q.where("seq > " + q.bound(f.Past))
	}
	if f.Within != nil {
		q.where("seq <= " + q.bound(f.Within))
	}
	return q
}

func (q *query) selectFrom(what, table string) string {
	return "SELECT " + what + " FROM " + table + " WHERE " + strings.Join(q.conditions, " AND ")
}

func (q *query) selectEntries(what string) string {
	if q.copiesHarmless {
		return q.selectFrom(what, "entries_raw")
	}
	return q.selectFrom(what, "entries_raw FINAL")
}

// each runs "SELECT what ... rest" over the deduplicated entries, and scans each row.
func (c *ClickHouse) each(ctx context.Context, q *query, what, rest string, scan func(driver.Rows) error) error {
	return c.run(ctx, q, q.selectEntries(what)+" "+rest, scan)
}

// run scans each row of a statement.
func (c *ClickHouse) run(ctx context.Context, q *query, sql string, scan func(driver.Rows) error) error {
	if q.err != nil {
		return q.err
	}
	rows, err := c.conn.Query(q.attachTo(ctx), sql)
	if err != nil {
		return err
	}
	for err == nil && rows.Next() {
		err = scan(rows)
	}
	return cmp.Or(err, rows.Err(), rows.Close())
}

// collect runs a query as [ClickHouse.each] does, and returns its rows.
func collect[T any](ctx context.Context, c *ClickHouse, q *query, what, rest string, scan func(driver.Rows) (T, error)) (all []T, _ error) {
	err := c.each(ctx, q, what, rest, func(rows driver.Rows) error {
		row, err := scan(rows)
		all = append(all, row)
		return err
	})
	return all, err
}

// texts returns the one column of a statement.
func (c *ClickHouse) texts(ctx context.Context, q *query, sql string) (all []string, _ error) {
	err := c.run(ctx, q, sql, func(rows driver.Rows) error {
		all = append(all, "")
		return rows.Scan(&all[len(all)-1])
	})
	return all, err
}

// exec runs a statement that returns no rows.
func (c *ClickHouse) exec(ctx context.Context, q *query, sql string) error {
	if q.err != nil {
		return q.err
	}
	return c.conn.Exec(q.attachTo(ctx), sql)
}
