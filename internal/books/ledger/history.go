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
	closed     []*billing.Closed
	rejections []*billing.Rejection
	replayed   []uint64
	cut        counts // at the last barrier

	// The indexes cover closed[:indexed]. They grow only when asked, which live traffic never does.
	// A device's entries are sorted by their windows' starts.
	indexed       int
	byDevice      map[string][]*billing.Closed
	byFingerprint map[uint64]int64
}

type counts struct{ closed, rejections, replayed int }

func (p *pending) dropCut() {
	*p = pending{
		closed:     slices.Clone(p.closed[p.cut.closed:]),
		rejections: slices.Clone(p.rejections[p.cut.rejections:]),
		replayed:   slices.Clone(p.replayed[p.cut.replayed:]),
	}
}

func (p *pending) index() {
	if p.byDevice == nil {
		p.byDevice, p.byFingerprint = map[string][]*billing.Closed{}, map[uint64]int64{}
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
func (l *Ledger) Closed(device string, from, to int64, evidence bool) (found []billing.Closed, _ error) {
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
		if stored.Position <= l.hidden.Evidence && !notable.holds(&stored.Entry) {
			stored.Evidence = nil
		}
		found = append(found, stored.Closed)
	}
	l.pending.index()
	own := l.pending.byDevice[device]
	for _, c := range own[startingFrom(own, from):startingFrom(own, max(from, to+1))] {
		found = append(found, *c)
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
	l.pending.index()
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
