package roaming

import (
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/counter"
)

// reconcileDeltas leaves each delta at one gateway.
func reconcileDeltas(deltas []copies) {
	covers := map[int64]*cover{}
	for _, delta := range deltas {
		kept := delta.fairest()
		for _, h := range delta {
			if h != kept {
				h.withdraw()
			}
		}
		for s := range kept.standing {
			if covers[s.Start] == nil {
				covers[s.Start] = &cover{}
			}
			covers[s.Start].add(s, kept.Rise)
		}
	}
	for _, c := range covers {
		c.markCrowded()
	}
}

// fairest returns the record of a delta that stays billed: the first, unless that has it all in one window and a later one has put that right.
func (all copies) fairest() *record {
	if i := slices.IndexFunc(all, func(h *record) bool { return len(h.takenBack) > 0 }); i >= 0 && len(all[0].shares) == 1 {
		return all[i]
	}
	return all[0]
}

// cover is how much of a device's time the deltas stand for in the gateways' windows of one start.
type cover struct {
	accounts []*account
	// millis is the time of those bytes that were spread.
	bytes, spread uint64
	millis        float64
}

func (c *cover) add(s share, of billing.Rise) {
	if s.bytes == (counter.Bytes{}) {
		return
	}
	if !slices.Contains(c.accounts, s.account) {
		c.accounts = append(c.accounts, s.account)
	}
	c.bytes = counter.Add(c.bytes, s.bytes.Total())
	if of.Length > 0 && of.Total() > 0 {
		c.spread = counter.Add(c.spread, s.bytes.Total())
		c.millis += float64(of.Length) * float64(s.bytes.Total()) / float64(of.Total())
	}
}

// markCrowded gives each window its own allowance if together they are charged, and hold more than a window's time.
// A gateway spreads a delta by its own clock, and also over time that the device spent at another.
func (c *cover) markCrowded() {
	if c.millis == 0 || !slices.ContainsFunc(c.accounts, func(a *account) bool { return a.gateway != c.accounts[0].gateway }) {
		return
	}
	first := c.accounts[0]
	charged, _ := first.tariff.Price(c.bytes)
	// Whole deltas are taken to have the pace of the spread ones.
	if millis := c.millis * float64(c.bytes) / float64(c.spread); charged > 0 && millis > float64(first.Length+min(tolerance, first.Length/20)) {
		for _, a := range c.accounts {
			a.flags |= billing.FlagClockStep
		}
	}
}
