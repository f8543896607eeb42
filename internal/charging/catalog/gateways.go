package catalog

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/shopspring/decimal"
)

// ForGateways returns the part that prices usage and raises alerts about devices. It gives every window the same tariff,
// and every device the same allowance of its own. It has no seller, no fees, and no exact assignment that would make no difference.
//
// Its customers are nameless stand-ins, which say only when a device has an owner and when it gets another.
func (c *Catalog) ForGateways() *Catalog {
	h := head{Zone: c.head.Zone, Default: c.head.Default, Customers: []Customer{{}}, Alerts: c.deviceAlerts()}
	for _, versions := range c.head.Tariffs {
		versions = slices.Clone(versions)
		for i := range versions {
			t := &versions[i]
			t.Fee, t.SilentPay, t.Prorate = decimal.Zero, false, t.Prorate && t.pricesEachDevicesMonth()
		}
		h.Tariffs = append(h.Tariffs, versions)
	}
	owners := standIns{needed: slices.ContainsFunc(h.Tariffs, ownersMatter), ofPatterns: map[uint32]uint32{}, ofDevice: map[uint32]uint32{}}
	patterns := slices.Clone(c.patterns.list)
	for i := range patterns {
		patterns[i].customer = owners.number(patterns[i].customer, owners.ofPatterns)
	}
	exact, kept := exactIndex{ids: c.exact.ids, rows: make([]exactRow, 0, len(c.exact.rows))}, false
	for row := range c.exact.rows {
		if id := c.exact.id(row); row == 0 || !bytes.Equal(id, c.exact.id(row-1)) {
			kept = c.mattersToGateways(string(id))
			clear(owners.ofDevice)
		}
		if g := c.exact.grant(row); kept {
			g.customer = owners.number(g.customer, owners.ofDevice)
			exact.rows = append(exact.rows, exactRow{c.exact.rows[row].id, exact.table.add(g)})
		}
	}
	for i := range owners.count {
		h.Customers = append(h.Customers, Customer{ID: fmt.Sprintf("%07d", i+1)})
	}
	exact.seal()
	return &Catalog{head: h, zone: c.zone, exact: exact, patterns: newPatternIndex(patterns)}
}

// pricesEachDevicesMonth reports that a gateway can follow a device's month under the tariff. Only central can price a pool.
func (t *Tariff) pricesEachDevicesMonth() bool { return t.Monthly && t.Pool == NoPool }

// ownersMatter reports whether a gateway's figures for a device on a tariff may depend on who has it, and since when.
func ownersMatter(versions []Tariff) bool {
	return slices.ContainsFunc(versions, func(t Tariff) bool { return t.pricesEachDevicesMonth() })
}

// mattersToGateways reports whether a device ever has anything but the default tariff for whole months.
func (c *Catalog) mattersToGateways(device string) bool {
	matters := func(g grant) bool {
		return g.tariff != c.head.Default || (g.from != Always || g.until != Forever) && ownersMatter(c.head.Tariffs[g.tariff])
	}
	for g := range c.exact.grants(device) {
		if matters(g) {
			return true
		}
	}
	for _, g := range c.patterns.grants(device) {
		if matters(g) {
			return true
		}
	}
	return false
}

// standIns numbers the owners from 1: first those of the patterns, and then each device's others anew,
// so that a gateway cannot tell which listed devices belong together.
type standIns struct {
	needed               bool
	ofPatterns, ofDevice map[uint32]uint32
	count                uint32
}

// number returns a customer's stand-in. A new one is noted in one of the two maps.
func (s *standIns) number(customer uint32, noted map[uint32]uint32) uint32 {
	number := max(s.ofPatterns[customer], s.ofDevice[customer])
	if number == 0 && s.needed && customer != 0 {
		number = uint32(len(s.ofPatterns) + len(s.ofDevice) + 1)
		noted[customer], s.count = number, max(s.count, number)
	}
	return number
}
