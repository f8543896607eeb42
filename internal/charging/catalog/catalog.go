// Package catalog says who owns a device at any time, and by which tariff its usage is priced.
// A [Catalog] describes all time and never changes, so goroutines may share one.
// Instants are Unix milliseconds, as a window's start is.
package catalog

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/alert"
)

// The ends of time, for an assignment or a tariff that names none.
const (
	Always  int64 = math.MinInt64
	Forever int64 = math.MaxInt64
)

// Customer is whom an invoice goes to. The zero value is no one.
type Customer struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// Terms are what applies to one window of one device.
type Terms struct {
	Customer Customer
	Tariff   *Tariff
}

// head is all of a catalog but its assignments. It is encoded as JSON, so a new field
// that is left out when empty keeps the hashes of the catalogs that do not use it.
type head struct {
	Zone string `json:"zone"`
	// Tariffs are by name, and each name's versions by date.
	Tariffs [][]Tariff `json:"tariffs"`
	Default uint32     `json:"default"`
	// Customers are by id. The first is no one.
	Customers []Customer   `json:"customers"`
	Alerts    []alert.Rule `json:"alerts,omitempty"`
	Seller    sellerTerms  `json:"seller,omitzero"`
	// Contracts are by customer id. A customer with only a name and devices has none.
	Contracts map[string]contract `json:"contracts,omitempty"`
}

// grant is an assignment without its device. Customer and tariff are indexes into the head.
// Customer 0, no one, keeps a device from the patterns that match it.
type grant struct {
	customer, tariff uint32
	from, until      int64
}

func (g grant) holds(at int64) bool { return g.from <= at && at < g.until }

// Catalog is the tariffs, the customers, and which devices are whose.
type Catalog struct {
	head     head
	zone     *time.Location
	exact    exactIndex
	patterns patternIndex
	// horizon is set only by [Catalog.Past].
	horizon *horizon
	// unlisted marks the exact rows that listings leave out. Only [Catalog.Narrowed] sets it.
	unlisted []bool
}

// Zone is where months and days begin.
func (c *Catalog) Zone() *time.Location { return c.zone }

func (c *Catalog) dayStart(at int64) int64 {
	return books.Grouping{Period: books.Day, Zone: c.zone}.PeriodStart(at)
}

// Customers returns the customers by id. The caller must not change them.
func (c *Catalog) Customers() []Customer { return c.head.Customers[1:] }

// Customer finds a customer by id.
func (c *Catalog) Customer(id string) (Customer, bool) {
	i, found := c.head.customerIndex(id)
	if !found {
		return Customer{}, false
	}
	return c.head.Customers[i], true
}

func (h *head) customerIndex(id string) (uint32, bool) {
	i, found := slices.BinarySearchFunc(h.Customers, id, func(c Customer, id string) int { return strings.Compare(c.ID, id) })
	return uint32(i), found
}

// Tariff returns the version of a named tariff that is in force at an instant, or nil if there is no such name.
func (c *Catalog) Tariff(name string, at int64) *Tariff {
	i, found := c.head.tariffIndex(name)
	if !found {
		return nil
	}
	return inForce(c.head.Tariffs[i], at)
}

func (h *head) tariffIndex(name string) (uint32, bool) {
	i, found := slices.BinarySearchFunc(h.Tariffs, name, func(versions []Tariff, name string) int { return strings.Compare(versions[0].Name, name) })
	return uint32(i), found
}

// Size counts what a catalog holds. A tariff counts once, whatever its versions.
type Size struct {
	Tariffs     int `json:"tariffs"`
	Customers   int `json:"customers"`
	Assignments int `json:"assignments"`
}

// Size counts the catalog's parts.
func (c *Catalog) Size() Size {
	return Size{len(c.head.Tariffs), len(c.Customers()), len(c.exact.rows) + len(c.patterns.list)}
}

// Terms returns the owner and tariff of the device's window that starts at an instant.
func (c *Catalog) Terms(device string, start int64) Terms {
	return c.termsOf(c.grant(device, start), start)
}

func (c *Catalog) termsOf(g grant, at int64) Terms {
	return Terms{c.head.Customers[g.customer], inForce(c.head.Tariffs[g.tariff], at)}
}

// WindowTariff returns the tariff that the entries of that window carry.
func (c *Catalog) WindowTariff(device string, start int64) *billing.Tariff {
	return c.Terms(device, start).Tariff.Window()
}

// AssignedSince returns since when a device has had the customer and tariff that it has at an instant, or from if that is later.
// A new version of a tariff is no new assignment.
func (c *Catalog) AssignedSince(device string, from, at int64) int64 {
	for _, cut := range slices.Backward(c.Cuts(device, from, at+1)) {
		if was, is := c.grant(device, cut-1), c.grant(device, cut); was.customer != is.customer || was.tariff != is.tariff {
			return cut
		}
	}
	return from
}

func (c *Catalog) grant(device string, at int64) grant {
	if c.horizon.hides(device, at) {
		return grant{tariff: c.head.Default}
	}
	for g := range c.exact.grants(device) {
		if g.holds(at) {
			return g
		}
	}
	found, first := grant{tariff: c.head.Default}, len(c.patterns.list)
	for i, g := range c.patterns.grants(device) {
		if i < first && g.holds(at) {
			found, first = g, i
		}
	}
	return found
}

// Cuts returns the instants after from and before to at which the device's terms change, in order.
func (c *Catalog) Cuts(device string, from, to int64) []int64 {
	var cuts []int64
	consider := func(at int64) {
		if from < at && at < to {
			cuts = append(cuts, at)
		}
	}
	considerVersions := func(tariff uint32) {
		for i := range c.head.Tariffs[tariff] {
			consider(c.head.Tariffs[tariff][i].From)
		}
	}
	considerGrant := func(g grant) {
		consider(g.from)
		consider(g.until)
		considerVersions(g.tariff)
	}
	considerVersions(c.head.Default)
	for _, at := range c.horizon.cuts(device, from, to) {
		consider(at)
	}
	for g := range c.exact.grants(device) {
		considerGrant(g)
	}
	for _, g := range c.patterns.grants(device) {
		considerGrant(g)
	}
	slices.Sort(cuts)
	return slices.DeleteFunc(slices.Compact(cuts), func(at int64) bool { return c.Terms(device, at-1) == c.Terms(device, at) })
}
