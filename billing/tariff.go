package billing

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/parse"
)

// megabyte is the unit of prices and allowances.
const megabyte = 1_000_000

// Tier prices the bytes of a window from Above up to the next tier.
type Tier struct {
	Above      uint64          `json:"above"`
	PricePerMB decimal.Decimal `json:"price_per_mb"`
}

// Tariff is one version of a named price list.
type Tariff struct {
	Name     string `json:"name"`
	Currency string `json:"currency"`
	// Devices are patterns as for path.Match, in which a slash is an ordinary character.
	// Without any, the tariff covers what its previous version does, or else every device.
	Devices []string `json:"devices,omitempty"`
	// From is when this version comes into force. Zero means always.
	From  time.Time `json:"from,omitzero"`
	Tiers []Tier    `json:"tiers"`
}

// DefaultTariff is 100 MB free in each window, then 0.01 CNY for each MB.
func DefaultTariff() Tariff {
	return Tariff{Name: "standard", Currency: "CNY", Tiers: []Tier{{100 * megabyte, decimal.New(1, -2)}}}
}

// PricesLike reports that two tariffs have the same currency and tiers.
func (t *Tariff) PricesLike(other *Tariff) bool {
	return t.Currency == other.Currency && slices.EqualFunc(t.Tiers, other.Tiers, func(a, b Tier) bool {
		return a.Above == b.Above && a.PricePerMB.Equal(b.PricePerMB)
	})
}

// Share is the part of a window's bytes that falls in one tier.
type Share struct {
	Tier
	Bytes uint64
}

// Cost is the share's exact price.
func (s Share) Cost() decimal.Decimal {
	return decimal.NewFromUint64(s.Bytes).Mul(s.PricePerMB).Shift(-6)
}

// Shares splits a window's bytes among the tiers. What lies below the first is the allowance.
func (t *Tariff) Shares(bytes uint64) (shares []Share) {
	for i, tier := range t.Tiers {
		if bytes <= tier.Above {
			break
		}
		top := bytes
		if i+1 < len(t.Tiers) {
			top = min(top, t.Tiers[i+1].Above)
		}
		shares = append(shares, Share{tier, top - tier.Above})
	}
	return shares
}

// Price returns what a window with that many bytes costs, rounded down, and how many of them have a price.
func (t *Tariff) Price(bytes uint64) (amount Money, billable uint64) {
	shares := t.Shares(bytes)
	if shares == nil {
		return 0, 0
	}
	var exact decimal.Decimal
	for _, share := range shares {
		if share.PricePerMB.IsPositive() {
			exact, billable = exact.Add(share.Cost()), billable+share.Bytes
		}
	}
	return moneyFrom(exact), billable
}

// Tariffs are the versions of all tariffs, in the order of the configuration.
type Tariffs []Tariff

// find returns the tariff of a device's window: of the names that cover the device, the first to
// be listed, in the version in force at the window's start. Valid tariffs always have one.
func (ts Tariffs) find(device string, start time.Time) *Tariff {
	for i := range ts {
		if version := ts.inForce(ts[i].Name, start); version != nil && covers(ts.patterns(version), device) {
			return version
		}
	}
	return nil
}

// inForce returns the named tariff's latest version that has begun.
func (ts Tariffs) inForce(name string, at time.Time) (version *Tariff) {
	for i := range ts {
		t := &ts[i]
		if t.Name == name && (t.From.IsZero() || !t.From.After(at)) && (version == nil || t.From.After(version.From)) {
			version = t
		}
	}
	return version
}

func (ts Tariffs) patterns(version *Tariff) []string {
	for len(version.Devices) == 0 && !version.From.IsZero() {
		previous := ts.inForce(version.Name, version.From.Add(-time.Nanosecond))
		if previous == nil {
			break
		}
		version = previous
	}
	return version.Devices
}

func covers(patterns []string, device string) bool {
	return len(patterns) == 0 || parse.MatchAny(patterns, device)
}

// TariffError is a fault in one tariff of a list.
type TariffError struct {
	// Index counts from 0.
	Index   int
	Problem string
}

func (e *TariffError) Error() string { return fmt.Sprintf("tariff %d: %s", e.Index+1, e.Problem) }

// Validate checks each tariff, and that every device has one at all times. It returns a [*TariffError].
func (ts Tariffs) Validate() error {
	for i := range ts {
		problem := ts[i].problem()
		if slices.ContainsFunc(ts[:i], func(t Tariff) bool { return t.Name == ts[i].Name && t.From.Equal(ts[i].From) }) {
			problem = fmt.Sprintf("an earlier version of %q has the same from; give each version its own", ts[i].Name)
		}
		if problem != "" {
			return &TariffError{i, problem}
		}
	}
	coversAll := func(name string) bool {
		return ts.inForce(name, time.Time{}) != nil && !slices.ContainsFunc(ts, func(t Tariff) bool {
			return t.Name == name && len(t.Devices) > 0 && !slices.Contains(t.Devices, "*")
		})
	}
	if !slices.ContainsFunc(ts, func(t Tariff) bool { return coversAll(t.Name) }) {
		return &TariffError{max(len(ts)-1, 0), "some devices or minutes would have no tariff; add one with neither devices nor from"}
	}
	return nil
}

var currencyCode = regexp.MustCompile(`^[A-Z]{3}$`)

func (t *Tariff) problem() string {
	switch {
	case t.Name == "" || strings.ContainsFunc(t.Name, unicode.IsControl):
		return "it needs a name, without control characters"
	case !currencyCode.MatchString(t.Currency):
		return fmt.Sprintf("currency %q is not three capital letters, such as CNY", t.Currency)
	case len(t.Tiers) == 0:
		return "it has no tiers"
	}
	for _, pattern := range t.Devices {
		if !parse.WellFormed(pattern) || pattern == "" {
			return fmt.Sprintf("device pattern %q is malformed", pattern)
		}
	}
	for i, tier := range t.Tiers {
		switch {
		case tier.PricePerMB.IsNegative():
			return fmt.Sprintf("tier %d has a negative price", i+1)
		case abs(int64(tier.PricePerMB.Exponent())) > 30:
			return fmt.Sprintf("tier %d has a price with over 30 places", i+1)
		case i > 0 && tier.Above <= t.Tiers[i-1].Above:
			return fmt.Sprintf("tiers are out of order: tier %d must start above tier %d", i+1, i)
		}
	}
	return ""
}
