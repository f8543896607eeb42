package warehouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/meterd/meterd/internal/books"
)

// Drop implements Store. It deletes by mutations, since dropping a partition would take along a late entry that had just come.
func (c *ClickHouse) Drop(ctx context.Context, f books.Filter) error {
	if err := c.loadSummary(ctx); err != nil {
		return err
	}
	c.sums.writing.Lock()
	defer c.sums.writing.Unlock()
	q, logs := filtered(f), map[partition][]string{}
	q.copiesHarmless = true
	err := c.each(ctx, q, "DISTINCT _partition_id, "+logName, "", func(rows driver.Rows) error {
		var month, log string
		err := rows.Scan(&month, &log)
		logs[partition(month)] = append(logs[partition(month)], log)
		return err
	})
	if err != nil {
		return err
	}
	if err := c.forgetSumsOf(ctx, f, logs); err != nil {
		return err
	}
	const logsAtOnce = 500 // A mutation takes no external table, and SQL holds 256 KiB.
	for month, all := range logs {
		for some := range slices.Chunk(all, logsAtOnce) {
			if err := c.conn.Exec(ctx, deletion(month, some, f)); err != nil {
				return fmt.Errorf("drop entries of partition %s: %w", month, err)
			}
		}
	}
	return nil
}

// forgetSumsOf gives up the sums of the months that are about to lose entries, and of those that count dropped ones still.
// The server finishes a killed central's mutation, and the next central may have summed the month meanwhile.
func (c *ClickHouse) forgetSumsOf(ctx context.Context, f books.Filter, losing map[partition][]string) error {
	from, to := f.Bounds()
	q := newQuery()
	q.where(fmt.Sprintf("%s AND first_start >= %d AND last_start < %d AND first_seq <= %s", perGateway, from, to, q.bound(f.Within)))
	stale, err := c.texts(ctx, q, q.selectFrom("DISTINCT toString(set_id)", "meterd_sums"))
	if err != nil {
		return err
	}
	return c.commit(ctx, c.sums.get().only(func(month partition, summed summedMonth) bool {
		return losing[month] == nil && !slices.Contains(stale, fmt.Sprint(summed.Set))
	}))
}

// deletion returns a statement that deletes a filter's entries of some logs, and waits until they are gone.
func deletion(month partition, logs []string, f books.Filter) string {
	var names, lasts []string
	for _, log := range logs {
		names, lasts = append(names, fmt.Sprintf("x'%x'", log)), append(lasts, fmt.Sprint(f.Within[log]))
	}
	return fmt.Sprintf("ALTER TABLE entries_raw DELETE IN PARTITION ID '%s' WHERE %s AND seq <= transform(%s, [%s], [%s], toUInt64(0)) SETTINGS mutations_sync = 2",
		month, inPeriod(f), logName, strings.Join(names, ","), strings.Join(lasts, ","))
}
