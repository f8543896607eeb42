package rating

import (
	"maps"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Account is one customer's devices on one tariff.
type Account struct {
	Customer         catalog.Customer
	Tariff, Currency string
	// Version is the tariff's at the month's end, and Fee is its price for a whole share. AsBilled has neither.
	Version *catalog.Tariff
	Fee     decimal.Decimal
	// Heard counts the devices that have an entry here, and Paying those that have a share.
	Heard, Paying int64
	Bytes         int64
	// Share is the sum of the devices' shares.
	Share Share
	// From and To enclose the days that the devices pay for. If they have none, it is the whole month.
	From, To int64
	// Items and Credits are the breakdown.
	Items   []Item
	Credits []Credit

	span days
	// own is the usage that is not pooled.
	own        Total
	poolTariff *catalog.Tariff
	pooled     map[int64]byteCount // by the start of a charge
}

// Part is one device in one account.
type Part struct {
	Device  string
	Account *Account
	Share   Share
	// Heard says that it has an entry here. Pooled says that the account's pool has the price and the allowance of its bytes.
	Heard, Pooled bool
	Usage

	span days
}

// Item is what a breakdown keeps of a [Part], in half the memory. Days are those of its share.
type Item struct {
	Device      string
	Amount      decimal.Decimal
	Bytes, Days int64
	Allowance   uint64
	Pooled      bool
}

func (p *Part) item() Item {
	return Item{p.Device, p.Amount, p.Bytes, p.Share.Days, p.Allowance.Size(), p.Pooled}
}

// Total is what an account's usage comes to. Its amount is exact, and holds no fees.
type Total struct {
	Amount decimal.Decimal
	// Allowance is the pool's free bytes, or the sum of the heard devices' own.
	Allowance uint64
	Pooled    bool
	// Tiers are those of a monthly tariff that were reached, in order. Their costs add up to Amount.
	Tiers []TierUse
}

func (t *Total) add(u *Usage) {
	t.Amount, t.Allowance = add(t.Amount, u.Amount), books.AddBytes(t.Allowance, u.Allowance.Size())
	for _, use := range u.Allowance.Tiers() {
		i, found := slices.BinarySearchFunc(t.Tiers, use.Tier, func(other TierUse, tier int) int { return other.Tier - tier })
		if found {
			t.Tiers[i].Bytes = books.AddBytes(t.Tiers[i].Bytes, use.Bytes)
		} else {
			t.Tiers = slices.Insert(t.Tiers, i, use)
		}
	}
}

// addShares counts some devices that have the same share.
func (a *Account) addShares(each Share, devices int64) {
	if each.Days > 0 {
		a.Paying += devices
	}
	a.Share = Share{a.Share.Days + each.Days*devices, each.Of}
}

// add prices a part, unless its bytes go to the pool, and counts it.
func (a *Account) add(p *Part) {
	a.addShares(p.Share, 1)
	p.Allowance.Share = p.Share
	if t := p.Allowance.Tariff; t != nil && t.Pool != catalog.NoPool && a.Customer.ID != "" {
		p.Pooled, p.Allowance, a.poolTariff = true, Allowance{}, t
	}
	if !p.Heard {
		return
	}
	p.total()
	a.Heard, a.Bytes = a.Heard+1, books.AddNetBytes(a.Bytes, p.Bytes)
	a.own.add(&p.Usage)
	if p.Pooled && p.Bytes > 0 {
		for _, c := range p.Charges {
			a.pooled[c.From] = a.pooled[c.From].plus(c.counted).reduced()
		}
	}
}

// Pool rates the bytes that the account's devices have pooled. It is empty if none is pooled.
func (a *Account) Pool() Usage {
	u := Usage{Allowance: Pooled(a.poolTariff, a.Share)}
	for _, from := range slices.Sorted(maps.Keys(a.pooled)) {
		u.Charges = append(u.Charges, Charge{From: from, all: a.pooled[from], counted: a.pooled[from]})
	}
	u.total()
	return u
}

// Total adds up the devices' own usage and the pool's.
func (a *Account) Total() Total {
	total, pool := a.own, a.Pool()
	total.Pooled, total.Tiers = a.poolTariff != nil, slices.Clone(total.Tiers)
	total.add(&pool)
	return total
}
