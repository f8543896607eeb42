package page

import (
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/alert"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func TestAnAlertNamesItsThreshold(t *testing.T) {
	used := alert.Usage{Bytes: 1_700_000_000, Amount: decimal.RequireFromString("2.5"), Currency: "CNY", Allowance: 2e9}
	for words, rule := range map[string]alert.Rule{
		"2.50 CNY, over 2.00 a day":            {Per: books.Day, Amount: decimal.NewFromInt(2)},
		"2.50 CNY, reaching 2.50 a month":      {Per: books.Month, Amount: used.Amount},
		"1.7 GB, over 500 MB an hour":          {Per: books.Hour, Bytes: 500e6},
		"1.7 GB, over 80% of the month's 2 GB": {Per: books.Month, Allowance: decimal.NewFromInt(80)},
		"Silent for 15 min":                    {Silent: 15 * time.Minute},
	} {
		a := rule.Raise(alert.Subject{Device: "cam-7"}, 0, used, time.Now())
		require.Equal(t, words, alertInWords(&pb.Alert{
			Bytes: a.Bytes, Amount: a.Amount, Currency: a.Currency, Measure: string(a.Measure), Threshold: a.Threshold, Per: a.Per, AllowanceBytes: a.Allowance,
		}))
	}
	require.Equal(t, "1.7 GB, costing 2.50", alertInWords(&pb.Alert{Bytes: used.Bytes, Amount: "2.50"}), "as an earlier release stored it")
}
