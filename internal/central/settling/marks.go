package settling

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/roaming"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

const (
	trailPrefix = "books/home/" // device
	markPrefix  = "books/move/" // device, stretch
)

// mark is stored for as long as it waits, for evidence or for its turn.
type mark struct {
	roaming.Mark
	// The rest comes from its last look, if it has had one.
	affected          roaming.Stretch
	gateways, awaited []string
	looked            time.Time
}

func markKey(m roaming.Mark) []byte {
	return fmt.Appendf(nil, "%s%s\x00%d\x00%d", markPrefix, m.Device, m.Changed.From, m.Changed.To)
}

func (m mark) awaitsTurn() bool { return m.looked.IsZero() }

func awaitingTurn(all []roaming.Mark) (marks []mark) {
	for _, m := range all {
		marks = append(marks, mark{Mark: m, affected: m.Changed})
	}
	return marks
}

func (a *Settler) loadMarks() ([]mark, error) {
	stored, err := kv.NewTable[roaming.Mark](a.db, markPrefix).All()
	return awaitingTurn(stored), err
}

// sortOut tells the marks that are due for a look from those whose gateways have yet to answer.
func (a *Settler) sortOut(marks []mark) (due []roaming.Mark, waiting []mark) {
	for _, m := range marks {
		if slices.ContainsFunc(m.awaited, a.fleet.IsAsking) {
			waiting = append(waiting, m)
		} else {
			due = append(due, m.Mark)
		}
	}
	return due, waiting
}

// settleBytes marks the new entries that need a look, and looks at the marks that are due.
// The adjustments are stored first, then the marks that are left, and then the trails, so a crash only repeats work.
func (p *pass) settleBytes(ctx context.Context) error {
	s := p.Current()
	p.next.BytesFrom = s.bytesFrom()
	found, err := p.markNewEntries(ctx)
	if err != nil {
		return err
	}
	due, waiting := p.sortOut(s.marks)
	p.marks = waiting
	if err := p.lookAtAll(ctx, roaming.Join(slices.Concat(due, found))); err != nil {
		return err
	}
	batch, kept := p.db.Batch(), map[roaming.Mark]bool{}
	for i, m := range p.marks {
		if kept[m.Mark] = true; i >= len(waiting) {
			data, _ := json.Marshal(m.Mark) // A mark holds nothing that JSON refuses.
			batch.Put(markKey(m.Mark), data)
		}
	}
	for _, m := range due {
		if !kept[m] {
			batch.Delete(markKey(m))
		}
	}
	for _, device := range slices.Sorted(maps.Keys(p.trails)) {
		t := p.trails[device]
		p.known.noteTrail(device, t)
		batch.Put([]byte(trailPrefix+device), wire.Ints(wire.Text(nil, t.Gateway), t.From, t.Stamp))
	}
	return batch.Flush()
}

func (p *pass) markNewEntries(ctx context.Context) (marks []roaming.Mark, _ error) {
	// A device's entries come together, so its trail is read once for them.
	var device string
	var trail roaming.Trail
	roamsFrom := p.Current().roamsFrom()
	err := p.eachNew(ctx, p.news.toFollow, func(spans []books.Span, past, next books.Frontier) error {
		isNew := books.Filter{Past: past}.Matcher()
		marks = roaming.Join(marks)
		return p.Windows(ctx, spans, next, func(entries []billing.Entry) (err error) {
			for i := range entries {
				e := &entries[i]
				if e.ID.Gateway == books.CentralID || !isNew(e) || e.Window.Start < roamsFrom {
					continue
				}
				if e.Device != device {
					device = e.Device
					if trail, err = p.trail(device, roaming.FirstTrail(e.ID.Gateway)); err != nil {
						return err
					}
				}
				after, needsMark := trail.Follow(e)
				if after != trail {
					trail, p.trails[device] = after, after
				}
				if needsMark && e.Window.Start >= p.next.BytesFrom {
					marks = append(marks, roaming.MarkFor(e))
				}
			}
			return nil
		})
	})
	return marks, err
}

// trail returns a device's. One that has none is given the first.
func (p *pass) trail(device string, first roaming.Trail) (roaming.Trail, error) {
	if t, changed := p.trails[device]; changed {
		return t, nil
	}
	data, err := p.db.Get([]byte(trailPrefix + device))
	if errors.Is(err, kv.ErrNotFound) {
		p.trails[device] = first
		return first, nil
	} else if err != nil {
		return first, err
	}
	r := wire.Read(data)
	t := roaming.Trail{Gateway: r.Text(), From: r.Int(), Stamp: r.Int()}
	return t, r.Close()
}

// yetToAnswer returns those of some gateways that are still being asked for evidence.
func (a *Settler) yetToAnswer(gateways []string) []string {
	gateways = slices.Compact(slices.Sorted(slices.Values(gateways)))
	return slices.DeleteFunc(gateways, func(gateway string) bool { return !a.fleet.IsAsking(gateway) })
}

// EvidenceAwaited says what keeps a month's roaming from being settled.
func (a *Settler) EvidenceAwaited(s *State, month books.BillingMonth) (causes []string) {
	var gateways []string
	for i := range s.marks {
		if m := &s.marks[i]; m.affected.Overlaps(roaming.Stretch{From: month.From.UnixMilli(), To: month.To.UnixMilli()}) {
			gateways, causes = append(gateways, m.awaited...), []string{"central to settle roaming devices"}
		}
	}
	if gateways = a.yetToAnswer(gateways); len(gateways) > 0 {
		return []string{"evidence of roaming devices from " + books.SomeOf(gateways)}
	}
	return causes
}

// expectsEvidence reports that evidence was asked for so lately that it is probably on its way.
func (s *State) expectsEvidence() bool {
	return slices.ContainsFunc(s.marks, func(m mark) bool { return m.awaitsTurn() || time.Since(m.looked) < patience })
}
