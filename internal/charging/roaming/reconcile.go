package roaming

import (
	"cmp"
	"maps"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/counter"
)

// Reconcile compares what several gateways billed one device. For each gateway's window that starts from one time
// and before another, it returns how that window differs from the device's real usage, if it does.
//
// A difference is an [billing.Entry] with no tariff or amount, and an id that holds only the gateway. It has the bytes to add and
// to withdraw, the flags, and in Stamps the device's time at which added bytes begin.
//
// The entries must be all that the gateways have for a stretch of windows, in any order, with nil evidence where that is gone.
// The stretch must reach a few heartbeats past both times, since usage at its edges cannot be judged.
func Reconcile(entries []billing.Closed, from, to int64) (differences []billing.Entry) {
	for _, a := range reconcile(entries, from, to).byStart() {
		if from <= a.Start && a.Start < to && (a.added != counter.Bytes{} || a.withdrawn != counter.Bytes{} || a.flags != 0) {
			differences = append(differences, billing.Entry{
				ID: billing.EntryID{Gateway: a.gateway}, Device: entries[0].Device, Window: a.Window, Kind: billing.Adjustment,
				Up: a.added.Up, Down: a.added.Down, WithdrawnUp: a.withdrawn.Up, WithdrawnDown: a.withdrawn.Down,
				Flags: a.flags, Stamps: billing.Stamps{First: a.addedAt, Last: a.addedAt},
			})
		}
	}
	return differences
}

func reconcile(entries []billing.Closed, from, to int64) *reconciliation {
	r := &reconciliation{from: from, to: to, accounts: map[accountKey]*account{}}
	deltas, readings := r.read(entries)
	r.heartbeats = slices.Concat(deltas, readings)
	standing := onStandingClocks(r.heartbeats)
	for _, series := range standing {
		keepApart(series)
	}
	reconcileDeltas(deltas)
	for _, series := range bySeries(readings) {
		r.reconcileCounter(series)
	}
	if len(r.unproven) > 0 {
		estimate(r.byStart())
	}
	r.relieveQueues(standing)
	return r
}

// reconciliation is the work of one call of [Reconcile].
type reconciliation struct {
	from, to   int64
	accounts   map[accountKey]*account
	heartbeats []copies
	// unproven holds the entries whose evidence is gone, or is from a release that did not say how it read counters.
	unproven []*billing.Entry
}

func (r *reconciliation) byStart() []*account {
	return slices.SortedFunc(maps.Values(r.accounts), func(a, b *account) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.gateway, b.gateway), cmp.Compare(a.Lap, b.Lap), cmp.Compare(a.Length, b.Length))
	})
}

type accountKey struct {
	gateway string
	billing.Window
}

// account is one gateway's window: what it billed, and what is to be put right.
type account struct {
	accountKey
	// billed is less takenBack, which the gateway has withdrawn itself, once all entries are read.
	billed, takenBack counter.Bytes
	tariff            *billing.Tariff
	// stamps counts only if heard is set, which says that the window has heartbeats.
	stamps   billing.Stamps
	heard    bool
	unproven bool
	// spread says that some of the usage passed before the heartbeat that reported it.
	spread bool

	added, withdrawn counter.Bytes
	addedAt          int64
	flags            billing.Flags
}

func (r *reconciliation) account(gateway string, w billing.Window) *account {
	key := accountKey{gateway, w}
	if r.accounts[key] == nil {
		r.accounts[key] = &account{accountKey: key}
	}
	return r.accounts[key]
}

