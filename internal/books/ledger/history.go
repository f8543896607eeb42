package ledger

import (
	"cmp"
	"errors"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// pending is the output that no completed checkpoint holds yet. It belongs to the mailbox.
type pending struct {
	// An entry is either in a packed block or in closed.
	packed     []packedBlock
	closed     []*billing.Closed
	rejections []*billing.Rejection
	replayed   []uint64
	cut        counts // at the last barrier
	// written counts the entries since the last commit.
	written int
	index
}

type counts struct{ packed, closed, rejections, replayed int }

// index covers closed[:indexed], and the fingerprints of the packed blocks. It grows only when asked, which live traffic never does.
type index struct {
	indexed int
	// A device's entries are sorted by their windows' starts.
	byDevice      map[string][]*billing.Closed
	byFingerprint map[uint64]int64
}

func (p *pending) dropCut() {
	*p = pending{
		packed:     slices.Clone(p.packed[p.cut.packed:]),
		closed:     slices.Clone(p.closed[p.cut.closed:]),
		rejections: slices.Clone(p.rejections[p.cut.rejections:]),
		replayed:   slices.Clone(p.replayed[p.cut.replayed:]),
	}
}

func (p *pending) updateIndex() {
	if p.byDevice == nil {
		p.byDevice, p.byFingerprint = map[string][]*billing.Closed{}, map[uint64]int64{}
		for _, b := range p.packed {
			for _, f := range b.fingerprints {
				p.byFingerprint[f.fingerprint] = b.start
			}
		}
	}
	for _, c := range p.closed[p.indexed:] {
		own := p.byDevice[c.Device]
		p.byDevice[c.Device] = slices.Insert(own, startingFrom(own, c.Window.Start+1), c)
		for _, fingerprint := range c.Evidence.Fingerprints(&c.Entry) {
			p.byFingerprint[fingerprint] = c.Window.Start
		}
	}
	p.indexed = len(p.closed)
}

// Closed is part of [billing.History].
func (l *Ledger) Closed(device string, from, to int64, evidence bool) (found []billing.Closed, err error) {
	var committed []*Stored
	notable := notables{}
	for stored, err := range l.Scan(Query{After: l.hidden.Entries, Device: device, From: from, To: to + 1, Timed: true, Evidence: evidence}) {
		if err != nil {
			return nil, err
		}
		committed = append(committed, stored)
		notable.note(stored, l.hidden)
	}
	for _, stored := range committed {
		if stored.Position <= l.hidden.Evidence && !notable.holds(&stored.Entry) ||
			stored.Position <= l.hidden.Bulky && isBulky(&stored.Entry, stored.Evidence) {
			stored.Evidence = nil
		}
		found = append(found, stored.Closed)
	}
	for i := range l.pending.packed {
		if b := &l.pending.packed[i]; from <= b.start && b.start <= to && b.mayHold(device) {
			if found, err = l.appendPacked(found, b, device); err != nil {
				return nil, err
			}
		}
	}
	l.pending.updateIndex()
	own := l.pending.byDevice[device]
	for _, c := range own[startingFrom(own, from):startingFrom(own, max(from, to+1))] {
		found = append(found, *c)
	}
	return found, nil
}

func (l *Ledger) appendPacked(found []billing.Closed, b *packedBlock, device string) ([]billing.Closed, error) {
	entries, err := l.entries(b, b.block)
	if err != nil {
		return nil, err
	}
	for i := range entries {
		if entries[i].Device != device {
			continue
		}
		evidence, err := l.evidence(b, b.block)
		if err != nil {
			return nil, err
		}
		found = append(found, billing.Closed{Entry: entries[i], Evidence: evidence[i]})
	}
	return found, nil
}

// startingFrom returns the index of the first sorted entry whose window starts at or after a time.
func startingFrom(sorted []*billing.Closed, start int64) int {
	i, _ := slices.BinarySearchFunc(sorted, start, func(c *billing.Closed, start int64) int { return cmp.Compare(c.Window.Start, start) })
	return i
}

// Locate is part of [billing.History].
func (l *Ledger) Locate(fingerprint uint64) (start int64, found bool, _ error) {
	l.pending.updateIndex()
	if start, found = l.pending.byFingerprint[fingerprint]; found {
		return start, true, nil
	}
	data, err := l.db.Get(kv.Key(fingerprintPrefix, fingerprint))
	if errors.Is(err, kv.ErrNotFound) {
		return 0, false, nil
	}
	r := wire.Read(data)
	return r.Int(), err == nil, err
}

// Pruned is part of [billing.History].
func (l *Ledger) Pruned(start int64) bool { return l.hidden.Horizon != 0 && start <= l.hidden.Horizon }
