package rating

import (
	"cmp"
	"maps"
	"slices"

	"github.com/shopspring/decimal"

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
	// Breakdown keeps each account's shares and credits. Without it, nothing is kept for each device.
	Breakdown bool
}

// Month rates one month, a device at a time.
// The amounts under a tariff for each window are those of the entries, which must be settled to be right.
type Month struct {
	Basis
	from, to int64
	accounts map[Plan]*Account
}

// Plan is a customer on a tariff.
type Plan struct {
	Customer         catalog.Customer
	Tariff, Currency string
}

// Account is the devices under one plan.
type Account struct {
	Plan
	Devices, Bytes int64
	// Fee is for each device, and Amount for the usage that is not pooled.
	Fee, Amount decimal.Decimal
	Shares      []Share
	Credits     []Credit

	poolTariff *catalog.Tariff
	pooled     map[int64]byteCount // by the start of a charge
}

// Share is one device's part in an account.
type Share struct {
	Device  string
	Account *Account
	// Pooled says that the account's pool has the price and the allowance of its bytes.
	Pooled bool
	Usage
}

// NewMonth starts a month with no usage.
func NewMonth(basis Basis) *Month {
	return &Month{basis, basis.Month.From.UnixMilli(), basis.Month.To.UnixMilli(), map[Plan]*Account{}}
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
func (m *Month) Add(device string, sums []books.Sum) (shares []Share) {
	for i := range sums {
		sum := &sums[i]
		account, tariff := m.account(device, sum)
		at := slices.IndexFunc(shares, func(s Share) bool { return s.Account == account })
		if at < 0 {
			at, shares = len(shares), append(shares, Share{Device: device, Account: account})
		}
		s, c := &shares[at], Charge{From: sum.From}
		_, credited := m.Credits.Reason(device, sum.From)
		if !credited {
			c.all = byteCount{sum.Bytes, sum.Withdrawn}
		}
		if !m.AsBilled && tariff.Monthly {
			c.counted, s.Allowance = c.all, Allowance{Tariff: m.version(tariff, true), Devices: 1}
		} else if m.AsBilled || !credited && sum.Currency == account.Currency {
			c.Amount = sum.Amount
		}
		s.Charges = append(s.Charges, c)
	}
	for i := range shares {
		m.addShare(&shares[i])
	}
	return shares
}

// account returns where a sum is charged, and by which tariff.
func (m *Month) account(device string, sum *books.Sum) (_ *Account, tariff *catalog.Tariff) {
	plan := Plan{Currency: sum.Currency}
	if m.Catalog != nil {
		terms := m.Catalog.Terms(device, sum.From)
		plan.Customer, plan.Tariff, tariff = terms.Customer, terms.Tariff.Name, terms.Tariff
	}
	if !m.AsBilled {
		plan.Currency = tariff.Currency
	}
	a := m.accounts[plan]
	if a == nil {
		a = &Account{Plan: plan, pooled: map[int64]byteCount{}}
		if m.accounts[plan] = a; !m.AsBilled {
			a.Fee = m.version(tariff, false).Fee
		}
	}
	return a, tariff
}

// version returns the version whose fee, or whose monthly tiers, apply to the whole month.
// Only a month that a change of zone has lengthened can have two to choose from.
func (m *Month) version(t *catalog.Tariff, monthly bool) *catalog.Tariff {
	if last := m.Catalog.Tariff(t.Name, m.to-1); last.Currency == t.Currency && (last.Monthly || !monthly) {
		return last
	}
	return t
}

func (m *Month) addShare(s *Share) {
	a := s.Account
	slices.SortFunc(s.Charges, func(a, b Charge) int { return cmp.Compare(a.From, b.From) })
	if t := s.Allowance.Tariff; t != nil && t.Pool != catalog.NoPool && a.Customer.ID != "" {
		s.Pooled, s.Allowance, a.poolTariff = true, Allowance{}, t
	}
	s.total()
	if s.Pooled && s.Bytes > 0 {
		for _, c := range s.Charges {
			a.pooled[c.From] = a.pooled[c.From].plus(c.counted).reduced()
		}
	}
	a.Devices, a.Bytes, a.Amount = a.Devices+1, books.AddNetBytes(a.Bytes, s.Bytes), add(a.Amount, s.Amount)
	if m.Breakdown {
		a.Shares, a.Credits = append(a.Shares, *s), append(a.Credits, m.creditsOf(s)...)
	}
}

// creditsOf cuts a device's credits to the terms under which a share has usage.
// A customer so learns nothing of the device's time with another.
func (m *Month) creditsOf(s *Share) (credits []Credit) {
	from := m.from
	for _, to := range append(m.changesOfTerms(s.Device), m.to) {
		if slices.ContainsFunc(s.Charges, func(c Charge) bool { return from <= c.From && c.From < to }) {
			credits = append(credits, m.Credits.Between(s.Device, from, to)...)
		}
		from = to
	}
	return credits
}

// Accounts returns those with any usage so far, in no order.
func (m *Month) Accounts() []*Account { return slices.Collect(maps.Values(m.accounts)) }

// Pool rates the bytes that the account's devices have pooled so far. It is empty if none is pooled.
func (a *Account) Pool() Usage {
	u := Usage{Allowance: Allowance{Tariff: a.poolTariff, Devices: int(a.Devices)}}
	for _, from := range slices.Sorted(maps.Keys(a.pooled)) {
		u.Charges = append(u.Charges, Charge{From: from, all: a.pooled[from], counted: a.pooled[from]})
	}
	u.total()
	return u
}
