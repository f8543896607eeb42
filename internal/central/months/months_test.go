package months

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/rating"
)

func TestCarryingOverNeedsNoneOfTheClosedEntries(t *testing.T) {
	r := newRig(t)
	r.use(day(time.May, 1), 90, "late", "punctual")
	r.use(day(time.May, 2), 30, "punctual")
	r.close("2024-05")
	r.entries.lost = r.Frontier()
	r.restart()

	r.use(day(time.May, 3), 15, "late")
	require.Equal(t, []string{"usage : 20"}, r.lines("2024-05"))
	require.Equal(t, []string{"carried_over 2024-05: 5"}, r.lines("2024-06"))

	r.close("2024-06")
	require.Empty(t, r.lines("2024-07"))
	r.use(day(time.May, 4), 2, "late")
	require.Equal(t, []string{"carried_over 2024-05: 2"}, r.lines("2024-07"))
}

func TestAMonthThatClosedWithoutSumsCarriesOverFromItsEntries(t *testing.T) {
	r := newRig(t)
	r.use(day(time.May, 1), 120, "d")
	r.close("2024-05")
	closed, err := books.ClosingsIn(r.db).Get()
	require.NoError(t, err)
	closed[0].HasSums = false
	require.NoError(t, books.ClosingsIn(r.db).Put(closed))
	r.restart()

	r.use(day(time.May, 3), 15, "d")
	require.Equal(t, []string{"carried_over 2024-05: 15"}, r.lines("2024-06"))
}

func TestALaterCreditDividesAClosedMonthsSums(t *testing.T) {
	for _, count := range []int{1, maxQueries + 1} {
		r, devices := newRig(t), make([]string, count)
		for i := range devices {
			devices[i] = fmt.Sprint("d", i)
		}
		r.use(day(time.May, 1), 110, devices...)
		r.use(day(time.May, 9), 30, devices...)
		r.close("2024-05")
		for _, device := range devices {
			_, err := r.months.settler.ChangeCredits(t.Context(), settling.CreditRecord{Credit: rating.Credit{Device: device, From: day(time.May, 9), To: day(time.May, 10), Reason: "fault"}})
			require.NoError(t, err)
		}
		r.restart()
		require.Equal(t, []string{fmt.Sprint("carried_over 2024-05: ", -30*count)}, r.lines("2024-06"))
		r.close("2024-06")
		require.Empty(t, r.lines("2024-07"))
	}
}

func TestARestoredCentralCreditsAndClosesNothingUntilItHearsFromItsGateways(t *testing.T) {
	r := newRig(t)
	r.use(day(time.May, 1), 120, "d")
	gateway := r.Member("gw").Clone()
	gateway.Unheard = true
	r.Publish(map[string]*fleet.Member{"gw": gateway})

	const says = "waits to hear which catalog gw has"
	credit := rating.Credit{Device: "d", From: day(time.May, 1), To: day(time.May, 2), Reason: "fault"}
	for _, dryRun := range []bool{true, false} {
		_, err := r.months.Credit(t.Context(), credit, dryRun)
		require.ErrorIs(t, err, books.ErrRefused)
		require.ErrorContains(t, err, says)
	}
	_, err := r.months.Close(t.Context(), Closing{Month: "2024-05"})
	require.ErrorContains(t, err, says)
	require.Equal(t, []string{"usage : 20"}, r.lines("2024-05"))

	gateway.Hear(time.Now(), false)
	_, err = r.months.Credit(t.Context(), credit, false)
	require.NoError(t, err)
	require.Equal(t, []string{"usage : 0"}, r.lines("2024-05"))
}

func TestAMonthWithoutACatalogClosesWithTheAdjustmentsOfItsLastPass(t *testing.T) {
	r := newRigWithoutCatalog(t)
	r.use(day(time.May, 1), 120, "d")
	r.cutOff = []billing.Entry{{Device: "d", Tariff: new(billing.DefaultTariff()), Window: billing.Window{Start: day(time.May, 1), Length: 60_000}, WithdrawnUp: 60e6}}
	_, err := r.months.Close(t.Context(), Closing{Month: "2024-05", Force: true})
	require.NoError(t, err)
	require.True(t, r.months.settler.Current().Closing("2024-05").Frontier.Holds(billing.EntryID{Gateway: books.CentralID, Epoch: 1, Seq: 1}))
}
