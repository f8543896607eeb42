package roaming

import (
	"maps"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/counter"
)

// firstOwnLap and those below it are for the allowances that central gives. Gateways count theirs down from -1.
const firstOwnLap = -1 << 30

// onStandingClocks returns the heartbeats of each counter, or source of deltas, that has one timestamp for different times.
func onStandingClocks(heartbeats []copies) (standing [][]copies) {
	for _, series := range bySeries(heartbeats) {
		firsts, stands := map[int64]*record{}, map[int64]bool{}
		for _, heartbeat := range series {
			h := heartbeat[0]
			if first := firsts[h.Stamp]; first == nil {
				firsts[h.Stamp] = h
			} else if abs(first.Arrived-h.Arrived) > tolerance {
				stands[h.Stamp] = true
			}
		}
		if len(stands) > 0 {
			standing = append(standing, slices.DeleteFunc(series, func(all copies) bool { return !stands[all[0].Stamp] }))
		}
	}
	return standing
}

// keepApart gives each window its own allowance. Timestamps that stand fit in one window whenever they were made,
// so only a heartbeat that two gateways heard at once shows that their windows are the same time.
func keepApart(standing []copies) {
	agreed := map[*account]bool{}
	for _, heartbeat := range standing {
		for _, other := range heartbeat[1:] {
			if h := heartbeat[0]; h.Live && other.Live && other.Arrived-h.Arrived <= tolerance {
				agreed[h.home], agreed[other.home] = true, true
			}
		}
	}
	for _, h := range slices.Concat(standing...) {
		for _, s := range h.shares {
			if !agreed[s.account] {
				s.flags |= billing.FlagClockStep
			}
		}
	}
}

// relieveQueues gives a queue the allowances of the time that it stands for. A gateway bills a queue on arrival if the clock
// stands and it has yet to learn the device's rhythm, which the other gateways know.
func (r *reconciliation) relieveQueues(standing [][]copies) {
	covered := map[*account]int64{}
	for _, series := range standing {
		byGateway := map[string][]*record{}
		for _, h := range slices.Concat(series...) {
			byGateway[h.gateway()] = append(byGateway[h.gateway()], h)
		}
		for gateway, own := range byGateway {
			others := maps.Clone(byGateway)
			delete(others, gateway)
			rhythm := rhythmOf(others)
			for a, count := range queueIn(own, rhythm) {
				covered[a] = max(covered[a], (count+1)*rhythm) // One more, for its share of the next rise.
			}
		}
	}
	for a, millis := range covered {
		r.divide(a, min((millis+a.Length-1)/a.Length, maxRiseWindows))
	}
}

// queuedBefore finds the entries with a reading, on a clock that stands, from before all that another gateway has in
// the entries. The counter did not restart, since that gateway's readings go on climbing afterwards.
func queuedBefore(entries []billing.Closed) map[billing.EntryID]bool {
	type run struct {
		gateway     string
		first, last billing.Part
	}
	var runs []run
	readings := make([][]billing.Part, len(entries))
	for i := range entries {
		readings[i] = slices.DeleteFunc(entries[i].Parts(), func(x billing.Part) bool { return !x.Cumulative || x.Elsewhere || x.Withdrawn })
		gateway := entries[i].ID.Gateway
		for _, x := range readings[i] {
			if at := slices.IndexFunc(runs, func(r run) bool { return r.gateway == gateway && r.first.Counter == x.Counter }); at >= 0 {
				runs[at].last = x
			} else {
				runs = append(runs, run{gateway, x, x})
			}
		}
	}
	queued := map[billing.EntryID]bool{}
	for _, r := range runs {
		for i := range entries {
			if entries[i].ID.Gateway != r.gateway && slices.ContainsFunc(readings[i], func(x billing.Part) bool {
				return x.Counter == r.first.Counter && x.Stamp == r.first.Stamp && r.first.Arrived < x.Arrived && x.Arrived < r.last.Arrived &&
					x.Value.Total() < r.first.Value.Total() && r.first.Value.Total() <= r.last.Value.Total()
			}) {
				queued[entries[i].ID] = true
			}
		}
	}
	return queued
}

// rhythmOf returns the median time between arrivals, or 0.
func rhythmOf(byGateway map[string][]*record) int64 {
	var gaps []int64
	for _, own := range byGateway {
		for i := 1; i < len(own); i++ {
			gaps = append(gaps, abs(own[i].Arrived-own[i-1].Arrived))
		}
	}
	if len(gaps) == 0 {
		return 0
	}
	slices.Sort(gaps)
	return gaps[(len(gaps)-1)/2]
}

// queueIn counts the heartbeats of each window that holds some of a queue with which a gateway's records begin.
func queueIn(own []*record, rhythm int64) map[*account]int64 {
	counts := map[*account]int64{}
	for i := 1; i < len(own) && 2*abs(own[i].Arrived-own[i-1].Arrived) < rhythm; i++ {
		counts[own[i-1].home], counts[own[i].home] = 0, 0
	}
	for _, h := range own {
		if _, queued := counts[h.home]; queued {
			counts[h.home]++
		}
	}
	return counts
}

// divide shares the bytes of a window that is charged evenly among so many allowances with its start.
func (r *reconciliation) divide(a *account, allowances int64) {
	bytes := a.billed.Less(a.withdrawn).Plus(a.added)
	if charged, _ := a.tariff.Price(bytes.Total()); charged == 0 {
		return
	}
	each := counter.Bytes{Up: bytes.Up / uint64(allowances), Down: bytes.Down / uint64(allowances)}
	for i := range allowances - 1 {
		own := r.account(a.gateway, billing.Window{Start: a.Start, Length: a.Length, Lap: firstOwnLap - i})
		own.added, own.flags = own.added.Plus(each), billing.FlagClockStep|billing.FlagHeldUp
		fromAdded := each.Least(a.added)
		a.added, a.withdrawn = a.added.Less(fromAdded), a.withdrawn.Plus(each.Less(fromAdded))
	}
}
