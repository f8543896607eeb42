package settling

import (
	"cmp"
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
	homePrefix = "books/home/" // device
	movePrefix = "books/move/" // device, stretch

	// A move takes in new entries that are this near it, up to a length. That bounds the memory of its review.
	moveGap    = int64(30 * time.Minute / time.Millisecond)
	moveLength = int64(2 * time.Hour / time.Millisecond)
)

// move is some windows of a device with new entries that may have to do with another gateway's.
// It is stored for as long as it waits for evidence.
type move struct {
	Device  string          `json:"device"`
	Changed roaming.Stretch `json:"changed"`

	// The rest comes from its last review.
	affected          roaming.Stretch
	gateways, awaited []string
	reviewed          time.Time
}

func (m *move) key() string {
	return fmt.Sprintf("%s%s\x00%d\x00%d", movePrefix, m.Device, m.Changed.From, m.Changed.To)
}

// absorb joins another move to this one, if they are near enough.
func (m *move) absorb(other *move) bool {
	both := m.Changed.Join(other.Changed)
	if other.Device != m.Device || !m.Changed.Padded(moveGap).Overlaps(other.Changed) || both.To-both.From > moveLength {
		return false
	}
	m.Changed = both
	return true
}

func joinMoves(moves []move) (joined []move) {
	slices.SortFunc(moves, func(a, b move) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Changed.From, b.Changed.From))
	})
	for i := range moves {
		if len(joined) == 0 || !joined[len(joined)-1].absorb(&moves[i]) {
			joined = append(joined, moves[i])
		}
	}
	return joined
}

func (a *Settler) loadMoves() ([]move, error) {
	moves, err := kv.NewTable[move](a.db, movePrefix).All()
	for i := range moves {
		moves[i].affected = moves[i].Changed
	}
	return moves, err
}

// sortOut tells the moves whose gateways have answered from those that still wait.
func (a *Settler) sortOut(moves []move) (due, waiting []move) {
	asking := map[string]bool{}
	isAsked := func(gateway string) bool {
		if _, known := asking[gateway]; !known {
			asking[gateway] = a.fleet.IsAsking(gateway)
		}
		return asking[gateway]
	}
	for _, m := range moves {
		if slices.ContainsFunc(m.awaited, isAsked) {
			waiting = append(waiting, m)
		} else {
			due = append(due, m)
		}
	}
	return due, waiting
}

// settleBytes reviews the new entries that are not at their device's home, and the moves whose evidence has come.
// The adjustments are stored first, then the moves that wait, and then the homes, so a crash only repeats work.
func (p *pass) settleBytes(ctx context.Context) error {
	s := p.Current()
	if p.next.Version == 0 {
		// The first catalog leaves the closed months alone.
		p.next.BytesFrom, _ = s.Open().Bounds()
	}
	homes := &homes{db: p.db, changed: map[string]roaming.Home{}}
	found, err := p.findMoves(ctx, homes)
	if err != nil {
		return err
	}
	due, waiting := p.sortOut(s.moves)
	unfinished, err := p.reviewAll(ctx, joinMoves(slices.Concat(due, found)), homes)
	if err != nil {
		return err
	}
	batch, kept := p.db.Batch(), map[string]bool{}
	for i := range waiting {
		kept[waiting[i].key()] = true
	}
	for _, m := range unfinished {
		if !kept[m.key()] {
			data, _ := json.Marshal(m) // A move holds nothing that JSON refuses.
			batch.Put([]byte(m.key()), data)
			kept[m.key()], waiting = true, append(waiting, m)
		}
	}
	for i := range due {
		if !kept[due[i].key()] {
			batch.Delete([]byte(due[i].key()))
		}
	}
	homes.save(batch)
	if err := batch.Flush(); err != nil {
		return err
	}
	p.moves = waiting
	return nil
}

func (p *pass) findMoves(ctx context.Context, homes *homes) (moves []move, _ error) {
	past, upTo := p.settledOrBases(), p.within()
	for {
		next, moved := advance(past, upTo, entriesAtOnce)
		if !moved {
			return moves, nil
		}
		// Central's own entries call for no review.
		for log := range next {
			if isOwnLog(log) {
				past[log] = next[log]
			}
		}
		spans, err := p.store.Touched(ctx, past, next)
		if err != nil {
			return nil, err
		}
		isNew := books.Filter{Past: past}.Matcher()
		err = p.Windows(ctx, spans, next, func(entries []billing.Entry) error {
			for i := range entries {
				e := &entries[i]
				if e.ID.Gateway == books.CentralID || !isNew(e) {
					continue
				}
				expected, err := homes.expect(e)
				if err != nil {
					return err
				}
				m := move{Device: e.Device, Changed: roaming.Stretch{From: e.Window.Start, To: e.Window.Start + 1}}
				if !expected && e.Window.Start >= p.next.BytesFrom && (len(moves) == 0 || !moves[len(moves)-1].absorb(&m)) {
					moves = append(moves, m)
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		past, moves = next, joinMoves(moves)
	}
}

// homes reads devices' homes, and holds the changes of one pass.
type homes struct {
	db      *kv.DB
	changed map[string]roaming.Home
	// device is the last one that was read, since a device's entries come together.
	device string
	home   roaming.Home
}

// expect reports whether a new entry is at its device's home. If not, the device has none until a review finds one.
func (h *homes) expect(e *billing.Entry) (bool, error) {
	if e.Device != h.device {
		if err := h.read(e); err != nil {
			return false, err
		}
	}
	if h.home.Expects(e) {
		return true, nil
	}
	if h.home != (roaming.Home{}) {
		h.set(e.Device, roaming.Home{})
	}
	return false, nil
}

func (h *homes) read(e *billing.Entry) error {
	if home, changed := h.changed[e.Device]; changed {
		h.device, h.home = e.Device, home
		return nil
	}
	data, err := h.db.Get([]byte(homePrefix + e.Device))
	if errors.Is(err, kv.ErrNotFound) {
		h.set(e.Device, roaming.FirstHome(e.ID.Gateway))
		return nil
	} else if err != nil {
		return err
	}
	r := wire.Read(data)
	h.device, h.home = e.Device, roaming.Home{Gateway: r.Text(), From: r.Int(), Stamp: r.Int()}
	return r.Close()
}

func (h *homes) set(device string, home roaming.Home) {
	h.device, h.home, h.changed[device] = device, home, home
}

func (h *homes) save(batch *kv.Batch) {
	for _, device := range slices.Sorted(maps.Keys(h.changed)) {
		home := h.changed[device]
		batch.Put([]byte(homePrefix+device), wire.Ints(wire.Text(nil, home.Gateway), home.From, home.Stamp))
	}
}

// yetToAnswer returns those of some gateways that are still being asked for evidence.
func (a *Settler) yetToAnswer(gateways []string) []string {
	gateways = slices.Compact(slices.Sorted(slices.Values(gateways)))
	return slices.DeleteFunc(gateways, func(gateway string) bool { return !a.fleet.IsAsking(gateway) })
}

// EvidenceAwaited says what keeps a month's roaming from being settled.
func (a *Settler) EvidenceAwaited(s *State, month books.BillingMonth) (causes []string) {
	var gateways []string
	for i := range s.moves {
		if m := &s.moves[i]; m.affected.Overlaps(roaming.Stretch{From: month.From.UnixMilli(), To: month.To.UnixMilli()}) {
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
	return slices.ContainsFunc(s.moves, func(m move) bool { return m.reviewed.IsZero() || time.Since(m.reviewed) < patience })
}
