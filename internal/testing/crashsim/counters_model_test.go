package crashsim

import (
	"slices"

	"github.com/meterd/meterd/billing"
)

// auditCounter demands that a counter is billed for what it used, and no window for more than its time.
func (m *model) auditCounter(d *device, entries []entry) {
	var accounts []*account
	var own []entry
	for _, e := range entries {
		if e.Device == d.id {
			accounts, own = file(accounts, e, nil), append(own, e)
		}
	}
	billed, heartbeats := uint64(sumOf(own).bytes()), sumOf(own).heartbeats
	least, most := usageOf(d.sent)
	if billed < least || billed > most {
		m.violate("promise 1: %s is billed for %d bytes, and not for %d to %d", d.id, billed, least, most)
	}
	if sent := uint64(len(d.sent)); heartbeats > sent || heartbeats < sent && !slices.ContainsFunc(d.sent, isExcused) {
		m.violate("promise 1: %s sent %d readings, and its entries count %d", d.id, sent, heartbeats)
	}
	for _, a := range accounts {
		m.auditPrice(a)
		m.auditShare(d, a)
	}
}

func isExcused(h *message) bool { return h.excused }

// usageOf bounds what a counter's readings stand for. The first is a baseline, as is the first after one that was lost.
// A counter that regains its old level within two readings of a restart looks as if it had none, which hides that much.
// One whose restart was in readings that are lost hides what it uses until it is back at that level.
func usageOf(readings []*message) (least, most uint64) {
	var hidden, level, former uint64
	var unseen bool
	for i := 1; i < len(readings); i++ {
		before, h := readings[i-1], readings[i]
		most += h.up + h.down
		if !h.excused && !before.excused && !h.baseless {
			least += h.up + h.down
		}
		if h.restarts {
			former, level, unseen = level, 0, h.excused
		}
		level += h.up + h.down
		switch {
		case unseen && !h.excused && !before.excused && level <= former+h.up+h.down:
			hidden += h.up + h.down
		case h.restarts && before.restarts:
			hidden += before.up + before.down
		case h.restarts && i > 1 && readings[i-2].restarts:
			hidden += before.up + before.down + readings[i-2].up + readings[i-2].down
		}
	}
	return least - min(hidden+lostInGaps(readings), least), most
}

// lostInGaps returns the one loss that docs/billing.md allows. When a clock without a boot_id jumps into a gap that it left earlier,
// its readings cannot be told from stragglers until it leaves the gap. The next reading makes up for them, unless the counter has restarted.
func lostInGaps(readings []*message) (lost uint64) {
	var gaps [][2]int64
	var unseen uint64
	var inGap, restarted bool
	seen := readings[0]
	for i, h := range readings[1:] {
		if h.restarts {
			lost, unseen, restarted = lost+unseen, 0, true
		}
		stride := h.stamp - readings[i].stamp
		jumped := h.boot == 0 && (stride < 0 || leavesGap(stride))
		wasInGap := inGap
		inGap = (inGap || jumped) && slices.ContainsFunc(gaps, func(g [2]int64) bool { return g[0] < h.stamp && h.stamp < g[1] })
		if inGap {
			unseen += h.up + h.down
			continue
		}
		if wasInGap && restarted {
			lost += h.level // The first that shows of a new boot may be too high to pass for a restart.
		}
		if leavesGap(h.stamp - seen.stamp) {
			gaps = append(gaps, [2]int64{seen.stamp, h.stamp})
		}
		seen, unseen, restarted = h, 0, false
	}
	return lost + unseen
}

// leavesGap reports that so many milliseconds between two timestamps have room for a reading.
func leavesGap(stride int64) bool { return 2*stride > 3*interval.Milliseconds() }

// auditShare demands that no fault has crowded a device's even usage into a window.
func (m *model) auditShare(d *device, a *account) {
	bytes := uint64(sumOf(a.entries).bytes())
	span := window + tolerance
	if m.estimates(d) {
		span += 2 * d.every
	}
	most := uint64((typicalUp + typicalDown) * span.Seconds() / interval.Seconds())
	switch {
	case d.sent[0].up == 0 && !m.plan.clockSteps:
		most = 1 // A sleeper has fewer bytes than windows.
	case m.plan.time == billing.ByArrival:
		return
	case m.lostDisk && d.restless:
		return // Readings are lost across a step of their clock, so nothing tells how long their usage took.
	}
	if bytes > most {
		m.violate("promise 2: the window of entry %s holds %d bytes, and %d is the most", a.entries[0].ID, bytes, most)
	}
}
