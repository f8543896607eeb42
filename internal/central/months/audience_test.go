package months

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/files"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

const tangled = `time_zone = "UTC"
default_tariff = "window"
tariff = [
  { name = "window", currency = "CNY", tiers = [{ above = "10MB", price_per_mb = 2 }] },
  { name = "pool", currency = "CNY", per = "month", fee = 30, pool = "per_device", tiers = [{ above = "100MB", price_per_mb = 1 }] },
]
customer = [
  { id = "acme", devices = [{ match = "a", tariff = "pool" }, { match = "silent", tariff = "pool" }, { match = "sold", tariff = "pool", until = 2024-06-05T06:00:00Z }] },
  { id = "birch", devices = [{ match = "b" }, { match = "sold", tariff = "pool", from = 2024-06-05T08:00:00Z, until = 2024-06-05T10:00:00Z }] },
  { id = "cedar", devices = [{ match = "c*", tariff = "pool" }] },
  { id = "dune", devices = [{ match = "c2", from = 2024-06-03 }, { match = "b2", tariff = "pool", from = 2024-06-20 }] },
]`

func TestRatingOnlyThoseConcernedJudgesAnEditAsRatingAllDoes(t *testing.T) {
	r, now := newRigWithoutCatalog(t), day(time.June, 15)
	heard := []string{"a", "b", "b2", "c1", "c2", "sold", "stray"}
	r.applyAt(now, tangled, false)
	r.use(day(time.May, 2), 150, heard...)
	_, err := r.months.Close(t.Context(), Closing{Month: "2024-05", Force: true})
	require.NoError(t, err)
	r.use(day(time.May, 20), 70, heard...)
	r.use(day(time.June, 2), 150, heard...)
	r.use(day(time.June, 10), 150, heard...)
	r.editAt(now, Editing{Request: setAcme("address", "1 Ice Road", "")})

	requests := []catalog.Request{setAcme("discount", "10%", ""), chargeOn("2024-06-14")}
	for _, device := range append(heard, "silent", "new") {
		for _, from := range []string{"2024-05-10", "2024-06-05T07:00:00Z", "2024-06-05T11:00:00Z", "2024-06-18"} {
			requests = append(requests, catalog.UnassignRequest{Devices: []string{device}, Until: from},
				catalog.AssignRequest{Devices: []string{device}, Customer: "dune", Tariff: "pool", From: from})
		}
	}
	outcomes := map[bool]int{}
	for _, request := range requests {
		s := r.months.settler.Current()
		edit, _, err := s.Catalog.Resolve(request, now)
		if edit == nil || err != nil {
			continue
		}
		judged := func(concerned audience) string {
			next, err := s.Edit(edit, "")
			require.NoError(t, err)
			verdict, err := r.months.judge(t.Context(), next, concerned, true, s.Closed, time.UnixMilli(now))
			require.NoError(t, err)
			outcomes[next.Backdated]++
			return fmt.Sprint(verdict.Differences, verdict.ClosedMonths, next.Backdated)
		}
		require.Equal(t, judged(nil), judged(audienceOf(s.Catalog.Concerned(edit, s.Catalog.With(edit))...)), "%+v", request)
	}
	require.Greater(t, min(outcomes[true], outcomes[false]), 40)
}

func TestOneCustomersInvoiceReadsOnlyItsDevices(t *testing.T) {
	r := newRigWithoutCatalog(t)
	r.applyAt(day(time.June, 15), tangled, false)
	spans := func(customers ...string) books.Spans {
		_, f := audienceOf(customers...).narrow(r.months.settler.Current().Catalog, books.Filter{From: time.UnixMilli(1), To: time.UnixMilli(2)})
		return f.Spans
	}
	require.Equal(t, books.Spans{{Device: "b", From: 1, To: 2}, {Device: "sold", From: 1, To: 2}}, spans("birch"))
	require.Equal(t, books.Spans{}, spans("gone"))
	require.Nil(t, spans("birch", "cedar"), "a pattern may match any device")
	require.Nil(t, spans(""), "so may no one have any")
}

func TestOneCustomersClosedMonthDecodesOnlyItsSums(t *testing.T) {
	r := newRigWithoutCatalog(t)
	r.applyAt(day(time.June, 15), tangled, false)
	r.use(day(time.May, 2), 150, "a", "b", "c1", `c"2`, "sold", "stray")
	_, err := r.months.Close(t.Context(), Closing{Month: "2024-05", Force: true})
	require.NoError(t, err)
	s := r.months.settler.Current()
	stored := func(of audience) map[string][]books.Sum {
		d := &draft{Months: r.months, s: s, audience: of}
		sums, err := d.storedSums(t.Context(), s.Closed[0], rating.Basis{Month: s.Closed[0].BillingMonth, Catalog: s.Catalog})
		require.NoError(t, err)
		return sums
	}
	all, cedars := stored(nil), stored(audienceOf("cedar"))
	require.Len(t, all, 6)
	require.Subset(t, cedars, map[string][]books.Sum{"c1": all["c1"], `c"2`: all[`c"2`]})
	require.LessOrEqual(t, len(cedars), 3, "the first line is always read")

	require.NoError(t, files.PutJSON(r.db, sumsFile("2024-05"), map[string]deviceSums{"a": {Sums: all["a"]}, "c1": {Sums: all["c1"]}}))
	require.Equal(t, all["c1"], stored(audienceOf("cedar"))["c1"], "earlier releases wrote one line")
}
