package invoice

import "slices"

// Reissue returns the documents that turn a month's standing invoices into today's, by customer and currency:
// for each invoice that differs, its credit note and then its replacement. Either may be missing, where a customer
// is new to the month or has nothing left in it. The documents have no numbers or dates yet.
func Reissue(standing, today []Invoice) (documents []Invoice) {
	for was, is := range pairs(standing, today) {
		if was != nil && is != nil && was.Same(is) {
			continue
		}
		if was != nil {
			documents = append(documents, was.creditNote())
		}
		if is != nil {
			replacement := *is
			if was != nil {
				replacement.Replaces, replacement.CancelledDate = was.Number, was.Date
			}
			documents = append(documents, replacement)
		}
	}
	return documents
}

// creditNote cancels an invoice: it has the same parties, and the opposite of each line.
func (v *Invoice) creditNote() Invoice {
	note := Invoice{
		Customer: v.Customer, Month: v.Month, Currency: v.Currency, Seller: v.Seller, Buyer: v.Buyer, Tax: v.Tax,
		Cancels: v.Number, CancelledDate: v.Date,
	}
	for _, line := range v.Lines {
		note.Lines = append(note.Lines, line.negated())
	}
	return note
}

// Standing returns the invoices among a month's documents that no credit note cancels, by customer and currency.
func Standing(documents []Invoice) []Invoice {
	cancelled := map[string]bool{}
	for i := range documents {
		if number := documents[i].Cancels; number != "" {
			cancelled[number] = true
		}
	}
	standing := slices.DeleteFunc(slices.Clone(documents), func(v Invoice) bool { return v.Cancels != "" || cancelled[v.Number] })
	slices.SortFunc(standing, func(a, b Invoice) int { return a.key().compare(b.key()) })
	return standing
}
