package rating

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/meterd/meterd/billing"
)

// Credit makes a device's windows free that start in [From, To), in Unix milliseconds, with any later usage.
type Credit struct {
	Device string `json:"device"`
	From   int64  `json:"from"`
	To     int64  `json:"to"`
	Reason string `json:"reason"`
}

// CreditAmong returns the credit that a window's entries record, such as one made at a gateway.
func CreditAmong(entries []billing.Entry) (Credit, bool) {
	for i := range entries {
		if e := &entries[i]; e.Flags&billing.FlagCredit != 0 {
			return Credit{e.Device, e.Window.Start, e.Window.Start + e.Window.Length, e.Reason}, true
		}
	}
	return Credit{}, false
}

// Credits is a set of credits that never changes. The zero value is empty.
type Credits struct{ byDevice map[string]deviceCredits }

type deviceCredits struct {
	// given is in order of From. Credits with one reason that touch are joined.
	given []Credit
	// free is the same time without overlaps, in order. Where credits overlap, the first has the time.
	free []Credit
}

// With returns the set with more credits in it.
func (c Credits) With(more ...Credit) Credits {
	added := map[string][]Credit{}
	for _, credit := range more {
		added[credit.Device] = append(added[credit.Device], credit)
	}
	byDevice := make(map[string]deviceCredits, len(c.byDevice)+len(added))
	maps.Copy(byDevice, c.byDevice)
	for device, credits := range added {
		byDevice[device] = arrange(append(credits, c.byDevice[device].given...))
	}
	return Credits{byDevice}
}

func arrange(credits []Credit) (d deviceCredits) {
	slices.SortFunc(credits, func(a, b Credit) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(b.To, a.To), cmp.Compare(a.Reason, b.Reason))
	})
	for _, credit := range credits {
		if n := len(d.given); n > 0 && d.given[n-1].Reason == credit.Reason && credit.From <= d.given[n-1].To {
			d.given[n-1].To = max(d.given[n-1].To, credit.To)
		} else {
			d.given = append(d.given, credit)
		}
	}
	for _, credit := range d.given {
		if n := len(d.free); n > 0 {
			credit.From = max(credit.From, d.free[n-1].To)
		}
		if credit.From < credit.To {
			d.free = append(d.free, credit)
		}
	}
	return d
}

// freeAfter returns the device's free stretches that end after an instant.
func (c Credits) freeAfter(device string, at int64) []Credit {
	free := c.byDevice[device].free
	return free[sort.Search(len(free), func(i int) bool { return free[i].To > at }):]
}

// Reason reports whether the device's window that starts at an instant is free, and why.
func (c Credits) Reason(device string, start int64) (reason string, credited bool) {
	if free := c.freeAfter(device, start); len(free) > 0 && free[0].From <= start {
		return free[0].Reason, true
	}
	return "", false
}

// Covers reports whether a credit would free nothing that is not free already.
func (c Credits) Covers(credit Credit) bool {
	reached := credit.From
	for _, free := range c.freeAfter(credit.Device, reached) {
		if free.From > reached {
			break
		}
		reached = free.To
	}
	return reached >= credit.To
}

// Cuts returns the instants after from and before to at which a credit of the device begins or ends, in order.
func (c Credits) Cuts(device string, from, to int64) (cuts []int64) {
	for _, free := range c.freeAfter(device, from) {
		if free.From >= to {
			break
		}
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
	for _, credit := range c.byDevice[device].given {
		credit.From, credit.To = max(credit.From, from), min(credit.To, to)
		if credit.From < credit.To {
			credits = append(credits, credit)
		}
	}
	return credits
}
