package invoice

import (
	"slices"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Basis is all that a month's invoices depend on, but for the usage.
type Basis struct {
	Month books.BillingMonth
	// Catalog may be nil with AsBilled. No one then owns anything.
	Catalog *catalog.Catalog
	Credits rating.Credits
	// AsBilled keeps the entries' own amounts and currencies, and adds no fee or monthly price.
	AsBilled bool
	// Breakdown lists each invoice's devices and credits.
	Breakdown bool
}

// Builder adds up one month, a device at a time. Without a breakdown it keeps nothing for each device.
//
// The amounts under a tariff for each window are those of the entries, which must be settled to be right.
type Builder struct {
	Basis
	from, to int64
	accounts map[accountKey]*account
	// shares are those of the device in hand.
	shares []share
}

type accountKey struct {
	key
	tariff string
}

// account is a customer's devices under one tariff.
type account struct {
	customer catalog.Customer
	fee      decimal.Decimal
	devices  int64
	bytes    int64
	// amount is exact, and leaves out the pool.
	amount decimal.Decimal
	// pool is the tariff that prices pooledBytes, if any device is pooled.
	pool        *catalog.Tariff
	pooledBytes uint64

	breakdown []Device
	credits   []rating.Credit
}

// share is one device's part in an account.
type share struct {
	key     accountKey
	account *account
	// monthly is the tariff that prices monthlyBytes, if the device was under one.
	monthly             *catalog.Tariff
	bytes, monthlyBytes byteCount
	amount              decimal.Decimal
	// listedFrom holds the start of each stretch whose credits are listed.
	listedFrom []int64
}

// byteCount keeps apart what was withdrawn, which may come before what it is taken from.
type byteCount struct{ billed, withdrawn uint64 }

func (c *byteCount) add(sum *books.Sum) {
	c.billed, c.withdrawn = books.AddBytes(c.billed, sum.Bytes), books.AddBytes(c.withdrawn, sum.Withdrawn)
}

// NewBuilder starts a month with no usage.
func NewBuilder(basis Basis) *Builder {
	return &Builder{Basis: basis, from: basis.Month.From.UnixMilli(), to: basis.Month.To.UnixMilli(), accounts: map[accountKey]*account{}}
}

// Cuts returns the instants at which a device's sums must be kept apart.
func (b *Builder) Cuts(device string) []int64 {
	credits := b.Credits.Cuts(device, b.from, b.to)
	if b.Catalog == nil {
		return credits
	}
	return rating.MergeCuts(credits, b.Catalog.Cuts(device, b.from, b.to))
}

// Add takes all of one device's sums for the month, kept apart at least at its [Builder.Cuts].
func (b *Builder) Add(device string, sums []books.Sum) {
	b.shares = b.shares[:0]
	for i := range sums {
		b.addSum(device, &sums[i])
	}
	for i := range b.shares {
		b.addShare(device, &b.shares[i])
	}
}

func (b *Builder) addSum(device string, sum *books.Sum) {
	var terms catalog.Terms
	k := accountKey{key: key{currency: sum.Currency}}
	if b.Catalog != nil {
		terms = b.Catalog.Terms(device, sum.From)
		k.customer, k.tariff = terms.Customer.ID, terms.Tariff.Name
	}
	if !b.AsBilled {
		k.currency = terms.Tariff.Currency
	}
	s := b.share(k, terms)
	_, credited := b.Credits.Reason(device, sum.From)
	if b.Breakdown {
		b.listCredits(device, sum.From, s)
	}
	if !credited {
		s.bytes.add(sum)
	}
	switch {
	case b.AsBilled, !credited && !terms.Tariff.Monthly && sum.Currency == k.currency:
		s.amount = add(s.amount, sum.Amount)
	case !credited && terms.Tariff.Monthly:
		s.monthlyBytes.add(sum)
	}
	if !b.AsBilled && terms.Tariff.Monthly {
		s.monthly = b.monthsVersion(terms.Tariff, true)
	}
}

// add spares the arithmetic for the many amounts that are zero.
func add(a, b decimal.Decimal) decimal.Decimal {
	switch {
	case b.IsZero():
		return a
	case a.IsZero():
		return b
	}
	return a.Add(b)
}

// monthsVersion returns the version whose fee, or whose monthly tiers, apply to the whole month.
// Only a month that a change of zone has lengthened can have two to choose from.
func (b *Builder) monthsVersion(t *catalog.Tariff, monthly bool) *catalog.Tariff {
	if last := b.Catalog.Version(t, b.to-1); last.Currency == t.Currency && (last.Monthly || !monthly) {
		return last
	}
	return t
}

func (b *Builder) share(k accountKey, terms catalog.Terms) *share {
	if i := slices.IndexFunc(b.shares, func(s share) bool { return s.key == k }); i >= 0 {
		return &b.shares[i]
	}
	a := b.accounts[k]
	if a == nil {
		a = &account{customer: terms.Customer}
		if !b.AsBilled {
			a.fee = b.monthsVersion(terms.Tariff, false).Fee
		}
		b.accounts[k] = a
	}
	b.shares = append(b.shares, share{key: k, account: a})
	return &b.shares[len(b.shares)-1]
}

// listCredits notes the device's credits in the time around an instant for which it has the same terms.
// A customer so learns nothing of the device's time with another.
func (b *Builder) listCredits(device string, at int64, s *share) {
	from, to := b.from, b.to
	if b.Catalog != nil {
		for _, cut := range b.Catalog.Cuts(device, b.from, b.to) {
			if cut <= at {
				from = cut
			} else {
				to = min(to, cut)
			}
		}
	}
	if !slices.Contains(s.listedFrom, from) {
		s.listedFrom = append(s.listedFrom, from)
		s.account.credits = append(s.account.credits, b.Credits.Between(device, from, to)...)
	}
}

func (b *Builder) addShare(device string, s *share) {
	a := s.account
	bytes := books.NetBytes(s.bytes.billed, s.bytes.withdrawn)
	monthlyBytes := s.monthlyBytes.billed - min(s.monthlyBytes.billed, s.monthlyBytes.withdrawn)
	pooled := s.monthly != nil && s.monthly.Pool != catalog.NoPool && a.customer.ID != ""
	if pooled {
		a.pool = s.monthly
		a.pooledBytes = books.AddBytes(a.pooledBytes, monthlyBytes)
	} else if s.monthly != nil {
		s.amount = add(s.amount, s.monthly.MonthPrice(monthlyBytes, 1))
	}
	a.devices++
	a.bytes = books.AddNetBytes(a.bytes, bytes)
	a.amount = add(a.amount, s.amount)
	if b.Breakdown {
		a.breakdown = append(a.breakdown, Device{device, s.key.tariff, bytes, pooled, s.amount, a.fee})
	}
}

// Invoices returns the month's invoices so far, by customer and currency.
func (b *Builder) Invoices() []Invoice {
	invoices := newSet(b.Month.Name)
	for k, a := range b.accounts {
		v, places := invoices.of(a.customer, k.currency), billing.CurrencyPlaces(k.currency)
		amount := a.amount
		if a.pool != nil {
			amount = amount.Add(a.pool.MonthPrice(a.pooledBytes, int(a.devices)))
		}
		v.Lines = append(v.Lines, Line{Kind: Usage, Tariff: k.tariff, Devices: a.devices, Bytes: a.bytes, Amount: amount.Round(places)})
		if !a.fee.IsZero() {
			fees := a.fee.Mul(decimal.NewFromInt(a.devices))
			v.Lines = append(v.Lines, Line{Kind: Fee, Tariff: k.tariff, Devices: a.devices, Amount: fees.Round(places)})
		}
		v.Devices = append(v.Devices, a.breakdown...)
		v.Credits = append(v.Credits, a.credits...)
	}
	return invoices.sorted()
}
