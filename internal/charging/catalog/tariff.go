package catalog

import (
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
)

// Pool says whose bytes share a monthly tariff's tiers.
type Pool string

// The pools.
const (
	// NoPool gives each device tiers of its own.
	NoPool Pool = ""
	// Fixed gives a customer's devices one set of tiers.
	Fixed Pool = "fixed"
	// PerDevice is Fixed, with each tier's start multiplied by the sum of the devices' shares.
	PerDevice Pool = "per_device"
)

// Tariff is one version of a named plan.
type Tariff struct {
	Name     string `json:"name"`
	From     int64  `json:"from"`
	Currency string `json:"currency"`
	// Monthly says that the tiers apply to a month's bytes, and not to each window's.
	Monthly bool `json:"monthly,omitempty"`
	Pool    Pool `json:"pool,omitempty"`
	// Fee is for one device and a whole month.
	Fee decimal.Decimal `json:"fee"`
	// SilentPay says that an assigned device pays the fee, and adds to a pool, even if it is not heard.
	// It and Prorate are a file's defaults, and are false in a catalog that was stored before they existed.
	SilentPay bool `json:"silent_pay,omitempty"`
	// Prorate says that a part of a month has that share of the fee and of the tiers.
	Prorate bool   `json:"prorate,omitempty"`
	Tiers   []Tier `json:"tiers"`
	// CentralEvidence says that central keeps the evidence of every window, and not only of those that are charged or flagged.
	CentralEvidence bool `json:"central_evidence,omitempty"`

	window *billing.Tariff
}

// Tier prices the bytes from its start up to the next tier.
type Tier struct {
	billing.Tier
	// Increment is what a month's bytes in the tier are rounded up to a multiple of, or 0.
	Increment uint64 `json:"increment,omitempty"`
}

// windowTiers leaves out the increments, which no window has.
func windowTiers(tiers []Tier) (plain []billing.Tier) {
	for _, tier := range tiers {
		plain = append(plain, tier.Tier)
	}
	return plain
}

// inForce returns the latest version that has begun, or else the first.
func inForce(versions []Tariff, at int64) *Tariff { return &versions[indexInForce(versions, at)] }

// versionsWithin returns those that are in force at some time in [from, to).
func versionsWithin(versions []Tariff, from, to int64) []Tariff {
	return versions[indexInForce(versions, from) : indexInForce(versions, to-1)+1]
}

func indexInForce(versions []Tariff, at int64) int {
	i := len(versions) - 1
	for i > 0 && versions[i].From > at {
		i--
	}
	return i
}

// prepare derives the tariff that entries carry.
func (t *Tariff) prepare() {
	t.window = &billing.Tariff{Name: t.Name, Currency: t.Currency, Tiers: windowTiers(t.Tiers)}
	if t.From != Always {
		t.window.From = time.UnixMilli(t.From).UTC()
	}
	if t.Monthly || len(t.Tiers) == 0 {
		t.window.Tiers = []billing.Tier{{}}
	}
}

// Window returns the tariff that prices one window. Under a monthly tariff every window is free.
// Each call returns the same pointer.
func (t *Tariff) Window() *billing.Tariff { return t.window }

// WantsEvidence reports that the tariff of an entry's window has its evidence go to central. A nil catalog wants none.
func (c *Catalog) WantsEvidence(e *billing.Entry) bool {
	return c != nil && e.Flags&billing.FlagCredit == 0 && c.Terms(e.Device, e.Window.Start).Tariff.CentralEvidence
}

// Allowance returns the bytes that cost nothing in a whole share of a month. It is 0 if there is no such limit.
func (t *Tariff) Allowance() uint64 {
	for _, tier := range t.Tiers {
		if t.Monthly && tier.PricePerMB.IsPositive() {
			return tier.Above
		}
	}
	return 0
}
