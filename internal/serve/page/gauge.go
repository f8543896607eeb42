package page

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/format"
)

// gauge is a month's traffic against an allowance or a pool.
type gauge struct {
	Label string
	rating.Allowance
}

// measure makes no gauge if nothing is free. The label is a format for the allowance's size.
func measure(a rating.Allowance, label, suffix string) []gauge {
	if a.Size() == 0 {
		return nil
	}
	return []gauge{{fmt.Sprintf(label, size(a.Size())) + suffix, a}}
}

func (g gauge) part() float64 { return float64(g.Used) / float64(g.Size()) }

// Percent rounds down, so that 100% means that the allowance is used up.
func (g gauge) Percent() string {
	return format.Thousands(fmt.Sprintf("%.0f", math.Floor(100*float64(g.Used)/float64(g.Size())))) + "%"
}

func (g gauge) IsOver() bool { return g.Used > g.Size() }

// Outlook says what is left and what comes after it, or how far the allowance is exceeded.
func (g gauge) Outlook() string {
	if g.IsOver() {
		return "Nothing left, and " + size(g.Used-g.Size()) + " beyond it"
	}
	priced := slices.IndexFunc(g.Tariff.Tiers, func(t catalog.Tier) bool { return t.PricePerMB.IsPositive() })
	return size(g.Left()) + " left, then " + perMegabyte(g.Tariff, priced)
}

// OwnGauges measures the device against an allowance of its own, if it has one.
func (d *deviceLine) OwnGauges() []gauge { return measure(d.own(), "of %s", "") }

// Gauges measures the device's own allowance, or else its pool.
func (d *deviceLine) Gauges() []gauge {
	if d.Pooled {
		return d.gauges()
	}
	return d.OwnGauges()
}

// Gauges has one for each of the customer's tariffs that has an allowance.
func (c *customer) Gauges() (gauges []gauge) {
	for _, a := range c.accounts {
		gauges = append(gauges, a.gauges()...)
	}
	return gauges
}

// gauges measures the pool or, where each device has its own allowance, the device that has used the largest part of it.
func (a *account) gauges() []gauge {
	on := " on " + a.name
	switch {
	case !a.isMonthly():
		return nil
	case len(a.lines) == 0 && a.version.Pool != catalog.Fixed:
		return measure(a.pool(), "of %s for each device", on)
	case a.hasPool():
		return measure(a.pool(), "of the %s pool", on)
	}
	var own []gauge
	for _, d := range a.lines {
		if g := (gauge{Allowance: d.own()}); g.Size() > 0 {
			own = append(own, g)
		}
	}
	if len(own) == 0 {
		return nil
	} else if len(own) > 1 {
		on += ", for the busiest of " + plural(len(own), "device")
	}
	return measure(slices.MaxFunc(own, func(a, b gauge) int { return cmp.Compare(a.part(), b.part()) }).Allowance, "of %s", on)
}
