package months

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
)

func TestAChargeBeforeTheFirstClosedMonthIsNamed(t *testing.T) {
	const router = `2023-05-20 "Router" for "acme" (120.00 CNY)`
	r, now := newRigWithoutCatalog(t), day(time.July, 15)
	require.Empty(t, r.applyAt(now, charged("2023-05-20"), false).SkippedCharges, "its month can still close")
	_, err := r.months.Close(t.Context(), Closing{Month: "2024-05"})
	require.ErrorIs(t, err, books.ErrRefused)
	require.ErrorContains(t, err, router)
	overrode, err := r.months.Close(t.Context(), Closing{Month: "2024-05", Force: true})
	require.NoError(t, err)
	require.Len(t, overrode, 1)
	require.Contains(t, overrode[0], router)
	r.close("2024-06")

	require.Contains(t, r.applyAt(now, charged("2024-04-30"), true).SkippedCharges, "2024-04-30")
	require.Empty(t, r.applyAt(now, charged("2024-05-01"), true).SkippedCharges, "a reissue can hold it")
	require.Empty(t, r.applyAt(now, charged("2023-05-20")+"\naddress = '1 Ice Road'", true).SkippedCharges, "it is not new")
}

func TestAChargeInAMonthThatClosedWithoutInvoicesIsNamed(t *testing.T) {
	r, now := newRigWithoutCatalog(t), day(time.July, 15)
	r.close("2024-05")
	require.Contains(t, r.applyAt(now, charged("2024-05-31"), true).SkippedCharges, "2024-05-31")
	require.Empty(t, r.applyAt(now, charged("2024-06-01"), true).SkippedCharges)
}
