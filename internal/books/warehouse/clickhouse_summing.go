package warehouse

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/meterd/meterd/internal/books"
)

// Layout says where questions will divide time. Sums are kept apart there, and any other question reads entries.
type Layout struct {
	// Zone has the months of each device's sums, and the days of each gateway's.
	Zone *time.Location
	// Edges divide every device's sums as well.
	Edges []int64
	// Cuts gives a device's own ascending instants between two others.
	Cuts func(device string, from, to int64) []int64
	// Version changes when Cuts does. Months that end by OpenFrom keep their sums even so.
	Version  string
	OpenFrom int64
}

// KeepSums brings the sums up to a frontier, all of whose entries must be stored. It changes no answer, only their cost.
func (c *ClickHouse) KeepSums(ctx context.Context, within books.Frontier, layout Layout) error {
	if err := c.loadSummary(ctx); err != nil {
		return err
	}
	c.sums.writing.Lock()
	defer c.sums.writing.Unlock()
	kept, sets, err := c.intactPart(ctx, c.sums.get())
	if err != nil {
		return err
	}
	if grownLogs(within, kept.Within) != nil {
		kept = &summary{Table: kept.Table} // Central has gone back to a backup.
	}
	kept = kept.only(func(_ partition, summed summedMonth) bool { return summed.Zone == layout.Zone.String() })
	s := &summing{c, within, layout}
	if err := s.advance(ctx, kept); err != nil {
		return err
	}
	if err := c.dropUnusedSets(ctx, sets); err != nil {
		return err
	}
	return s.addMonths(ctx)
}

// dropUnusedSets drops the sets that were replaced, and those that a crash left unnamed.
func (c *ClickHouse) dropUnusedSets(ctx context.Context, stored map[uint64]uint64) error {
	inUse := c.sums.setsInUse()
	for set := range stored {
		if inUse[set] {
			continue
		}
		if err := c.conn.Exec(ctx, fmt.Sprint("ALTER TABLE meterd_sums DROP PARTITION ", set)); err != nil {
			return err
		}
	}
	return nil
}

// summing is a call of [ClickHouse.KeepSums] under way.
type summing struct {
	*ClickHouse
	within books.Frontier
	layout Layout
}

// advance moves all summed months to the new frontier at once, since they share it.
func (s *summing) advance(ctx context.Context, kept *summary) error {
	blocks, grown, err := s.survey(ctx, kept.blocks(), kept.Within)
	if err != nil {
		return err
	}
	next := &summary{kept.Table, maps.Clone(s.within), map[partition]summedMonth{}}
	for month, summed := range kept.Months {
		if w := s.newSet(month); grown[month] || w.Cuts != summed.Cuts {
			if summed, err = w.renew(ctx, kept.serving(w.filter), summed, grown[month]); err != nil {
				return fmt.Errorf("sum partition %s: %w", month, err)
			}
		}
		summed.Block = blocks[month]
		next.Months[month] = summed
	}
	return s.commit(ctx, next)
}

// addMonths sums the months that have no sums, the newest first. Each is committed by itself, so a restart loses little work.
func (s *summing) addMonths(ctx context.Context) error {
	months, err := s.texts(ctx, newQuery(), "SELECT toString(month) FROM (SELECT toYYYYMM(window_start) AS month FROM entries_raw GROUP BY month) ORDER BY month DESC")
	if err != nil {
		return err
	}
	for _, name := range months {
		month, kept := partition(name), s.sums.get()
		if _, isSummed := kept.Months[month]; isSummed {
			continue
		}
		blocks, _, err := s.survey(ctx, map[partition]int64{month: -1}, nil)
		if err != nil {
			return err
		}
		summed, err := s.newSet(month).build(ctx)
		if err != nil {
			return fmt.Errorf("sum partition %s: %w", month, err)
		}
		summed.Block = blocks[month]
		next := &summary{kept.Table, kept.Within, map[partition]summedMonth{month: summed}}
		maps.Copy(next.Months, kept.Months)
		if err := s.commit(ctx, next); err != nil {
			return err
		}
	}
	return nil
}

// survey looks at the parts past some months' blocks. It returns each month's [summedMonth.Block] for the new frontier,
// and the months that may have entries between the old frontier and the new.
func (s *summing) survey(ctx context.Context, blocks map[partition]int64, past books.Frontier) (_ map[partition]int64, grown map[partition]bool, _ error) {
	grown, ceilings := map[partition]bool{}, map[partition]int64{}
	if len(blocks) == 0 {
		return blocks, grown, nil
	}
	q := newQuery()
	q.copiesHarmless = true
	q.where(inNewerParts(q.monthsTable(blocks)))
	what := "_partition_id, " + lastBlock + ", " + logName + ", max(seq)"
	err := s.each(ctx, q, what, "GROUP BY _partition_id, _part, gateway_id, epoch", func(rows driver.Rows) error {
		var name, log string
		var block int64
		var last uint64
		err := rows.Scan(&name, &block, &log, &last)
		month := partition(name)
		grown[month] = grown[month] || min(last, s.within[log]) > past[log]
		blocks[month] = max(blocks[month], block)
		if ceiling, has := ceilings[month]; last > s.within[log] && (!has || block <= ceiling) {
			ceilings[month] = block - 1
		}
		return err
	})
	maps.Copy(blocks, ceilings)
	return blocks, grown, err
}
