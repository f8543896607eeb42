package central

import (
	"context"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/archive"
	"github.com/meterd/meterd/internal/storage/kv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

var (
	april = time.Date(2025, 4, 1, 0, 0, 0, 0, time.UTC)
	july  = april.AddDate(0, 3, 0)
)

// newKeepingTrip has a central that keeps three months.
func newKeepingTrip(t *testing.T, mode billing.TimeMode) *trip {
	r := &trip{a: newSite(t, "a", mode, 0), b: newSite(t, "b", mode, 0), clock: dawn.Add}
	r.territory = newTerritory(t, 0, nil, r.a, r.b)
	r.unharmed, r.central.pruner.Months = true, 3
	return r
}

// burst sends some usage among idle heartbeats, so that the gateway spreads none of it over an absence.
func (r *trip) burst(megabytes uint64) { r.at(r.a, 0, 0, 0, megabytes, 0, 0) }

func (r *trip) closeMarch() {
	_, err := r.central.months.Close(r.t.Context(), months.Closing{Month: "2025-03", Force: true})
	require.NoError(r.t, err)
}

func (r *trip) pruneMarch() {
	r.closeMarch()
	require.NoError(r.t, r.central.Prune(r.t.Context(), july))
	require.Empty(r.t, r.entries(books.Filter{To: april}))
}

func (r *trip) total(month string) (total string) {
	for _, v := range r.invoices(month).Invoices {
		total += v.Total().String()
	}
	return total
}

func (r *trip) evidenceKept() (count int) {
	for _, err := range r.central.db.Scan(kv.Range{Prefix: evidencePrefix, KeysOnly: true}) {
		require.NoError(r.t, err)
		count++
	}
	return count
}

func TestOnlyAClosedMonthThatIsOldEnoughLosesItsEntriesAndEvidence(t *testing.T) {
	r := newKeepingTrip(t, billing.ByProcessing)
	r.burst(150)
	r.wait(april.Sub(dawn))
	r.burst(150)
	r.wait(time.Hour)
	requireKept := func(at time.Time, count int) {
		require.NoError(t, r.central.Prune(t.Context(), at))
		require.Len(t, r.entries(books.Filter{Charged: true}), count)
		withEvidence := slices.DeleteFunc(r.entries(books.Filter{}), func(e billing.Entry) bool { return e.Amount == 0 && e.Flags == 0 })
		require.Len(t, withEvidence, r.evidenceKept())
	}
	requireKept(july.AddDate(9, 0, 0), 2)
	r.closeMarch()
	requireKept(july.Add(-time.Second), 2)
	r.central.pruner.Months = 0
	requireKept(july, 2)
	r.central.pruner.Months = 3
	requireKept(july, 1)

	_, err := r.central.explain(t.Context(), "a.1.1")
	require.ErrorIs(t, err, books.ErrNotFound)
	require.ErrorContains(t, err, "before 2025-04-01T00:00:00Z is gone")
	for _, part := range []books.Filter{{From: dawn}, {To: dawn}, {Charged: true}} {
		_, err = centralBooks{r.central}.Totals(t.Context(), part, books.Grouping{})
		require.ErrorIs(t, err, books.ErrPruned)
	}
	_, err = centralBooks{r.central}.Totals(t.Context(), books.Filter{}, books.Grouping{Period: books.Day})
	require.ErrorIs(t, err, books.ErrPruned)
}

func TestLateUsageInAPrunedWindowGetsNoSecondAllowanceAndAResendNothing(t *testing.T) {
	r := newKeepingTrip(t, billing.ByDevice)
	r.at(r.a, 150)
	r.wait(time.Hour)
	r.pruneMarch()
	r.send(r.a, time.Second, 30)
	r.wait(time.Hour)
	require.Equal(t, []string{"0.5", "0.3"}, []string{r.total("2025-03"), r.total("2025-04")})
	explained, err := r.central.explain(t.Context(), "a.1.2")
	require.NoError(t, err)
	require.Contains(t, explained.GetArithmetic()[0], "is gone")

	r.a.sent = exchange.Position{}
	r.wait(0)
	require.Equal(t, []string{"0.5", "0.3"}, []string{r.total("2025-03"), r.total("2025-04")})
}

// sendLate has the first gateway adjust its first window by some megabytes, all past the allowance.
func (r *trip) sendLate(megabytes int64) {
	e := r.a.Ledger[0].Entry
	e.ID.Seq, e.Kind, e.Amount = uint64(len(r.a.Ledger)+1), billing.Adjustment, billing.Money(megabytes*1e7)
	e.Up, e.WithdrawnUp = uint64(max(megabytes, 0))*1e6, uint64(max(-megabytes, 0))*1e6
	e.Billable = e.Up
	r.a.Ledger = append(r.a.Ledger, billing.Closed{Entry: e})
	r.catchUp()
}

func TestALateEntryOfAPrunedMonthRefundsNothingAndOffsetsLateUsage(t *testing.T) {
	for name, catalog := range map[string]string{"by window": standardCatalog, "by month": standardCatalog + `per = "month"`} {
		t.Run(name, func(t *testing.T) {
			r := newKeepingTrip(t, billing.ByDevice)
			r.applyCatalog(catalog)
			r.at(r.a, 200)
			r.wait(time.Hour)
			r.closeMarch()
			r.sendLate(-10)
			require.NoError(t, r.central.Prune(t.Context(), july))
			require.Equal(t, "-0.1", r.total("2025-04"), "a refund from before the pruning")
			r.sendLate(-30)
			require.Equal(t, "-0.1", r.total("2025-04"))
			carried, err := r.central.months.Carried(t.Context(), "", "2025-04", "2025-03")
			require.NoError(t, err)
			require.Equal(t, "-0.1", carried.Lines[0].Amount.String())
			require.EqualValues(t, -40e6, carried.Lines[0].Bytes)

			_, err = r.central.months.Close(t.Context(), months.Closing{Month: "2025-04", Force: true})
			require.NoError(t, err)
			require.NoError(t, r.central.Prune(t.Context(), july.AddDate(0, 1, 0)))
			r.sendLate(20)
			require.Equal(t, "0", r.total("2025-05"), "a later pruning frees no refund")
			r.sendLate(50)
			require.Equal(t, "0.4", r.total("2025-05"))
		})
	}
}

func TestAMonthWaitsForEveryGatewayThatMayYetRepeatItsUsage(t *testing.T) {
	r := newKeepingTrip(t, billing.ByDevice)
	r.at(r.a, 150)
	r.wait(time.Hour)
	r.closeMarch()
	behind := r.central.Member("b").Clone()
	behind.Mark = dawn
	r.central.Publish(map[string]*fleet.Member{"b": behind})
	require.ErrorContains(t, r.central.Prune(t.Context(), july), "2025-03 waits for the entries of b")
	r.send(r.b, 0, 150)
	r.wait(time.Hour)
	require.NoError(t, r.central.Prune(t.Context(), july))
	require.Empty(t, r.entries(books.Filter{To: april}))
	require.Empty(t, r.total("2025-04"), "the copy is withdrawn")
}

func TestAClockThatJumpsAheadPrunesNothing(t *testing.T) {
	r := newKeepingTrip(t, billing.ByDevice)
	r.at(r.a, 150)
	r.wait(time.Hour)
	r.closeMarch()
	requireKept := func(because string) { require.NotEmpty(t, r.entries(books.Filter{To: april}), because) }

	r.central.pruner.Months = 1200
	require.NoError(t, r.central.Prune(t.Context(), april.AddDate(101, 0, 0)))
	requireKept("no month has been closed since the jump")

	// March was closed long after July by central's clock, but for a gateway it is still May.
	r.central.pruner.Months = 3
	inMay := r.central.Member("b").Clone()
	inMay.Mark = april.AddDate(0, 1, 0)
	r.central.Publish(map[string]*fleet.Member{"b": inMay})
	require.ErrorContains(t, r.central.Prune(t.Context(), july), "2025-03 waits for the entries of b up to 2025-07-01")
	requireKept("a gateway's clock disagrees")
}

func TestWhatNeedsAPrunedMonthsEntriesIsRefusedAndACreditsRestCanBeRevoked(t *testing.T) {
	r, ctx := newKeepingTrip(t, billing.ByProcessing), t.Context()
	r.burst(150)
	r.wait(time.Hour)
	r.burst(200)
	r.wait(april.Sub(dawn))
	r.burst(400)
	r.wait(time.Hour)
	credit := func(from, to time.Time) (months.Credited, error) {
		return r.central.months.Credit(ctx, rating.Credit{Device: "truck", From: from.UnixMilli(), To: to.UnixMilli(), Reason: "fault"}, false)
	}
	long, err := credit(dawn.Add(30*time.Minute), july)
	require.NoError(t, err)
	r.pruneMarch()

	revoked, err := r.central.months.RevokeCredits(ctx, []string{long.ID}, false)
	require.NoError(t, err)
	require.Equal(t, []string{"0.5", "3"}, []string{r.total("2025-03"), r.total("2025-04")})
	require.Len(t, revoked.Overlapping, 1)
	require.Equal(t, april.UnixMilli(), revoked.Overlapping[0].To)

	_, creditErr := credit(dawn, july)
	_, revokeErr := r.central.months.RevokeCredits(ctx, []string{revoked.Overlapping[0].ID}, false)
	_, reissueErr := r.central.months.Reissue(ctx, months.Reissuing{Month: "2025-03", Reason: "typo", Force: true})
	for _, err := range []error{creditErr, revokeErr, reissueErr} {
		require.ErrorIs(t, err, books.ErrRefused)
		require.ErrorContains(t, err, "is gone")
	}
	require.Equal(t, "3", r.total("2025-04"))
}

func TestRoamingNeitherFillsNorUndoesAcrossPrunedMonths(t *testing.T) {
	r := newKeepingTrip(t, billing.ByProcessing)
	r.source = &billing.Source{Name: "counter", Cumulative: true}
	r.wait(april.Sub(dawn) - 10*time.Minute)
	r.at(r.a, 10, 20)
	r.wait(20 * time.Minute)
	r.at(r.b, 430, 440)
	r.wait(time.Hour)
	before := netOf(r.entries(books.Filter{From: april}))
	require.Greater(t, before.Up, int64(200e6), "April's part of the gap is filled")
	r.pruneMarch()

	// The next move looks back past the few windows that April has.
	third := newSite(t, "c", billing.ByProcessing, 0)
	r.sites = append(r.sites, third)
	r.at(third, 450, 460)
	third.RunTo(dawn.Add(r.now + time.Hour))
	r.wait(time.Hour)
	require.Equal(t, before.Up+20e6, netOf(r.entries(books.Filter{})).Up)
}

func TestAMonthThatWaitsForEvidenceIsNotPruned(t *testing.T) {
	r := newKeepingTrip(t, billing.ByProcessing)
	r.a.offline = true
	r.at(r.a, 1, 2)
	r.at(r.b, 3)
	r.wait(time.Hour)
	r.closeMarch()
	require.ErrorContains(t, r.central.Prune(t.Context(), july), "2025-03 waits for evidence of roaming devices from a")
	r.a.offline = false
	r.wait(0)
	r.pruneMarch()
}

func TestABackupThatIsUnderWayKeepsItsEntries(t *testing.T) {
	r := newKeepingTrip(t, billing.ByProcessing)
	r.at(r.a, 150)
	r.wait(time.Hour)
	r.closeMarch()
	// The backup has begun once it writes past its heading, and stalls until the rest is read.
	file, out := io.Pipe()
	go func() { out.CloseWithError(r.central.backUp(t.Context(), archive.NewWriter(out, backupKind))) }()
	_, err := io.ReadFull(file, make([]byte, 32))
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	pruned := make(chan error)
	go func() { pruned <- r.central.Prune(ctx, july) }()
	for s := r.central.settler.Current(); s.Pruned.To.IsZero(); s = r.central.settler.Current() {
		<-s.Replaced
	}
	cancel()
	require.ErrorIs(t, <-pruned, context.Canceled)
	require.Len(t, r.entries(books.Filter{}), 1)
	totals, err := centralBooks{r.central}.Totals(t.Context(), books.Filter{}, books.Grouping{})
	require.NoError(t, err)
	require.EqualValues(t, 150e6, totals[0].Up, "the entry counts once")
	_, err = io.Copy(io.Discard, file)
	require.NoError(t, err)
	r.pruneMarch()
}

func TestAnImportRepeatsNoPrunedEntry(t *testing.T) {
	r := newKeepingTrip(t, billing.ByProcessing)
	r.at(r.a, 150)
	r.wait(time.Hour)
	r.pruneMarch()
	importing := func(instance, device string) *pb.ImportEntriesResponse {
		im := &importer{own: map[billing.EntryID]bool{}, skipped: map[deviceWindow]*billing.Entry{}, result: &pb.ImportEntriesResponse{}}
		p := &parcel{Message: exchange.Message{Sender: exchange.Sender{Gateway: "a", Epoch: 1, Instance: instance}}, entries: []billing.Entry{r.a.Ledger[0].Entry}}
		p.entries[0].Device = device
		_, err := r.central.inRound(t.Context(), func(round *round) error { return im.take(t.Context(), round, p) })
		require.NoError(t, err)
		return im.result
	}
	require.EqualValues(t, 1, importing("i", "truck").GetAlreadyStored())
	require.Len(t, importing("clone", "truck").GetSkipped(), 1)
	require.Empty(t, r.total("2025-04"))
	require.EqualValues(t, 1, importing("clone", "van").GetImported())
	require.Equal(t, "0.5", r.total("2025-04"))
}
