package warehouse

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/meterd/meterd/internal/books"
)

// grain says which of a set's rows to read.
type grain string

const (
	perDevice  grain = "device_id != ''"
	perGateway grain = "device_id = ''"
)

const (
	// sumColumns are those of meterd_sums, and entryAsSum gives one entry in their form.
	sumColumns = "device_id, gateway_id, epoch, currency, first_start, last_start, first_seq, last_seq, " +
		"entry_count, up, down, billable, withdrawn_up, withdrawn_down, nanos"
	entryAsSum = "device_id, gateway_id, epoch, currency, " + startMillis + " AS first_start, first_start AS last_start, seq AS first_seq, seq AS last_seq, " +
		"toUInt64(1) AS entry_count, toUInt128(up_bytes) AS up, toUInt128(down_bytes) AS down, toUInt128(billable_bytes) AS billable, " +
		"toUInt128(withdrawn_up_bytes) AS withdrawn_up, toUInt128(withdrawn_down_bytes) AS withdrawn_down, toInt128(amount_nanos) AS nanos, 1 AS whole"
	// lastBlock is the third field of a part's name, which is partition_first_last_level.
	lastBlock = "toInt64(splitByChar('_', _part)[3])"
)

// sumRows returns a subquery whose rows count each of a filter's entries once: the kept sums, and the entries that those lack.
// A row that also counts entries outside the filter is not whole. The query's conditions apply to both tables.
func (q *query) sumRows(kept *summary, f books.Filter, of grain) string {
	if len(kept.Months) == 0 {
		return "(" + q.matching(f).selectEntries(entryAsSum) + ")"
	}
	summed := q.monthsTable(kept.blocks())
	unsummed := q.matching(f)
	unsummed.where("_partition_id NOT IN (SELECT arrayJoin(months) FROM " + summed + ")")
	selects := []string{q.selectSums(kept, f, of), unsummed.selectEntries(entryAsSum)}

	past := books.Frontier{}
	maps.Copy(past, kept.Within)
	for log, last := range f.Past {
		past[log] = max(past[log], last)
	}
	if f.Past = past; f.Within == nil || grownLogs(past, f.Within) != nil {
		newer := q.matching(f)
		newer.where(inNewerParts(summed))
		selects = append(selects, newer.selectEntries(entryAsSum))
	}
	return "(" + strings.Join(selects, " UNION ALL ") + ")"
}

// monthsTable sends a block's number for each of some months.
func (q *query) monthsTable(blocks map[partition]int64) string {
	var months []string
	var numbers []int64
	for month, block := range blocks {
		months, numbers = append(months, string(month)), append(numbers, block)
	}
	return q.table(array("months", "String", months), array("blocks", "Int64", numbers))
}

// inNewerParts selects the parts of the table's months that end past their month's block. The server opens no others.
// The index by_log cannot do that job: where gateways' devices are mixed, one short log makes it match every row.
func inNewerParts(monthsTable string) string {
	return lastBlock + " > " + lookUp("_partition_id", monthsTable, "months", "blocks", fmt.Sprintf("toInt64(%d)", int64(math.MaxInt64)))
}

// selectSums selects the kept sums that may count some of a filter's entries.
func (q *query) selectSums(kept *summary, f books.Filter, of grain) string {
	var sets []uint64
	var rows uint64
	for _, summed := range kept.Months {
		sets, rows = append(sets, summed.Set), rows+summed.Rows
	}
	inSets := "set_id IN (SELECT arrayJoin(sets) FROM " + q.table(array("sets", "UInt64", sets)) + ")"
	from, to := f.Bounds()
	q = q.branch()
	q.where(fmt.Sprintf("(SELECT throwIf(count() != %d, 'sums are missing') FROM meterd_sums WHERE %s) = 0", rows, inSets))
	q.where(fmt.Sprintf("%s AND %s AND last_start >= %d AND first_start < %d", inSets, of, from, to))
	whole := fmt.Sprintf("first_start >= %d AND last_start < %d", from, to)
	if f.Gateway != "" {
		q.where("gateway_id = " + q.text(f.Gateway))
	}
	if f.Past != nil {
		past := q.bound(f.Past)
		// Few months have late entries, and the gateways' few rows tell which.
		q.where(fmt.Sprintf("set_id IN (SELECT set_id FROM meterd_sums WHERE %s AND %s AND last_seq > %s)", inSets, perGateway, past))
		q.where("last_seq > " + past)
		whole += " AND first_seq > " + past
	}
	if f.Within != nil && grownLogs(f.Within, kept.Within) != nil {
		within := q.bound(f.Within)
		q.where("first_seq <= " + within)
		whole += " AND last_seq <= " + within
	}
	if picksOnlyDevices(f) {
		q.where(q.isAmong(spanList(f.Spans).devices()))
	} else if f.Spans != nil {
		edges := q.spanEdges(spanList(f.Spans))
		first, last := edges.passed("first_start"), edges.passed("last_start")
		q.where(fmt.Sprintf("%s AND (modulo(%s, 2) = 1 OR %[2]s != %s)", edges.lists(), first, last))
		whole += " AND " + first + " = " + last
	}
	return q.selectFrom(sumColumns+", toUInt8("+whole+") AS whole", "meterd_sums")
}

// withSums runs one query on the sums that serve a filter. If a set has lost rows, as on a replica that lacks it,
// the query fails before its first row, and is run again on the entries.
func (c *ClickHouse) withSums(f books.Filter, read func(kept *summary) error) error {
	const thrown = 395 // FUNCTION_THROW_IF_VALUE_IS_NON_ZERO
	kept, giveBack := c.sums.borrow()
	defer giveBack()
	err := read(kept.serving(f))
	if exception, is := errors.AsType[*clickhouse.Exception](err); is && exception.Code == thrown {
		return read(noSums)
	}
	return err
}
