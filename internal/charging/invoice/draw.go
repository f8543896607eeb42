package invoice

import (
	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Draw returns the invoices of a rated month, by customer and currency.
func Draw(month *rating.Month) []Invoice {
	invoices := newSet(month.Month.Name)
	for _, a := range month.Accounts() {
		v, places := invoices.of(a.Customer, a.Currency), billing.CurrencyPlaces(a.Currency)
		usage := a.Amount.Add(a.Pool().Amount)
		v.Lines = append(v.Lines, Line{Kind: Usage, Tariff: a.Tariff, Devices: a.Devices, Bytes: a.Bytes, Amount: usage.Round(places)})
		if !a.Fee.IsZero() {
			fees := a.Fee.Mul(decimal.NewFromInt(a.Devices))
			v.Lines = append(v.Lines, Line{Kind: Fee, Tariff: a.Tariff, Devices: a.Devices, Amount: fees.Round(places)})
		}
		for _, s := range a.Shares {
			v.Devices = append(v.Devices, Device{s.Device, a.Tariff, s.Bytes, s.Pooled, s.Amount, a.Fee})
		}
		v.Credits = append(v.Credits, a.Credits...)
	}
	return invoices.sorted()
}
