package warehouse_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
)

// history makes logs with late entries, holes that are filled later, and batches that come twice.
// Its answers come from a plain list of the entries.
type history struct {
	*rand.Rand
	entries []billing.Entry
	batches [][]billing.Entry
	end     books.Frontier
	// dropped, unless it is nil, picks the entries that the store no longer has.
	dropped func(*billing.Entry) bool
}

func (h *history) listed(f books.Filter) []billing.Entry {
	return slices.DeleteFunc(listed(h.entries, f), func(e billing.Entry) bool { return h.dropped != nil && h.dropped(&e) })
}

const (
	historyDevices = 12
	historyStep    = 5 * time.Minute
)

func newHistory(seed uint64, size int) *history {
	h := &history{Rand: rand.New(rand.NewPCG(seed, 0)), end: books.Frontier{}}
	var held []billing.Entry
	for len(h.entries) < size {
		id := []billing.EntryID{{Gateway: "gw", Epoch: 1}, {Gateway: "gw", Epoch: 2}, {Gateway: "b", Epoch: 1}, {Gateway: books.CentralID, Epoch: 1}}[max(0, h.IntN(10)-6)]
		var batch []billing.Entry
		for range 1 + h.IntN(1+h.IntN(60)) {
			h.end[books.Log(id.Gateway, id.Epoch)]++
			id.Seq = h.end[books.Log(id.Gateway, id.Epoch)]
			h.entries = append(h.entries, h.entry(id))
			if h.IntN(300) == 0 {
				held = append(held, h.entries[len(h.entries)-1])
			} else {
				batch = append(batch, h.entries[len(h.entries)-1])
			}
		}
		if h.IntN(20) == 0 {
			again := h.IntN(len(h.entries))
			batch = slices.Concat(batch, held, h.entries[again:min(again+30, len(h.entries))])
			held = nil
		}
		h.batches = append(h.batches, batch)
	}
	h.batches = append(h.batches, held)
	return h
}

func (h *history) entry(id billing.EntryID) billing.Entry {
	step := len(h.entries) / 5
	if h.IntN(40) == 0 {
		step = h.IntN(step + 1)
	}
	// Which devices are busy drifts, so that some nodes have sums and some have none.
	device := (len(h.entries)/400 + h.IntN(2+len(h.entries)/150%5*2)) % historyDevices
	e := entry(id.Gateway, id.Seq, fmt.Sprint("dev", device), spring.Add(time.Duration(step)*historyStep))
	e.ID, e.Amount = id, billing.Money(h.IntN(3)*(h.IntN(2000)-500))
	if device%5 == 0 && h.IntN(4) == 0 {
		e.Tariff = euro
	}
	if id.Gateway == books.CentralID {
		e.WithdrawnUp, e.WithdrawnDown = h.Uint64N(100), h.Uint64N(100)
	}
	return e
}

func (h *history) instant() time.Time {
	return spring.Add(time.Duration(h.IntN(len(h.entries)/5))*historyStep + time.Duration(h.IntN(3)-1)*time.Millisecond)
}

// frontier is the end of each log, or else anywhere in it.
func (h *history) frontier() books.Frontier {
	f := books.Frontier{}
	for _, log := range []string{"gw.1", "gw.2", "b.1", "_central.1"} {
		f[log] = min(h.Uint64N(2*h.end[log]+1), h.end[log])
	}
	return f
}

func (h *history) filter() books.Filter {
	f := books.Filter{Within: h.frontier()}
	for _, narrow := range []func(){
		func() { f.From = h.instant() }, func() { f.To = h.instant() }, func() { f.Past = h.frontier() },
		func() { f.Device = fmt.Sprint("dev", h.IntN(historyDevices)) },
	} {
		if h.IntN(3) == 0 {
			narrow()
		}
	}
	return f
}

// spans gives some devices none, and others several.
func (h *history) spans() books.Spans {
	spans := books.Spans{}
	for range h.IntN(4) {
		device := fmt.Sprint("dev", h.IntN(historyDevices))
		if spans.Touches(device, math.MinInt64, math.MaxInt64) {
			continue
		}
		edges := slices.Sorted(slices.Values([]int64{h.instant().UnixMilli(), h.instant().UnixMilli(), h.instant().UnixMilli(), h.instant().UnixMilli()}))
		for pair := range slices.Chunk(slices.Compact(edges), 2) {
			spans = append(spans, books.Span{Device: device, From: pair[0], To: append(pair, 1<<60)[1]})
		}
		slices.SortStableFunc(spans, func(a, b books.Span) int { return cmp.Compare(a.Device, b.Device) })
	}
	return spans
}

