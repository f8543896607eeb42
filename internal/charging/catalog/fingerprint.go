package catalog

import (
	"encoding/json"

	"github.com/cespare/xxhash/v2"
	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/storage/wire"
)

// Fingerprint is a hash of what the catalog says of the month [from, to). Catalogs with the same one give
// that month the same lines and parties, which spares pricing it under each.
func (c *Catalog) Fingerprint(from, to int64) uint64 {
	type party struct {
		Customer Customer
		Buyer    Buyer
		Tax      decimal.NullDecimal
		Discount decimal.Decimal
	}
	partyOf := func(customer Customer) party {
		return party{customer, c.Buyer(customer.ID), c.Tax(customer.ID, to-1), c.Discount(customer.ID, to-1)}
	}
	var tariffs, parties []uint64
	for _, versions := range c.head.Tariffs {
		tariffs = append(tariffs, hashOf(versionsWithin(versions, from, to)))
	}
	for _, customer := range c.head.Customers {
		parties = append(parties, hashOf(partyOf(customer)))
	}
	sum, part := xxhash.New(), wire.Uints(nil, hashOf(c.head.Zone), hashOf(c.Seller()), tariffs[c.head.Default])
	for customer, charge := range c.Charges(from, to) {
		part = wire.Uints(part, hashOf(partyOf(customer)), hashOf(charge))
	}
	_, _ = sum.Write(part) // Writing to a hash never fails.
	add := func(match []byte, g grant) {
		if start, until := max(g.from, from), min(g.until, to); start < until {
			part = wire.Ints(wire.Uints(wire.Text(part[:0], match), parties[g.customer], tariffs[g.tariff]), start, until)
			_, _ = sum.Write(part)
		}
	}
	for _, p := range c.patterns.list {
		add([]byte(p.text), p.grant)
	}
	for row := range c.exact.rows {
		add(c.exact.id(row), c.exact.grant(row))
	}
	return sum.Sum64()
}

func hashOf[T any](value T) uint64 {
	text, _ := json.Marshal(value) // A catalog holds nothing that JSON refuses.
	return xxhash.Sum64(text)
}
