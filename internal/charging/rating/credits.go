package rating

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/meterd/meterd/internal/charging/catalog"
)

// Credit makes a device's windows free that start in [From, To), in Unix milliseconds, with any later usage.
type Credit struct {
	Device string `json:"device"`
	From   int64  `json:"from"`
	To     int64  `json:"to"`
	Reason string `json:"reason"`
}

// OwnedBy returns the parts of the credit in which a customer had its device.
func (c Credit) OwnedBy(owners *catalog.Catalog, customer string) (parts []Credit) {
	for _, to := range append(owners.Cuts(c.Device, c.From, c.To), c.To) {
		if c.To = to; owners.Terms(c.Device, c.From).Customer.ID == customer {
			parts = append(parts, c)
		}
		c.From = to
	}
	return parts
}

func compareCredits(a, b Credit) int {
	return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(b.To, a.To), cmp.Compare(a.Reason, b.Reason))
}

// Credits is a set of credits that never changes. The zero value is empty.
type Credits struct{ byDevice map[string]deviceCredits }

// deviceCredits holds lists that are in order.
type deviceCredits struct {
	// standing and revoked are as they were given. One that was given again after its revocation is in both.
	standing, revoked []Credit
	// joined are the standing ones, with those joined that touch and have one reason.
	joined []Credit
	// free is their time, and onceFree that of the revoked ones.
	free, onceFree stretches
}

// With returns the set with more credits in it.
func (c Credits) With(more ...Credit) Credits {
	return c.changed(more, func(d *deviceCredits, more []Credit) { d.standing = merged(d.standing, more) })
}

// Without returns the set with some credits revoked.
func (c Credits) Without(revoked ...Credit) Credits {
	return c.changed(revoked, func(d *deviceCredits, revoked []Credit) {
		d.standing = slices.DeleteFunc(slices.Clone(d.standing), func(credit Credit) bool { return holds(revoked, credit) })
		d.revoked = merged(d.revoked, revoked)
		d.onceFree = stretchesOf(d.revoked)
	})
}

// changed returns a copy of the set, after change has been given each device's part of some credits, in order.
func (c Credits) changed(credits []Credit, change func(*deviceCredits, []Credit)) Credits {
	if len(credits) == 0 {
		return c
	}
	parts := map[string][]Credit{}
	for _, credit := range credits {
		parts[credit.Device] = append(parts[credit.Device], credit)
	}
	byDevice := make(map[string]deviceCredits, len(c.byDevice)+len(parts))
	maps.Copy(byDevice, c.byDevice)
	for device, part := range parts {
		d := byDevice[device]
		change(&d, merged(part))
		d.joined = join(d.standing)
		d.free = stretchesOf(d.joined)
		byDevice[device] = d
	}
	return Credits{byDevice}
}

func merged(lists ...[]Credit) []Credit {
	all := slices.Concat(lists...)
	slices.SortFunc(all, compareCredits)
	return slices.Compact(all)
}

func holds(ordered []Credit, credit Credit) bool {
	_, found := slices.BinarySearchFunc(ordered, credit, compareCredits)
	return found
}

func join(ordered []Credit) (joined []Credit) {
	for _, credit := range ordered {
		if n := len(joined); n > 0 && joined[n-1].Reason == credit.Reason && credit.From <= joined[n-1].To {
			joined[n-1].To = max(joined[n-1].To, credit.To)
		} else {
			joined = append(joined, credit)
		}
	}
	return joined
}

// stretches are credits in order, cut so that none overlap. Where they did, the first has the time.
type stretches []Credit

func stretchesOf(ordered []Credit) (s stretches) {
	for _, credit := range ordered {
		if n := len(s); n > 0 {
			credit.From = max(credit.From, s[n-1].To)
		}
		if credit.From < credit.To {
			s = append(s, credit)
		}
	}
	return s
}

// within returns those that have a part in [from, to).
func (s stretches) within(from, to int64) stretches {
	s = s[sort.Search(len(s), func(i int) bool { return s[i].To > from }):]
	return s[:sort.Search(len(s), func(i int) bool { return s[i].From >= to })]
}

// Has reports whether the same credit stands already.
func (c Credits) Has(credit Credit) bool { return holds(c.byDevice[credit.Device].standing, credit) }

// Reason reports whether the device's window that starts at an instant is free, and why.
func (c Credits) Reason(device string, start int64) (reason string, credited bool) {
	if free := c.byDevice[device].free.within(start, start+1); len(free) > 0 {
		return free[0].Reason, true
	}
	return "", false
}

// EverFreed reports whether any credit of the device, revoked or not, has a part in [from, to).
func (c Credits) EverFreed(device string, from, to int64) bool {
	d := c.byDevice[device]
	return len(d.free.within(from, to)) > 0 || len(d.onceFree.within(from, to)) > 0
}

// Cuts returns the instants after from and before to at which a credit of the device begins or ends, in order.
func (c Credits) Cuts(device string, from, to int64) (cuts []int64) {
	for _, free := range c.byDevice[device].free.within(from, to) {
		if free.From > from {
			cuts = append(cuts, free.From)
		}
		if free.To < to {
			cuts = append(cuts, free.To)
		}
	}
	return slices.Compact(cuts)
}

// Between returns the device's credits that have a part in [from, to), cut to that part.
func (c Credits) Between(device string, from, to int64) (credits []Credit) {
	for _, credit := range c.byDevice[device].joined {
		credit.From, credit.To = max(credit.From, from), min(credit.To, to)
		if credit.From < credit.To {
			credits = append(credits, credit)
		}
	}
	return credits
}

// AllBetween is [Credits.Between] for every device, in the order of their ids.
func (c Credits) AllBetween(from, to int64) (credits []Credit) {
	for _, device := range slices.Sorted(maps.Keys(c.byDevice)) {
		credits = append(credits, c.Between(device, from, to)...)
	}
	return credits
}