func (a *account) take(e *billing.Entry) {
	a.tariff = e.Tariff
	a.billed = a.billed.Plus(counter.Bytes{Up: e.Up, Down: e.Down})
	a.takenBack = a.takenBack.Plus(counter.Bytes{Up: e.WithdrawnUp, Down: e.WithdrawnDown})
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

// record is what one gateway made of one heartbeat.
type record struct {
	billing.Part
	// home is the window that the heartbeat is placed in, or else one that has a share of its usage.
	home   *account
	shares []share
	// takenBack is what the gateway has withdrawn of the shares.
	takenBack []share
	// turn orders those that arrived in one millisecond.
	turn int
	// isWithdrawn says that central withdraws what stands of the shares.
	isWithdrawn bool
}

type share struct {
	*account
	bytes counter.Bytes
	part  PartID
}

func (h *record) gateway() string { return h.home.gateway }

// standing yields the shares, less what the gateway has withdrawn.
func (h *record) standing(yield func(share) bool) {
	gone := map[*account]counter.Bytes{}
	for _, s := range h.takenBack {
		gone[s.account] = gone[s.account].Plus(s.bytes)
	}
	for _, s := range h.shares {
		if taken, found := gone[s.account]; found {
			s.bytes, gone[s.account] = s.bytes.Less(taken), taken.Less(s.bytes)
		}
		if !yield(s) {
			return
		}
	}
}

// withdraw takes back what the gateway still bills for the heartbeat, but never more than a window has left.
func (h *record) withdraw() {
	h.isWithdrawn = true
	for s := range h.standing {
		s.withdrawn = s.withdrawn.Plus(s.bytes).Least(s.billed)
	}
}

// copies are one heartbeat at each gateway that took it, in the order of its arrivals.
type copies []*record

func (all copies) at(gateway string) *record {
	for _, h := range all {
		if h.gateway() == gateway {
			return h
		}
	}
	return nil
}

// read fills the accounts, and returns the heartbeats that the evidence holds.
func (r *reconciliation) read(entries []billing.Closed) (deltas, readings []copies) {
	var all []*record
	type recordKey struct {
		gateway string
		key     billing.HeartbeatKey
		arrived int64
	}
	known := map[recordKey]*record{}
	for i := range entries {
		c := &entries[i]
		if c.Heartbeats == 0 && c.Bytes() == 0 && c.Withdrawn() == 0 {
			continue
		}
		a := r.account(c.ID.Gateway, c.Window)
		a.take(&c.Entry)
		parts := c.Parts()
		if !prove(parts, &c.Entry) {
			a.unproven, r.unproven = true, append(r.unproven, &c.Entry)
			continue
		}
		for index, x := range parts {
			key := recordKey{a.gateway, x.Key, x.Arrived}
			h := known[key]
			if h == nil {
				h = &record{Part: x, home: a}
				known[key], all = h, append(all, h)
			}
			h.take(&x, share{a, x.Share, PartID{c.ID, index}})
		}
	}
	for _, a := range r.accounts {
		a.billed = a.billed.Less(a.takenBack)
	}
	for _, h := range all {
		if len(h.takenBack) > 0 && h.Cumulative {
			h.Rise = billing.Rise{} // The gateway no longer believes the jump.
		}
	}
	for _, heartbeat := range byHeartbeat(all) {
		if heartbeat[0].Cumulative {
			readings = append(readings, heartbeat)
		} else {
			deltas = append(deltas, heartbeat)
		}
	}
	return deltas, readings
}

// prove reports that parts account for an entry's bytes, and say how each was metered.
func prove(parts []billing.Part, e *billing.Entry) bool {
	var total, withdrawn counter.Bytes
	for i := range parts {
		x := &parts[i]
		if x.Withdrawn {
			withdrawn = withdrawn.Plus(x.Share)
			continue
		}
		if !x.Metered && (x.Share != x.Value || x.Elsewhere) {
			return false
		}
		total = total.Plus(x.Share)
	}
	return len(parts) > 0 && total == counter.Bytes{Up: e.Up, Down: e.Down} && withdrawn == counter.Bytes{Up: e.WithdrawnUp, Down: e.WithdrawnDown}
}

func (h *record) take(x *billing.Part, s share) {
	if x.Withdrawn {
		h.takenBack = append(h.takenBack, s)
		return
	}
	h.shares = append(h.shares, s)
	s.spread = s.spread || x.Metered
	if x.Rise != (billing.Rise{}) && (h.Rise == billing.Rise{} || x.Elsewhere) {
		h.Rise = x.Rise
	}
	if !x.Elsewhere {
		h.home, h.Placed, h.Live, h.ByArrival = s.account, x.Placed, x.Live, x.ByArrival
	}
}

// byHeartbeat joins different gateways' records of the same heartbeat. What one gateway took twice is two heartbeats.
func byHeartbeat(all []*record) (heartbeats []copies) {
	slices.SortFunc(all, func(a, b *record) int {
		return cmp.Or(cmp.Compare(a.Arrived, b.Arrived), cmp.Compare(a.gateway(), b.gateway()), cmp.Compare(a.Placed, b.Placed), cmp.Compare(a.Stamp, b.Stamp),
			cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Value.Up, b.Value.Up), cmp.Compare(a.Value.Down, b.Value.Down))
	})
	latest := make(map[billing.HeartbeatKey]int, len(all))
	for turn, h := range all {
		h.turn = turn
		if i, heard := latest[h.Key]; heard && heartbeats[i].at(h.gateway()) == nil {
			heartbeats[i] = append(heartbeats[i], h)
			continue
		}
		latest[h.Key] = len(heartbeats)
		heartbeats = append(heartbeats, copies{h})
	}
	return heartbeats
}
