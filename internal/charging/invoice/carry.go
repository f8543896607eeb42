package invoice

import (
	"slices"

	"github.com/meterd/meterd/internal/charging/catalog"
)

// Carry works out what closed months add to the first open one.
type Carry struct {
	lines     map[carryKey]*Line
	customers map[string]catalog.Customer
}

type carryKey struct {
	key
	tariff, month string
}

// NewCarry starts with nothing to carry over.
func NewCarry() *Carry { return &Carry{map[carryKey]*Line{}, map[string]catalog.Customer{}} }

// Repriced takes a closed month's invoices as they would be today, and every invoice closed since that month began.
// It carries over what the former differ by from all that the latter hold for the month.
func (c *Carry) Repriced(month string, today, closed []Invoice) {
	for i := range today {
		for _, line := range today[i].Lines {
			c.add(&today[i], month, line)
		}
	}
	for i := range closed {
		for _, line := range closed[i].Lines {
			if line.Month == month || line.Month == "" && closed[i].Month == month {
				line.Devices, line.Bytes, line.Amount = -line.Devices, -line.Bytes, line.Amount.Neg()
				c.add(&closed[i], month, line)
			}
		}
	}
}

// Late carries over the invoices of entries that came after their month was closed without a catalog.
// They count no devices, since no invoice has said which were active.
func (c *Carry) Late(late []Invoice) {
	for i := range late {
		for _, line := range late[i].Lines {
			line.Devices = 0
			c.add(&late[i], late[i].Month, line)
		}
	}
}

func (c *Carry) add(v *Invoice, month string, line Line) {
	c.customers[v.Customer.ID] = v.Customer
	k := carryKey{v.key(), line.Tariff, month}
	carried := c.lines[k]
	if carried == nil {
		carried = &Line{Kind: CarriedOver, Tariff: line.Tariff, Month: month}
		c.lines[k] = carried
	}
	// A fee line counts the same devices as its usage line.
	if line.Kind != Fee {
		carried.Devices += line.Devices
	}
	carried.Bytes += line.Bytes
	carried.Amount = carried.Amount.Add(line.Amount)
}

// Onto returns a month's invoices with the carried lines. The month's catalog may be nil.
func (c *Carry) Onto(month string, invoices []Invoice, current *catalog.Catalog) []Invoice {
	all := newSet(month)
	for _, v := range invoices {
		v.Lines = slices.Clone(v.Lines)
		all.invoices[v.key()] = &v
	}
	for k, line := range c.lines {
		if line.Devices == 0 && line.Bytes == 0 && line.Amount.IsZero() {
			continue
		}
		v := all.of(c.customer(k.customer, current), k.currency)
		v.Lines = append(v.Lines, *line)
	}
	return all.sorted()
}

// customer names one as the current catalog does, or else as before, since one who has left may still owe.
func (c *Carry) customer(id string, current *catalog.Catalog) catalog.Customer {
	if current != nil {
		if customer, listed := current.Customer(id); listed {
			return customer
		}
	}
	return c.customers[id]
}
