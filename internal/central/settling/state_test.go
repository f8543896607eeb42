package settling

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/charging/rating"
)

func TestOnlyMonthsUpToTheLastClosingWithoutACatalogKeepTheGatewaysPrices(t *testing.T) {
	month := func(name string) books.BillingMonth {
		m, err := books.ParseMonth(name, "Asia/Shanghai")
		require.NoError(t, err)
		return m
	}
	s := &State{
		History: catalogs.History{Versions: make([]catalogs.Version, 2)},
		Closed:  []books.Closing{{BillingMonth: month("2024-11")}, {BillingMonth: month("2024-12"), CatalogVersion: 1}},
	}
	for name, keeps := range map[string]bool{"2024-10": true, "2024-11": true, "2024-12": false, "2025-01": false} {
		require.Equal(t, keeps, s.KeepsGatewayPrices(month(name)), name)
	}
	require.Equal(t, "2025-01", s.FirstOpenMonth())
}

func TestANewCreditWaitsForAPassAndLeavesThePublishedStateAlone(t *testing.T) {
	published := &State{}
	credited := published.WithCredits(CreditRecord{Credit: rating.Credit{Device: "d", From: 1, To: 2, Reason: "fault"}})
	require.False(t, credited.IsSettled(nil))
	require.True(t, published.IsSettled(nil))
	_, isCredited := published.Credits.Reason("d", 1)
	require.False(t, isCredited)
}
