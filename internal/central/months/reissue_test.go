package months

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// twoCustomers prices each window's megabytes past 100. Tests change it by replacing its words.
const twoCustomers = `time_zone = "UTC"
	tariff = [{ name = "plan", currency = "CNY", tiers = [{ above = "100MB", price_per_mb = "1" }] }]
	customer = [{ id = "acme", name = "Acme", devices = [{ match = "a*" }] }, { id = "birch", devices = [{ match = "b*" }] }]`

func (r *rig) applyEdited(oldAndNew ...string) {
	application := &catalogs.Application{Backdate: true, IfVersion: new(int64(r.months.settler.Current().Version()))}
	fmt.Fprint(&application.TOML, strings.NewReplacer(oldAndNew...).Replace(twoCustomers))
	_, err := r.months.Apply(r.t.Context(), application)
	require.NoError(r.t, err)
	require.NoError(r.t, r.months.settler.Settle(r.t.Context()))
}

// newClosedMay has closed May, in which Acme owes 20 and Birch 10.
func newClosedMay(t *testing.T) *rig {
	r := newRigWithoutCatalog(t)
	r.applyEdited()
	r.use(day(time.May, 1), 120, "a1")
	r.use(day(time.May, 1), 110, "b1")
	r.close("2024-05")
	return r
}

func (r *rig) reissue(month string) Reissued {
	require.NoError(r.t, r.months.settler.Settle(r.t.Context()))
	done, err := r.months.Reissue(r.t.Context(), Reissuing{Month: month, Reason: "our mistake"})
	require.NoError(r.t, err)
	return done
}

func (r *rig) ask(q Query) *invoice.Month {
	require.NoError(r.t, r.months.settler.Settle(r.t.Context()))
	month, err := r.months.Invoices(r.t.Context(), q)
	require.NoError(r.t, err)
	return month
}

// headings gives each document's customer and total, its number within the month, and what it cancels or replaces.
func headings(month *invoice.Month) (headings []string) {
	for _, v := range month.Invoices {
		heading := fmt.Sprint(v.Number, " ", v.Customer.ID, " ", v.Total())
		if v.Cancels != "" {
			heading += " cancels " + v.Cancels
		}
		if v.Replaces != "" {
			heading += " replaces " + v.Replaces
		}
		headings = append(headings, strings.TrimSpace(strings.ReplaceAll(heading, month.Name+"-000", "#")))
	}
	return headings
}

func TestAReissueCancelsAndReplacesWhatDiffers(t *testing.T) {
	for name, c := range map[string]struct{ change, documents, standing []string }{
		"nothing": {nil, nil, []string{"#1 acme 20", "#2 birch 10"}},
		"a price": {
			[]string{`"1"`, `"0.5"`},
			[]string{"#3 acme -20 cancels #1", "#4 acme 10 replaces #1", "#5 birch -10 cancels #2", "#6 birch 5 replaces #2"},
			[]string{"#4 acme 10 replaces #1", "#6 birch 5 replaces #2"},
		},
		"a name": {
			[]string{"Acme", "Acme Ltd"},
			[]string{"#3 acme -20 cancels #1", "#4 acme 20 replaces #1"},
			[]string{"#4 acme 20 replaces #1", "#2 birch 10"},
		},
		"an owner": {
			[]string{"birch", "cedar"},
			[]string{"#3 birch -10 cancels #2", "#4 cedar 10"},
			[]string{"#1 acme 20", "#4 cedar 10"},
		},
		"a currency": {
			[]string{"CNY", "EUR"},
			[]string{"#3 acme -20 cancels #1", "#4 acme 20", "#5 birch -10 cancels #2", "#6 birch 10"},
			[]string{"#4 acme 20", "#6 birch 10"},
		},
		"a tax": {
			[]string{`name = "Acme"`, `name = "Acme", tax = "10%"`},
			[]string{"#3 acme -20 cancels #1", "#4 acme 22 replaces #1"},
			[]string{"#4 acme 22 replaces #1", "#2 birch 10"},
		},
		"a zone": {[]string{"UTC", "Asia/Shanghai"}, nil, []string{"#1 acme 20", "#2 birch 10"}},
		"a later month's tax": {
			[]string{`name = "Acme"`, `name = "Acme", tax = [{ from = 2024-06-01, value = "10%" }]`},
			nil, []string{"#1 acme 20", "#2 birch 10"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newClosedMay(t)
			closed := r.ask(Query{Month: "2024-05", Breakdown: true})
			r.applyEdited(c.change...)
			require.Equal(t, c.documents, headings(r.reissue("2024-05").Documents))

			r.restart() // No pass has priced May's windows again yet.
			require.Equal(t, c.standing, headings(r.ask(Query{Month: "2024-05"})))
			require.Empty(t, r.ask(Query{Month: "2024-06"}).Invoices, "nothing is left to carry over")
			require.Empty(t, r.reissue("2024-05").Documents.Invoices)

			history := r.ask(Query{Month: "2024-05", Breakdown: true, History: true})
			require.Equal(t, closed.Invoices, history.Invoices[:2])
			require.Equal(t, append(headings(closed), c.documents...), headings(history))
		})
	}
}

