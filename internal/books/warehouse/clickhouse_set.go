package warehouse

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/meterd/meterd/internal/books"
)

// devicesAtOnce bounds the time and memory of a statement that sums a month from its entries. Tests lower it.
var devicesAtOnce = 5000

// setWriter writes a new set of one month's sums.
type setWriter struct {
	*summing
	summedMonth
	filter books.Filter
	// edges divide every device's sums, and midnights every gateway's.
	edges, midnights []int64
	// cutDevices are those with cuts of their own.
	cutDevices []string
	cuts       [][]int64
}

func (s *summing) newSet(month partition) *setWriter {
	w := &setWriter{summing: s, filter: month.windows()}
	w.filter.Within = s.within
	from, to := w.filter.Bounds()
	starts := func(period books.Period) (starts []int64) {
		calendar := books.Grouping{Period: period, Zone: s.layout.Zone}
		for start := calendar.PeriodStart(to - 1); start > from; start = calendar.PeriodStart(start - 1) {
			starts = append(starts, start)
		}
		return starts
	}
	inMonth := slices.DeleteFunc(slices.Clone(s.layout.Edges), func(edge int64) bool { return edge <= from || edge >= to })
	withEdges := func(starts []int64) []int64 {
		return slices.Compact(slices.Sorted(slices.Values(slices.Concat([]int64{from}, starts, inMonth))))
	}
	w.edges, w.midnights = withEdges(starts(books.Month)), withEdges(starts(books.Day))
	w.Set, w.Zone, w.Cuts = rand.Uint64N(math.MaxInt64), s.layout.Zone.String(), fmt.Sprint(w.edges)
	if to > s.layout.OpenFrom {
		w.Cuts += s.layout.Version
	}
	return w
}

// build sums the month from its entries.
func (w *setWriter) build(ctx context.Context) (summedMonth, error) {
	devices, err := w.findCuts(ctx, noSums)
	if err == nil {
		err = w.sumEntries(ctx, devices, perDevice, perGateway)
	}
	if err != nil {
		return summedMonth{}, err
	}
	return w.finish(ctx)
}

// renew adds the newer entries to the month's kept sums. Only a device whose sum a new cut divides has all its entries read.
func (w *setWriter) renew(ctx context.Context, kept *summary, old summedMonth, isGrown bool) (summedMonth, error) {
	if _, err := w.findCuts(ctx, kept); err != nil {
		return old, err
	}
	var divided []string
	if w.Cuts != old.Cuts {
		q := newQuery()
		q.where(fmt.Sprintf("set_id = %d AND %s AND %s != %s", old.Set, perDevice, w.stretch(q, perDevice, "first_start"), w.stretch(q, perDevice, "last_start")))
		var err error
		if divided, err = w.texts(ctx, q, q.selectFrom("DISTINCT device_id", "meterd_sums")+" ORDER BY device_id"); err != nil {
			return old, err
		}
	}
	if divided == nil && !isGrown {
		old.Cuts = w.Cuts
		return old, nil
	}
	undivided := newQuery()
	undivided.where("NOT " + undivided.isAmong(divided))
	if err := w.insert(ctx, undivided, kept, perDevice); err != nil {
		return old, err
	}
	if err := w.insert(ctx, newQuery(), kept, perGateway); err != nil {
		return old, err
	}
	if err := w.sumEntries(ctx, divided, perDevice); err != nil {
		return old, err
	}
	return w.finish(ctx)
}

// findCuts asks the layout about the month's devices, and returns those in order.
func (w *setWriter) findCuts(ctx context.Context, kept *summary) ([]string, error) {
	q, month := newQuery(), books.Filter{From: w.filter.From, To: w.filter.To}
	q.copiesHarmless = true
	devices, err := w.texts(ctx, q, "SELECT DISTINCT device_id FROM "+q.sumRows(kept, month, perDevice)+" ORDER BY device_id")
	from, to := month.Bounds()
	for _, device := range devices {
		if cuts := w.layout.Cuts(device, from, to); len(cuts) > 0 {
			w.cutDevices, w.cuts = append(w.cutDevices, device), append(w.cuts, cuts)
		}
	}
	return devices, err
}

// stretch returns an expression that is the same for two instants only if one sum may hold both.
func (w *setWriter) stretch(q *query, of grain, instant string) string {
	roundDown := func(edges []int64) string {
		return fmt.Sprintf("roundDown(%s, CAST(%s, 'Array(Int64)'))", instant, strings.ReplaceAll(fmt.Sprint(edges), " ", ","))
	}
	if of == perGateway {
		return roundDown(w.midnights)
	}
	if w.cutDevices == nil {
		return roundDown(w.edges)
	}
	// Both terms only rise with time, so their sum changes whenever either does.
	return "(" + roundDown(w.edges) + " + " + q.cutsTable(w.cutDevices, w.cuts).passed(instant) + ")"
}

func (w *setWriter) sumEntries(ctx context.Context, devices []string, grains ...grain) error {
	for some := range slices.Chunk(devices, devicesAtOnce) {
		for _, of := range grains {
			q := newQuery()
			q.where(q.isAmong(some))
			if err := w.insert(ctx, q, noSums, of); err != nil {
				return err
			}
		}
	}
	return nil
}

// insert has the server add up the query's rows, and store the sums in the set.
func (w *setWriter) insert(ctx context.Context, q *query, kept *summary, of grain) error {
	device := map[grain]string{perDevice: "device_id", perGateway: "''"}[of]
	return w.exec(ctx, q, fmt.Sprintf(`INSERT INTO meterd_sums (set_id, %s)
		SELECT %d, %s AS by_device, gateway_id, epoch, currency, min(first_start), max(last_start), min(first_seq), max(last_seq),
			sum(entry_count), sum(up), sum(down), sum(billable), sum(withdrawn_up), sum(withdrawn_down), sum(nanos)
		FROM %s GROUP BY by_device, gateway_id, epoch, currency, %s`,
		sumColumns, w.Set, device, q.sumRows(kept, w.filter, of), w.stretch(q, of, "first_start")))
}

// finish counts the set's rows. Over HTTP the driver may miss that an insert failed half way, so the two grains must agree.
func (w *setWriter) finish(ctx context.Context) (summedMonth, error) {
	var agree bool
	sql := fmt.Sprintf("SELECT count(), toBool(sumIf(entry_count, %s) = sumIf(entry_count, %s)) FROM meterd_sums WHERE set_id = %d", perDevice, perGateway, w.Set)
	err := w.conn.QueryRow(ctx, sql).Scan(&w.Rows, &agree)
	if err == nil && !agree {
		err = errors.New("the devices' sums and the gateways' count different entries")
	}
	return w.summedMonth, err
}
