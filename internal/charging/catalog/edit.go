package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Edit is a change to a catalog that is made without a file. A [Request] gives one, and it has one of Details, Charge and Move.
// Central stores it in place of the catalog that it makes, so what [Catalog.With] does with one must never change.
type Edit struct {
	// Summary says to people what it does.
	Summary string `json:"summary"`
	// Customer is empty for a move that leaves its devices with no owner.
	Customer string   `json:"customer,omitempty"`
	Details  *Details `json:"details,omitempty"`
	Charge   *Charge  `json:"charge,omitempty"`
	Move     *Move    `json:"move,omitempty"`
}

// Details are all of a customer but its devices and charges.
type Details struct {
	Name string `json:"name"`
	contract
	// Changed has the file's keys for those that the edit has changed.
	Changed []string `json:"changed,omitempty"`
	// IsNew says that the edit has added the customer.
	IsNew bool `json:"is_new,omitempty"`
}

// Move gives devices to a customer, or to no one.
type Move struct {
	Devices []string `json:"devices"`
	Tariff  string   `json:"tariff"`
	From    int64    `json:"from"`
	// Made is when it was asked for. An assignment that begins after both this and From stays.
	Made int64 `json:"made"`
}

// Since returns the earliest instant of which the edit says something new.
func (e *Edit) Since() int64 {
	switch {
	case e.Move != nil:
		return e.Move.From
	case e.Charge != nil:
		return e.Charge.Date
	case e.Details.IsNew:
		return Forever
	}
	return Always
}

// Renames reports that the edit gives a customer another name.
func (e *Edit) Renames() bool {
	return e.Details != nil && !e.Details.IsNew && slices.Contains(e.Details.Changed, "name")
}

// MayBackdate is false for an edit that leaves the prices in [Catalog.Past] alone, which spares rating them.
func (c *Catalog) MayBackdate(e *Edit, now int64) bool {
	switch {
	case e.Since() >= now:
		return false
	case e.Move != nil:
		return slices.ContainsFunc(e.Move.Devices, func(device string) bool { return len(c.Assignments(device, e.Move.From, now)) > 0 })
	case e.Charge != nil:
		return e.Charge.Date < c.dayStart(now)
	}
	return slices.Contains(e.Details.Changed, "tax") || slices.Contains(e.Details.Changed, "discount")
}

// MovedDevices gives each device that some edits move, with the earliest instant from which they do.
func MovedDevices(edits []*Edit) map[string]int64 {
	since := map[string]int64{}
	for _, e := range edits {
		if e.Move == nil {
			continue
		}
		for _, device := range e.Move.Devices {
			if earlier, moved := since[device]; !moved || e.Move.From < earlier {
				since[device] = e.Move.From
			}
		}
	}
	return since
}

// With returns the catalog after some edits, each of which was made for the catalog before it.
// It copies the assignments once, however many edits there are.
func (c *Catalog) With(edits ...*Edit) *Catalog {
	if len(edits) == 0 {
		return c
	}
	return c.overlaid(edits).catalog()
}

// overlay is what edits have changed in a catalog.
type overlay struct {
	base *Catalog
	// details and the added charges are by customer.
	details map[string]*Details
	charges map[string][]Charge
	// tenures replace all of a device's exact assignments.
	tenures map[string][]tenure
}

func (c *Catalog) overlaid(edits []*Edit) *overlay {
	o := &overlay{c, map[string]*Details{}, map[string][]Charge{}, map[string][]tenure{}}
	for _, e := range edits {
		switch {
		case e.Details != nil:
			o.details[e.Customer] = e.Details
		case e.Charge != nil:
			o.charges[e.Customer] = append(o.charges[e.Customer], *e.Charge)
		default:
			for _, device := range e.Move.Devices {
				had, edited := o.tenures[device]
				if !edited {
					had = c.tenures(device)
				}
				o.tenures[device] = c.moved(device, had, e)
			}
		}
	}
	return o
}

func (o *overlay) catalog() *Catalog {
	c := *o.base
	c.head.Customers, c.head.Contracts = o.customers(), o.contracts()
	// A new customer shifts the indexes of those after it.
	renumbered := make([]uint32, len(o.base.head.Customers))
	for i, customer := range o.base.head.Customers {
		renumbered[i], _ = c.head.customerIndex(customer.ID)
	}
	c.patterns.list, c.exact.table.list = slices.Clone(c.patterns.list), slices.Clone(c.exact.table.list)
	for i, p := range c.patterns.list {
		c.patterns.list[i].customer = renumbered[p.customer]
	}
	for i, g := range c.exact.table.list {
		c.exact.table.list[i].customer = renumbered[g.customer]
	}
	grants := map[string][]grant{}
	for device, tenures := range o.tenures {
		grants[device] = c.head.grantsOf(tenures)
	}
	c.exact.replace(grants)
	return &c
}

func (o *overlay) customers() []Customer {
	customers := slices.Clone(o.base.head.Customers)
	for id, details := range o.details {
		if i, found := o.base.head.customerIndex(id); found {
			customers[i].Name = details.Name
		} else {
			customers = append(customers, Customer{id, details.Name})
		}
	}
	slices.SortFunc(customers, func(a, b Customer) int { return strings.Compare(a.ID, b.ID) })
	return customers
}

func (o *overlay) contracts() map[string]contract {
	contracts := map[string]contract{}
	maps.Copy(contracts, o.base.head.Contracts)
	for id, details := range o.details {
		terms := details.contract
		terms.Charges = contracts[id].Charges
		contracts[id] = terms
	}
	for id, added := range o.charges {
		terms := contracts[id]
		terms.Charges = slices.Concat(terms.Charges, added)
		slices.SortStableFunc(terms.Charges, func(a, b Charge) int { return cmp.Compare(a.Date, b.Date) })
		contracts[id] = terms
	}
	maps.DeleteFunc(contracts, func(_ string, terms contract) bool { return terms.isEmpty() })
	return contracts
}
