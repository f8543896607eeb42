package catalog

import (
	"maps"
	"slices"
)

// Past returns what the catalog says of the time before now, for rating only. It has no later assignment or price,
// and no charge of the present day. A device has an owner only while it has one in owned too.
func (c *Catalog) Past(now int64, owned *Catalog) *Catalog {
	past := *c
	past.horizon, past.head.Tariffs, past.head.Contracts = &horizon{now, owned}, nil, maps.Clone(c.head.Contracts)
	for _, versions := range c.head.Tariffs {
		past.head.Tariffs = append(past.head.Tariffs, versionsWithin(versions, Always, now))
	}
	today := c.dayStart(now)
	for id, contract := range past.head.Contracts {
		contract.Charges = slices.DeleteFunc(slices.Clone(contract.Charges), func(c Charge) bool { return c.Date >= today })
		past.head.Contracts[id] = contract
	}
	return &past
}

// horizon hides the assignments from an instant on, and wherever another catalog gives a device no owner. A nil one hides none.
type horizon struct {
	at    int64
	owned *Catalog
}

func (h *horizon) hides(device string, at int64) bool {
	return h != nil && (at >= h.at || h.owned.grant(device, at).customer == 0)
}

// cuts returns the instants at which hides may change its answer.
func (h *horizon) cuts(device string, from, to int64) []int64 {
	if h == nil {
		return nil
	}
	return append(h.owned.Cuts(device, from, to), h.at)
}

// onlyEnds reports that the horizon hides no part of a row's assignment in [from, to), except from its own instant on.
func (h *horizon) onlyEnds(x *exactIndex, row int, from, to int64) bool {
	if h == nil {
		return true
	}
	g := x.grant(row)
	start, until := max(g.from, from), min(g.until, h.clip(to))
	if start >= until {
		return true
	}
	for owned := range h.owned.exact.grants(string(x.id(row))) {
		if owned.customer != 0 && owned.from <= start && until <= owned.until {
			return true
		}
	}
	return false
}

// clip ends a period at the horizon.
func (h *horizon) clip(to int64) int64 {
	if h == nil {
		return to
	}
	return min(to, h.at)
}
