package billing

import (
	"math"

	"github.com/bojanz/currency"
	"github.com/shopspring/decimal"
)

// Money is an amount in billionths of its currency's unit.
type Money int64

const (
	moneyPlaces       = 9
	maxMoney    Money = math.MaxInt64
)

// moneyFrom rounds towards zero, and stops at the largest amount.
func moneyFrom(amount decimal.Decimal) Money {
	if units := amount.Shift(moneyPlaces).BigInt(); units.IsInt64() {
		return Money(units.Int64())
	}
	return maxMoney
}

// Decimal returns the amount for sums that may outgrow Money.
func (m Money) Decimal() decimal.Decimal { return decimal.New(int64(m), -moneyPlaces) }

// String gives the exact amount with at least two decimal places, such as "0.50" or "0.004".
func (m Money) String() string {
	if m == 0 {
		return "0.00"
	}
	return FormatAmount(m.Decimal())
}

// FormatAmount writes a sum of any size as [Money.String] does.
func FormatAmount(amount decimal.Decimal) string { return withPlaces(amount, 2) }

// FormatIn writes an amount with its currency's places, or with more if it has more.
func FormatIn(amount decimal.Decimal, currency string) string {
	return withPlaces(amount, CurrencyPlaces(currency))
}

func withPlaces(amount decimal.Decimal, fewest int32) string {
	if amount.Equal(amount.Truncate(fewest)) {
		return amount.StringFixed(fewest)
	}
	return amount.String()
}

// CurrencyPlaces returns the decimal places of a currency in ISO 4217, or 2 for a code that it does not list.
func CurrencyPlaces(code string) int32 {
	if places, listed := currency.GetDigits(code); listed {
		return int32(places)
	}
	return 2
}
