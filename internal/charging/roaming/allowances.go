package roaming

import (
	"cmp"
	"math"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

func net(billed, withdrawn uint64) uint64 { return billed - min(billed, withdrawn) }

func bytesOf(e *billing.Entry) (billed, withdrawn uint64) {
	return e.Bytes(), e.Withdrawn()
}

// stamps is the range of some heartbeats' own timestamps.
type stamps struct{ first, last int64 }

// noStamps is the range of no heartbeats, as in a window that a counter's rise was spread over.
var noStamps = stamps{math.MaxInt64, math.MinInt64}

func (s stamps) join(other stamps) stamps {
	return stamps{min(s.first, other.first), max(s.last, other.last)}
}

func (s stamps) fitIn(length int64) bool {
	return uint64(s.last-s.first) < uint64(length)
}

// metered is one window as one gateway billed it.
type metered struct {
	// hash stands for the gateway.
	hash                uint32
	window              billing.Window
	tariff              *billing.Tariff
	billed, withdrawn   uint64
	stamps              stamps
	heard, clockStepped bool
}

func (m *metered) add(e *billing.Entry) {
	billed, withdrawn := bytesOf(e)
	m.billed, m.withdrawn = books.AddBytes(m.billed, billed), books.AddBytes(m.withdrawn, withdrawn)
	m.clockStepped = m.clockStepped || e.Flags&billing.FlagClockStep != 0
	if e.Heartbeats > 0 {
		m.stamps, m.heard = m.stamps.join(stamps{e.Stamps.First, e.Stamps.Last}), true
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
		hash := hashOf(e.ID.Gateway)
		at := slices.IndexFunc(windows, func(m metered) bool { return m.hash == hash && m.window == e.Window })
		if at < 0 {
			at = len(windows)
			windows = append(windows, metered{hash: hash, window: e.Window, tariff: e.Tariff, stamps: noStamps})
		}
		windows[at].add(e)
	}
	for _, e := range corrections {
		if IsCorrection(e) {
			windows = correct(windows, e)
		}
	}
	// A window with no bytes left must not keep others apart.
	windows = slices.DeleteFunc(windows, func(m metered) bool { return m.withdrawn > 0 && m.withdrawn >= m.billed })
	slices.SortFunc(windows, func(a, b metered) int {
		return cmp.Or(cmp.Compare(a.stamps.first, b.stamps.first), cmp.Compare(a.hash, b.hash),
			cmp.Compare(a.window.Length, b.window.Length), cmp.Compare(a.window.Lap, b.window.Lap))
	})
	return windows
}

// correct adds a correction to the gateway's window that it is about, which that gateway need not have billed.
func correct(windows []metered, e *billing.Entry) []metered {
	at := slices.IndexFunc(windows, func(m metered) bool { return m.hash == correctedHash(e) && m.window == e.Window })
	if at < 0 {
		at = len(windows)
		windows = append(windows, metered{hash: correctedHash(e), window: e.Window, tariff: e.Tariff, stamps: noStamps})
	}
	m := &windows[at]
	m.add(e)
	if !m.heard && e.Stamps.First != 0 {
		m.stamps = m.stamps.join(stamps{e.Stamps.First, e.Stamps.Last})
	}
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
		if other.hash == m.hash || other.window.Length != m.window.Length || other.standsAlone() || m.standsAlone() {
			return false
		}
		together = together.join(other.stamps)
	}
	return together.fitIn(m.window.Length)
}

// standsAlone reports that nothing shows which stretch of the device's life the window is.
func (m metered) standsAlone() bool { return m.clockStepped || m.stamps == noStamps }
