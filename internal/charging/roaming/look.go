// Package roaming turns what several gateways heard into the true bytes of each window. It has no I/O and no clock.
//
// Central looks wherever a device changes gateway. It asks for the evidence of about ten windows with heartbeats on each
// side; for more where the gateways' clocks disagree; and back to the oldest timestamp of a backlog, up to 30 days. It
// works out what those windows should hold, and appends what its own entries there still lack. Any order of arrival, and
// any crash, then ends in the same sum.
//
// Central withdraws only what a gateway has not withdrawn itself. If one gateway billed a delta whole and another spread it
// by adjustments, the spread one stays.
//
// Readings go in the device's own order: by timestamp or, with a boot_id, by seq. If its clock stands or starts again, each
// reading goes where it adds the fewest bytes, among those that its gateway had not heard before it.
//
// # Sharing an allowance
//
// Two gateways' windows share an allowance if they have one start and length, neither is flagged clock_step, and the
// device's timestamps fit in one window together. Any other keeps its own, as does a window with no timestamps, so clocks
// that disagree raise no bill.
//
// A counter's window also holds usage from before its first timestamp and after its last. Where the two gateways' clocks
// disagree by over 3 s, or a twentieth of a shorter window, central flags the windows at the move clock_step, and spreads
// the rise over the time that the device's clock shows.
//
// A clock that stands, or is missing, shows nothing, so such a device's windows keep their own allowances unless both
// gateways heard a heartbeat in them at once. A gateway that does not know its rhythm bills its queue on arrival. Central
// then divides that window among the allowances of the time that the queue stands for, at the rhythm that the other
// gateways heard.
//
// A gateway may spread a delta over time that the device spent at another. Central flags the windows of one start likewise
// if together they would be charged, and their deltas cover more time than a window has, by that margin.
package roaming

import (
	"cmp"
	"math"
	"slices"
	"sort"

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
	// maxBacklog is the longest that a gateway is taken to have been away, while heartbeats queued for it.
	maxBacklog = 30 * oneDay
	// maxAbsence is the longest gap between two gateways that is filled. By default a gateway forgets a device then too.
	maxAbsence = 90 * oneDay
	// neighbours is how many windows with heartbeats show how a counter runs, before some usage and after it.
	neighbours = 5
)

// Look is the work on one [Mark]: it finds the windows that the marked ones bear on, and then their true bytes.
// The caller must
//
//  1. give [Look.Add] the entries in [Look.Unread], central's own too, until nothing is unread;
//  2. fill in the evidence of [Look.Entries], if the device roams there;
//  3. where some of that is gone, call [Look.Estimate], and go back to 1 if it reports true;
//  4. give the adjustments from [Look.Bytes] to [Look.Reconsider], and go back to 1 if it reports true;
//  5. store them, and keep [Look.Trail].
type Look struct {
	Mark
	// Affected holds the windows whose bytes the marked ones may bear on, and context those that bear on these.
	Affected, context Stretch
	// read is the stretch that entries holds, and needs the one that it must hold.
	read, needs Stretch
	// heard holds those of the entries that have heartbeats. Both lists are in the order of their starts.
	entries []billing.Entry
	heard   []*billing.Entry
	// lacking says that some evidence is gone. An estimate weighs whole stays at a gateway, and so looks further.
	lacking bool
	// revising says that the look would change an earlier correction, which a backlog that was billed later may have caused.
	revising bool
	// queued holds the entries that only their evidence shows to be a queue.
	queued map[billing.EntryID]bool
}

// NewLook begins with all that gateways' clocks may be apart, unless the device's last look has shown that less will do.
func NewLook(m Mark, t Trail) *Look {
	l := &Look{Mark: m, read: Stretch{m.Changed.From, m.Changed.From}, needs: m.Changed.padded(maxSkew + 30*oneMinute)}
	if t.Gateway == "" && t.From < m.Changed.From {
		l.needs.From = max(l.needs.From, t.From)
	}
	return l
}

// Unread returns the windows whose entries the look still needs.
func (l *Look) Unread() []books.Span {
	spans := []books.Span{{Device: l.Device, From: l.needs.From, To: l.read.From}, {Device: l.Device, From: l.read.To, To: l.needs.To}}
	return slices.DeleteFunc(spans, func(s books.Span) bool { return s.From >= s.To })
}

// Add takes the entries of the unread windows.
func (l *Look) Add(entries []billing.Entry) {
	if l.read == l.needs {
		return
	}
	if l.read = l.needs; len(entries) > 0 {
		l.entries, l.heard = append(l.entries, entries...), nil
		slices.SortFunc(l.entries, func(a, b billing.Entry) int {
			return cmp.Or(cmp.Compare(a.Window.Start, b.Window.Start), cmp.Compare(a.ID.Gateway, b.ID.Gateway), cmp.Compare(a.ID.Seq, b.ID.Seq))
		})
		for i := range l.entries {
			if e := &l.entries[i]; e.Heartbeats > 0 {
				l.heard = append(l.heard, e)
			}
		}
	}
	l.widen()
}

