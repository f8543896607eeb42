package months

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
)

func (r *rig) editAt(now int64, editing Editing) Verdict {
	verdict, err := r.months.edit(r.t.Context(), editing, time.UnixMilli(now))
	require.NoError(r.t, err)
	return verdict
}

func sell(device, from string) catalog.Request {
	return catalog.AssignRequest{Devices: []string{device}, Customer: "birch", From: from}
}

func setAcme(key, value, from string) catalog.Request {
	return catalog.CustomerRequest{ID: "acme", Details: map[string]string{key: value}, From: from}
}

func chargeOn(date string) catalog.Request {
	return catalog.ChargeRequest{Customer: "acme", Amount: "120", Currency: "CNY", Text: "Router", Date: date}
}

// A dry run rates the open months, which an edit itself skips where it can.
func TestAnEditIsCheckedAsAFileIs(t *testing.T) {
	now := day(time.June, 15) + 12*time.Hour.Milliseconds()
	for _, test := range []struct {
		request catalog.Request
		want    Outcome
		closed  []string
	}{
		{sell("heard", ""), Applied, nil},
		{sell("stray", "2024-06-01"), Applied, nil},
		{sell("new", "2024-05-20"), Applied, []string{"2024-05"}},
		{sell("silent", "2024-06-14"), NeedsBackdate, nil},
		{sell("heard", "2024-05-31"), NeedsBackdate, []string{"2024-05"}},
		{catalog.UnassignRequest{Devices: []string{"heard"}}, Applied, nil},
		{catalog.UnassignRequest{Devices: []string{"heard"}, Until: "2024-06-02"}, NeedsBackdate, nil},
		{catalog.CustomerRequest{ID: "cedar", IsNew: true, Details: map[string]string{"tax": "7%"}}, Applied, nil},
		{setAcme("address", "1 Ice Road", ""), Applied, []string{"2024-05"}},
		{setAcme("discount", "10%", ""), NeedsBackdate, []string{"2024-05"}},
		{setAcme("tax", "10%", "2024-06-01"), NeedsBackdate, nil},
		{setAcme("discount", "10%", "2024-07-01"), Applied, nil},
		{chargeOn(""), Applied, nil},
		{chargeOn("2024-06-14"), NeedsBackdate, nil},
		{chargeOn("2024-05-31"), Applied, []string{"2024-05"}},
	} {
		r := newRigWithoutCatalog(t)
		r.applyAt(now, contracts, false)
		r.use(day(time.May, 2), 120, "heard")
		r.close("2024-05")
		r.use(day(time.June, 2), 120, "heard", "stray")
		for _, dryRun := range []bool{true, false} {
			verdict := r.editAt(now, Editing{Request: test.request, DryRun: dryRun})
			require.Equal(t, test.want, verdict.Outcome, test.request)
			require.Equal(t, test.closed, verdict.ClosedMonths, test.request)
			require.Equal(t, !dryRun && test.want == Applied, r.months.settler.Current().Version() == 2, test.request)
		}
		if test.want == NeedsBackdate {
			require.True(t, r.editAt(now, Editing{Request: test.request, Backdate: true}).Version.Backdated, test.request)
		}
	}
}

func TestAChargeThatNoOpenInvoiceHoldsIsNotTakenSilently(t *testing.T) {
	r, now := newRigWithoutCatalog(t), day(time.June, 15)
	r.applyAt(now, contracts, false)
	r.close("2024-05")
	require.Contains(t, r.editAt(now, Editing{Request: chargeOn("2024-05-31")}).Warnings[0], "until that month is reissued")
	_, err := r.months.edit(t.Context(), Editing{Request: chargeOn("2024-04-30")}, time.UnixMilli(now))
	require.ErrorIs(t, err, books.ErrRefused)
	require.ErrorContains(t, err, "date it in 2024-06 or later")
}

func TestSeveralEditsAreSettledAtOnceAndAClosedMonthKeepsItsOwn(t *testing.T) {
	r, now := newRigWithoutCatalog(t), day(time.July, 15)
	r.applyAt(now, `time_zone = "UTC"
		default_tariff = "cheap"
		tariff = [{ name = "cheap", currency = "CNY", tiers = [{ above = 0, price_per_mb = 1 }] }, { name = "dear", currency = "CNY", tiers = [{ above = 0, price_per_mb = 10 }] }]
		customer = [{ id = "acme", devices = [{ match = "*" }] }]`, false)
	r.use(day(time.May, 2), 1, "a", "b", "c")
	r.use(day(time.May, 20), 2, "a", "b", "c")
	move := func(device, tariff, from string) {
		r.editAt(now, Editing{Request: catalog.AssignRequest{Devices: []string{device}, Customer: "acme", Tariff: tariff, From: from}, Backdate: true})
	}
	move("a", "dear", "2024-05-01")
	move("b", "dear", "2024-05-10")
	move("a", "cheap", "2024-05-10")
	r.restart()
	r.close("2024-05")
	require.Equal(t, []string{"usage : 6", "usage : 30"}, r.lines("2024-05"))

	move("b", "cheap", "2024-05-01")
	r.restart()
	r.use(day(time.May, 21), 1, "b")
	require.Equal(t, []string{"carried_over 2024-05: 10"}, r.lines("2024-06"))
}

func TestAStoreLearnsOnlyTheOwnersThatAnEditChanges(t *testing.T) {
	r, now := newRigWithoutCatalog(t), day(time.June, 15)
	r.applyAt(now, contracts, false)
	r.use(day(time.June, 2), 1, "heard", "stray")
	listedAfter := func(request catalog.Request) map[string]string {
		r.restart()
		r.editAt(now, Editing{Request: request})
		store := ownerList{r.entries, map[string]string{}}
		settler, err := settling.Open(r.db, r, store, r.months.statements, quiet)
		require.NoError(t, err)
		require.NoError(t, settler.Settle(t.Context()))
		return store.owners
	}
	require.Equal(t, map[string]string{"stray": "birch"}, listedAfter(sell("stray", "2024-06-01")))
	require.Empty(t, listedAfter(chargeOn("")))
	require.Equal(t, map[string]string{"heard": "acme", "stray": "birch"}, listedAfter(setAcme("name", "Acme Ltd", "")), "each row has its customer's name")
}
