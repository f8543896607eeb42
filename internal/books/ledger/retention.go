package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
)

// Retention says what a ledger keeps. Ages are in running time, so a clock jump prunes nothing.
type Retention struct {
	// Evidence applies to free, unflagged windows. The others keep theirs as long as they stay.
	Evidence time.Duration
	Entries  time.Duration
	// Budget, in bytes, prunes bulky evidence, then the oldest evidence, and then the oldest entries. The sums of pruned entries count, and stay.
	Budget int64
}

// minKept is the running time for which even a full budget prunes nothing: late heartbeats need their windows.
const minKept = 10 * time.Minute

// marks say what is pruned. A replay must see the history that the first run saw, so they take three steps:
//
//  1. They are planned from committed entries, and go through the journal as an input of the meter.
//  2. From that input on, History hides what they cover.
//  3. Once a checkpoint holds them, no replay starts before them, and what they cover is deleted.
type marks struct {
	// Number counts the plans that took effect.
	Number uint64 `json:"number"`
	// Entries and Evidence are the last positions whose entries are pruned, and whose ordinary evidence is.
	Entries  uint64 `json:"entries"`
	Evidence uint64 `json:"evidence"`
	// Bulky is the last position whose bulky evidence is pruned.
	Bulky uint64 `json:"bulky,omitempty"`
	// End is the last position whose entry can make a window notable.
	End uint64 `json:"end"`
	// Horizon is the time on the gateway's clock up to which evidence may be gone, or 0.
	Horizon int64 `json:"horizon_ms"`
}

// covering returns marks that cover the deletions too. Those can be ahead in a ledger that
// was inherited, that an earlier release pruned, or that a savepoint copied after its checkpoint.
func (m marks) covering(deleted retained, end uint64) marks {
	if m != (marks{}) && m.Entries >= deleted.Entries && m.Evidence >= deleted.Evidence {
		return m
	}
	return marks{m.Number, deleted.Entries, deleted.Evidence, m.Bulky, end, deleted.Horizon}
}

// hide puts a plan in force, unless another has come first. That one's deletions must precede the next plan.
func (l *Ledger) hide(plan string) error {
	var next marks
	if err := json.Unmarshal([]byte(plan), &next); err != nil {
		return fmt.Errorf("read a plan to prune: %w", err)
	}
	if next.Number == l.hidden.Number+1 {
		l.hidden = next
		l.evidenceCache.Purge() // A slow reader may have put back what the last plan deleted.
	}
	return nil
}

// plan returns the input that moves a token's marks on, or none if nothing is due.
func (l *Ledger) plan(ctx context.Context, view kv.View, t token, policy Retention, confirmed uint64) ([]billing.Input, error) {
	next, excess := t.Pruning, l.Extent().Over(policy.Budget)
	next.Number, next.End = next.Number+1, t.End
	excess, err := l.planBulky(view, &next, policy, excess)
	if err != nil {
		return nil, err
	}
	due := func(g *group, age time.Duration) bool {
		ran := l.running() - g.running
		return ran > age || ran > min(minKept, age) && excess > 0
	}
	// Bytes are worked out only while they are over the budget.
	thinned := map[uint64]int64{}
	for g, err := range l.groupsAfter(view, next.Evidence, t.End) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if !due(g, policy.Evidence) {
			break
		}
		next.Evidence, next.Horizon = g.last(), g.written
		if excess > 0 {
			if _, thinned[g.last()], err = l.thinOrdinary(g, next); err != nil {
				return nil, err
			}
			excess -= thinned[g.last()]
		}
	}
	for g, err := range l.groupsAfter(view, next.Entries, next.Evidence) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if g.last() > confirmed || !due(g, policy.Entries) {
			break
		}
		next.Entries = g.last()
		if excess > 0 {
			size, err := l.sizeOf(g)
			if err != nil {
				return nil, err
			}
			excess -= size - thinned[g.last()]
		}
	}
	if next.Entries == t.Pruning.Entries && next.Evidence == t.Pruning.Evidence && next.Bulky == t.Pruning.Bulky {
		return nil, nil
	}
	encoded, err := json.Marshal(next)
	return []billing.Input{billing.Control{Pruning: string(encoded)}.Input()}, err
}

// isNotable reports whether an entry's window keeps its evidence for as long as its entries.
func isNotable(e *billing.Entry) bool { return e.Amount != 0 || e.Flags != 0 }

// notables are the windows that keep their evidence.
type notables map[deviceWindow]bool

type deviceWindow struct {
	device string
	window billing.Window
}

func (n notables) note(e *Stored, m marks) {
	if e.Position <= m.End && isNotable(&e.Entry) {
		n[deviceWindow{e.Device, e.Window}] = true
	}
}

func (n notables) holds(e *billing.Entry) bool { return n[deviceWindow{e.Device, e.Window}] }
