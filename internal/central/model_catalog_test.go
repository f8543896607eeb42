package central

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// This file makes the random catalogs that price_model_test.go prices. Neither imports anything of meterd's.

type modelTier struct {
	aboveMB, incrementMB int64
	// price is for a megabyte, or with perGB for a thousand.
	price string
	perGB bool
}

type modelTariff struct {
	name, currency, pool, fee string
	from                      time.Time
	// active and whole stand for fee_basis = "active" and prorate = false.
	monthly, active, whole bool
	tiers                  []modelTier
}

type modelAssignment struct {
	customer, match, tariff string
	from, until             time.Time
}

// modelRate is a tax or a discount, in percent, that changes with one month. The zero value is none.
type modelRate struct {
	before, after string
	changes       time.Month
}

type modelCharge struct {
	month            time.Month
	day              int
	amount, currency string
}

type modelCustomer struct {
	address       string
	discount, tax modelRate
	charges       []modelCharge
}

type modelCatalog struct {
	zone        *time.Location
	tariffs     []modelTariff
	assignments []modelAssignment
	tax         modelRate
	customers   map[string]modelCustomer
}

var (
	modelDevices   = []string{"cam-1", "cam-2", "cam-3", "truck-1", "truck-2", "truck-3", "odd"}
	silentDevices  = []string{"cam-0", "spare"}
	modelCustomers = []string{"acme", "birch"}
	modelTariffs   = []string{"standard", "plus", "fleet"}
	modelMonths    = []time.Month{time.January, time.February, time.March, time.April, time.May}
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// modelMinutes are few, so that windows, credits and assignments often meet, also at the months' edges. They are in order.
var modelMinutes = func() (minutes []time.Time) {
	for _, month := range modelMonths[1:] {
		for _, hours := range []time.Duration{-400, -200, -8, 0, 4} {
			at := time.Date(2025, month, 1, 0, 0, 0, 0, time.UTC).Add(hours * time.Hour)
			minutes = append(minutes, at.Add(-time.Minute), at, at.Add(time.Minute))
		}
	}
	return minutes
}()

func randomMinute(r *rand.Rand) time.Time { return pick(r, modelMinutes...) }

// randomCatalog gives a tariff's versions one period and one currency if its zone may differ from the last catalog's.
func randomCatalog(r *rand.Rand, zone *time.Location, zoneMoves bool) *modelCatalog {
	c := &modelCatalog{zone: zone, tax: randomRate(r), customers: map[string]modelCustomer{}}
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
				t.fee, t.pool, t.active, t.whole = pick(r, "0", "8", "0.125", "310"), "", r.IntN(3) == 0, r.IntN(3) == 0
				if t.monthly {
					t.pool = pick(r, "", "fixed", "per_device")
				}
			}
			t.tiers = randomTiers(r, t.monthly)
			c.tariffs = append(c.tariffs, t)
		}
	}
	for _, id := range modelCustomers {
		c.customers[id] = randomCustomer(r)
	}
	c.assignAtRandom(r)
	return c
}

func randomTiers(r *rand.Rand, monthly bool) []modelTier {
	tiers := []modelTier{{aboveMB: pick[int64](r, 0, 100, 150), price: pick(r, "0.01", "0.00333", "2")}, {aboveMB: 400, price: pick(r, "0", "0.25")}}
	for i := range tiers {
		if tiers[i].perGB = r.IntN(4) == 0; monthly {
			tiers[i].incrementMB = pick[int64](r, 0, 0, 50, 1000)
		}
	}
	return tiers[:1+r.IntN(2)]
}

func randomRate(r *rand.Rand) modelRate {
	if r.IntN(3) == 0 {
		return modelRate{}
	}
	return modelRate{pick(r, "0", "7.7", "19"), pick(r, "0", "12.5", "19", "100"), pick(r, modelMonths[1:]...)}
}

func randomCustomer(r *rand.Rand) modelCustomer {
	customer := modelCustomer{address: pick(r, "1 Quay", "2 Mill Lane"), discount: randomRate(r), tax: pick(r, modelRate{}, randomRate(r))}
	for _, day := range []int{1, 28}[:r.IntN(3)] {
		customer.charges = append(customer.charges, modelCharge{pick(r, modelMonths...), day, pick(r, "120", "-15", "7"), pick(r, "CNY", "JPY")})
	}
	return customer
}