func (h *history) check(t *testing.T, store warehouse.Store) {
	f := h.filter()
	h.checkSums(t, store, f)
	few := warehouse.Among(f, slices.DeleteFunc([]string{"absent", "dev0", "dev10", "dev2"}, func(string) bool { return h.IntN(2) == 0 }))
	h.checkSums(t, store, few)
	h.checkTotals(t, store, few)
	h.checkTouched(t, store)
	h.checkWindows(t, store)
	f = h.listFilter(f)
	want := h.listed(f)
	require.Equal(t, asJSON(t, want), asJSON(t, list(t, store, f, 1+len(want)/(1+h.IntN(4)))), "list %+v", f)
	h.checkTotals(t, store, f)

	after, limit := h.Uint64N(h.end["gw.1"]), 1+h.IntN(200)
	want = h.listed(books.Filter{Past: books.Frontier{"gw.1": after}, Within: books.Frontier{"gw.1": after + 100}})
	slices.SortFunc(want, func(a, b billing.Entry) int { return cmp.Compare(a.ID.Seq, b.ID.Seq) })
	log, err := store.Log(t.Context(), billing.EntryID{Gateway: "gw", Epoch: 1, Seq: after}, after+100, limit)
	require.NoError(t, err)
	require.Equal(t, asJSON(t, want[:min(len(want), limit)]), asJSON(t, log), "log")
}

// listFilter may add what only listings and totals take.
func (h *history) listFilter(f books.Filter) books.Filter {
	f.Charged, f.Gateway = h.IntN(5) == 0, []string{"", "", "gw"}[h.IntN(3)]
	if h.IntN(3) == 0 {
		f.Spans = h.spans()
	}
	return f
}

func (h *history) checkTotals(t *testing.T, store warehouse.Store, f books.Filter) {
	by := books.Grouping{Device: h.IntN(2) == 0, Gateway: h.IntN(2) == 0, Period: books.Period(h.IntN(4))}
	totals, err := store.Totals(t.Context(), f, by)
	require.NoError(t, err)
	require.Equal(t, asJSON(t, totalled(h.listed(f), by)), asJSON(t, totals), "totals %+v of %+v", by, f)
}

func (h *history) checkSums(t *testing.T, store warehouse.Store, f books.Filter) {
	from, to := f.Bounds()
	cuts := map[string][]int64{}
	for range h.IntN(12) {
		if device, cut := fmt.Sprint("dev", h.IntN(historyDevices)), h.instant().UnixMilli(); from < cut && cut < to {
			cuts[device] = slices.Compact(slices.Sorted(slices.Values(append(cuts[device], cut))))
		}
	}
	sums := map[string]books.Sum{}
	for _, e := range h.listed(f) {
		start := from
		for _, cut := range cuts[e.Device] {
			if cut <= e.Window.Start {
				start = cut
			}
		}
		key := fmt.Sprint(e.Device, " ", start, e.Tariff.Currency)
		sums[key] = books.Sum{
			From: start, Currency: e.Tariff.Currency, Bytes: sums[key].Bytes + e.Up + e.Down,
			Withdrawn: sums[key].Withdrawn + e.WithdrawnUp + e.WithdrawnDown, Amount: sums[key].Amount.Add(e.Amount.Decimal()),
		}
	}
	var want, got []string
	for key, sum := range sums {
		want = append(want, fmt.Sprint(key, sum))
	}
	visited := map[string]bool{}
	require.NoError(t, store.Sums(t.Context(), f, func(device string) []int64 { return cuts[device] }, func(device string, sums []books.Sum) error {
		require.False(t, visited[device] || len(sums) == 0, device)
		visited[device] = true
		for _, sum := range sums {
			got = append(got, fmt.Sprint(fmt.Sprint(device, " ", sum.From, sum.Currency), sum))
		}
		return nil
	}))
	require.ElementsMatch(t, want, got, "sums of %+v, cut at %v", f, cuts)
}

