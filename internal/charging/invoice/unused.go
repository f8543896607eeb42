package invoice

import (
	"cmp"
	"slices"

	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Unused is a customer's monthly tariff that has no line yet, since it has neither usage nor a fee to charge.
type Unused struct {
	Customer catalog.Customer
	Tariff   *catalog.Tariff
	// Devices is empty where only a pattern assigns the tariff.
	Devices []Device
}

// UnusedIn returns those of a rated month, by customer and tariff.
func UnusedIn(month *rating.Month) (unused []Unused) {
	if month.AsBilled {
		return nil
	}
	type account struct{ customer, tariff string }
	seen := map[account]bool{}
	for _, a := range month.Accounts() {
		seen[account{a.Customer.ID, a.Tariff}] = true
		if a.Version.Monthly && a.Heard == 0 && a.Fee.IsZero() {
			unused = append(unused, Unused{a.Customer, a.Version, appendDevices(nil, a)})
		}
	}
	for terms := range month.Catalog.Patterns(month.Month.From.UnixMilli(), month.Month.To.UnixMilli()) {
		if k := (account{terms.Customer.ID, terms.Tariff.Name}); terms.Tariff.Monthly && !seen[k] {
			unused, seen[k] = append(unused, Unused{Customer: terms.Customer, Tariff: terms.Tariff}), true
		}
	}
	slices.SortFunc(unused, func(a, b Unused) int {
		return cmp.Or(cmp.Compare(a.Customer.ID, b.Customer.ID), cmp.Compare(a.Tariff.Name, b.Tariff.Name))
	})
	return unused
}
