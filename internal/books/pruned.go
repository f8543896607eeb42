package books

import (
	"fmt"
	"time"

	"github.com/meterd/meterd/billing"
)

// Pruned is the entries that central has dropped: those of its oldest closed months, within a frontier.
// It only grows, and its zero value holds none.
type Pruned struct {
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	Within Frontier  `json:"within"`
	// Closings counts the months that were closed at the last pruning. Recent has the months pruned since the last of those
	// closed, each with the frontier at its pruning.
	Closings int                 `json:"closings,omitempty"`
	Recent   map[string]Frontier `json:"recent,omitempty"`
}

// Filter selects the dropped entries.
func (p Pruned) Filter() Filter { return Filter{From: p.From, To: p.To, Within: p.Within} }

// Covers reports whether a window that starts then is in a pruned month.
func (p Pruned) Covers(start int64) bool {
	return p.From.UnixMilli() <= start && start < p.To.UnixMilli()
}

// Holds reports whether an entry is dropped. One that came for a pruned month since the last pruning is not.
func (p Pruned) Holds(e *billing.Entry) bool {
	return p.Covers(e.Window.Start) && p.Within.Holds(e.ID)
}

// Reaches reports whether a filter's period has a part in a pruned month.
func (p Pruned) Reaches(f Filter) bool {
	from, to := f.Bounds()
	return max(from, p.From.UnixMilli()) < min(to, p.To.UnixMilli())
}

// DetailGone says what central lacks of the closed months that end by some time.
func DetailGone(before time.Time) string {
	return fmt.Sprintf("the detail of closed months before %s is gone, since central has pruned their entries (retention.months)", before.UTC().Format(time.RFC3339))
}

// Refuse refuses what would need the dropped entries.
func (p Pruned) Refuse(remedy string) error {
	return fmt.Errorf("%w: %s; %s", ErrRefused, DetailGone(p.To), remedy)
}
