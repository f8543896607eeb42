package billing

import (
	"cmp"
	"slices"
)

const (
	// Up to so many waiting heartbeats, and bytes of open evidence, are searched one by one.
	searchUpToBeats, searchUpToEvidence = 32, 1 << 10
	// maxRecalled bounds the bytes of all recollections together. It is room for four million billed heartbeats.
	maxRecalled = 32 << 20
	// What each part of a recollection weighs, in bytes.
	deviceWeight, entryWeight, unbilledWeight, billedWeight = 256, 64, 96, 8
)

// recollection indexes some of one device's heartbeats, so that a retry costs the same however many there are,
// and in whatever order retries come. It is only a cache, and is kept up to date as the device gets entries.
type recollection struct {
	// unbilled counts the copies of every heartbeat that waits or is in an open window, once it is made.
	unbilled map[identity]int32
	// read lists the stretches of window starts whose entries are all in billed. Both are in order.
	read   []starts
	billed []recalledEntry
}

// starts includes both ends.
type starts struct{ from, to int64 }

type recalledEntry struct {
	start  int64
	stamps Stamps
	// fingerprints are sorted. They are nil if the evidence was pruned.
	fingerprints []uint64
}

type recollections struct {
	byDevice map[string]*recollection
	// size is an upper bound, since forgetting one device does not lower it.
	size int
}

// of returns a device's recollection, to add to. If memory is short, all recollections start again.
func (all *recollections) of(device string) *recollection {
	if all.byDevice == nil || all.size > maxRecalled {
		*all = recollections{byDevice: map[string]*recollection{}}
	}
	r := all.byDevice[device]
	if r == nil {
		r = &recollection{}
		all.byDevice[device] = r
		all.size += deviceWeight
	}
	return r
}

func (all *recollections) forget(device string) { delete(all.byDevice, device) }

// accepted keeps the device's recollection whole, if it has one.
func (all *recollections) accepted(device string, id identity) {
	if r := all.byDevice[device]; r != nil && r.unbilled != nil {
		all.addUnbilled(r, id.key())
	}
}

func (all *recollections) addUnbilled(r *recollection, key identity) {
	if r.unbilled[key]++; r.unbilled[key] == 1 {
		all.size += unbilledWeight
	}
}

// closed moves a new entry's heartbeats from the unbilled to the billed.
func (all *recollections) closed(c *Closed) {
	r := all.byDevice[c.Device]
	if r == nil {
		return
	}
	if r.unbilled != nil {
		for key := range c.Evidence.keys(c.Window) {
			if r.unbilled[key]--; r.unbilled[key] == 0 {
				delete(r.unbilled, key)
				all.size -= unbilledWeight
			}
		}
		if len(r.unbilled) <= searchUpToBeats {
			all.size -= unbilledWeight * len(r.unbilled)
			r.unbilled = nil
		}
	}
	if _, lacks := r.unread(c.Window.Start, c.Window.Start); !lacks {
		all.addBilled(all.of(c.Device), c)
	}
}

func (all *recollections) addBilled(r *recollection, c *Closed) {
	if _, lacks := r.unread(c.Window.Start, c.Window.Start); lacks || c.Heartbeats == 0 {
		return
	}
	e := recalledEntry{start: c.Window.Start, stamps: c.Stamps}
	if c.Evidence != nil {
		e.fingerprints = make([]uint64, 0, c.Heartbeats)
	}
	for key := range c.Evidence.keys(c.Window) {
		e.fingerprints = append(e.fingerprints, key.fingerprint(""))
	}
	slices.Sort(e.fingerprints)
	r.billed = slices.Insert(r.billed, r.startingFrom(e.start+1), e)
	all.size += entryWeight + billedWeight*len(e.fingerprints)
}

// startingFrom returns the index of the first billed entry whose window starts at or after a time.
func (r *recollection) startingFrom(start int64) int {
	i, _ := slices.BinarySearchFunc(r.billed, start, func(e recalledEntry, start int64) int { return cmp.Compare(e.start, start) })
	return i
}

// reaching returns the index of the first read stretch that ends at or after a time.
func (r *recollection) reaching(start int64) int {
	i, _ := slices.BinarySearchFunc(r.read, start, func(s starts, start int64) int { return cmp.Compare(s.to, start) })
	return i
}

// unread returns the first stretch between two starts that has not been read, if there is one.
func (r *recollection) unread(from, to int64) (starts, bool) {
	i := r.reaching(from)
	if i < len(r.read) && r.read[i].from <= from {
		from, i = r.read[i].to+1, i+1
	}
	if i < len(r.read) {
		to = min(to, r.read[i].from-1)
	}
	return starts{from, to}, from <= to
}

// markRead joins a stretch with those that it touches.
func (r *recollection) markRead(s starts) {
	first := r.reaching(s.from - 1)
	end := first
	for ; end < len(r.read) && r.read[end].from <= s.to+1; end++ {
		s = starts{min(s.from, r.read[end].from), max(s.to, r.read[end].to)}
	}
	r.read = slices.Replace(r.read, first, end, s)
}

// isUnbilled reports that a copy of the heartbeat waits for its place, or is in an open window.
func (v *visit) isUnbilled(id identity) bool {
	beats, evidence := 0, 0
	for i := range v.tracks {
		beats += len(v.tracks[i].Waiting) + len(v.tracks[i].replay.beats)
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
	r := v.recalled.byDevice[v.id]
	if r == nil || r.unbilled == nil {
		r = v.recalled.of(v.id)
		r.unbilled = map[identity]int32{}
		for other := range v.unbilled {
			v.recalled.addUnbilled(r, other)
		}
	}
	return r.unbilled[key] > 0
}

// unbilled yields the keys of the heartbeats that wait, and of those in open windows.
func (v *visit) unbilled(yield func(identity) bool) {
	for i := range v.tracks {
		for _, beats := range [...][]beat{v.tracks[i].Waiting, v.tracks[i].replay.beats} {
			for _, b := range beats {
				if !yield(b.key()) {
					return
				}
			}
		}
	}
	for i := range v.open {
		for key := range v.open[i].evidence.keys(v.open[i].Window) {
			if !yield(key) {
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
	r, result, fingerprint := v.recall(from, to), fresh, id.fingerprint("")
	for _, e := range r.billed[r.startingFrom(from):] {
		if e.start > to {
			break
		}
		covers := e.stamps.First <= id.stamp && id.stamp <= e.stamps.Last
		if !covers && !id.hasEvent() {
			continue
		}
		if _, found := slices.BinarySearch(e.fingerprints, fingerprint); found {
			return retry
		}
		// History.Pruned goes by the gateway's clock, which a window's label may be ahead of.
		if covers && e.fingerprints == nil {
			result = maybeBilled
		}
	}
	return result
}

// recall returns the device's recollection, with the entries of the windows that start between two times.
func (v *visit) recall(from, to int64) *recollection {
	if r := v.recalled.byDevice[v.id]; r != nil {
		if _, lacks := r.unread(from, to); !lacks {
			return r
		}
	}
	r := v.recalled.of(v.id)
	// Reading a window more on each side spares the next retries a read each.
	from, to = from-v.longestWindow, to+v.longestWindow
	for s, lacks := r.unread(from, to); lacks && v.err == nil; s, lacks = r.unread(from, to) {
		var entries []Closed
		entries, v.err = v.past().Closed(v.id, s.from, s.to, true)
		r.markRead(s)
		v.recalled.size += entryWeight
		for i := range entries {
			v.recalled.addBilled(r, &entries[i])
		}
	}
	return r
}
