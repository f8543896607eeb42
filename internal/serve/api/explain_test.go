package api

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

func TestAWithdrawalsArithmeticAddsUp(t *testing.T) {
	explain := func(earlier uint64, amount billing.Money) []string {
		e := billing.Entry{Kind: billing.Adjustment, WithdrawnUp: 70e6, Amount: amount, Tariff: new(billing.DefaultTariff())}
		return Explanation(&e, earlier).GetArithmetic()
	}
	require.Equal(t, []string{
		"70000000 bytes of earlier entries are withdrawn",
		`130000000 bytes in the window; tariff "standard" has 100000000 free`,
		"+ 0.30 for 30000000 bytes above 100000000, at 0.01 per MB",
		"- 1.00 for the 200000000 bytes in earlier entries",
		"= -0.70 CNY",
	}, explain(200e6, -7e8))
	require.Equal(t, []string{"+ 0.70 that the window was no longer charged, as after a credit", "= 0.00 CNY"}, explain(200e6, 0)[4:])
	require.Contains(t, explain(0, -7e8)[1], "not all kept here")
}
