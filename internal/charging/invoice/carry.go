package invoice

import (
	"cmp"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/charging/catalog"
)

// Carry works out what closed months add to the first open one: the changes in their fees, usage and discounts, before tax.
type Carry struct {
	lines map[carryKey]*Line
	// latest has each customer's last invoice among those that were taken, by id.
	latest map[string]*Invoice
}

type carryKey struct {
	key
	tariff, month string
}

// NewCarry starts with nothing to carry over.
func NewCarry() *Carry { return &Carry{map[carryKey]*Line{}, map[string]*Invoice{}} }

// Repriced takes a closed month's invoices as they would be today, and every document issued since that month began.
// It carries over what the former differ by from all that the latter hold for the month.
func (c *Carry) Repriced(month string, today, closed []Invoice) {
	for i := range today {
		for _, line := range today[i].linesFor(month) {
			c.add(&today[i], month, line).Invoiced.Valid = true
		}
	}
	for i := range closed {
		for _, line := range closed[i].linesFor(month) {
			carried := c.add(&closed[i], month, line.negated())
			carried.Invoiced = decimal.NewNullDecimal(carried.Invoiced.Decimal.Add(line.Amount))
		}
	}
}

// linesFor returns the lines that price a month's devices. Charges and tax are never carried over.
func (v *Invoice) linesFor(month string) (lines []Line) {
	for _, line := range v.Lines {
		isOwn := v.Month == month && (line.Kind == Fee || line.Kind == Usage || line.Kind == Discount)
		if isOwn || line.Month == month {
			lines = append(lines, line)
		}
	}
	return lines
}

// Late carries over the invoices of entries that came after their month was closed without a catalog.
// They count no devices, since no invoice has said which were active.
func (c *Carry) Late(late []Invoice) {
	for i := range late {
		for _, line := range late[i].linesFor(late[i].Month) {
			line.Devices = 0
			c.add(&late[i], late[i].Month, line)
		}
	}
}

// LimitRefunds raises a month's negative lines, until together they refund no more on any invoice than those of another carry.
func (c *Carry) LimitRefunds(month string, limit *Carry) {
	allowed := limit.byInvoice(month)
	for k, lines := range c.byInvoice(month) {
		excess := decimal.Min(decimal.Zero, netOf(allowed[k])).Sub(netOf(lines))
		slices.SortFunc(lines, func(a, b *Line) int { return cmp.Compare(a.Tariff, b.Tariff) })
		for _, line := range lines {
			if withheld := decimal.Min(excess, line.Amount.Neg()); withheld.IsPositive() {
				line.Amount, excess = line.Amount.Add(withheld), excess.Sub(withheld)
			}
		}
	}
}

func (c *Carry) byInvoice(month string) map[key][]*Line {
	lines := map[key][]*Line{}
	for k, line := range c.lines {
		if k.month == month {
			lines[k.key] = append(lines[k.key], line)
		}
	}
	return lines
}

func netOf(lines []*Line) (net decimal.Decimal) {
	for _, line := range lines {
		net = net.Add(line.Amount)
	}
	return net
}

// Keep takes the carried lines of a month's invoices as they are, for those that replace them.
func (c *Carry) Keep(standing []Invoice) {
	for i := range standing {
		v := &standing[i]
		for _, line := range v.Lines {
			if line.Kind == CarriedOver {
				c.latest[v.Customer.ID], c.lines[carryKey{v.key(), line.Tariff, line.Month}] = v, &line
			}
		}
	}
}

func (c *Carry) add(v *Invoice, month string, line Line) (carried *Line) {
	c.latest[v.Customer.ID] = v
	k := carryKey{v.key(), line.Tariff, month}
	if carried = c.lines[k]; carried == nil {
		carried = &Line{Kind: CarriedOver, Tariff: line.Tariff, Month: month, Period: periodOfMonth(month)}
		c.lines[k] = carried
	}
	// Only devices with usage are counted. A fee line has those too, and would count them twice.
	if line.Kind != Fee {
		carried.Devices += line.Devices
	}
	carried.Bytes += line.Bytes
	carried.Amount = carried.Amount.Add(line.Amount)
	return carried
}

// Onto returns a month's invoices with the carried lines, and their tax worked out again. The month's catalog may be nil.
func (c *Carry) Onto(month string, invoices []Invoice, current *catalog.Catalog) []Invoice {
	all := newSet(month, current)
	for _, v := range invoices {
		v.Lines = slices.DeleteFunc(slices.Clone(v.Lines), func(line Line) bool { return line.Kind == Tax })
		all.invoices[v.key()] = &v
	}
	for k, line := range c.lines {
		if line.Devices == 0 && line.Bytes == 0 && line.Amount.IsZero() {
			continue
		}
		v := all.after(c.latest[k.customer], k.currency)
		v.Lines = append(v.Lines, *line)
	}
	return all.finish()
}

// after returns the invoice for the customer of an earlier one.
// A customer who has left the catalog may still owe, and keeps the name, address and tax of that invoice.
func (s *set) after(earlier *Invoice, currency string) *Invoice {
	if s.catalog != nil {
		if customer, listed := s.catalog.Customer(earlier.Customer.ID); listed {
			return s.of(customer, currency)
		}
	}
	v := s.of(earlier.Customer, currency)
	if v.Buyer = earlier.Buyer; earlier.Tax.Valid {
		v.Tax = earlier.Tax
	}
	return v
}
