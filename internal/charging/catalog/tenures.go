package catalog

import "slices"

// tenure is a grant by name, so that it means the same in any catalog. Its customer is empty for no one.
type tenure struct {
	customer, tariff string
	from, until      int64
}

func (h *head) tenureOf(g grant) tenure {
	return tenure{h.Customers[g.customer].ID, h.Tariffs[g.tariff][0].Name, g.from, g.until}
}

// grantsOf needs a head that has the tenures' customers and tariffs.
func (h *head) grantsOf(tenures []tenure) (grants []grant) {
	for _, t := range tenures {
		customer, _ := h.customerIndex(t.customer)
		tariff, _ := h.tariffIndex(t.tariff)
		grants = append(grants, grant{customer, tariff, t.from, t.until})
	}
	return grants
}

// tenures returns a device's exact assignments, by date.
func (c *Catalog) tenures(device string) (tenures []tenure) {
	for g := range c.exact.grants(device) {
		tenures = append(tenures, c.head.tenureOf(g))
	}
	return tenures
}

// planned returns those of a device's tenures that stay after a move.
func (m *Move) planned(had []tenure) []tenure {
	if i := slices.IndexFunc(had, func(t tenure) bool { return t.customer != "" && t.from > max(m.From, m.Made) }); i >= 0 {
		return had[i:]
	}
	return nil
}

// moved returns a device's tenures after a move.
func (c *Catalog) moved(device string, had []tenure, e *Edit) (tenures []tenure) {
	next, planned := tenure{e.Customer, e.Move.Tariff, e.Move.From, Forever}, e.Move.planned(had)
	if planned != nil {
		next.until = planned[0].from
	}
	for _, t := range had {
		if t.until = min(t.until, next.from); t.from < t.until {
			tenures = append(tenures, t)
		}
	}
	// Having no owner takes a row only where a pattern would give the device one.
	if next.customer != "" || c.patterns.cover(device, next.from, next.until) {
		tenures = append(tenures, next)
	}
	return joined(append(tenures, planned...))
}

// joined makes one tenure of those that follow each other with the same terms.
func joined(tenures []tenure) (whole []tenure) {
	for _, t := range tenures {
		if last := len(whole) - 1; last >= 0 && whole[last] == (tenure{t.customer, t.tariff, whole[last].from, t.from}) {
			whole[last].until = t.until
		} else {
			whole = append(whole, t)
		}
	}
	return whole
}
