package settling

import (
	"slices"

	"github.com/meterd/meterd/internal/books"
)

// Owned returns the parts of [from, to) in which a customer had each of some devices, which must be in order.
// A closed month goes by the catalog that it was invoiced by. The empty id is no one, who also has all time that no catalog prices.
func (s *State) Owned(customer string, devices []string, from, to int64) (books.Spans, error) {
	owned := make([][]books.Span, len(devices))
	add := func(i int, from, to int64) {
		if last := len(owned[i]) - 1; last >= 0 && owned[i][last].To == from {
			owned[i][last].To = to
		} else {
			owned[i] = append(owned[i], books.Span{Device: devices[i], From: from, To: to})
		}
	}
	// The eras go outside, so that each closed month's catalog is read once.
	for _, e := range s.eras() {
		span, overlaps := e.clip(books.Span{From: from, To: to})
		if !overlaps {
			continue
		}
		c, err := s.CatalogOf(e.version)
		if err != nil {
			return nil, err
		}
		for i, device := range devices {
			if c == nil {
				if customer == "" {
					add(i, span.From, span.To)
				}
				continue
			}
			start := span.From
			for _, end := range append(c.Cuts(device, span.From, span.To), span.To) {
				if c.Terms(device, start).Customer.ID == customer {
					add(i, start, end)
				}
				start = end
			}
		}
	}
	return append(books.Spans{}, slices.Concat(owned...)...), nil
}
