package warehouse

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
)

// group is a total of sum rows, with the first and last start among their entries.
type group struct {
	books.Total
	first, last int64
	// whole says that it counts no entry outside the filter.
	whole bool
}

// groupKeys are the expressions that tell groups apart, besides currency.
type groupKeys struct{ device, gateway, time string }

// eachGroup adds up sum rows, and visits the groups by device. The visitor must not keep the group.
// The server adds in 128 bits, because sum(UInt64) wraps. The counts are then narrowed as [books.AddBytes] would have.
func (c *ClickHouse) eachGroup(ctx context.Context, q *query, sumRows string, by groupKeys, visit func(*group) error) error {
	sql := fmt.Sprintf("SELECT %s AS by_device, %s AS by_gateway, currency, min(first_start), max(last_start), toBool(min(whole)), sum(entry_count)", by.device, by.gateway)
	for _, count := range []string{"up", "down", "billable", "withdrawn_up", "withdrawn_down"} {
		sql += fmt.Sprintf(", toUInt64(least(sum(%s), %d))", count, uint64(math.MaxUint64))
	}
	sql += fmt.Sprintf(", toString(sum(nanos)) FROM %s GROUP BY by_device, by_gateway, currency, toInt64(%s) ORDER BY by_device", sumRows, by.time)
	var g group
	var nanos string
	targets := []any{&g.Device, &g.Gateway, &g.Currency, &g.first, &g.last, &g.whole, &g.Entries, &g.Up, &g.Down, &g.Billable, &g.WithdrawnUp, &g.WithdrawnDown, &nanos}
	return c.run(ctx, q, sql, func(rows driver.Rows) (err error) {
		g = group{}
		if err = rows.Scan(targets...); err == nil && nanos != "0" {
			g.Amount, err = fromNanos(nanos)
		}
		if err != nil {
			return err
		}
		return visit(&g)
	})
}

func fromNanos(nanos string) (decimal.Decimal, error) {
	if small, err := strconv.ParseInt(nanos, 10, 64); err == nil {
		return decimal.New(small, -9), nil
	}
	return decimal.NewFromString(nanos + "e-9")
}

// Sums implements Store. One query adds up each device whole. A second keeps apart the sums of those that lie on
// both sides of a cut. A third reads the entries of those that have a kept sum which a cut or the filter divides.
func (c *ClickHouse) Sums(ctx context.Context, f books.Filter, cuts func(string) []int64, visit func(string, []books.Sum) error) error {
	a := &sumsAnswer{store: c, filter: f, cuts: cuts, visit: visit}
	ask := func(kept *summary) error { return a.ask(ctx, kept) }
	err := c.withSums(f, ask)
	if err == nil && a.divided != nil {
		err = c.withSums(f, ask)
	}
	if err == nil && a.divided != nil {
		err = ask(noSums)
	}
	return err
}

// sumsAnswer is a call of [ClickHouse.Sums] under way.
type sumsAnswer struct {
	store  *ClickHouse
	filter books.Filter
	cuts   func(string) []int64
	visit  func(string, []books.Sum) error
	// divided has the devices that the last query left unanswered. Before the first query it is nil, which stands for all.
	divided []string
}

// ask visits the unanswered devices whose groups each lie in one stretch.
func (a *sumsAnswer) ask(ctx context.Context, kept *summary) error {
	q, by := newQuery(), groupKeys{"device_id", "''", "0"}
	if a.divided != nil {
		var cuts [][]int64
		for _, device := range a.divided {
			cuts = append(cuts, a.cuts(device))
		}
		own := q.cutsTable(a.divided, cuts)
		q.where(own.lists())
		by.time = own.passed("first_start")
	}
	from, _ := a.filter.Bounds()
	var divided []string
	var device string
	var cuts []int64
	var sums []books.Sum
	var isDivided bool
	finishDevice := func() error {
		if isDivided {
			divided = append(divided, device)
		} else if len(sums) > 0 {
			return a.visit(device, sums)
		}
		return nil
	}
	err := a.store.eachGroup(ctx, q, q.sumRows(kept, a.filter, perDevice), by, func(g *group) error {
		if g.Device != device {
			if err := finishDevice(); err != nil {
				return err
			}
			device, cuts, sums, isDivided = g.Device, a.cuts(g.Device), sums[:0], false
		}
		start := books.StretchStart(from, cuts, g.first)
		isDivided = isDivided || !g.whole || start != books.StretchStart(from, cuts, g.last)
		sums = append(sums, books.Sum{
			From: start, Currency: g.Currency, Amount: g.Amount,
			Bytes: books.AddBytes(g.Up, g.Down), Withdrawn: books.AddBytes(g.WithdrawnUp, g.WithdrawnDown),
		})
		return nil
	})
	if err != nil {
		return err
	}
	err = finishDevice()
	a.divided = divided
	return err
}

// Totals implements Store. It reads the entries where a period's edge or the filter divides a kept sum:
// those of the sum's device, or all of them if the totals are not by device.
func (c *ClickHouse) Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error) {
	tally := books.NewTally(by)
	var divided []string
	err := c.withSums(f, func(kept *summary) (err error) {
		divided, err = c.addTotals(ctx, newQuery(), kept, f, by, tally)
		return err
	})
	if err != nil {
		return nil, err
	}
	totals := tally.Totals()
	if divided == nil {
		return totals, nil
	}
	tally = books.NewTally(by)
	for _, total := range totals {
		if _, isDivided := slices.BinarySearch(divided, total.Device); !isDivided {
			tally.Add(total)
		}
	}
	q := newQuery()
	if by.Device {
		q.where(q.isAmong(divided))
	}
	if _, err := c.addTotals(ctx, q, noSums, f, by, tally); err != nil {
		return nil, err
	}
	return tally.Totals(), nil
}

// addTotals returns the devices, in order, whose totals are not to be trusted. The server groups by quarter hours,
// on which every zone's periods begin, so that both stores use one calendar.
func (c *ClickHouse) addTotals(ctx context.Context, q *query, kept *summary, f books.Filter, by books.Grouping, tally *books.Tally) (divided []string, _ error) {
	keys, of := groupKeys{"''", "''", "0"}, perGateway
	if by.Device || f.Spans != nil {
		of = perDevice
	}
	if by.Device {
		keys.device = "device_id"
	}
	if by.Gateway {
		keys.gateway = "gateway_id"
	}
	if by.Period != 0 {
		keys.time = "first_start - positiveModulo(first_start, 900000)"
	}
	err := c.eachGroup(ctx, q, q.sumRows(kept, f, of), keys, func(g *group) error {
		if !g.whole || by.PeriodStart(g.first) != by.PeriodStart(g.last) {
			divided = append(divided, g.Device)
		}
		g.PeriodStart = g.first
		tally.Add(g.Total)
		return nil
	})
	return slices.Compact(divided), err
}
