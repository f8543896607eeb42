package billing

import (
	"cmp"
	"maps"
	"slices"

	"github.com/meterd/meterd/internal/counter"
)

// Reconcile compares what several gateways billed one device. For each gateway's window that starts from one time
// and before another, it returns how that window differs from the device's real usage, if it does.
//
// A difference is an [Entry] with no tariff or amount, and an id that holds only the gateway. It has the bytes to add and
// to withdraw, the flags, and in Stamps the device's time at which added bytes begin.
//
// The entries must be all that the gateways have for a stretch of windows, in any order, with nil evidence where that is gone.
// The stretch must reach a few heartbeats past both times, since usage at its edges cannot be judged.
func Reconcile(entries []Closed, from, to int64) (differences []Entry) {
	r := &reconciliation{from: from, to: to, accounts: map[accountKey]*account{}}
	deltas, readings := r.read(entries)
	reconcileDeltas(deltas)
	for _, series := range bySeries(readings) {
		r.reconcileCounter(series)
	}
	accounts := slices.SortedFunc(maps.Values(r.accounts), func(a, b *account) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.gateway, b.gateway), cmp.Compare(a.Lap, b.Lap), cmp.Compare(a.Length, b.Length))
	})
	if len(r.unproven) > 0 {
		estimate(accounts)
	}
	for _, a := range accounts {
		if from <= a.Start && a.Start < to && (a.added != counter.Bytes{} || a.withdrawn != counter.Bytes{} || a.flags != 0) {
			differences = append(differences, Entry{
				ID: EntryID{Gateway: a.gateway}, Device: entries[0].Device, Window: a.Window, Kind: Adjustment,
				Up: a.added.Up, Down: a.added.Down, WithdrawnUp: a.withdrawn.Up, WithdrawnDown: a.withdrawn.Down,
				Flags: a.flags, Stamps: Stamps{First: a.addedAt, Last: a.addedAt},
			})
		}
	}
	return differences
}

// reconciliation is the work of one call of [Reconcile].
type reconciliation struct {
	from, to int64
	accounts map[accountKey]*account
	// unproven holds the entries whose evidence is gone, or is from a release that did not say how it read counters.
	unproven []*Entry
}

type accountKey struct {
	gateway string
	Window
}

// account is one gateway's window: what it billed, and what is to be put right.
type account struct {
	accountKey
	// billed is less takenBack, which the gateway has withdrawn itself, once all entries are read.
	billed, takenBack counter.Bytes
	tariff            *Tariff
	// stamps counts only if heard is set, which says that the window has heartbeats.
	stamps   Stamps
	heard    bool
	unproven bool
	// spread says that some of the usage passed before the heartbeat that reported it.
	spread bool

	added, withdrawn counter.Bytes
	addedAt          int64
	flags            Flags
}

func (r *reconciliation) account(gateway string, w Window) *account {
	key := accountKey{gateway, w}
	if r.accounts[key] == nil {
		r.accounts[key] = &account{accountKey: key}
	}
	return r.accounts[key]
}

func (a *account) take(e *Entry) {
	a.tariff = e.Tariff
	a.billed = sum(a.billed, counter.Bytes{Up: e.Up, Down: e.Down})
	a.takenBack = sum(a.takenBack, counter.Bytes{Up: e.WithdrawnUp, Down: e.WithdrawnDown})
	if e.Heartbeats == 0 {
		a.spread = true
		return
	}
	if !a.heard {
		a.stamps, a.heard = e.Stamps, true
	}
	a.stamps.First, a.stamps.Last = min(a.stamps.First, e.Stamps.First), max(a.stamps.Last, e.Stamps.Last)
	if a.stamps.Boot != e.Stamps.Boot {
		a.stamps.Boot = 0
	}
}

// hearing is one gateway's record of one heartbeat.
type hearing struct {
	exhibit
	// home is the window that the heartbeat is placed in, or else one that has a share of its usage.
	home   *account
	shares []share
	// takenBack is what the gateway has withdrawn of the shares.
	takenBack []share
}

type share struct {
	*account
	bytes counter.Bytes
}

func (h *hearing) gateway() string { return h.home.gateway }

// standing yields the shares, less what the gateway has withdrawn.
func (h *hearing) standing(yield func(share) bool) {
	gone := map[*account]counter.Bytes{}
	for _, s := range h.takenBack {
		gone[s.account] = sum(gone[s.account], s.bytes)
	}
	for _, s := range h.shares {
		if taken, found := gone[s.account]; found {
			s.bytes, gone[s.account] = less(s.bytes, taken), less(taken, s.bytes)
		}
		if !yield(s) {
			return
		}
	}
}