func (h *history) checkTouched(t *testing.T, store warehouse.Store) {
	f := books.Filter{Past: h.frontier(), Within: h.frontier()}
	var want []books.Span
	for _, e := range h.listed(f) {
		last := len(want) - 1
		if last >= 0 && want[last].Device == e.Device && time.UnixMilli(want[last].From).UTC().YearDay() == e.Window.Begins().YearDay() {
			want[last].To = e.Window.Start + 1
		} else {
			want = append(want, books.Span{Device: e.Device, From: e.Window.Start, To: e.Window.Start + 1})
		}
	}
	got, err := store.Touched(t.Context(), f.Past, f.Within)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func (h *history) checkNothingTouched(t *testing.T, store warehouse.Store) {
	spans, err := store.Touched(t.Context(), nil, h.end)
	require.NoError(t, err)
	require.Empty(t, spans)
}

func (h *history) checkWindows(t *testing.T, store warehouse.Store) {
	var spans []books.Span
	within, want, got := h.frontier(), map[string][]string{}, map[string][]string{}
	for _, device := range []string{"absent", "dev0", "dev1", "dev10", "dev2", "dev5", "dev6", "dev7"} {
		edges := []int64{-1 << 60, h.instant().UnixMilli(), h.instant().UnixMilli(), h.instant().UnixMilli(), 1 << 60}
		slices.Sort(edges)
		for i := range 4 {
			if edges[i] < edges[i+1] && h.IntN(2) == 0 {
				spans = append(spans, books.Span{Device: device, From: edges[i], To: edges[i+1]})
			}
		}
	}
	for _, e := range h.listed(books.Filter{Within: within}) {
		if slices.ContainsFunc(spans, func(s books.Span) bool {
			return s.Device == e.Device && s.From <= e.Window.Start && e.Window.Start < s.To
		}) {
			key := fmt.Sprint(e.Device, " ", e.Window.Start)
			want[key] = append(want[key], asJSON(t, []billing.Entry{e})...)
		}
	}
	require.NoError(t, store.Windows(t.Context(), spans, within, func(entries []billing.Entry) error {
		key := fmt.Sprint(entries[0].Device, " ", entries[0].Window.Start)
		require.Nil(t, got[key], "%s comes twice", key)
		got[key] = asJSON(t, entries)
		return nil
	}))
	require.Equal(t, want, got)
}

func TestTheEmbeddedStoreAnswersAsAListWould(t *testing.T) {
	warehouse.Shrink(t)
	for seed := range uint64(2) {
		h, dir := newHistory(seed, 5000), t.TempDir()
		store := openBadger(t, dir)
		h.insert(t, store, h.batches)
		nodes, orphans := store.Shape(t)
		require.NotZero(t, nodes[2], "the trees have parents of parents")
		require.Zero(t, orphans)
		for range 2 {
			for range 15 {
				h.check(t, store)
			}
			require.NoError(t, store.Close())
			store = openBadger(t, dir)
		}
		require.NoError(t, store.Close())
	}
}

func TestClickHouseAnswersAsAListWould(t *testing.T) {
	warehouse.Shrink(t)
	onClickHouse(t, func(t *testing.T, store warehouse.Store) {
		h := newHistory(3, 2500)
		h.checkNothingTouched(t, store)
		for batches := range slices.Chunk(h.batches, 40) {
			require.NoError(t, store.Insert(t.Context(), slices.Concat(batches...)))
		}
		for range 5 {
			h.check(t, store)
		}
	})
}

func TestSumsPastSixtyFourBitsStayExactOrStopAtTheMost(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store warehouse.Store) {
		var entries []billing.Entry
		for i := range uint64(12) {
			e := entry("gw", i+1, []string{"owes", "refunded"}[i%2], spring)
			e.Up, e.WithdrawnDown, e.Amount = math.MaxUint64/3, math.MaxUint64, []billing.Money{math.MaxInt64, -math.MaxInt64}[i%2]
			entries = append(entries, e)
		}
		require.NoError(t, store.Insert(t.Context(), entries))
		amounts := map[string]string{}
		require.NoError(t, store.Sums(t.Context(), books.Filter{Within: books.Frontier{"gw.1": 12}}, noCuts, func(device string, sums []books.Sum) error {
			require.Len(t, sums, 1)
			require.Equal(t, []uint64{math.MaxUint64, math.MaxUint64}, []uint64{sums[0].Bytes, sums[0].Withdrawn})
			amounts[device] = sums[0].Amount.String()
			return nil
		}))
		six := decimal.New(math.MaxInt64, -9).Mul(decimal.New(6, 0))
		require.Equal(t, map[string]string{"owes": six.String(), "refunded": six.Neg().String()}, amounts)
	})
}

func noCuts(string) []int64 { return nil }

func TestManySpansAndManyLogsFitInAQuery(t *testing.T) {
	onEveryStore(t, func(t *testing.T, store warehouse.Store) {
		var entries []billing.Entry
		within := books.Frontier{}
		for i := range uint64(12_000) {
			e := entry(fmt.Sprintf("%064d", i/10), 1+i%10, fmt.Sprintf("%064d", i), spring)
			within[books.Log(e.ID.Gateway, 1)] = e.ID.Seq
			entries = append(entries, e)
		}
		require.NoError(t, store.Insert(t.Context(), entries))
		spans, err := store.Touched(t.Context(), books.Frontier{}, within)
		require.NoError(t, err)
		visits := 0
		require.NoError(t, store.Windows(t.Context(), spans, within, func([]billing.Entry) error {
			visits++
			if visits > 1 {
				return nil
			}
			return store.Insert(t.Context(), []billing.Entry{entry(books.CentralID, 1, "a visitor may insert", spring)})
		}))
		require.Equal(t, len(entries), visits)
	})
}
