package central

import (
	"cmp"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"
)

// This file is a second opinion on what usage costs. It imports nothing of meterd's, and keeps every window and every day.

// owner says whose a device is at an instant. Patterns count only if it was heard.
func (c *modelCatalog) owner(device string, at time.Time, heard bool) (customer, tariff string) {
	for _, exact := range []bool{true, false} {
		for _, a := range c.assignments {
			prefix, isPattern := strings.CutSuffix(a.match, "*")
			matches := exact && a.match == device || !exact && heard && isPattern && strings.HasPrefix(device, prefix)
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

func times(r *big.Rat, numerator, denominator int64) *big.Rat {
	return new(big.Rat).Mul(r, big.NewRat(numerator, denominator))
}

func divideUp(a, b int64) int64 { return (a + b - 1) / b }

// price is that of some megabytes, with each tier's start at a share of its place.
func (t modelTariff) price(megabytes int64, share *big.Rat) *big.Rat {
	sum, end := new(big.Rat), int64(math.MaxInt64)
	for _, tier := range slices.Backward(t.tiers) {
		start := divideUp(tier.aboveMB*1e6*share.Num().Int64(), share.Denom().Int64())
		bytes, step := max(0, min(megabytes*1e6, end)-start), max(1, tier.incrementMB*1e6)
		sum.Add(sum, times(ratio(tier.price), divideUp(bytes, step)*step, map[bool]int64{false: 1e6, true: 1e9}[tier.perGB]))
		end = start
	}
	return sum
}

var whole = big.NewRat(1, 1)

// rounded gives an amount in hundredths, of which yen have none. FloatString rounds half away from zero.
func rounded(amount *big.Rat, currency string) int64 {
	return times(ratio(amount.FloatString(map[string]int{"CNY": 2, "JPY": 0}[currency])), 100, 1).Num().Int64()
}

// of takes the rate of a month off some hundredths.
func (r modelRate) of(hundredths int64, currency string, month time.Month) int64 {
	percent := r.before
	if month >= r.changes {
		percent = r.after
	}
	return rounded(times(ratio(cmp.Or(percent, "0")), hundredths, 100*100), currency)
}

// taxOn is that on an invoice's other lines.
func (c *modelCatalog) taxOn(hundredths int64, customer, currency string, month time.Month) int64 {
	if customer == "" {
		return 0
	}
	return cmp.Or(c.customers[customer].tax, c.tax).of(hundredths, currency, month)
}

// modelWindow is a device's minute with one allowance. Apart tells it from the same minute on a clock that disagrees.
type modelWindow struct {
	device string
	start  time.Time
	apart  bool
}

type modelCredit struct {
	device, reason string
	from, to       time.Time
}

func isCredited(credits []modelCredit, w modelWindow) bool {
	return slices.ContainsFunc(credits, func(c modelCredit) bool {
		return c.device == w.device && !w.start.Before(c.from) && w.start.Before(c.to)
	})
}

// modelMonth is one month of what devices really used, under one catalog.
type modelMonth struct {
	*modelCatalog
	month time.Month
	// from and to bound its windows. They are not the calendar's if the zone has changed.
	from, to  time.Time
	megabytes map[modelWindow]int64
	credits   []modelCredit
	// leftOut, if set, picks time that counts for neither usage nor days.
	leftOut func(device string, at time.Time) bool
}

// modelKey names lines of one customer and currency: a tariff's fee and usage together, or one of the items below.
type modelKey struct{ customer, currency, item string }

const (
	discountItem = "the discount"
	chargesItem  = "the charges"
)

// modelSum is what the lines with one key come to. It counts the devices that were heard.
type modelSum struct{ devices, megabytes, hundredths int64 }

func withoutZeros(sums map[modelKey]modelSum) map[modelKey]modelSum {
	maps.DeleteFunc(sums, func(_ modelKey, sum modelSum) bool { return sum == modelSum{} })
	return sums
}

// modelPart is a device's month under one key.
type modelPart struct {
	heard           bool
	megabytes, days int64
	perWindow       big.Rat
}

func (m modelMonth) day(n int) time.Time { return time.Date(2025, m.month, n, 0, 0, 0, 0, m.zone) }
func (m modelMonth) length() int         { return m.day(1).AddDate(0, 1, -1).Day() }

// version is the one that has a tariff's fee and monthly prices.
func (m modelMonth) version(name string) modelTariff { return m.tariff(name, m.day(m.length())) }

func (m modelMonth) counts(device string, at time.Time) bool {
	return m.leftOut == nil || !m.leftOut(device, at)
}

func (m modelMonth) holds(w modelWindow) bool { return !w.start.Before(m.from) && w.start.Before(m.to) }

func (m modelMonth) hasUsage() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(m.megabytes)), m.holds)
}