func (c *modelCatalog) assignAtRandom(r *rand.Rand) {
	for _, match := range slices.Concat([]string{"cam-*", "truck-*", "truck-*"}, modelDevices, silentDevices) {
		a := modelAssignment{customer: pick(r, modelCustomers...), match: match, tariff: pick(r, modelTariffs...)}
		switch r.IntN(7) {
		case 0:
			c.assignments = append(c.assignments, a)
		case 1:
			a.from = randomMinute(r)
			c.assignments = append(c.assignments, a)
		case 2:
			a.until = randomMinute(r)
			c.assignments = append(c.assignments, a, modelAssignment{pick(r, modelCustomers...), match, pick(r, modelTariffs...), a.until, time.Time{}})
		case 3:
			a.until = randomMinute(r)
			c.assignments = append(c.assignments, a)
		}
	}
	slices.SortStableFunc(c.assignments, func(a, b modelAssignment) int { return strings.Compare(a.customer, b.customer) })
}

func (c *modelCatalog) clone() *modelCatalog {
	return &modelCatalog{c.zone, c.tariffs, slices.Clone(c.assignments), c.tax, maps.Clone(c.customers)}
}

// tomlWriter leaves out the keys that have no value.
type tomlWriter struct{ strings.Builder }

func (w *tomlWriter) text(key, value string, given bool) {
	if given {
		fmt.Fprintf(w, "%s = %q\n", key, value)
	}
}

func (w *tomlWriter) time(key string, at time.Time) {
	w.text(key, at.Format(time.RFC3339), !at.IsZero())
}

func (w *tomlWriter) rate(key string, rate modelRate) {
	if rate.before == rate.after {
		w.text(key, rate.before+"%", rate.before != "")
		return
	}
	fmt.Fprintf(w, "%s = [{ value = '%s%%' }, { from = 2025-%02d-01, value = '%s%%' }]\n", key, rate.before, rate.changes, rate.after)
}

func (w *tomlWriter) tariff(t modelTariff) {
	fmt.Fprintf(w, "[[tariff]]\nname = %q\ncurrency = %q\nfee = %s\nprorate = %t\n", t.name, t.currency, t.fee, !t.whole)
	w.text("per", "month", t.monthly)
	w.text("pool", t.pool, t.pool != "")
	w.text("fee_basis", "active", t.active)
	w.time("from", t.from)
	for _, tier := range t.tiers {
		fmt.Fprintf(w, "[[tariff.tiers]]\nabove = '%dMB'\n", tier.aboveMB)
		w.text("price_per_mb", tier.price, !tier.perGB)
		w.text("price_per_gb", tier.price, tier.perGB)
		w.text("increment", fmt.Sprint(tier.incrementMB, "MB"), tier.incrementMB > 0)
	}
}

func (c *modelCatalog) toml() string {
	w := &tomlWriter{}
	fmt.Fprintf(w, "time_zone = %q\ndefault_tariff = 'standard'\n[seller]\nname = 'Seller'\ndue_days = 14\n", c.zone)
	w.rate("tax", c.tax)
	for _, t := range c.tariffs {
		w.tariff(t)
	}
	for _, id := range modelCustomers {
		customer := c.customers[id]
		fmt.Fprintf(w, "[[customer]]\nid = %q\naddress = %q\n", id, customer.address)
		w.rate("discount", customer.discount)
		w.rate("tax", customer.tax)
		for _, charge := range customer.charges {
			fmt.Fprintf(w, "[[customer.charges]]\ndate = 2025-%02d-%02d\ntext = 'Router'\namount = %q\ncurrency = %q\n", charge.month, charge.day, charge.amount, charge.currency)
		}
		for _, a := range c.assignments {
			if a.customer == id {
				fmt.Fprintf(w, "[[customer.devices]]\nmatch = %q\ntariff = %q\n", a.match, a.tariff)
				w.time("from", a.from)
				w.time("until", a.until)
			}
		}
	}
	return w.String()
}
