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
	return c.listed(from, to, c.skippedRows(except))
}

// ListedAlike is [Catalog.Listed] without the ids. It yields assignments with the number of devices that have them, and
// the same ones may come again. Most of a million devices share a few thousand.
func (c *Catalog) ListedAlike(from, to int64, except []string) iter.Seq2[[]Assignment, int64] {
	return func(yield func([]Assignment, int64) bool) {
		skipped, devices := c.skippedRows(except), make([]int64, len(c.exact.table.list))
		for row := range c.exact.rows {
			if !skipped[row] && !c.exact.continues(row) && (row == 0 || !c.exact.continues(row-1)) && c.horizon.onlyEnds(&c.exact, row, from, to) {
				devices[c.exact.rows[row].grant]++
				skipped[row] = true
			}
		}
		var found []Assignment
		for i, count := range devices {
			if found = c.appendGrant(found[:0], c.exact.table.list[i], from, c.horizon.clip(to)); count > 0 && len(found) > 0 && !yield(found, count) {
				return
			}
		}
		for _, assignments := range c.listed(from, to, skipped) {
			if !yield(assignments, 1) {
				return
			}
		}
	}
}

// skippedRows marks the rows that a listing leaves out. That spares a million lookups in a map, which would take a third of its time.
func (c *Catalog) skippedRows(except []string) []bool {
	skipped := make([]bool, len(c.exact.rows))
	copy(skipped, c.unlisted)
	c.exact.mark(skipped, except, true)
	return skipped
}

// mark sets the marks of some devices' rows.
func (x *exactIndex) mark(marks []bool, devices []string, value bool) {
	for _, device := range devices {
		for row := x.firstRow(device); row < len(marks) && string(x.id(row)) == device; row++ {
			marks[row] = value
		}
	}
}

// continues reports whether the next row is the same device's.
func (x *exactIndex) continues(row int) bool {
	return row+1 < len(x.rows) && bytes.Equal(x.id(row), x.id(row+1))
}

// appendGrant adds the part of a grant that is in [from, to), if it has an owner.
func (c *Catalog) appendGrant(found []Assignment, g grant, from, to int64) []Assignment {
	if start, until := max(g.from, from), min(g.until, to); start < until && g.customer != 0 {
		return append(found, Assignment{c.termsOf(g, start), start, until})
	}
	return found
}

func (c *Catalog) listed(from, to int64, skipped []bool) iter.Seq2[[]byte, []Assignment] {
	return func(yield func([]byte, []Assignment) bool) {
		var found []Assignment
		for row := range c.exact.rows {
			if skipped[row] {
				continue
			}
			id, g := c.exact.id(row), c.exact.grant(row)
			if start, until := max(g.from, from), min(g.until, to); start < until && c.horizon != nil {
				found = append(found, c.Assignments(string(id), start, until)...)
			} else {
				found = c.appendGrant(found, g, from, to)
			}
			if len(found) == 0 || c.exact.continues(row) {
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
