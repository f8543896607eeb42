package catalog

import (
	"fmt"
	"slices"
	"strings"
)

// Undone says what would be lost if next replaced the catalog: each customer that next lacks, and each edit that still holds in c
// but not in next. The edits are by version, from 1, and nil for a version that was a file.
func (c *Catalog) Undone(next *Catalog, edits []*Edit) (losses []string) {
	for _, customer := range c.Customers() {
		if _, kept := next.Customer(customer.ID); !kept {
			losses = append(losses, fmt.Sprintf("it drops the customer %q", customer.ID))
		}
	}
	undoing := undoing{c, next, map[string]map[string]int{}}
	for i, e := range slices.Backward(edits) {
		if e == nil {
			continue
		}
		if lost, part := undoing.loses(e); lost {
			losses = append(losses, fmt.Sprintf("it undoes version %d, %s%s", i+1, e.Summary, part))
		}
	}
	return firstFew(losses)
}

// undoing compares the newest catalog with the one that is to replace it.
type undoing struct {
	newest, next *Catalog
	// missingCharges counts, by customer and text, the charges that next lacks.
	missingCharges map[string]map[string]int
}

// loses reports whether an edit is undone. If only a part is, it names that too.
func (u undoing) loses(e *Edit) (lost bool, part string) {
	var all, undone []string
	switch {
	case e.Charge != nil:
		return u.losesCharge(e), ""
	case e.Move != nil:
		all = e.Move.Devices
		undone = slices.DeleteFunc(slices.Clone(all), func(device string) bool { return !u.losesMove(e, device) })
	default:
		all, undone = e.Details.Changed, u.lostDetails(e)
	}
	if len(undone) < len(all) {
		part = ", for " + strings.Join(firstFew(undone), ", ")
	}
	return len(undone) > 0, part
}

func (u undoing) lostDetails(e *Edit) []string {
	newest, _ := u.newest.details(e.Customer)
	next, kept := u.next.details(e.Customer)
	if !kept {
		return nil // It is named as dropped.
	}
	present := u.newest.detailPairs(newest)
	superseded, differing := changedKeys(u.newest.detailPairs(*e.Details), present), changedKeys(present, u.newest.detailPairs(next))
	return slices.DeleteFunc(differing, func(key string) bool {
		return !slices.Contains(e.Details.Changed, key) || slices.Contains(superseded, key)
	})
}

func (u undoing) losesCharge(e *Edit) bool {
	missing := u.missingCharges[e.Customer]
	if missing == nil {
		missing = map[string]int{}
		for _, charge := range u.newest.head.Contracts[e.Customer].Charges {
			missing[u.newest.chargeText(charge)]++
		}
		for _, charge := range u.next.head.Contracts[e.Customer].Charges {
			missing[u.newest.chargeText(charge)]--
		}
		u.missingCharges[e.Customer] = missing
	}
	text := u.newest.chargeText(*e.Charge)
	missing[text]--
	return missing[text] >= 0
}

func (u undoing) losesMove(e *Edit, device string) bool {
	instants := []int64{e.Move.From}
	for _, c := range []*Catalog{u.newest, u.next} {
		instants = append(instants, c.Cuts(device, e.Move.From, Forever)...)
		for g := range c.exact.grants(device) {
			instants = append(instants, g.from, g.until)
		}
	}
	return slices.ContainsFunc(instants, func(at int64) bool {
		return e.Move.From <= at && at < Forever && u.newest.holdsMove(e, device, at) && !u.next.holdsMove(e, device, at)
	})
}

// holdsMove reports whether a device is where a move has put it. A pattern does not count, since a silent device pays no fee under one.
func (c *Catalog) holdsMove(e *Edit, device string, at int64) bool {
	if e.Customer == "" {
		return c.grant(device, at).customer == 0
	}
	return slices.ContainsFunc(c.tenures(device), func(t tenure) bool {
		return t.customer == e.Customer && t.tariff == e.Move.Tariff && t.from <= at && at < t.until
	})
}