func TestADryRunOfAReissueStoresNothing(t *testing.T) {
	r := newClosedMay(t)
	r.applyEdited(`"1"`, `"2"`)
	entries := r.Frontier()
	done, err := r.months.Reissue(t.Context(), Reissuing{Month: "2024-05", Reason: "price", DryRun: true})
	require.NoError(t, err)
	require.Equal(t, []string{"acme -20 cancels #1", "acme 40 replaces #1", "birch -10 cancels #2", "birch 20 replaces #2"}, headings(done.Documents))
	require.Equal(t, []string{"#1 acme 20", "#2 birch 10"}, headings(r.ask(Query{Month: "2024-05", History: true})))
	require.Equal(t, entries, r.Frontier())
}

func TestAReissuedMonthKeepsItsNewCatalog(t *testing.T) {
	r := newClosedMay(t)
	r.applyEdited(`{ match = "b*" }`, `{ match = "b*" }, { match = "c*" }`)
	require.Empty(t, r.reissue("2024-05").Documents.Invoices, "the device that it adds has yet to be heard")
	r.applyEdited(`"1"`, `"7"`)
	r.use(day(time.May, 2), 103, "c1")
	require.Equal(t, []string{"birch 3"}, headings(r.ask(Query{Month: "2024-06"})))
}

func TestWhatWasCarriedForAReissuedMonthIsTakenBackOnce(t *testing.T) {
	r := newClosedMay(t)
	r.use(day(time.May, 2), 105, "a1")
	r.use(day(time.June, 2), 101, "a1")
	r.close("2024-06")
	require.Equal(t, []string{"usage : 1", "carried_over 2024-05: 5"}, r.lines("2024-06"))

	may := r.reissue("2024-05")
	require.Equal(t, []string{"#3 acme -20 cancels #1", "#4 acme 25 replaces #1"}, headings(may.Documents))
	require.Equal(t, "2024-07", may.TakenBackOn)
	require.NoError(t, r.months.settler.Settle(t.Context()))
	require.Equal(t, []string{"carried_over 2024-05: -5"}, r.lines("2024-07"))

	r.applyEdited(`"1"`, `"2"`)
	require.Empty(t, r.reissue("2024-06").TakenBackOn)
	require.Equal(t, []string{"acme -5"}, headings(r.ask(Query{Month: "2024-07"})))
	require.Equal(t, []string{"usage : 2", "carried_over 2024-05: 5"}, r.lines("2024-06"), "June keeps what it carried")

	r.close("2024-07")
	require.Empty(t, r.reissue("2024-05").TakenBackOn)
	require.Empty(t, r.ask(Query{Month: "2024-08"}).Invoices)
	require.Equal(t, []string{"#6 acme 50 replaces #4", "#8 birch 20 replaces #2"}, headings(r.ask(Query{Month: "2024-05"})))
}

func TestAnInvoiceOfOnlyCarriedLinesOutlivesItsCustomer(t *testing.T) {
	r := newClosedMay(t)
	r.applyEdited(`name = "Acme"`, `name = "Acme", address = "1 Dock Road", tax = "20%"`)
	r.use(day(time.May, 2), 105, "a1")
	r.close("2024-06")
	r.applyEdited("acme", "alder")
	require.Empty(t, headings(r.reissue("2024-06").Documents))
}

