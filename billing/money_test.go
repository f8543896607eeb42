package billing_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

func TestCurrencyPlacesFollowISO4217(t *testing.T) {
	for code, places := range map[string]int32{"CNY": 2, "JPY": 0, "IDR": 2, "COP": 2, "IQD": 3, "KWD": 3, "CLF": 4, "ZZZ": 2} {
		require.Equal(t, places, billing.CurrencyPlaces(code), code)
	}
}
