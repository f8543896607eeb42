package catalog

import (
	"slices"

	"github.com/meterd/meterd/internal/charging/alert"
)

// Alerts returns the catalog's rules. The caller must not change them.
func (c *Catalog) Alerts() []alert.Rule { return c.head.Alerts }

// deviceAlerts are those that a gateway can judge. It knows no customers, and a device that it misses may have moved.
func (c *Catalog) deviceAlerts() []alert.Rule {
	return slices.DeleteFunc(slices.Clone(c.head.Alerts), func(r alert.Rule) bool { return r.Customers != nil || r.Silent > 0 })
}

func (d *draft) readAlerts(root *node) {
	for _, t := range d.tables(root, "alert", doubleBrackets("alert")) {
		rule := d.readAlert(t)
		for _, id := range rule.Customers {
			if _, err := d.find(d.customers, "customer", id); err != nil {
				d.fault(placeOf(t, "customers"), "customers %.100q: %v", id, err)
			}
		}
		if rule.Allowance.IsPositive() && !d.hasAllowance() {
			d.warn(placeOf(t, "allowance"), "the alert %q can never fire, since no monthly tariff has free bytes", rule.Name)
		}
	}
}

const devicesHint = `a list of patterns, such as ["cam-*"]`

// readAlert adds a rule to the draft, and returns it. After a fault it returns an empty one.
func (d *draft) readAlert(t *node) alert.Rule {
	before := d.faults.Count
	d.onlyKeys(t, slices.Concat(alert.Keys, []string{"devices", "customers"})...)
	values := map[string]string{}
	for _, key := range alert.Keys {
		if t.child(key) != nil {
			values[key] = optional(&d.remarks, t, key, "", func(text string) (string, error) { return text, nil })
		}
	}
	devices, customers := d.texts(t, "devices", devicesHint), d.texts(t, "customers", `a list of ids, such as ["acme"]`)
	if d.faults.Count > before {
		return alert.Rule{}
	}
	rule, err := alert.Parse(values, devices, customers, d.head.Alerts)
	if err != nil {
		d.fault(t.place(), "%v", err)
		return alert.Rule{}
	}
	d.head.Alerts = append(d.head.Alerts, rule)
	return rule
}

func (d *draft) hasAllowance() bool {
	return slices.ContainsFunc(slices.Concat(d.head.Tariffs...), func(t Tariff) bool { return t.Allowance() > 0 })
}
