package page

import (
	"fmt"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/format"
)

// step is one term of the sum that gives a month's price.
type step struct {
	what, arithmetic, note string
	amount                 decimal.Decimal
}

// working is the arithmetic of one device's month, or of one pool's.
type working struct {
	Title string
	Steps *table
}

func newWorking(v *visit, name, title string, steps []step, currency string) working {
	return working{title, newTable(v, name, steps, []column[step]{
		{"Part", "part", plain, func(s step) cell { return text(s.what) }},
		{"Working", "working", plain, func(s step) cell { return text(s.arithmetic).noting(s.note) }},
		{"Amount", "amount", numeric, func(s step) cell { return price(money{s.amount, currency}) }},
		{"", "currency", plain, func(step) cell { return text(currency) }},
	}).totalling(purse{{sumOf(steps), currency}})}
}

func sumOf(steps []step) (sum decimal.Decimal) {
	for _, s := range steps {
		sum = sum.Add(s.amount)
	}
	return sum
}

// workings explains each line that is more than the sum of its windows' charges.
func (v *visit) workings(lines []*deviceLine) (all []working) {
	for _, d := range lines {
		if d.isMonthly() || !d.Fee.IsZero() {
			title := "on " + d.name + ", for " + d.Customer.Title()
			all = append(all, newWorking(v, fmt.Sprint("working-", len(all)+1), title, slices.Concat(d.feeSteps(), d.usageSteps()), d.currency))
		}
	}
	return all
}

// pools explains the price of each of a customer's pools.
func (v *visit) pools(c *customer) (all []working) {
	for _, a := range c.accounts {
		if a.hasPool() && len(a.lines) > 0 {
			all = append(all, newWorking(v, fmt.Sprint("pool-", len(all)+1), "The pool on "+a.name, tierSteps(a.pool()), a.currency))
		}
	}
	return all
}

func (d *deviceLine) feeSteps() []step {
	if d.version.Fee.IsZero() {
		return nil
	}
	fee := step{what: "Fee", arithmetic: inMonths(d.days()) + " × " + money{d.version.Fee, d.currency}.Figure(), amount: d.Fee}
	if d.isUnheard {
		fee.note = "due once the device is heard"
	}
	return []step{fee}
}

func (d *deviceLine) usageSteps() []step {
	whole := step{what: "Usage", arithmetic: megabytes(uint64(max(d.Bytes, 0))), note: "the sum of its windows' charges", amount: d.Amount}
	if d.Pooled {
		whole.note = "in the customer's pool, which is priced as a whole"
	} else if d.isMonthly() {
		// A month whose edges a change of zone has moved may have windows under two versions of its tariff.
		if steps := tierSteps(d.own()); sumOf(steps).Equal(d.Amount) {
			return steps
		}
		whole.note = "under more than one version of the tariff"
	}
	return []step{whole}
}

// tierSteps has the free bytes, and then each tier above them, whether or not it is reached.
func tierSteps(a rating.Allowance) (steps []step) {
	free, uses := a.Size(), a.Tiers()
	if free > 0 {
		s := step{what: "The first " + megabytes(free), arithmetic: fmt.Sprintf("free: %s used, %s left", megabytes(min(a.Used, free)), megabytes(a.Left()))}
		if a.Share.Days != a.Share.Of {
			s.note = inMonths(a.Share) + " × " + megabytes(a.Tariff.Allowance())
		}
		steps = append(steps, s)
	}
	for i, tier := range a.Tariff.Tiers {
		if a.Start(i) < free {
			continue
		}
		s := step{what: "Above " + megabytes(a.Start(i)), arithmetic: "free"}
		if tier.PricePerMB.IsPositive() {
			var use rating.TierUse
			if at := slices.IndexFunc(uses, func(u rating.TierUse) bool { return u.Tier == i }); at >= 0 {
				use, s.amount = uses[at], uses[at].Cost()
			}
			s.arithmetic = megabytes(use.Bytes) + " × " + perMegabyte(a.Tariff, i)
		}
		if tier.Increment > 0 {
			s.note = "rounded up to a multiple of " + megabytes(tier.Increment)
		}
		steps = append(steps, s)
	}
	if len(steps) == 0 {
		return []step{{what: "Usage", arithmetic: "free"}}
	}
	return steps
}

func perMegabyte(t *catalog.Tariff, tier int) string {
	return money{t.Tiers[tier].PricePerMB, t.Currency}.Figure() + " " + t.Currency + " per MB"
}

// megabytes is exact to the byte, so that the arithmetic can be checked.
func megabytes(bytes uint64) string {
	return format.Thousands(decimal.NewFromUint64(bytes).Shift(-6).String()) + " MB"
}

// inMonths gives a part of a month as a fraction, since 11/30 has no exact decimal.
func inMonths(s rating.Share) string {
	if s.Days%s.Of == 0 {
		return plural(s.Days/s.Of, "month")
	}
	return fmt.Sprintf("%s/%d days", commas(s.Days), s.Of)
}
