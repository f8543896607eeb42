package invoice

import (
	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Draw returns the invoices of a rated month, by customer and currency.
func Draw(month *rating.Month) []Invoice {
	invoices := newSet(month.Month.Name)
	for _, a := range month.Accounts() {
		pays := a.Paying > 0 && !a.Fee.IsZero()
		if a.Heard == 0 && !pays {
			continue
		}
		v, places := invoices.of(a.Customer, a.Currency), billing.CurrencyPlaces(a.Currency)
		if a.Heard > 0 {
			v.Lines = append(v.Lines, Line{Kind: Usage, Tariff: a.Tariff, Devices: a.Heard, Bytes: a.Bytes, Amount: a.Total().Amount.Round(places)})
		}
		if pays {
			v.Lines = append(v.Lines, Line{Kind: Fee, Tariff: a.Tariff, Devices: a.Paying, Amount: a.Share.Times(a.Fee, places)})
		}
		for _, s := range a.Parts {
			v.Devices = append(v.Devices, Device{s.Device, a.Tariff, s.Bytes, s.Pooled, s.Amount, s.Share.Times(a.Fee, 9)})
		}
		v.Credits = append(v.Credits, a.Credits...)
	}
	return invoices.sorted()
}
