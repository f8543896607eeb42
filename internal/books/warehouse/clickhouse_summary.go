package warehouse

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// summary says which sums in ClickHouse count. A published one is never changed.
//
// A materialized view would count a resent entry twice. So a month's sums are worked out from the deduplicated entries
// within a frontier, written as a new set, and only then named here. Whatever a summary lacks is read from the entries.
type summary struct {
	// Table is the UUID of entries_raw. A copy of that table has another, and numbers its blocks anew.
	Table  string                    `json:"table"`
	Within books.Frontier            `json:"within"`
	Months map[partition]summedMonth `json:"months"`
}

// summedMonth is a set of sums, which count each of a month's entries within the summary's frontier once.
type summedMonth struct {
	Set  uint64 `json:"set"`
	Rows uint64 `json:"rows"`
	// Block is a number of ClickHouse's, which rises with each insert. Parts that end by it hold only entries within the frontier.
	Block int64 `json:"block"`
	// Zone and Cuts stand for the [Layout] that the set was written for.
	Zone string `json:"zone"`
	Cuts string `json:"cuts"`
}

// noSums has everything read from the entries.
var noSums = &summary{}

// only returns the summary with just some of its months.
func (s *summary) only(keep func(partition, summedMonth) bool) *summary {
	some := &summary{s.Table, s.Within, map[partition]summedMonth{}}
	for month, summed := range s.Months {
		if keep(month, summed) {
			some.Months[month] = summed
		}
	}
	return some
}

// serving returns the months that help with a filter. Sums do not tell which entries are charged,
// and one device's entries are as quickly read themselves.
func (s *summary) serving(f books.Filter) *summary {
	from, to := f.Bounds()
	return s.only(func(month partition, _ summedMonth) bool {
		first, end := month.windows().Bounds()
		return !f.Charged && f.Device == "" && first < to && from < end
	})
}

func (s *summary) blocks() map[partition]int64 {
	blocks := map[partition]int64{}
	for month, summed := range s.Months {
		blocks[month] = summed.Block
	}
	return blocks
}

// summaries holds the current summary, and the earlier ones that queries still read.
type summaries struct {
	// writing is held by whatever changes the summary or the sets, and guards version.
	writing sync.Mutex
	version uint64

	mu sync.Mutex
	// current is nil until it is loaded.
	current  *summary
	borrowed []*summary
}

func (s *summaries) get() *summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *summaries) publish(next *summary) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = next
}

// borrow keeps the current summary's sets from being dropped until it is given back.
func (s *summaries) borrow() (_ *summary, giveBack func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	lent := cmp.Or(s.current, noSums)
	s.borrowed = append(s.borrowed, lent)
	return lent, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		i := slices.Index(s.borrowed, lent)
		s.borrowed = slices.Delete(s.borrowed, i, i+1)
	}
}

func (s *summaries) setsInUse() map[uint64]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	sets := map[uint64]bool{}
	for _, used := range append(slices.Clip(s.borrowed), s.current) {
		for _, summed := range used.Months {
			sets[summed.Set] = true
		}
	}
	return sets
}

// loadSummary reads the stored summary, the first time.
func (c *ClickHouse) loadSummary(ctx context.Context) error {
	if c.sums.get() != nil {
		return nil
	}
	c.sums.writing.Lock()
	defer c.sums.writing.Unlock()
	if c.sums.get() != nil {
		return nil
	}
	encoded, stored := "{}", &summary{}
	err := c.conn.QueryRow(ctx, "SELECT version, summary FROM meterd_summary ORDER BY version DESC LIMIT 1").Scan(&c.sums.version, &encoded)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return fmt.Errorf("read meterd_summary: %w", err)
	}
	if json.Unmarshal([]byte(encoded), stored) != nil {
		stored = noSums // The entries can give all its sums again.
	}
	stored, _, err = c.intactPart(ctx, stored)
	if err == nil {
		c.sums.publish(stored)
	}
	return err
}

// intactPart returns what still holds of a summary, and the rows of every stored set.
func (c *ClickHouse) intactPart(ctx context.Context, s *summary) (_ *summary, sets map[uint64]uint64, _ error) {
	var table string
	err := c.conn.QueryRow(ctx, "SELECT toString(uuid) FROM system.tables WHERE database = currentDatabase() AND name = 'entries_raw'").Scan(&table)
	if err != nil {
		return nil, nil, err
	}
	if table != s.Table {
		s = &summary{Table: table}
	}
	sets = map[uint64]uint64{}
	err = c.run(ctx, newQuery(), "SELECT set_id, count() FROM meterd_sums GROUP BY set_id", func(rows driver.Rows) error {
		var set, count uint64
		err := rows.Scan(&set, &count)
		sets[set] = count
		return err
	})
	return s.only(func(_ partition, summed summedMonth) bool { return sets[summed.Set] == summed.Rows }), sets, err
}

// commit stores and publishes a summary. The caller holds writing.
func (c *ClickHouse) commit(ctx context.Context, next *summary) error {
	if current := c.sums.get(); next.Table == current.Table && maps.Equal(next.Within, current.Within) && maps.Equal(next.Months, current.Months) {
		return nil
	}
	encoded, err := json.Marshal(next)
	if err != nil {
		return err
	}
	batch, err := c.conn.PrepareBatch(ctx, "INSERT INTO meterd_summary (version, summary)")
	if err != nil {
		return err
	}
	defer func() { _ = batch.Close() }() // After Send it only frees the connection.
	// The clock puts this version past one that a killed central may still have under way.
	c.sums.version = max(c.sums.version+1, uint64(time.Now().UnixMilli()))
	if err := batch.Append(c.sums.version, string(encoded)); err != nil {
		return err
	}
	if err := batch.Send(); err != nil {
		return err
	}
	c.sums.publish(next)
	return nil
}

// forgetSumsReaching gives up all sums before an insert of entries that they claim to hold already.
// Only a restore makes such an insert, and it may fill holes or bring dropped entries back.
func (c *ClickHouse) forgetSumsReaching(ctx context.Context, entries []billing.Entry) error {
	if err := c.loadSummary(ctx); err != nil {
		return err
	}
	kept := c.sums.get()
	if !slices.ContainsFunc(entries, func(e billing.Entry) bool { return kept.Within.Holds(e.ID) }) {
		return nil
	}
	c.sums.writing.Lock()
	defer c.sums.writing.Unlock()
	return c.commit(ctx, &summary{Table: kept.Table})
}