// withdraw takes back what the gateway still bills for the heartbeat, but never more than a window has left.
func (h *hearing) withdraw() {
	for s := range h.standing {
		s.withdrawn = least(sum(s.withdrawn, s.bytes), s.billed)
	}
}

// hearings are one heartbeat at each gateway that took it, in the order of its arrivals.
type hearings []*hearing

func (all hearings) at(gateway string) *hearing {
	for _, h := range all {
		if h.gateway() == gateway {
			return h
		}
	}
	return nil
}

// read fills the accounts, and returns the heartbeats that the evidence holds.
func (r *reconciliation) read(entries []Closed) (deltas, readings []hearings) {
	var all []*hearing
	type hearingKey struct {
		gateway string
		identity
		arrived int64
	}
	known := map[hearingKey]*hearing{}
	for i := range entries {
		c := &entries[i]
		if c.Heartbeats == 0 && c.Bytes() == 0 && c.Withdrawn() == 0 {
			continue
		}
		a := r.account(c.ID.Gateway, c.Window)
		a.take(&c.Entry)
		exhibits := slices.Collect(c.Evidence.exhibits(c.Window))
		if !prove(exhibits, &c.Entry) {
			a.unproven, r.unproven = true, append(r.unproven, &c.Entry)
			continue
		}
		for _, x := range exhibits {
			key := hearingKey{a.gateway, x.identity, x.arrived}
			h := known[key]
			if h == nil {
				h = &hearing{exhibit: x, home: a}
				known[key], all = h, append(all, h)
			}
			h.take(&x, a)
		}
	}
	for _, a := range r.accounts {
		a.billed = less(a.billed, a.takenBack)
	}
	for _, h := range all {
		if len(h.takenBack) > 0 && h.metering.source.Cumulative {
			h.rise = rise{} // The gateway no longer believes the jump.
		}
	}
	for _, heartbeat := range byHeartbeat(all) {
		if heartbeat[0].metering.source.Cumulative {
			readings = append(readings, heartbeat)
		} else {
			deltas = append(deltas, heartbeat)
		}
	}
	return deltas, readings
}

// prove reports that exhibits account for an entry's bytes, and say how each was metered.
func prove(exhibits []exhibit, e *Entry) bool {
	var total, withdrawn counter.Bytes
	for i := range exhibits {
		x := &exhibits[i]
		if x.reason == reasonWithdrawn {
			withdrawn = sum(withdrawn, x.share)
			continue
		}
		if x.metering == (metering{}) && (x.share != x.bytes() || x.reason == reasonSpread) {
			return false
		}
		total = sum(total, x.share)
	}
	return len(exhibits) > 0 && total == counter.Bytes{Up: e.Up, Down: e.Down} && withdrawn == counter.Bytes{Up: e.WithdrawnUp, Down: e.WithdrawnDown}
}

func (h *hearing) take(x *exhibit, a *account) {
	if x.reason == reasonWithdrawn {
		h.takenBack = append(h.takenBack, share{a, x.share})
		return
	}
	h.shares = append(h.shares, share{a, x.share})
	a.spread = a.spread || x.metering != metering{}
	if x.rise != (rise{}) && (h.rise == rise{} || x.reason == reasonSpread) {
		h.rise = x.rise
	}
	if x.reason != reasonSpread {
		h.home, h.reason, h.placed = a, x.reason, x.placed
	}
}

// byHeartbeat joins different gateways' hearings of the same heartbeat. What one gateway took twice is two heartbeats.
func byHeartbeat(all []*hearing) (heartbeats []hearings) {
	slices.SortFunc(all, func(a, b *hearing) int {
		return cmp.Or(cmp.Compare(a.arrived, b.arrived), cmp.Compare(a.gateway(), b.gateway()), cmp.Compare(a.stamp, b.stamp),
			cmp.Compare(a.seq, b.seq), cmp.Compare(a.up, b.up), cmp.Compare(a.down, b.down))
	})
	latest := make(map[identity]int, len(all))
	for _, h := range all {
		if i, heard := latest[h.key()]; heard && heartbeats[i].at(h.gateway()) == nil {
			heartbeats[i] = append(heartbeats[i], h)
			continue
		}
		latest[h.key()] = len(heartbeats)
		heartbeats = append(heartbeats, hearings{h})
	}
	return heartbeats
}
