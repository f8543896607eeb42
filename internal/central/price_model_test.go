package central

import (
	"fmt"
	"maps"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// This file is a second opinion on what usage costs. It imports nothing of meterd's, and keeps every window.

type modelTier struct {
	aboveMB int64
	price   string
}

type modelTariff struct {
	name, currency, pool, fee string
	from                      time.Time
	monthly                   bool
	tiers                     []modelTier
}

type modelAssignment struct {
	customer, match, tariff string
	from, until             time.Time
}

type modelCatalog struct {
	zone        *time.Location
	tariffs     []modelTariff
	assignments []modelAssignment
}

var (
	modelDevices   = []string{"cam-1", "cam-2", "cam-3", "truck-1", "truck-2", "truck-3", "odd"}
	modelCustomers = []string{"acme", "birch"}
	modelTariffs   = []string{"standard", "plus", "fleet"}
	modelMonths    = []time.Month{time.January, time.February, time.March, time.April, time.May}
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// randomMinute is one of few, so that windows, credits and assignments often meet, also at the months' edges.
func randomMinute(r *rand.Rand) time.Time {
	first := time.Date(2025, pick(r, modelMonths[1:]...), 1, 0, 0, 0, 0, time.UTC)
	return first.Add(pick(r, -400*time.Hour, -200*time.Hour, -8*time.Hour, 0, 4*time.Hour) + time.Duration(r.IntN(3)-1)*time.Minute)
}

// randomCatalog gives a tariff's versions one period and one currency if its zone may differ from the last catalog's.
func randomCatalog(r *rand.Rand, zone *time.Location, zoneMoves bool) *modelCatalog {
	c := &modelCatalog{zone: zone}
	for _, name := range modelTariffs {
		t := modelTariff{name: name, currency: pick(r, "CNY", "CNY", "JPY"), monthly: r.IntN(2) == 0}
		for version := range 1 + r.IntN(2) {
			if version > 0 && !t.monthly && r.IntN(2) == 0 {
				t.from = randomMinute(r)
			} else {
				if version > 0 {
					t.from = time.Date(2025, pick(r, modelMonths[1:]...), 1, 0, 0, 0, 0, zone)
				}
				if !zoneMoves {
					t.currency, t.monthly = pick(r, "CNY", "CNY", "JPY"), r.IntN(2) == 0
				}
				t.fee, t.pool = pick(r, "0", "8", "0.125"), ""
				if t.monthly {
					t.pool = pick(r, "", "fixed", "per_device")
				}
			}
			t.tiers = []modelTier{{pick[int64](r, 0, 100, 150), pick(r, "0.01", "0.00333")}, {400, pick(r, "0", "0.25")}}[:1+r.IntN(2)]
			c.tariffs = append(c.tariffs, t)
		}
	}
	c.assignAtRandom(r)
	return c
}

func (c *modelCatalog) assignAtRandom(r *rand.Rand) {
	c.assignments = nil
	for _, match := range append([]string{"cam-*", "truck-*", "truck-*"}, modelDevices...) {
		a := modelAssignment{customer: pick(r, modelCustomers...), match: match, tariff: pick(r, modelTariffs...)}
		switch r.IntN(6) {
		case 0:
			c.assignments = append(c.assignments, a)
		case 1:
			a.from = randomMinute(r)
			c.assignments = append(c.assignments, a)
		case 2:
			a.until = randomMinute(r)
			c.assignments = append(c.assignments, a, modelAssignment{pick(r, modelCustomers...), match, pick(r, modelTariffs...), a.until, time.Time{}})
		}
	}
	slices.SortStableFunc(c.assignments, func(a, b modelAssignment) int { return strings.Compare(a.customer, b.customer) })
}

func (c *modelCatalog) toml() string {
	var b strings.Builder
	optional := func(key, value string) {
		if value != "" && !strings.HasPrefix(value, "0001-") {
			fmt.Fprintf(&b, "%s = %q\n", key, value)
		}
	}
	fmt.Fprintf(&b, "time_zone = %q\ndefault_tariff = 'standard'\n", c.zone)
	for _, t := range c.tariffs {
		fmt.Fprintf(&b, "[[tariff]]\nname = %q\ncurrency = %q\nfee = %s\n", t.name, t.currency, t.fee)
		optional("per", map[bool]string{true: "month"}[t.monthly])
		optional("pool", t.pool)
		optional("from", t.from.Format(time.RFC3339))
		for _, tier := range t.tiers {
			fmt.Fprintf(&b, "[[tariff.tiers]]\nabove = '%dMB'\nprice_per_mb = %s\n", tier.aboveMB, tier.price)
		}
	}
	for _, customer := range modelCustomers {
		fmt.Fprintf(&b, "[[customer]]\nid = %q\n", customer)
		for _, a := range c.assignments {
			if a.customer == customer {
				fmt.Fprintf(&b, "[[customer.devices]]\nmatch = %q\ntariff = %q\n", a.match, a.tariff)
				optional("from", a.from.Format(time.RFC3339))
				optional("until", a.until.Format(time.RFC3339))
			}
		}
	}
	return b.String()
}

func (c *modelCatalog) owner(device string, at time.Time) (customer, tariff string) {
	for _, exact := range []bool{true, false} {
		for _, a := range c.assignments {
			prefix, isPattern := strings.CutSuffix(a.match, "*")
			matches := exact && a.match == device || !exact && isPattern && strings.HasPrefix(device, prefix)
			if matches && !at.Before(a.from) && (a.until.IsZero() || at.Before(a.until)) {
				return a.customer, a.tariff
			}
		}
	}
	return "", "standard"
}

func (c *modelCatalog) tariff(name string, at time.Time) (found modelTariff) {
	for _, t := range c.tariffs {
		if t.name == name && !t.from.After(at) {
			found = t
		}
	}
	return found
}

func ratio(text string) *big.Rat {
	r, _ := new(big.Rat).SetString(text)
	return r
}

// price goes a megabyte at a time, each at the price of the last tier that it is above.
func (t modelTariff) price(megabytes, scale int64) *big.Rat {
	counts := map[string]int64{}
	for n := range megabytes {
		price := "0"
		for _, tier := range t.tiers {
			if n >= tier.aboveMB*scale {
				price = tier.price
			}
		}
		counts[price]++
	}
	sum := new(big.Rat)
	for price, count := range counts {
		sum.Add(sum, new(big.Rat).Mul(ratio(price), big.NewRat(count, 1)))
	}
	return sum
}

// modelWindow is a device's minute with one allowance. Apart tells it from the same minute on a clock that disagrees.
type modelWindow struct {
	device string
	start  time.Time
	apart  bool
}

type modelCredit struct {
	device   string
	from, to time.Time
}

// modelUsage is what devices really used, in megabytes, and what was forgiven.
type modelUsage struct {
	megabytes map[modelWindow]int64
	credits   []modelCredit
}

func isCredited(credits []modelCredit, w modelWindow) bool {
	return slices.ContainsFunc(credits, func(c modelCredit) bool {
		return c.device == w.device && !w.start.Before(c.from) && w.start.Before(c.to)
	})
}

type modelKey struct{ customer, currency, tariff string }

// modelCharge is what the lines with one key come to, fee and usage together.
type modelCharge struct{ devices, megabytes, hundredths int64 }

// rounded gives an amount in hundredths, of which yen have none. FloatString rounds half away from zero.
func rounded(amount *big.Rat, currency string) int64 {
	whole := ratio(amount.FloatString(map[string]int{"CNY": 2, "JPY": 0}[currency]))
	return whole.Mul(whole, big.NewRat(100, 1)).Num().Int64()
}

// charges prices the windows in [from, to) that count.
func (u modelUsage) charges(c *modelCatalog, from, to time.Time, counts func(modelWindow) bool) map[modelKey]modelCharge {
	byDevice, perWindow := map[modelKey]map[string]int64{}, map[modelKey]*big.Rat{}
	for w, megabytes := range u.megabytes {
		if w.start.Before(from) || !w.start.Before(to) || counts != nil && !counts(w) {
			continue
		}
		if isCredited(u.credits, w) {
			megabytes = 0
		}
		customer, name := c.owner(w.device, w.start)
		t := c.tariff(name, w.start)
		k := modelKey{customer, t.currency, name}
		if byDevice[k] == nil {
			byDevice[k], perWindow[k] = map[string]int64{}, new(big.Rat)
		}
		byDevice[k][w.device] += megabytes
		if !t.monthly {
			perWindow[k].Add(perWindow[k], t.price(megabytes, 1))
		}
	}
	charges := map[modelKey]modelCharge{}
	for k, devices := range byDevice {
		t, usage := c.tariff(k.tariff, to.Add(-time.Second)), perWindow[k]
		charge, pooled := modelCharge{devices: int64(len(devices))}, t.pool != "" && k.customer != ""
		for megabytes := range maps.Values(devices) {
			charge.megabytes += megabytes
			if t.monthly && !pooled {
				usage.Add(usage, t.price(megabytes, 1))
			}
		}
		if pooled {
			usage = t.price(charge.megabytes, map[string]int64{"fixed": 1, "per_device": charge.devices}[t.pool])
		}
		charge.hundredths = rounded(usage, k.currency) + rounded(new(big.Rat).Mul(ratio(t.fee), big.NewRat(charge.devices, 1)), k.currency)
		charges[k] = charge
	}
	return charges
}
