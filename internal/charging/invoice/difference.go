package invoice

import (
	"bytes"
	"cmp"
	"encoding/json"
	"iter"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/charging/catalog"
)

// Difference is an invoice that would have other lines under another catalog. Its total may be the same.
type Difference struct {
	Customer        catalog.Customer
	Month, Currency string
	Before, After   decimal.Decimal
}

// Compare returns the differences between two sets of one month's invoices, each by customer and currency.
func Compare(before, after []Invoice) (differences []Difference) {
	for was, is := range pairs(before, after) {
		named := cmp.Or(is, was)
		was, is = cmp.Or(was, &Invoice{}), cmp.Or(is, &Invoice{})
		if !slices.EqualFunc(was.Lines, is.Lines, sameFigures) {
			differences = append(differences, Difference{named.Customer, named.Month, named.Currency, was.Total(), is.Total()})
		}
	}
	return differences
}

// pairs matches two sets of one month's invoices, each by customer and currency. An invoice that one set lacks is nil there.
func pairs(before, after []Invoice) iter.Seq2[*Invoice, *Invoice] {
	return func(yield func(was, is *Invoice) bool) {
		for len(before) > 0 || len(after) > 0 {
			var was, is *Invoice
			takesBefore := len(after) == 0 || len(before) > 0 && before[0].key().compare(after[0].key()) <= 0
			takesAfter := len(before) == 0 || len(after) > 0 && after[0].key().compare(before[0].key()) <= 0
			if takesBefore {
				was, before = &before[0], before[1:]
			}
			if takesAfter {
				is, after = &after[0], after[1:]
			}
			if !yield(was, is) {
				return
			}
		}
	}
}

// Same reports that two invoices have the same parties, and lines that read the same.
func (v *Invoice) Same(other *Invoice) bool {
	return v.Customer == other.Customer && v.Buyer == other.Buyer && v.Seller == other.Seller && v.Currency == other.Currency &&
		v.Tax.Valid == other.Tax.Valid && v.Tax.Decimal.Equal(other.Tax.Decimal) && slices.EqualFunc(v.Lines, other.Lines, sameLine)
}

// sameLine compares lines as they are stored, where each number has one spelling.
// A line with no period was closed by an earlier release, and has nothing but its figures.
func sameLine(a, b Line) bool {
	if a.Period == (Period{}) || b.Period == (Period{}) {
		return sameFigures(a, b)
	}
	storedA, _ := json.Marshal(a) // Any line has an encoding.
	storedB, _ := json.Marshal(b)
	return bytes.Equal(storedA, storedB)
}

func sameFigures(a, b Line) bool {
	return a.Kind == b.Kind && a.Tariff == b.Tariff && a.Month == b.Month && a.Devices == b.Devices && a.Bytes == b.Bytes && a.Amount.Equal(b.Amount)
}
