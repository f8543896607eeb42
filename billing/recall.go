package billing

import "slices"

const (
	// Up to so many waiting heartbeats, and bytes of open evidence, are searched one by one.
	searchUpToBeats, searchUpToEvidence = 32, 1 << 10
	// maxRecalled bounds the heartbeats that all recollections hold together.
	maxRecalled = 200_000
)

// recollection indexes some of one device's heartbeats, so that a retry costs the same however many there are.
// It is only a cache, and is forgotten when the device gets an entry.
type recollection struct {
	// unbilled holds every heartbeat that waits or is in an open window, once it is made.
	unbilled map[identity]struct{}
	// billed holds those of the windows that start between from and to, with the start of each one's.
	billed   map[identity]int64
	from, to int64
	// gone lists the entries in that stretch whose evidence is.
	gone []goneEvidence
}

type goneEvidence struct {
	start  int64
	stamps Stamps
}

func (r *recollection) size() int { return 1 + len(r.unbilled) + len(r.billed) + len(r.gone) }

type recollections struct {
	byDevice map[string]*recollection
	// size is an upper bound, since forgetting one device does not lower it.
	size int
}

func (all *recollections) of(device string) *recollection {
	r := all.byDevice[device]
	if r == nil && (all.byDevice == nil || all.size > maxRecalled) {
		*all = recollections{byDevice: map[string]*recollection{}}
	}
	if r == nil {
		r = &recollection{}
		all.byDevice[device] = r
		all.size += 16 // What an empty one weighs.
	}
	return r
}

func (all *recollections) forget(device string) { delete(all.byDevice, device) }

// accepted keeps the device's recollection whole, if it has one.
func (all *recollections) accepted(device string, id identity) {
	if r := all.byDevice[device]; r != nil && r.unbilled != nil {
		r.unbilled[id.key()] = struct{}{}
		all.size++
	}
}

// isUnbilled reports that a copy of the heartbeat waits for its place, or is in an open window.
func (v *visit) isUnbilled(id identity) bool {
	beats, evidence := 0, 0
	for i := range v.tracks {
		beats += len(v.tracks[i].Waiting)
	}
	for i := range v.open {
		evidence += len(v.open[i].evidence)
	}
	key := id.key()
	if beats <= searchUpToBeats && evidence <= searchUpToEvidence {
		for other := range v.unbilled {
			if other == key {
				return true
			}
		}
		return false
	}
	r := v.recalled.of(v.id)
	if r.unbilled == nil {
		r.unbilled = map[identity]struct{}{}
		for other := range v.unbilled {
			r.unbilled[other] = struct{}{}
		}
		v.recalled.size += len(r.unbilled)
	}
	_, found := r.unbilled[key]
	return found
}

// unbilled yields the keys of the heartbeats that wait, and of those in open windows.
func (v *visit) unbilled(yield func(identity) bool) {
	for i := range v.tracks {
		for _, b := range v.tracks[i].Waiting {
			if !yield(b.key()) {
				return
			}
		}
	}
	for i := range v.open {
		for x := range v.open[i].evidence.exhibits(v.open[i].Window) {
			if !yield(x.key()) {
				return
			}
		}
	}
}

// billedBetween searches the entries of the windows that start between two times.
func (v *visit) billedBetween(id identity, from, to int64) verdict {
	if from > v.closedTo || v.err != nil {
		return fresh
	}
	r := v.recalled.of(v.id)
	// A stretch grows only by its neighbours, and only so far.
	near := from <= r.to+v.longestWindow && r.from-v.longestWindow <= to
	if within := r.from <= from && to <= r.to; r.billed == nil || !within && (!near || r.size() > maxRecalled) {
		r.billed, r.gone, r.from, r.to = map[identity]int64{}, nil, from, from-1
	}
	if from < r.from {
		v.recall(r, from-v.longestWindow, r.from-1)
	}
	if to > r.to {
		v.recall(r, r.to+1, to+v.longestWindow)
	}
	if start, found := r.billed[id.key()]; found && from <= start && start <= to {
		return retry
	}
	// History.Pruned goes by the gateway's clock, which a window's label may be ahead of.
	if slices.ContainsFunc(r.gone, func(g goneEvidence) bool {
		return from <= g.start && g.start <= to && g.stamps.First <= id.stamp && id.stamp <= g.stamps.Last
	}) {
		return maybeBilled
	}
	return fresh
}

func (v *visit) recall(r *recollection, from, to int64) {
	entries, err := v.past().Closed(v.id, from, to, true)
	if err != nil {
		v.err = err
		return
	}
	before := r.size()
	for i := range entries {
		c := &entries[i]
		if c.Evidence == nil && c.Heartbeats > 0 {
			r.gone = append(r.gone, goneEvidence{c.Window.Start, c.Stamps})
		}
		for x := range c.Evidence.exhibits(c.Window) {
			if x.reason != reasonSpread {
				r.billed[x.key()] = c.Window.Start
			}
		}
	}
	r.from, r.to = min(r.from, from), max(r.to, to)
	v.recalled.size += r.size() - before
}
