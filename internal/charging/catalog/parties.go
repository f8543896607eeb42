package catalog

import (
	"cmp"
	"iter"
	"slices"

	"github.com/shopspring/decimal"
)

// Language is that of an invoice's page. The zero value means English.
type Language string

// The languages.
const (
	English Language = "en"
	German  Language = "de"
	Chinese Language = "zh"
)

// Seller is whom invoices come from. Address and Payment may have several lines.
type Seller struct {
	Name    string `json:"name,omitempty"`
	Address string `json:"address,omitempty"`
	TaxID   string `json:"tax_id,omitempty"`
	Payment string `json:"payment,omitempty"`
	// DueDays run from an invoice's date to its due date.
	DueDays int `json:"due_days,omitempty"`
}

// Buyer is what an invoice says of a [Customer] beside its id and name. Address and Note may have several lines.
type Buyer struct {
	Address   string   `json:"address,omitempty"`
	TaxID     string   `json:"tax_id,omitempty"`
	Reference string   `json:"reference,omitempty"`
	Note      string   `json:"note,omitempty"`
	Language  Language `json:"language,omitempty"`
}

// Charge is a single amount that a customer owes, such as a router's price. It may be negative, and is not rounded.
type Charge struct {
	Date     int64           `json:"date"`
	Text     string          `json:"text"`
	Amount   decimal.Decimal `json:"amount"`
	Currency string          `json:"currency"`
	// ID is optional. A customer has only one charge with each.
	ID string `json:"id,omitempty"`
}

// sellerTerms are the [seller] table. Language and Tax are for the customers that have none of their own.
type sellerTerms struct {
	Seller
	Language Language `json:"language,omitempty"`
	Tax      schedule `json:"tax,omitempty"`
}

// contract is all of a [[customer]] table but its id, name and devices.
type contract struct {
	Buyer
	Tax      schedule `json:"tax,omitempty"`
	Discount schedule `json:"discount,omitempty"`
	// Charges are by date.
	Charges []Charge `json:"charges,omitempty"`
}

func (c contract) isEmpty() bool {
	return c.Buyer == Buyer{} && len(c.Tax)+len(c.Discount)+len(c.Charges) == 0
}

// schedule is a percentage over time. Its steps are by date.
type schedule []step

type step struct {
	From    int64           `json:"from"`
	Percent decimal.Decimal `json:"percent"`
}

// at returns the percentage of the latest step that has begun, or otherwise if none has.
func (s schedule) at(instant int64, otherwise decimal.NullDecimal) decimal.NullDecimal {
	for _, step := range slices.Backward(s) {
		if step.From <= instant {
			return decimal.NewNullDecimal(step.Percent)
		}
	}
	return otherwise
}

// Seller is zero if the catalog names none.
func (c *Catalog) Seller() Seller { return c.head.Seller.Seller }

// Buyer returns a customer's details, with the seller's language if it has none of its own.
func (c *Catalog) Buyer(id string) Buyer {
	buyer := c.head.Contracts[id].Buyer
	buyer.Language = cmp.Or(buyer.Language, c.head.Seller.Language)
	return buyer
}

// Tax returns the percentage that a customer pays at an instant: its own, or else the seller's. It is not set if neither states one.
// Devices that no one owns pay none, since their invoice is sent to no one.
func (c *Catalog) Tax(id string, at int64) decimal.NullDecimal {
	if id == "" {
		return decimal.NullDecimal{}
	}
	return c.head.Contracts[id].Tax.at(at, c.head.Seller.Tax.at(at, decimal.NullDecimal{}))
}

// Discount returns the percentage that a customer is let off at an instant.
func (c *Catalog) Discount(id string, at int64) decimal.Decimal {
	return c.head.Contracts[id].Discount.at(at, decimal.NullDecimal{}).Decimal
}

// Charges yields those dated in [from, to), by customer and date.
func (c *Catalog) Charges(from, to int64) iter.Seq2[Customer, Charge] {
	return func(yield func(Customer, Charge) bool) {
		for _, customer := range c.Customers() {
			for _, charge := range c.head.Contracts[customer.ID].Charges {
				if from <= charge.Date && charge.Date < to && !yield(customer, charge) {
					return
				}
			}
		}
	}
}
