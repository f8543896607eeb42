// Package roaming turns what several gateways heard into the true bytes of each window. It has no I/O and no clock.
package roaming

import (
	"cmp"
	"math"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// Times are in milliseconds.
const (
	oneMinute = 60_000
	oneHour   = 60 * oneMinute
	oneDay    = 24 * oneHour

	// maxSkew is the most that two gateways' clocks are taken to be apart.
	maxSkew = 90 * oneMinute
	// maxResend is the most by which a heartbeat is taken to be older than those that came with it.
	maxResend = oneDay
	// maxAbsence is the longest gap between two gateways that is filled. By default a gateway forgets a device then too.
	maxAbsence = 90 * oneDay
	// neighbours is how many windows with heartbeats show how a counter runs, before some usage and after it.
	neighbours = 5
)

// Stretch is the windows that start from From, and before To.
type Stretch struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Holds reports whether a window that starts then is in the stretch.
func (s Stretch) Holds(start int64) bool { return s.From <= start && start < s.To }

// Overlaps reports whether two stretches have a window in common.
func (s Stretch) Overlaps(other Stretch) bool { return s.From < other.To && other.From < s.To }

// Join returns the least stretch that holds both.
func (s Stretch) Join(other Stretch) Stretch {
	return Stretch{min(s.From, other.From), max(s.To, other.To)}
}

// Padded returns the stretch with some time more at each end.
func (s Stretch) Padded(by int64) Stretch { return Stretch{s.From - by, s.To + by} }

// FirstLook is what a [History] should hold at first, to judge some new entries.
func FirstLook(changed Stretch) Stretch { return changed.Padded(maxSkew + 30*oneMinute) }

// History is all of one device's entries in a stretch, central's own too.
type History struct {
	Stretch
	entries []billing.Entry
	// heard holds the gateways' entries that have heartbeats. Both lists are in the order of their starts.
	heard []*billing.Entry
}

// Extend takes the entries that a wider stretch adds.
func (h *History) Extend(wider Stretch, added []billing.Entry) {
	h.Stretch, h.entries, h.heard = wider, append(h.entries, added...), h.heard[:0]
	slices.SortFunc(h.entries, func(a, b billing.Entry) int {
		return cmp.Or(cmp.Compare(a.Window.Start, b.Window.Start), cmp.Compare(a.ID.Gateway, b.ID.Gateway), cmp.Compare(a.ID.Seq, b.ID.Seq))
	})
	for i := range h.entries {
		if e := &h.entries[i]; e.Heartbeats > 0 {
			h.heard = append(h.heard, e)
		}
	}
}

func (h *History) in(s Stretch) []billing.Entry {
	index := func(start int64) int {
		i, _ := slices.BinarySearchFunc(h.entries, start, func(e billing.Entry, start int64) int { return cmp.Compare(e.Window.Start, start) })
		return i
	}
	return h.entries[index(s.From):index(s.To)]
}

// heardFrom returns the index in heard of the first entry that starts at or after a time.
func (h *History) heardFrom(start int64) int {
	i, _ := slices.BinarySearchFunc(h.heard, start, func(e *billing.Entry, start int64) int { return cmp.Compare(e.Window.Start, start) })
	return i
}

func (h *History) heardIn(s Stretch) []*billing.Entry {
	return h.heard[h.heardFrom(s.From):h.heardFrom(s.To)]
}

// Review is what new entries call for.
type Review struct {
	history *History
	// Affected holds the windows whose bytes the new entries may bear on.
	Affected Stretch
	// context holds the entries that bear on the affected windows.
	context Stretch
	// Needs is the stretch that the history must hold. Unless it does, extend it and review again.
	Needs Stretch
}

// Review looks around the windows that have new entries. Set lacking where some evidence is known to be gone:
// an estimate weighs whole stays at a gateway, and so looks further.
func (h *History) Review(changed Stretch, lacking bool) Review {
	r := Review{history: h, Needs: h.Stretch}
	isEstimate := func(e billing.Entry) bool { return IsCorrection(&e) && e.Flags&billing.FlagEstimated != 0 }
	lacking = lacking || slices.ContainsFunc(h.in(changed.Padded(oneHour)), isEstimate)
	if lacking {
		changed = changed.Padded(oneHour)
	}
	r.Affected = r.around(changed)
	r.context = r.Affected
	if lacking {
		r.context = r.context.Padded(oneHour)
	}
	r.context = r.around(r.context)
	r.Needs = r.Needs.Join(r.context)
	return r
}

// around widens a stretch by the heartbeats that come next to its own on the device's clock, or repeat them.
func (r *Review) around(s Stretch) Stretch {
	s = r.withNeighbours(s.Padded(r.history.skewNear(s)))
	return r.withResends(s.Padded(r.history.skewNear(s)))
}

// lag is how far a gateway's clock is ahead of the device's, to within a window.
func lag(e *billing.Entry) int64 { return e.Window.Start - e.Stamps.Last }

// skewNear returns how far apart the clocks are of the gateways that had the device near a stretch.
func (h *History) skewNear(s Stretch) int64 {
	near := h.heardIn(s.Padded(maxSkew))
	least, most := int64(math.MaxInt64), int64(math.MinInt64)
	for i := 1; i < len(near); i++ {
		a, b := lag(near[i-1]), lag(near[i])
		if near[i-1].ID.Gateway != near[i].ID.Gateway && max(a-b, b-a) <= maxSkew {
			least, most = min(least, a, b), max(most, a, b)
		}
	}
	if least > most {
		return 0
	}
	return int64(min(uint64(most-least), maxSkew))
}

func (r *Review) withNeighbours(s Stretch) Stretch {
	const growth = 24
	h, wider := r.history, s
	found := 0
	for i := h.heardFrom(s.From) - 1; i >= 0 && found < neighbours; i-- {
		if start := h.heard[i].Window.Start; start < wider.From {
			wider.From = start
			found++
		}
	}
	if found < neighbours && len(h.entries) > 0 {
		// A device's first heartbeat may be spread over the windows before it.
		wider.From = min(wider.From, h.entries[0].Window.Start)
	}
	if looked := s.From - h.From; found < neighbours && looked < maxAbsence {
		r.Needs.From = min(r.Needs.From, s.From-growth*max(looked, oneHour), h.From)
		r.Needs.From = max(r.Needs.From, s.From-2*maxAbsence)
	}
	found = 0
	for i := h.heardFrom(s.To); i < len(h.heard) && found < neighbours; i++ {
		if start := h.heard[i].Window.Start; start >= wider.To {
			wider.To = start + 1
			found++
		}
	}
	if looked := h.To - s.To; found < neighbours && looked < maxAbsence {
		r.Needs.To = max(r.Needs.To, s.To+growth*max(looked, oneHour), h.To)
		r.Needs.To = min(r.Needs.To, s.To+2*maxAbsence)
	}
	return wider
}

// withResends widens a stretch by other gateways' entries whose timestamps overlap those in it.
func (r *Review) withResends(s Stretch) Stretch {
	own := r.history.heardIn(s)
	if len(own) == 0 {
		return s
	}
	byGateway := map[string]stamps{}
	all, lags := noStamps, noStamps
	for _, e := range own {
		its := stamps{e.Stamps.First, e.Stamps.Last}
		all, lags = all.join(its), lags.join(stamps{lag(e), lag(e)})
		if known, isKnown := byGateway[e.ID.Gateway]; isKnown {
			its = its.join(known)
		}
		byGateway[e.ID.Gateway] = its
	}
	// An old timestamp was first billed about where the newer ones' lag puts it.
	if origin := max(all.first+lags.first, s.From-maxResend); origin < s.From-neighbours*own[0].Window.Length {
		r.Needs.From = min(r.Needs.From, origin-maxSkew)
	}
	wider := s
	for _, e := range r.history.heardIn(s.Padded(maxResend + maxSkew)) {
		if wider.Holds(e.Window.Start) {
			continue
		}
		for gateway, its := range byGateway {
			if gateway != e.ID.Gateway && e.Stamps.First <= its.last && its.first <= e.Stamps.Last {
				wider = wider.Join(Stretch{e.Window.Start, e.Window.Start + 1})
			}
		}
	}
	return wider
}

// isUsage reports that a gateway's entry adds or withdraws bytes, or has heartbeats, as a credit has not.
func isUsage(e *billing.Entry) bool {
	return e.ID.Gateway != books.CentralID && (e.Heartbeats > 0 || e.Bytes() > 0 || e.Withdrawn() > 0)
}
