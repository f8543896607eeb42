package catalog

import (
	"bytes"
	"slices"
)

// RepricedDevices returns, in order, all devices whose windows may cost something else than under an earlier catalog.
// It reports false if they are more than limit, or if a change of the default tariff or of a pattern may reprice any device.
func (c *Catalog) RepricedDevices(before *Catalog, limit int) (devices []string, listed bool) {
	if before == nil {
		return nil, false
	}
	twins := c.windowTwins(before)
	alike := func(is, was grant) bool {
		return twins[is.tariff] == int(was.tariff) && is.from == was.from && is.until == was.until
	}
	samePattern := func(is, was pattern) bool { return is.text == was.text && alike(is.grant, was.grant) }
	if twins[c.head.Default] != int(before.head.Default) || !slices.EqualFunc(c.patterns.list, before.patterns.list, samePattern) {
		return nil, false
	}
	note := func(id []byte) {
		if len(devices) == 0 || devices[len(devices)-1] != string(id) {
			devices = append(devices, string(id))
		}
	}
	is, was := &c.exact, &before.exact
	for i, j := 0, 0; (i < len(is.rows) || j < len(was.rows)) && len(devices) <= limit; {
		switch {
		case i < len(is.rows) && j < len(was.rows) && bytes.Equal(is.id(i), was.id(j)):
			if !alike(is.grant(i), was.grant(j)) {
				note(is.id(i))
			}
			i, j = i+1, j+1
		case j == len(was.rows) || i < len(is.rows) && bytes.Compare(is.id(i), was.id(j)) < 0:
			note(is.id(i))
			i++
		default:
			note(was.id(j))
			j++
		}
	}
	return devices, len(devices) <= limit
}

// windowTwins gives each tariff's index in another catalog, or -1 unless it prices every window alike there.
func (c *Catalog) windowTwins(other *Catalog) []int {
	sameVersion := func(a, b Tariff) bool { return a.From == b.From && a.Window().PricesLike(b.Window()) }
	twins := make([]int, len(c.head.Tariffs))
	for i, versions := range c.head.Tariffs {
		twins[i] = -1
		if j, found := other.head.tariffIndex(versions[0].Name); found && slices.EqualFunc(versions, other.head.Tariffs[j], sameVersion) {
			twins[i] = int(j)
		}
	}
	return twins
}
