package billing

// One reading may stand for a month of windows, so a device could choose to have any number of entries. Each track therefore
// pays for each window that its queue of spreads fills. If it cannot pay, the queue waits: that delays a bill, and never raises it.
// Amounts are lengths of time.
const (
	// refill is how many windows a track earns in each that passes. An honest device with a slow clock needs two.
	refill = 3
	// spareShares bounds a queue's work and evidence beyond two backlogs: a day of minutes for each counter.
	spareShares = maxSeries * 1440
	// A spread counts as sharesPerSpread more than it has, which bounds the number of short ones.
	sharesPerSpread = 8
)

// windowQuota is when a track will have earned back all that it has spent, as refill times a steady time.
type windowQuota int64

// fullQuota is one backlog, and a little for the windows that are filled twice while it drains.
func (v *visit) fullQuota() int64 {
	return v.rules.MaxBacklog + v.rules.MaxBacklog/32 + 4*maxOpen*v.rules.Window
}

func (v *visit) quotaLeft(t *track) int64 {
	if v.settings.Untimed || t.quota == 0 {
		return v.fullQuota() // No time passes in a file, however long a time it covers.
	}
	return max(v.fullQuota()-max(int64(t.quota)-refill*v.now, 0), 0)
}

// affordsAt returns when the track can pay for a window.
func (v *visit) affordsAt(t *track) int64 {
	return v.now + max(v.rules.Window-v.quotaLeft(t)+refill-1, 0)/refill
}

func (v *visit) payForWindow(t *track) {
	t.quota = windowQuota(refill*v.now + v.fullQuota() - v.quotaLeft(t) + v.rules.Window)
}

// fitToQueue shortens a spread that the track's queue has no room for. A queue may cover the windows that
// the track can pay for and one quota more, which is more than an honest device has.
func (v *visit) fitToQueue(t *track, p *spread) {
	window := v.rules.Window
	if p.to-p.from <= window {
		return
	}
	shares := 2*v.rules.MaxBacklog + spareShares*window
	for i := range t.spreads {
		shares -= t.spreads[i].until - t.spreads[i].next + sharesPerSpread*window
	}
	from := max(p.from, p.to-max(shares, 0))
	all, shared := t.covered(from, p.to, p.lap)
	room := max(v.quotaLeft(t)+v.fullQuota()-all, 0)
	if from = max(from, p.to-shared-room); from != p.from {
		p.from, p.flags = from, p.flags|FlagEstimated
	}
}

// covered returns the time that any of the track's spreads is still to fill, and the part of that between two instants of a lap.
func (t *track) covered(from, to, lap int64) (all, shared int64) {
	var reached int64
	for i := range t.spreads {
		p := &t.spreads[i]
		if i == 0 || p.lap != t.spreads[i-1].lap {
			reached = never
		}
		start := max(p.next, reached)
		reached = max(start, p.until)
		all += reached - start
		if p.lap == lap {
			shared += max(min(reached, to)-max(start, from), 0)
		}
	}
	return all, shared
}
