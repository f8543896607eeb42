package catalog

import (
	"bytes"
	"iter"
)

// Assignment is a time, [From, Until), in which a device has one owner and tariff.
type Assignment struct {
	Terms
	From, Until int64
}

// Assignments returns those that are in force for a device in [from, to), by its id or by a pattern.
// They are cut to that time, and in order.
func (c *Catalog) Assignments(device string, from, to int64) (found []Assignment) {
	for _, until := range append(c.Cuts(device, from, to), to) {
		if terms := c.Terms(device, from); terms.Customer.ID != "" {
			found = append(found, Assignment{terms, from, until})
		}
		from = until
	}
	return found
}

// Listed yields each device that is assigned by its id at some time in [from, to), with those assignments as [Catalog.Assignments] has them.
// It leaves out some devices, and patterns, which list none. What it yields is valid only until the next device, and must not be changed.
func (c *Catalog) Listed(from, to int64, except []string) iter.Seq2[[]byte, []Assignment] {
	return func(yield func([]byte, []Assignment) bool) {
		// Marking rows spares a million lookups in a map, which would take a third of the time.
		skipped := make([]bool, len(c.exact.rows))
		for _, device := range except {
			for row := c.exact.firstRow(device); row < len(skipped) && string(c.exact.id(row)) == device; row++ {
				skipped[row] = true
			}
		}
		var found []Assignment
		for row := range c.exact.rows {
			if skipped[row] {
				continue
			}
			id, g := c.exact.id(row), c.exact.grant(row)
			if start, until := max(g.from, from), min(g.until, to); start < until && c.horizon != nil {
				found = append(found, c.Assignments(string(id), start, until)...)
			} else if start < until && g.customer != 0 {
				found = append(found, Assignment{c.termsOf(g, start), start, until})
			}
			if len(found) == 0 || row+1 < len(c.exact.rows) && bytes.Equal(id, c.exact.id(row+1)) {
				continue
			}
			if !yield(id, found) {
				return
			}
			found = found[:0]
		}
	}
}

// Holding is what a customer has at one instant.
type Holding struct {
	// Devices counts those that it has by their ids.
	Devices  int
	Patterns []string
}

// Holdings yields each customer, by id, with what it has at an instant.
func (c *Catalog) Holdings(at int64) iter.Seq2[Customer, Holding] {
	return func(yield func(Customer, Holding) bool) {
		held := make([]Holding, len(c.head.Customers))
		for row := range c.exact.rows {
			if g := c.exact.grant(row); g.holds(at) {
				held[g.customer].Devices++
			}
		}
		for _, p := range c.patterns.list {
			if p.holds(at) {
				held[p.customer].Patterns = append(held[p.customer].Patterns, p.text)
			}
		}
		for i, customer := range c.Customers() {
			if !yield(customer, held[i+1]) {
				return
			}
		}
	}
}
