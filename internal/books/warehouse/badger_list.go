package warehouse

import (
	"context"
	"math"
	"slices"
	"sort"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// List implements Store.
func (b *Badger) List(ctx context.Context, f books.Filter, after *Key, limit int) ([]billing.Entry, error) {
	spans := spansOf(f)
	if spans != nil && len(spans) == 0 {
		return nil, nil
	}
	return b.page(ctx, f, spans, after, limit)
}

// Windows implements Store.
func (b *Badger) Windows(ctx context.Context, spans []books.Span, within books.Frontier, visit func([]billing.Entry) error) error {
	return windowsByAge(ctx, b, spans, within, visit)
}

// listing gathers the first entries, in the order of their keys, out of runs that it reads one at a time.
type listing struct {
	snapshot
	// spans, unless it is nil, holds the only windows to list.
	spans   spanList
	charged bool
	after   Key
	limit   int
	found   []*billing.Entry
	// ceiling is set once limit entries are known to come no later than it.
	ceiling *Key
}

// candidate is a run to read. None of the entries that it could add comes before floor.
type candidate struct {
	run   *node
	in    *selection
	floor Key
}

// page lists exactly the entries in the spans or, with nil spans, those of every device.
func (b *Badger) page(ctx context.Context, f books.Filter, spans spanList, after *Key, limit int) ([]billing.Entry, error) {
	l := listing{snapshot: b.snapshot(), spans: spans, charged: f.Charged, limit: limit}
	defer l.Close()
	if after != nil {
		l.after = *after
	}
	for _, c := range l.candidates(f) {
		if l.ceiling != nil && c.floor.compare(l.ceiling) > 0 {
			break
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := l.read(c); err != nil {
			return nil, err
		}
	}
	l.trim()
	return copies(l.found), nil
}

// candidates returns the runs in the order of their floors.
func (l *listing) candidates(f books.Filter) (all []candidate) {
	firstDevice := l.after.Device
	if l.spans != nil {
		firstDevice = max(firstDevice, l.spans[0].Device)
	}
	from, to := l.spans.bounds(&l.after)
	for _, in := range l.selections(f) {
		in.from, in.to = max(in.from, from), min(in.to, to)
		for _, run := range overlapping(in.tree[0], in.firstSeq, in.lastSeq) {
			floor := Key{Device: max(firstDevice, run.firstDevice), Start: run.firstStart}
			if floor.Device == l.after.Device && run.lastStart < l.after.Start {
				floor.Device += "\x00"
			}
			if in.touches(run) && floor.Device <= run.lastDevice {
				all = append(all, candidate{run, &in, floor})
			}
		}
	}
	slices.SortFunc(all, func(a, b candidate) int { return a.floor.compare(&b.floor) })
	return all
}

func (l *listing) read(c candidate) error {
	wanted, err := l.devicesIn(c)
	if err != nil || l.spans != nil && len(wanted.only) == 0 {
		return err
	}
	for block, err := range l.entryBlocks(c.run, wanted) {
		if err != nil {
			return err
		}
		for i := range block {
			e := &block[i]
			key := KeyOf(e)
			if l.ceiling != nil && key.compare(l.ceiling) > 0 {
				return nil
			}
			if key.compare(&l.after) > 0 && c.in.holds(e.ID.Seq, key.Start) && (!l.charged || e.Amount != 0) && l.spans.touches(e.Device, key.Start, key.Start) {
				l.add(*e)
			}
		}
	}
	return nil
}

// devicesIn returns the devices that a run may hold listed entries of. Gateways' ids may be mixed in any way,
// so it asks the run's sums, which are far fewer than its entries.
func (l *listing) devicesIn(c candidate) (devices, error) {
	wanted := devices{from: c.floor.Device}
	for _, span := range l.spans.from(c.floor.Device) {
		if span.Device > c.run.lastDevice || l.ceiling != nil && span.Device > l.ceiling.Device {
			break
		}
		if span.From <= c.run.lastStart && c.run.firstStart < span.To {
			wanted.only = append(wanted.only, span.Device)
		}
	}
	if wanted.only == nil || !c.run.hasSums() {
		return wanted, nil
	}
	present := devices{from: wanted.from}
	for block, err := range l.sumBlocks(c.run, wanted) {
		if err != nil {
			return present, err
		}
		for i := range block {
			if s := &block[i]; l.spans.touches(s.device, s.firstStart, s.lastStart) {
				present.only = append(present.only, s.device)
			}
		}
	}
	return present, nil
}

// add takes a copy, so that the entry does not keep its whole block in memory.
func (l *listing) add(e billing.Entry) {
	l.found = append(l.found, &e)
	if len(l.found) >= l.limit && (l.ceiling == nil || len(l.found) > l.limit+l.limit/2) {
		l.trim()
		l.ceiling = new(KeyOf(l.found[len(l.found)-1]))
	}
}

func (l *listing) trim() {
	l.found = sortedByKey(l.found)[:min(len(l.found), l.limit)]
}

func copies(entries []*billing.Entry) []billing.Entry {
	list := slices.Grow([]billing.Entry(nil), len(entries))
	for _, e := range entries {
		list = append(list, *e)
	}
	return list
}

// runInOrder is a run's entries, by sequence number.
type runInOrder struct {
	run     *node
	entries []*billing.Entry
}

// Log implements Store.
func (b *Badger) Log(_ context.Context, after billing.EntryID, last uint64, limit int) ([]billing.Entry, error) {
	if after.Seq == math.MaxUint64 {
		return nil, nil
	}
	s := b.snapshot()
	defer s.Close()
	var found []*billing.Entry
	for _, run := range overlapping(s.trees[logID{after.Gateway, after.Epoch}][0], after.Seq+1, last) {
		if len(found) == limit {
			break
		}
		read := b.unfinished.Swap(nil)
		if read == nil || read.run != run {
			entries, err := s.entries(run)
			if err != nil {
				return nil, err
			}
			slices.SortFunc(entries, bySeq)
			read = &runInOrder{run, entries}
		}
		upTo := func(seq uint64) int {
			return sort.Search(len(read.entries), func(i int) bool { return read.entries[i].ID.Seq > seq })
		}
		start := upTo(after.Seq)
		end := start + min(max(upTo(last)-start, 0), limit-len(found))
		found = append(found, read.entries[start:end]...)
		if end < len(read.entries) {
			b.unfinished.Store(read)
		}
	}
	return copies(found), nil
}
