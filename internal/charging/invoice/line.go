package invoice

import (
	"cmp"
	"slices"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Kind says what a line charges for.
type Kind string

// The kinds of line.
const (
	Fee         Kind = "fee"
	Usage       Kind = "usage"
	Discount    Kind = "discount"
	Charge      Kind = "charge"
	CarriedOver Kind = "carried_over"
	Tax         Kind = "tax"
)

// Unit is what a line's quantity counts. A charge has none.
type Unit string

// The units.
const (
	Months    Unit = "month"
	Megabytes Unit = "MB"
)

// Line is an amount, and what a reader needs to work it out.
type Line struct {
	Kind Kind `json:"kind"`
	// Tariff is empty for a discount, a charge and tax, and on the carried line for a discount.
	Tariff string `json:"tariff"`
	// Month is the closed month that a carried line is for. Such a line's figures are differences.
	Month   string `json:"month,omitempty"`
	Devices int64  `json:"devices"`
	Bytes   int64  `json:"bytes"`
	// Amount is rounded to the currency's places.
	Amount decimal.Decimal `json:"amount"`

	// A line that an earlier release closed has none of the rest.

	// Text says what a charge is for.
	Text     string              `json:"text,omitempty"`
	Period   Period              `json:"period,omitzero"`
	Quantity decimal.NullDecimal `json:"quantity,omitzero"`
	Unit     Unit                `json:"unit,omitempty"`
	// UnitPrice is not set for usage at several prices.
	UnitPrice decimal.NullDecimal `json:"unit_price,omitzero"`
	// Share is a fee's exact quantity.
	Share rating.Share `json:"share,omitzero"`
	// Allowance is the month's free bytes: the pool's, or the sum of the devices' own.
	Allowance    uint64         `json:"allowance,omitempty"`
	Pooled       bool           `json:"pooled,omitempty"`
	Tiers        []Tier         `json:"tiers,omitempty"`
	WindowPrices []WindowPrices `json:"window_prices,omitempty"`
	// A discount or tax is Percent of Base.
	Percent decimal.NullDecimal `json:"percent,omitzero"`
	Base    decimal.NullDecimal `json:"base,omitzero"`
	// Invoiced is what earlier invoices hold for a carried line's month and tariff.
	Invoiced decimal.NullDecimal `json:"invoiced,omitzero"`
}

// Tier is the bytes that a line charges at one price. They are rounded up to the increment, for each device or pool.
type Tier struct {
	Bytes      uint64          `json:"bytes"`
	PricePerMB decimal.Decimal `json:"price_per_mb"`
	Increment  uint64          `json:"increment,omitempty"`
}

// WindowPrices is one version of a tariff for each window.
type WindowPrices struct {
	// From is zero for the version that the month begins with.
	From  time.Time      `json:"from,omitzero"`
	Tiers []billing.Tier `json:"tiers"`
}

// negated returns the line that cancels this one. Its prices stay as they are.
func (l Line) negated() Line {
	l.Devices, l.Bytes, l.Amount, l.Share.Days = -l.Devices, -l.Bytes, l.Amount.Neg(), -l.Share.Days
	for _, figure := range []*decimal.NullDecimal{&l.Quantity, &l.Base, &l.Invoiced} {
		if figure.Valid {
			figure.Decimal = figure.Decimal.Neg()
		}
	}
	return l
}

// sortLines puts each discount and tax below the lines that it is a share of. Charges keep their order.
func sortLines(lines []Line) {
	// A fee and usage have the same rank, -1, so that a tariff's two lines stay together.
	rank := func(kind Kind) int { return slices.Index([]Kind{Discount, Charge, CarriedOver, Tax}, kind) }
	slices.SortStableFunc(lines, func(a, b Line) int {
		return cmp.Or(cmp.Compare(rank(a.Kind), rank(b.Kind)), cmp.Compare(a.Month, b.Month), compareTariffs(a.Tariff, b.Tariff), cmp.Compare(a.Kind, b.Kind))
	})
}

// compareTariffs puts the empty name of a carried discount last.
func compareTariffs(a, b string) int {
	if a == "" || b == "" {
		return cmp.Compare(b, a)
	}
	return cmp.Compare(a, b)
}
