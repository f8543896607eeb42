package central

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/months"
)

func TestAPrunedMonthIsReconciledOnlyWholeAndWithItsLateUsage(t *testing.T) {
	r := newKeepingTrip(t, billing.ByDevice)
	r.at(r.a, 150)
	r.wait(time.Hour)
	r.pruneMarch()
	r.send(r.a, time.Second, 30)
	r.wait(time.Hour)
	whole, err := r.central.months.Reconcile(t.Context(), centralBooks{r.central}, months.Reconciling{Month: "2025-03"})
	require.NoError(t, err)
	require.EqualValues(t, 180_000_000, whole.Metered)
	_, err = r.central.months.Reconcile(t.Context(), centralBooks{r.central}, months.Reconciling{Month: "2025-03", Zone: "Asia/Tokyo"})
	require.ErrorIs(t, err, books.ErrRefused)
}
