package catalog

import (
	"math"
	"math/bits"
	"slices"

	"github.com/meterd/meterd/internal/charging/alert"
)

// Alerts returns the catalog's rules. The caller must not change them.
func (c *Catalog) Alerts() []alert.Rule { return c.head.Alerts }

// deviceAlerts are those that a gateway can judge. It knows no customers, and a device that it misses may have moved.
func (c *Catalog) deviceAlerts() []alert.Rule {
	return slices.DeleteFunc(slices.Clone(c.head.Alerts), func(r alert.Rule) bool { return r.Customers != nil || r.Silent > 0 })
}

// Allowance returns the bytes that cost nothing in a month, for one device or a pool of that many. It is 0 if there is no such limit.
func (t *Tariff) Allowance(devices int) uint64 {
	for _, tier := range t.Tiers {
		if !t.Monthly || !tier.PricePerMB.IsPositive() {
			continue
		}
		if t.Pool != PerDevice {
			return tier.Above
		}
		if overflow, bytes := bits.Mul64(tier.Above, uint64(devices)); overflow == 0 {
			return bytes
		}
		return math.MaxUint64
	}
	return 0
}

func (d *draft) readAlerts(root *node) {
	for _, t := range d.tables(root, "alert", "write each one under [[alert]], with double brackets") {
		before := d.faults.Count
		d.onlyKeys(t, slices.Concat(alert.SingleKeys, alert.ListKeys)...)
		singles, lists := d.alertValues(t)
		if d.faults.Count > before {
			continue
		}
		rule, err := alert.Parse(singles, lists, d.head.Alerts)
		if err != nil {
			d.fault(t.place(), "alert: %v", err)
			continue
		}
		for _, id := range rule.Customers {
			if _, err := d.find(d.customers, "customer", id); err != nil {
				d.fault(placeOf(t, "customers"), "customers %.100q: %v", id, err)
			}
		}
		if rule.Allowance.IsPositive() && !d.hasAllowance() {
			d.warn(placeOf(t, "allowance"), "the alert %q can never fire, since no monthly tariff has free bytes", rule.Name)
		}
		d.head.Alerts = append(d.head.Alerts, rule)
	}
}

func (d *draft) alertValues(t *node) (singles map[string]string, lists map[string][]string) {
	singles, lists = map[string]string{}, map[string][]string{}
	for _, n := range t.children {
		if !slices.Contains(alert.ListKeys, n.key) {
			singles[n.key] = optional(&d.remarks, t, n.key, "", func(text string) (string, error) { return text, nil })
			continue
		}
		if n.shape != list || slices.ContainsFunc(n.children, func(element *node) bool { return element.shape != single }) {
			d.fault(n.place(), `%s must be a list of texts, such as ["a", "b"]`, n.key)
		}
		lists[n.key] = []string{}
		for _, element := range n.children {
			lists[n.key] = append(lists[n.key], element.text)
		}
	}
	return singles, lists
}

func (d *draft) hasAllowance() bool {
	return slices.ContainsFunc(slices.Concat(d.head.Tariffs...), func(t Tariff) bool { return t.Allowance(1) > 0 })
}
