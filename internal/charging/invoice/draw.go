package invoice

import (
	"slices"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

const (
	// quantityPlaces are those of a fee's months, which no decimal holds exactly.
	quantityPlaces = 6
	// exactPlaces are those of a device's amounts, as in an entry.
	exactPlaces = 9
)

// Draw returns the invoices of a rated month, by customer and currency.
// A month at the gateways' prices has no discounts or charges. The accounts give their items up to the invoices.
func Draw(month *rating.Month) []Invoice {
	invoices := newSet(month.Month.Name, month.Catalog)
	for _, a := range month.Accounts() {
		invoices.addAccount(a)
	}
	if !month.AsBilled {
		invoices.addDiscounts()
		invoices.addCharges()
	}
	return invoices.finish()
}

func (s *set) addAccount(a *rating.Account) {
	var lines []Line
	if a.Paying > 0 && !a.Fee.IsZero() {
		lines = append(lines, feeLine(a))
	}
	if a.Heard > 0 {
		lines = append(lines, s.usageLine(a))
	}
	if lines == nil {
		return
	}
	v, period := s.of(a.Customer, a.Currency), s.period
	if a.Version != nil {
		period = periodOf(a.From, a.To, s.catalog.Zone())
	}
	for _, line := range lines {
		line.Tariff, line.Period = a.Tariff, period
		v.Lines = append(v.Lines, line)
	}
	v.Devices, v.Credits = appendDevices(v.Devices, a), append(v.Credits, a.Credits...)
	a.Items = nil // A million devices would otherwise be in memory twice.
}

func appendDevices(devices []Device, a *rating.Account) []Device {
	devices = slices.Grow(devices, len(a.Items))
	for _, item := range a.Items {
		share := rating.Share{Days: item.Days, Of: a.Share.Of}
		devices = append(devices, Device{
			ID: item.Device, Tariff: a.Tariff, Bytes: item.Bytes, Pooled: item.Pooled, Amount: item.Amount,
			Fee: share.Times(a.Fee, exactPlaces), Share: share, Allowance: item.Allowance,
		})
	}
	return devices
}

func feeLine(a *rating.Account) Line {
	return Line{
		Kind: Fee, Devices: a.Paying, Amount: a.Share.Times(a.Fee, billing.CurrencyPlaces(a.Currency)), Share: a.Share,
		Quantity: decimal.NewNullDecimal(a.Share.Times(decimal.NewFromInt(1), quantityPlaces)), Unit: Months, UnitPrice: decimal.NewNullDecimal(a.Fee),
	}
}

func (s *set) addDiscounts() {
	for _, v := range s.invoices {
		if percent := s.catalog.Discount(v.Customer.ID, s.to-1); !percent.IsZero() {
			line := v.percentageLine(Discount, percent, s.period)
			line.Amount = line.Amount.Neg()
			v.Lines = append(v.Lines, line)
		}
	}
}

func (s *set) addCharges() {
	for customer, charge := range s.catalog.Charges(s.from, s.to) {
		v := s.of(customer, charge.Currency)
		v.Lines = append(v.Lines, s.chargeLine(charge))
	}
}

func (s *set) chargeLine(charge catalog.Charge) Line {
	return Line{
		Kind: Charge, Text: charge.Text, Amount: charge.Amount.Round(billing.CurrencyPlaces(charge.Currency)), Period: periodOf(charge.Date, charge.Date+1, s.catalog.Zone()),
		Quantity: decimal.NewNullDecimal(decimal.NewFromInt(1)), UnitPrice: decimal.NewNullDecimal(charge.Amount),
	}
}

// percentageLine returns a line for a share of all those that the invoice has so far.
func (v *Invoice) percentageLine(kind Kind, percent decimal.Decimal, period Period) Line {
	base := v.Total()
	return Line{
		Kind: kind, Amount: base.Mul(percent).Shift(-2).Round(billing.CurrencyPlaces(v.Currency)), Period: period,
		Percent: decimal.NewNullDecimal(percent), Base: decimal.NewNullDecimal(base),
	}
}
