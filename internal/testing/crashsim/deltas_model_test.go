package crashsim

import (
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
)

// knownRepeats returns a spare copy of each heartbeat that docs/billing.md says may be billed twice:
// its evidence went with a lost disk, and it came again while a clock that was set back went over old timestamps.
func (m *model) knownRepeats(d *device) (copies []*message) {
	for _, h := range d.sent {
		if h.aheadOfClock {
			spare := *h
			spare.excused = true
			copies = append(copies, &spare)
		}
	}
	return copies
}

// auditDeltas finds the very heartbeats behind each entry, by their random byte counts.
// Entries that hold parts of spread deltas must together come to whole heartbeats.
func (m *model) auditDeltas(d *device, entries []entry) {
	unbilled := append(m.knownRepeats(d), d.sent...)
	bill := func(entries ...entry) (billed []*message, found bool) {
		candidates := slices.DeleteFunc(slices.Clone(unbilled), func(h *message) bool {
			return !slices.ContainsFunc(entries, func(e entry) bool { return m.mayHold(e, h) })
		})
		total := sumOf(entries)
		if total.up < 0 || total.down < 0 {
			return nil, false
		}
		billed, found = explain(candidates, total.heartbeats, uint64(total.up), uint64(total.down))
		unbilled = slices.DeleteFunc(unbilled, func(h *message) bool { return slices.Contains(billed, h) })
		return billed, found
	}
	var accounts []*account
	var parts, unnamed []entry
	for _, e := range entries {
		if e.Device != d.id {
			continue
		}
		billed, whole := bill(e)
		if !whole {
			parts = append(parts, e)
		} else if m.unnamed[e.ID] {
			unnamed = append(unnamed, e)
		}
		accounts = file(accounts, e, billed)
	}
	_, found := bill(parts...)
	if !found && m.lostDisk {
		found, unbilled = m.coverInPart(parts, unnamed, unbilled), nil
	}
	if !found || len(parts) > 0 && !m.maySpread(d) {
		m.violate("promise 1: entry %s is no sum of heartbeats that were sent and not billed before, alone or with the other %d like it", parts[0].ID, len(parts)-1)
	}
	for _, h := range unbilled {
		if !h.excused {
			m.violate("promise 1: %s was never billed", h.payload)
		}
	}
	for _, a := range accounts {
		m.auditPrice(a)
		if d.isSlow() {
			m.auditShare(d, a)
		} else {
			m.auditPlace(d, a)
		}
	}
}

// coverInPart reports that some entries hold all of the heartbeats, except for any part of those that are excused.
// A lost disk takes some windows of a spread delta with it, and central has the others.
// A slow reporter's last entry before that looks the same whether it has only its own heartbeats' bytes, or also a share of
// the next. So the next may be billed less by the bytes of those entries, which are given as unnamed where they are not parts.
// Any device looks slow to a replacement that has heard it only across the gaps of a backlog or a lost disk.
func (m *model) coverInPart(parts, unnamed []entry, heartbeats []*message) bool {
	var most sum
	least := sum{up: -sumOf(unnamed).up, down: -sumOf(unnamed).down}
	for _, h := range heartbeats {
		if !h.excused {
			least.add(h)
		}
		if slices.ContainsFunc(parts, func(e entry) bool { return slices.Contains(m.claims[e.ID], h.stamp) }) {
			most.add(h)
		}
	}
	return sumOf(parts).reaches(least) && most.reaches(sumOf(parts))
}

func (m *model) mayHold(e entry, h *message) bool {
	return e.Stamps.First <= h.stamp && h.stamp <= e.Stamps.Last && slices.Contains(m.claims[e.ID], h.stamp)
}

// maySpread reports that one of a device's deltas may seem to cover over 15 s.
func (m *model) maySpread(d *device) bool {
	return m.plan.time != billing.ByArrival && (d.isSlow() || m.estimates(d))
}

// explain picks count of the candidates, so that their bytes add up as given.
func explain(candidates []*message, count, up, down uint64) ([]*message, bool) {
	if count == 0 || uint64(len(candidates)) < count {
		return nil, count == 0 && up == 0 && down == 0
	}
	rest, last := candidates[:len(candidates)-1], candidates[len(candidates)-1]
	if last.up <= up && last.down <= down {
		if picked, found := explain(rest, count-1, up-last.up, down-last.down); found {
			return append(picked, last), true
		}
	}
	return explain(rest, count, up, down)
}

// auditPlace demands that no fault has crowded heartbeats into a window.
func (m *model) auditPlace(d *device, a *account) {
	if m.plan.time == billing.ByArrival {
		return
	}
	if m.estimates(d) {
		// Time is an estimate here, so a window may gain two.
		const most = uint64((window+tolerance)/interval) + 1 + 2
		if total := sumOf(a.entries); total.heartbeats > most || total.bytes() > int64(most*largestDelta) {
			m.violate("promise 2: the window of entry %s holds %d heartbeats and %d bytes, and %d heartbeats are the most", a.entries[0].ID, total.heartbeats, total.bytes(), most)
		}
		return
	}
	for _, h := range a.heartbeats {
		if !h.sent.After(a.Begins().Add(-tolerance)) || !h.sent.Before(a.Ends().Add(tolerance)) {
			m.violate("promise 2: %s was sent at %s, and is billed in the window of entry %s", h.payload, h.sent.UTC().Format(time.TimeOnly), a.entries[0].ID)
		}
	}
}
