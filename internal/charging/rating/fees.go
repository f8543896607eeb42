package rating

import (
	"slices"

	"github.com/meterd/meterd/internal/charging/catalog"
)

// addSilent gives their shares to the devices that the catalog lists and that were not heard.
func (m *Month) addSilent() {
	var parts []Part
	from, to := m.Calendar.start(), m.Calendar.end()
	if m.Breakdown {
		for id, assignments := range m.Catalog.Listed(from, to, m.heard) {
			parts = m.withShares(parts[:0], assignments)
			m.addParts(string(id), parts)
		}
		return
	}
	for assignments, devices := range m.Catalog.ListedAlike(from, to, m.heard) {
		parts = m.withShares(parts[:0], assignments)
		m.addParts("", parts)
		for i := range parts {
			parts[i].Account.addShares(parts[i].Share, devices-1)
		}
	}
}

// withShares gives each of a device's parts its share. It adds those that have a share by assignment alone.
func (m *Month) withShares(parts []Part, assignments []catalog.Assignment) []Part {
	for assignment, own := range m.Calendar.divide(assignments) {
		var p *Part
		parts, p = partIn(parts, m.account(assignment.Terms, ""))
		p.Share.Days += own.count()
		p.span = p.span.with(own)
	}
	for i := range parts {
		p := &parts[i]
		a := p.Account
		p.Share = m.Calendar.share(catalog.Terms{Customer: a.Customer, Tariff: a.Version}, p.Share.Days, p.Heard)
		if !p.Heard && a.Version.Monthly {
			p.Allowance.Tariff = a.Version
		}
		if p.Share.Days > 0 && p.span.count() > 0 {
			a.span = a.span.with(p.span)
			a.From, a.To = m.Calendar.midnights[a.span.first], m.Calendar.midnights[a.span.end]
		}
	}
	return slices.DeleteFunc(parts, func(p Part) bool { return !p.Heard && p.Share.Days == 0 })
}
