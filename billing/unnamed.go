package billing

import (
	"math"

	"github.com/meterd/meterd/internal/counter"
)

// unnamed is what a lost gateway may have billed for heartbeats that no recovered entry names. Only the entry of a heartbeat's
// own window does, so if that was lost, its usage can come again, though earlier windows hold shares of it.
// These bytes come off the usage that may repeat them, each byte once.
type unnamed struct {
	// The recovered windows lie between the instants since and to. The latest that has heartbeats begins at from.
	since, from, to int64
	// shares are the bytes since then of the entries without heartbeats, and mixed those of the others.
	shares, mixed counter.Bytes
	// named is the last timestamp in the window at from, and resumed the first accepted after the recovery, or notResumed.
	named, resumed int64
}

const notResumed = math.MaxInt64

// noteUnnamed takes in those bytes of a recovered entry that no spread in the snapshot explains.
func (v *visit) noteUnnamed(e *Entry, bytes counter.Bytes) {
	start := e.Window.Start + max(e.Window.Lap, 0)
	if v.unnamed == nil {
		v.unnamed = &unnamed{since: start, from: start, to: start, named: never}
	}
	u := v.unnamed
	if e.Heartbeats > 0 && start >= u.to {
		*u = unnamed{since: u.since, from: start, named: never} // The shares in earlier windows have their names by now.
	}
	u.since, u.to, u.resumed = min(u.since, start), max(u.to, start+e.Window.Length), notResumed
	if e.Heartbeats == 0 {
		u.shares = sum(u.shares, bytes)
	} else {
		u.mixed, u.named = sum(u.mixed, bytes), max(u.named, e.Stamps.Last)
	}
}

// resume notes an accepted heartbeat.
func (u *unnamed) resume(stamp int64) {
	if u != nil && u.resumed == notResumed {
		u.resumed = stamp
	}
}

// lessUnnamed returns what is left to bill of a heartbeat's usage between two instants. It may repeat the unnamed bytes if
// it passed in their windows. So may a delta from before the first that this gateway heard, wherever it is placed.
func (v *visit) lessUnnamed(t *track, b *beat, bytes counter.Bytes, from, to int64) counter.Bytes {
	u := v.unnamed
	if u == nil || (from >= u.to || to < u.from) && (b.cumulative || b.stamp >= u.resumed) {
		return bytes
	}
	bytes, u.shares = less(bytes, u.shares), less(u.shares, bytes)
	if v.windowsWait(t) {
		bytes, u.mixed = less(bytes, u.mixed), less(u.mixed, bytes)
	}
	return bytes
}

// windowsWait reports that a track's windows stay open for a share of the next heartbeat. Those of brief deltas do not.
func (v *visit) windowsWait(t *track) bool { return t.source().spreads() || v.isLong(t.Rhythm()) }

// skipUnnamed takes the unnamed bytes off a spread's start, so that the rest keeps its pace.
// The spread follows the heartbeat with the timestamp after.
func (v *visit) skipUnnamed(t *track, p *spread, after int64) {
	u := v.unnamed
	if u == nil {
		return
	}
	if p.cumulative && after < u.named && p.from < u.from && p.to >= u.since {
		p.total = counter.Bytes{} // The lost gateway billed a rise that ends after this one's baseline.
		return
	}
	// A backlog's earlier rises may have used the shares up, in windows that central lacks.
	hasShares := u.shares != (counter.Bytes{}) || p.cumulative && (u.named == never || u.to > u.from+v.rules.Window)
	crossesShares := hasShares && p.from < u.to && p.to > u.from
	left := v.lessUnnamed(t, &p.beat, p.total, p.from, p.to)
	if crossesShares && v.windowsWait(t) {
		// Central may lack a window that waited, between two that it has. What belongs there must not crowd the others.
		left = least(left, p.between(min(u.to, p.to), p.to))
	}
	if left != p.total {
		p.from, p.total = p.to-int64(float64(p.to-p.from)*float64(left.Total())/float64(p.total.Total())), left
	}
}
