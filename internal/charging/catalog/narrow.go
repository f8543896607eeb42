package catalog

import "slices"

// Owners returns the id of each customer who has a device at some time in [from, to), in order of time. The empty id is no one.
func (c *Catalog) Owners(device string, from, to int64) []string {
	owners := []string{c.Terms(device, from).Customer.ID}
	for _, cut := range c.Cuts(device, from, to) {
		owners = append(owners, c.Terms(device, cut).Customer.ID)
	}
	return owners
}

// Narrowed returns the catalog for rating only some customers: [Catalog.Listed] leaves out the devices that they never have.
// It also returns their devices, in order. That list is nil if they may have any other, by a pattern or as no one.
func (c *Catalog) Narrowed(customers []string) (_ *Catalog, devices []string) {
	isWanted := make([]bool, len(c.head.Customers))
	for _, id := range customers {
		if i, found := c.head.customerIndex(id); found {
			isWanted[i] = true
		}
	}
	devices = []string{}
	for row := range c.exact.rows {
		if isWanted[c.exact.grant(row).customer] {
			devices = append(devices, string(c.exact.id(row)))
		}
	}
	devices = slices.Compact(devices)
	narrowed := *c
	narrowed.unlisted = make([]bool, len(c.exact.rows))
	for row := range narrowed.unlisted {
		narrowed.unlisted[row] = true
	}
	c.exact.mark(narrowed.unlisted, devices, false)
	if isWanted[0] || slices.ContainsFunc(c.patterns.list, func(p pattern) bool { return isWanted[p.customer] }) {
		devices = nil
	}
	return &narrowed, devices
}

// Concerned returns the customers whose invoices an edit may change, with repeats. next is the catalog that the edit makes.
func (c *Catalog) Concerned(e *Edit, next *Catalog) []string {
	if e.Move == nil {
		return []string{e.Customer}
	}
	var customers []string
	for _, device := range e.Move.Devices {
		customers = append(append(customers, c.Owners(device, e.Move.From, Forever)...), next.Owners(device, e.Move.From, Forever)...)
		// An earlier owner may lose or gain the day of the move.
		for _, earlier := range c.Assignments(device, Always, e.Move.From) {
			customers = append(customers, earlier.Customer.ID)
		}
	}
	return customers
}