func TestEachDocumentSaysWhetherItWasCompleteWhenIssued(t *testing.T) {
	r := newRigWithoutCatalog(t)
	r.applyEdited()
	r.use(day(time.May, 1), 120, "a1", "b1")
	gateway := r.Member("gw")
	gateway.Mark = time.UnixMilli(day(time.May, 2))
	_, err := r.months.Close(t.Context(), Closing{Month: "2024-05", Force: true})
	require.NoError(t, err)

	r.Member("gw").Mark = time.Now()
	r.use(day(time.May, 3), 120, "a1")
	r.reissue("2024-05")
	standing := r.ask(Query{Month: "2024-05"}).Invoices
	require.Empty(t, standing[0].WaitingFor)
	require.Equal(t, []string{"gateway gw"}, standing[1].WaitingFor)
}

func TestAReissueThatDisownsUsageNeedsForce(t *testing.T) {
	r := newClosedMay(t)
	r.applyEdited(`"b*"`, `"B*"`)
	request := Reissuing{Month: "2024-05", Reason: "typo"}
	_, err := r.months.Reissue(t.Context(), request)
	require.ErrorIs(t, err, books.ErrRefused)
	require.ErrorContains(t, err, `"b1" (110000000 bytes; differs only in case from birch's "B1")`)

	for _, dryRun := range []bool{true, false} {
		request.DryRun, request.Force = dryRun, !dryRun
		done, err := r.months.Reissue(t.Context(), request)
		require.NoError(t, err)
		require.Len(t, done.Overrode, 1)
	}
	r.applyEdited(`"b*"`, `"B*"`, "Acme", "Acme Ltd")
	require.Len(t, r.reissue("2024-05").Documents.Invoices, 2, "force is needed once for a device")
}

// ownerList is a store that keeps each device's first owner in the month that was last listed.
type ownerList struct {
	*forgetful
	owners map[string]string
}

func (l ownerList) PutOwners(_ context.Context, owners []books.Owners) error {
	for _, o := range owners {
		l.owners[o.Device] = o.Stretches[0].CustomerID
	}
	return nil
}

func TestAStoreLearnsTheOwnersOfAReissuedMonth(t *testing.T) {
	r := newClosedMay(t)
	r.applyEdited("birch", "cedar")
	r.reissue("2024-05")
	store := ownerList{r.entries, map[string]string{}}
	settler, err := settling.Open(r.db, r, store, r.months.statements, quiet)
	require.NoError(t, err)
	require.NoError(t, settler.Settle(t.Context()))
	require.Equal(t, map[string]string{"a1": "acme", "b1": "cedar"}, store.owners)
}

func TestDocumentsThatACrashLeftWithoutTheirRecordDoNotCount(t *testing.T) {
	r := newClosedMay(t)
	r.applyEdited(`"1"`, `"2"`)
	closed, err := books.ClosingsIn(r.db).Get()
	require.NoError(t, err)
	r.reissue("2024-05")
	require.NoError(t, books.ClosingsIn(r.db).Put(closed))
	r.restart()
	require.Equal(t, []string{"#1 acme 20", "#2 birch 10"}, headings(r.ask(Query{Month: "2024-05", History: true})))

	r.applyEdited("Acme", "Acme Ltd")
	r.reissue("2024-05")
	require.Equal(t, []string{"#1 acme 20", "#2 birch 10", "#3 acme -20 cancels #1", "#4 acme 20 replaces #1"}, headings(r.ask(Query{Month: "2024-05", History: true})))
}

func TestOnlyAMonthThatClosedWithInvoicesIsReissued(t *testing.T) {
	r := newRigWithoutCatalog(t)
	r.use(day(time.May, 1), 120, "a1")
	r.close("2024-05")
	r.applyEdited()
	for month, says := range map[string]string{"2024-05": "closed without a catalog", "2024-06": "is not closed"} {
		_, err := r.months.Reissue(t.Context(), Reissuing{Month: month, Reason: "why not"})
		require.ErrorIs(t, err, books.ErrRefused)
		require.ErrorContains(t, err, says)
	}
}