// Estimate tells the look that some evidence is gone, and reports whether that is news to it.
func (l *Look) Estimate() bool {
	if l.lacking {
		return false
	}
	l.lacking = true
	l.widen()
	return true
}

// Reconsider reports that the look must read further before some adjustments are stored:
// they change an earlier correction, or the evidence shows a queue from before the entries.
func (l *Look) Reconsider(entries []billing.Closed, adjustments []billing.Entry) bool {
	if l.queued == nil {
		if l.queued = queuedBefore(entries); len(l.queued) > 0 {
			l.widen()
			return true
		}
	}
	revises := func(a billing.Entry) bool {
		return slices.ContainsFunc(l.in(windowOf(&a)), func(e billing.Entry) bool { return IsCorrection(&e) && correctedHash(&e) == correctedHash(&a) })
	}
	if l.revising || l.lacking || !slices.ContainsFunc(adjustments, revises) {
		return false
	}
	l.revising, l.needs.To = true, max(l.needs.To, l.Changed.To+maxBacklog)
	l.widen()
	return true
}

// after returns the heartbeats past a stretch that may be a backlog from it. Only a look that revises searches for those.
func (l *Look) after(s Stretch) []*billing.Entry {
	if !l.revising || l.lacking {
		return nil
	}
	return l.heardIn(Stretch{s.To, s.To + maxBacklog})
}

// Absorb takes in another mark if a look at that would cover nothing more, as with all marks within one long absence.
func (l *Look) Absorb(m Mark) bool {
	if m.Device != l.Device || !l.Affected.Overlaps(m.Changed) {
		return false
	}
	both := *l
	both.Changed = l.Changed.join(m.Changed)
	both.widen()
	if both.Affected != l.Affected || both.context != l.context || both.needs != l.needs {
		return false
	}
	l.Changed = both.Changed
	return true
}

// Entries returns the gateways' entries whose evidence [Look.Bytes] needs, and whether the device roams there, or did.
// If not, there is nothing to settle.
func (l *Look) Entries() (entries []billing.Closed, roams bool) {
	for _, e := range l.in(l.context) {
		if isUsage(&e) {
			entries = append(entries, billing.Closed{Entry: e})
			roams = roams || e.ID.Gateway != entries[0].ID.Gateway
		}
		roams = roams || IsCorrection(&e) && l.Affected.Holds(e.Window.Start)
	}
	return entries, roams
}

// Trail returns the device's. It has come to stay if it does not roam here, and has no later entries.
func (l *Look) Trail(roams bool) Trail {
	heard := l.heardIn(l.context)
	if roams || len(heard) == 0 || len(l.in(Stretch{l.Affected.To, l.read.To})) > 0 {
		return Trail{From: l.context.From}
	}
	newest := heard[len(heard)-1]
	return Trail{newest.ID.Gateway, newest.Window.Start, newest.Stamps.Last}
}

func (l *Look) in(s Stretch) []billing.Entry {
	index := func(start int64) int {
		return sort.Search(len(l.entries), func(i int) bool { return l.entries[i].Window.Start >= start })
	}
	return l.entries[index(s.From):index(s.To)]
}

func (l *Look) heardIn(s Stretch) []*billing.Entry {
	index := func(start int64) int {
		return sort.Search(len(l.heard), func(i int) bool { return l.heard[i].Window.Start >= start })
	}
	return l.heard[index(s.From):index(s.To)]
}

// widen works out Affected, context and needs from what has been read.
func (l *Look) widen() {
	isEstimate := func(e billing.Entry) bool { return IsCorrection(&e) && e.Flags&billing.FlagEstimated != 0 }
	var margin int64
	if l.lacking = l.lacking || slices.ContainsFunc(l.in(l.Changed.padded(oneHour)), isEstimate); l.lacking {
		margin = oneHour
	}
	l.Affected = l.around(l.Changed.padded(margin))
	l.context = l.around(l.Affected.padded(margin))
	l.needs = l.needs.join(l.context)
}

// around widens a stretch by the heartbeats that come next to its own on the device's clock, or repeat them.
func (l *Look) around(s Stretch) Stretch {
	s = l.withNeighbours(s.padded(l.skewNear(s)))
	return l.withOldStamps(s.padded(l.skewNear(s)))
}

// lag is how far a gateway's clock is ahead of the device's, to within a window.
func lag(e *billing.Entry) int64 { return e.Window.Start - e.Stamps.Last }