// parts gives each window to its owner, and each day to its last.
func (m modelMonth) parts() map[modelKey]map[string]*modelPart {
	parts, heard := map[modelKey]map[string]*modelPart{}, map[string]bool{}
	partOf := func(device, customer, tariff string) *modelPart {
		k := modelKey{customer, m.version(tariff).currency, tariff}
		if parts[k] == nil {
			parts[k] = map[string]*modelPart{}
		}
		parts[k][device] = cmp.Or(parts[k][device], &modelPart{})
		return parts[k][device]
	}
	for w, megabytes := range m.megabytes {
		if !m.holds(w) || !m.counts(w.device, w.start) {
			continue
		}
		if isCredited(m.credits, w) {
			megabytes = 0
		}
		customer, tariff := m.owner(w.device, w.start, true)
		p := partOf(w.device, customer, tariff)
		heard[w.device], p.heard, p.megabytes = true, true, p.megabytes+megabytes
		if t := m.tariff(tariff, w.start); !t.monthly {
			p.perWindow.Add(&p.perWindow, t.price(megabytes, whole))
		}
	}
	for n := 1; n <= m.length(); n++ {
		start, end := m.day(n), m.day(n+1)
		changes := slices.DeleteFunc(slices.Clone(modelMinutes), func(at time.Time) bool { return at.Before(start) || !at.Before(end) })
		changes = slices.Insert(changes, 0, start)
		for _, device := range slices.Concat(modelDevices, silentDevices) {
			for _, at := range slices.Backward(changes) {
				if customer, tariff := m.owner(device, at, heard[device]); customer != "" && m.counts(device, at) {
					partOf(device, customer, tariff).days++
					break
				}
			}
		}
	}
	return parts
}

func (m modelMonth) share(k modelKey, p *modelPart) *big.Rat {
	switch t := m.version(k.item); {
	case t.active && !p.heard:
		return new(big.Rat)
	case k.customer == "", t.whole && (p.days > 0 || t.active):
		return whole
	}
	return big.NewRat(p.days, int64(m.length()))
}

func (m modelMonth) tariffSum(k modelKey, parts map[string]*modelPart) (sum modelSum) {
	t, usage, shares := m.version(k.item), new(big.Rat), new(big.Rat)
	for _, p := range parts {
		if sum.megabytes += p.megabytes; p.heard {
			sum.devices++
		}
		shares.Add(shares, m.share(k, p))
		if usage.Add(usage, &p.perWindow); t.monthly {
			usage.Add(usage, t.price(p.megabytes, m.share(k, p)))
		}
	}
	if t.pool != "" && k.customer != "" {
		usage = t.price(sum.megabytes, map[string]*big.Rat{"fixed": whole, "per_device": shares}[t.pool])
	}
	sum.hundredths = rounded(usage, k.currency) + rounded(new(big.Rat).Mul(ratio(t.fee), shares), k.currency)
	return sum
}

// sums is all that the month costs, before tax.
func (m modelMonth) sums() map[modelKey]modelSum {
	sums, discounted := map[modelKey]modelSum{}, map[modelKey]int64{}
	for k, parts := range m.parts() {
		sums[k] = m.tariffSum(k, parts)
		discounted[modelKey{k.customer, k.currency, discountItem}] += sums[k].hundredths
	}
	for k, hundredths := range discounted {
		sums[k] = modelSum{hundredths: -m.customers[k.customer].discount.of(hundredths, k.currency, m.month)}
	}
	for id, customer := range m.customers {
		for _, charge := range customer.charges {
			if k := (modelKey{id, charge.currency, chargesItem}); charge.month == m.month {
				sums[k] = modelSum{hundredths: sums[k].hundredths + rounded(ratio(charge.amount), charge.currency)}
			}
		}
	}
	return withoutZeros(sums)
}
