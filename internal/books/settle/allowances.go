package settle

import (
	"cmp"
	"math"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// plus adds counts of bytes, and stops at the largest.
func plus(a, b uint64) uint64 { return a + min(b, math.MaxUint64-a) }

func net(billed, withdrawn uint64) uint64 { return billed - min(billed, withdrawn) }

func bytesOf(e *billing.Entry) (billed, withdrawn uint64) {
	return plus(e.Up, e.Down), plus(e.WithdrawnUp, e.WithdrawnDown)
}

// stamps is the range of some heartbeats' own timestamps.
type stamps struct{ first, last int64 }

// noStamps is the range of no heartbeats, as in a window that a counter's rise was spread over.
var noStamps = stamps{math.MaxInt64, math.MinInt64}

func (s stamps) join(other stamps) stamps {
	return stamps{min(s.first, other.first), max(s.last, other.last)}
}

func (s stamps) fitIn(length int64) bool {
	return s == noStamps || uint64(s.last-s.first) < uint64(length)
}

// metered is one window as one gateway billed it.
type metered struct {
	gateway           string
	window            billing.Window
	billed, withdrawn uint64
	stamps            stamps
	clockStepped      bool
}

func (m *metered) add(e *billing.Entry) {
	billed, withdrawn := bytesOf(e)
	m.billed, m.withdrawn = plus(m.billed, billed), plus(m.withdrawn, withdrawn)
	m.clockStepped = m.clockStepped || e.Flags&billing.FlagClockStep != 0
	if e.Heartbeats > 0 {
		m.stamps = m.stamps.join(stamps{e.Stamps.First, e.Stamps.Last})
	}
}

// meteredWindows sums the entries of one start by gateway and window, in a fixed order.
func meteredWindows(entries []billing.Entry) (windows []metered) {
	var corrections []*billing.Entry
	for i := range entries {
		e := &entries[i]
		if e.ID.Gateway == books.CentralID {
			corrections = append(corrections, e)
			continue
		}
		at := slices.IndexFunc(windows, func(m metered) bool { return m.gateway == e.ID.Gateway && m.window == e.Window })
		if at < 0 {
			at = len(windows)
			windows = append(windows, metered{gateway: e.ID.Gateway, window: e.Window, stamps: noStamps})
		}
		windows[at].add(e)
	}
	slices.SortFunc(windows, func(a, b metered) int {
		return cmp.Or(cmp.Compare(a.stamps.first, b.stamps.first), cmp.Compare(a.gateway, b.gateway),
			cmp.Compare(a.window.Length, b.window.Length), cmp.Compare(a.window.Lap, b.window.Lap))
	})
	for _, e := range corrections {
		if billed, withdrawn := bytesOf(e); billed > 0 || withdrawn > 0 {
			windows = correct(windows, e)
		}
	}
	return windows
}

// correct adds bytes from one of central's own entries to the gateway's window that they are about:
// of those with its label, the one whose timestamps hold the entry's first, or else the first.
func correct(windows []metered, e *billing.Entry) []metered {
	at := slices.IndexFunc(windows, func(m metered) bool {
		return m.window == e.Window && m.stamps.first <= e.Stamps.First && e.Stamps.First <= m.stamps.last
	})
	if at < 0 {
		at = slices.IndexFunc(windows, func(m metered) bool { return m.window == e.Window })
	}
	if at < 0 {
		at = len(windows)
		windows = append(windows, metered{gateway: books.CentralID, window: e.Window, stamps: noStamps})
	}
	windows[at].add(e)
	return windows
}

// allowances groups the windows that share one.
func allowances(windows []metered) (groups [][]metered) {
	for _, m := range windows {
		if at := slices.IndexFunc(groups, m.mayJoin); at >= 0 {
			groups[at] = append(groups[at], m)
		} else {
			groups = append(groups, []metered{m})
		}
	}
	return groups
}

// mayJoin reports that a window and a group are the same stretch of the device's life, heard by different gateways.
// Where that is in doubt each keeps its allowance, so that a wrong clock never raises a bill.
func (m metered) mayJoin(group []metered) bool {
	together := m.stamps
	for _, other := range group {
		if other.gateway == m.gateway || other.window.Length != m.window.Length || other.clockStepped || m.clockStepped {
			return false
		}
		together = together.join(other.stamps)
	}
	return together.fitIn(m.window.Length)
}