// skewNear returns how far apart the clocks are of the gateways that had the device near a stretch.
func (l *Look) skewNear(s Stretch) int64 {
	near := l.heardIn(s.padded(maxSkew))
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

// withNeighbours widens a stretch by some windows with heartbeats on each side. Where it finds too few, it reads further.
func (l *Look) withNeighbours(s Stretch) Stretch {
	wider, before, after := s, 0, 0
	for _, e := range slices.Backward(l.heardIn(Stretch{math.MinInt64, s.From})) {
		if before < neighbours && e.Window.Start < wider.From {
			wider.From, before = e.Window.Start, before+1
		}
	}
	for _, e := range l.heardIn(Stretch{s.To, math.MaxInt64}) {
		if after < neighbours && e.Window.Start >= wider.To {
			wider.To, after = e.Window.Start+1, after+1
		}
	}
	if before < neighbours && len(l.entries) > 0 {
		// A device's first heartbeat may be spread over the windows before it.
		wider.From = min(wider.From, l.entries[0].Window.Start)
	}
	l.needs = l.needs.join(Stretch{s.From - further(before, s.From-l.read.From), s.To + further(after, l.read.To-s.To)})
	return wider
}

// further returns how far to search for neighbours, given how many a search of some length has found.
func further(found int, searched int64) int64 {
	const growth = 24
	if found == neighbours || searched >= maxAbsence {
		return 0
	}
	return min(growth*max(searched, oneMinute), 2*maxAbsence)
}

// withOldStamps widens a stretch back to where its oldest timestamp belongs, since a resend or a gateway's backlog
// is billed long after. It also takes in other gateways' entries whose timestamps overlap those in the stretch.
func (l *Look) withOldStamps(s Stretch) Stretch {
	own := l.heardIn(s)
	byGateway := map[string]stamps{}
	all, leastLag := noStamps, int64(math.MaxInt64)
	for _, e := range own {
		its := stamps{e.Stamps.First, e.Stamps.Last}
		all, leastLag = all.join(its), min(leastLag, lag(e))
		if known, isKnown := byGateway[e.ID.Gateway]; isKnown {
			its = its.join(known)
		}
		byGateway[e.ID.Gateway] = its
	}
	if len(own) == 0 || len(own) > neighbours && all.first == all.last {
		return l.withQueues(s, own) // A clock that stands would overlap with all of the device's history.
	}
	wider := s
	if origin := all.first + leastLag; origin < s.From-neighbours*own[0].Window.Length {
		// An estimate cannot order a backlog, and would weigh all the stays since then against each other.
		if !l.lacking && origin >= s.From-maxBacklog {
			// Another gateway has spread its rise from the heartbeat before that.
			wider.From = l.withNeighbours(Stretch{origin, s.To}).From
		}
		l.needs.From = min(l.needs.From, min(wider.From, max(origin, s.From-maxResend))-maxSkew)
	}
	for _, e := range slices.Concat(l.heardIn(s.padded(maxResend+maxSkew)), l.after(s)) {
		for gateway, its := range byGateway {
			if gateway != e.ID.Gateway && e.Stamps.First <= its.last && its.first <= e.Stamps.Last {
				wider = wider.join(windowOf(e))
			}
		}
	}
	return wider
}

// withQueues widens a stretch back to where a queue in it may have begun, if the clock stands and so does not tell:
// to its gateway's last heartbeat on time. A gateway that is new to the device shows a queue only as a crowded window.
func (l *Look) withQueues(s Stretch, own []*billing.Entry) Stretch {
	if l.lacking {
		return s
	}
	most := map[string]uint64{}
	for _, e := range own {
		most[e.ID.Gateway] = max(most[e.ID.Gateway], e.Heartbeats)
	}
	isQueue := func(e *billing.Entry) bool {
		crowded := len(most) > 1 || most[e.ID.Gateway] == 0
		for gateway, count := range most {
			crowded = crowded && (gateway == e.ID.Gateway || e.Heartbeats > count+1)
		}
		return crowded || l.queued[e.ID] || e.Flags&billing.FlagHeldUp != 0
	}
	wider, seen := s, map[string]bool{}
	for _, queue := range own {
		if seen[queue.ID.Gateway] || !isQueue(queue) {
			continue
		}
		seen[queue.ID.Gateway] = true
		earliest, found := queue.Window.Start-maxBacklog, false
		for _, e := range slices.Backward(l.heardIn(Stretch{earliest, queue.Window.Start})) {
			wider.From = min(wider.From, e.Window.Start)
			if found = e.ID.Gateway == queue.ID.Gateway && !isQueue(e); found {
				break
			}
		}
		if !found {
			l.needs.From = min(l.needs.From, earliest)
		}
	}
	onTime := map[string]bool{}
	for _, e := range l.after(s) {
		// A short queue shows only in its evidence, so a new gateway's first window is taken in anyway.
		if !onTime[e.ID.Gateway] && (isQueue(e) || most[e.ID.Gateway] == 0) {
			wider = wider.join(windowOf(e))
		}
		onTime[e.ID.Gateway] = onTime[e.ID.Gateway] || !isQueue(e)
	}
	return wider
}

// isUsage reports that a gateway's entry adds or withdraws bytes, or has heartbeats, as a credit has not.
func isUsage(e *billing.Entry) bool {
	return e.ID.Gateway != books.CentralID && (e.Heartbeats > 0 || e.Bytes() > 0 || e.Withdrawn() > 0)
}
