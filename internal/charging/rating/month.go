package rating

import (
	"cmp"
	"maps"
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Basis is all that a month's charges depend on, but for the usage.
type Basis struct {
	Month books.BillingMonth
	// Catalog may be nil with AsBilled. No one then owns anything.
	Catalog *catalog.Catalog
	Credits Credits
	// AsBilled keeps the entries' own amounts and currencies, and adds no fee or monthly price.
	AsBilled bool
	// Breakdown keeps each account's items and credits.
	Breakdown bool
}

// Month rates one month. [Month.Add] takes each device that was heard, and [Month.Accounts] then adds the rest.
// The amounts under a tariff for each window are those of the entries, which must be settled to be right.
type Month struct {
	Basis
	// Calendar is nil with AsBilled.
	Calendar *Calendar
	from, to int64
	accounts map[accountKey]*Account
	heard    []string
	// hasSilent says that the devices that were not heard have been added.
	hasSilent bool
}

type accountKey struct{ customer, tariff, currency string }

// NewMonth starts a month with no usage.
func NewMonth(basis Basis) *Month {
	m := &Month{Basis: basis, from: basis.Month.From.UnixMilli(), to: basis.Month.To.UnixMilli(), accounts: map[accountKey]*Account{}}
	if basis.Catalog != nil && !basis.AsBilled {
		// After a change of zone, the month's edges may lie in the calendar's months on either side.
		m.Calendar = NewCalendar(basis.Catalog, m.from+(m.to-m.from)/2)
	}
	return m
}

// Cuts returns the instants at which a device's sums must be kept apart.
func (m *Month) Cuts(device string) []int64 {
	return MergeCuts(m.Credits.Cuts(device, m.from, m.to), m.changesOfTerms(device))
}

func (m *Month) changesOfTerms(device string) []int64 {
	if m.Catalog == nil {
		return nil
	}
	return m.Catalog.Cuts(device, m.from, m.to)
}

// Add rates all of one device's sums for the month, kept apart at least at its [Month.Cuts].
func (m *Month) Add(device string, sums []books.Sum) []Part {
	if len(sums) == 0 {
		return nil
	}
	parts := m.usageParts(device, sums)
	if !m.AsBilled {
		m.heard = append(m.heard, device)
		parts = m.withShares(parts, m.Catalog.Assignments(device, m.Calendar.start(), m.Calendar.end()))
	}
	m.addParts(device, parts)
	return parts
}

// usageParts sorts a device's sums into the accounts in force at their start.
func (m *Month) usageParts(device string, sums []books.Sum) (parts []Part) {
	for i := range sums {
		sum := &sums[i]
		var terms catalog.Terms
		if m.Catalog != nil {
			terms = m.Catalog.Terms(device, sum.From)
		}
		var p *Part
		parts, p = partIn(parts, m.account(terms, sum.Currency))
		c := Charge{From: sum.From}
		_, credited := m.Credits.Reason(device, sum.From)
		if !credited {
			c.all = byteCount{sum.Bytes, sum.Withdrawn}
		}
		if !m.AsBilled && terms.Tariff.Monthly {
			c.counted, p.Allowance.Tariff = c.all, m.version(terms.Tariff, true)
		} else if m.AsBilled || !credited && sum.Currency == p.Account.Currency {
			c.Amount = sum.Amount
		}
		p.Heard, p.Charges = true, append(p.Charges, c)
	}
	return parts
}

// partIn finds a device's part in an account, or adds it.
func partIn(parts []Part, a *Account) ([]Part, *Part) {
	for i := range parts {
		if parts[i].Account == a {
			return parts, &parts[i]
		}
	}
	parts = append(parts, Part{Account: a})
	return parts, &parts[len(parts)-1]
}

// account returns where some terms are charged. The entries' currency counts only with AsBilled.
func (m *Month) account(terms catalog.Terms, billedIn string) *Account {
	k := accountKey{customer: terms.Customer.ID, currency: billedIn}
	if terms.Tariff != nil {
		k.tariff = terms.Tariff.Name
	}
	if !m.AsBilled {
		k.currency = terms.Tariff.Currency
	}
	a := m.accounts[k]
	if a == nil {
		a = &Account{Customer: terms.Customer, Tariff: k.tariff, Currency: k.currency, From: m.from, To: m.to, pooled: map[int64]byteCount{}}
		if m.accounts[k] = a; !m.AsBilled {
			a.Version = m.version(terms.Tariff, false)
			a.Fee = a.Version.Fee
		}
	}
	return a
}

// version returns the version whose fee, or whose monthly tiers, apply to the whole month.
// Only a month that a change of zone has moved can have two to choose from.
func (m *Month) version(t *catalog.Tariff, monthly bool) *catalog.Tariff {
	if last := m.Catalog.Tariff(t.Name, m.Calendar.end()-1); last.Currency == t.Currency && (last.Monthly || !monthly) {
		return last
	}
	return t
}

// addParts prices a device's parts, and adds each to its account.
func (m *Month) addParts(device string, parts []Part) {
	for i := range parts {
		p := &parts[i]
		p.Device = device
		slices.SortFunc(p.Charges, func(a, b Charge) int { return cmp.Compare(a.From, b.From) })
		a := p.Account
		a.add(p)
		if m.Breakdown {
			a.Items, a.Credits = append(a.Items, p.item()), append(a.Credits, m.creditsOf(p)...)
		}
	}
}

// creditsOf cuts a device's credits to the terms under which a part has usage.
// A customer so learns nothing of the device's time with another.
func (m *Month) creditsOf(p *Part) (credits []Credit) {
	if !p.Heard {
		return nil
	}
	from := m.from
	for _, to := range append(m.changesOfTerms(p.Device), m.to) {
		if slices.ContainsFunc(p.Charges, func(c Charge) bool { return from <= c.From && c.From < to }) {
			credits = append(credits, m.Credits.Between(p.Device, from, to)...)
		}
		from = to
	}
	return credits
}

// Accounts completes the month, so call it after the last [Month.Add]. It returns those with any usage or share, in no order.
func (m *Month) Accounts() []*Account {
	if !m.AsBilled && !m.hasSilent {
		m.addSilent()
		m.hasSilent = true
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(m.accounts)), func(a *Account) bool { return a.Heard+a.Paying == 0 })
}
