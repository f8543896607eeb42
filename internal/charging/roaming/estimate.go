package roaming

import (
	"cmp"
	"maps"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/counter"
)

// longAbsence is the most time without a heartbeat whose windows are weighed together against another gateway's.
// A longer one may reach past the entries at hand.
const longAbsence = 3_600_000

// claim is the stretch of the device's own time that an account's bytes stand for.
type claim struct {
	*account
	first, last int64
}

// estimate withdraws what may be billed twice, where evidence that would tell is gone. The accounts are in the order of their starts.
func estimate(accounts []*account) {
	byGateway := map[string][]*account{}
	for _, a := range accounts {
		if a.heard || a.billed != (counter.Bytes{}) {
			byGateway[a.gateway] = append(byGateway[a.gateway], a)
		}
	}
	var claims []claim
	absent := map[*account]bool{}
	for _, gateway := range slices.Sorted(maps.Keys(byGateway)) {
		claims = append(claims, claimsOf(byGateway[gateway], absent)...)
	}
	claims = slices.DeleteFunc(claims, func(c claim) bool { return c.left() == 0 })
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(a.first, b.first) })
	for len(claims) > 0 {
		count, last := 1, claims[0].last
		for ; count < len(claims) && claims[count].first <= last; count++ {
			last = max(last, claims[count].last)
		}
		keepLargest(claims[:count])
		claims = claims[count:]
	}
	withdrawAbsences(accounts, absent)
}

func (a *account) left() uint64 { return a.billed.Total() - a.withdrawn.Total() }

func (a *account) withdrawAll() {
	a.withdrawn = a.billed
	a.flags |= billing.FlagEstimated
}

// claimsOf returns the claims of one gateway's accounts, and notes in absent those that lie in a long absence.
func claimsOf(own []*account, absent map[*account]bool) (claims []claim) {
	spreads := slices.ContainsFunc(own, func(a *account) bool { return a.spread })
	var before *account
	for len(own) > 0 {
		count := slices.IndexFunc(own, func(a *account) bool { return a.heard })
		var after *account
		if count < 0 {
			count = len(own)
		} else {
			after = own[count]
		}
		silent := own[:count]
		first, last, known := silence(before, after, silent)
		for _, a := range silent {
			if known {
				claims = append(claims, claim{a, first, last})
			} else {
				absent[a] = true
			}
		}
		if after == nil {
			break
		}
		c := claim{after, after.stamps.First, after.stamps.Last}
		if before != nil && before.stamps.Last == after.stamps.Last {
			// A clock that stands tells nothing, so the windows' labels are compared.
			c.first, c.last = after.Start, after.Start+after.Length-1
		} else if spreads && known && before != nil {
			c.first = min(c.first, first)
		}
		claims, before, own = append(claims, c), after, own[count+1:]
	}
	return claims
}

// silence returns the device's time between two accounts with heartbeats, either of which may be nil, if that is no long absence.
func silence(before, after *account, silent []*account) (first, last int64, known bool) {
	var length int64
	if len(silent) > 0 {
		end := silent[len(silent)-1]
		length = end.Start + end.Length - silent[0].Start
	}
	switch {
	case before != nil && after != nil:
		first, last = before.stamps.Last+1, after.stamps.First-1
	case before != nil:
		first, last = before.stamps.Last+1, before.stamps.Last+length
	case after != nil:
		first, last = after.stamps.First-length, after.stamps.First-1
	default:
		return 0, 0, false
	}
	return first, last, first <= last && max(length, last-first) <= longAbsence
}

// keepLargest leaves only one gateway's bytes among claims that overlap, unless evidence has settled them all.
func keepLargest(claims []claim) {
	bytes := map[string]uint64{}
	var unproven bool
	boots := map[uint32]bool{}
	for _, c := range claims {
		bytes[c.gateway] += c.left()
		unproven = unproven || c.unproven
		boots[c.stamps.Boot] = true
	}
	// Timestamps of different boots may be equal by chance.
	if !unproven || len(boots) > 1 && !boots[0] && len(boots) == len(bytes) {
		return
	}
	largest := slices.MaxFunc(slices.Sorted(maps.Keys(bytes)), func(a, b string) int { return cmp.Compare(bytes[a], bytes[b]) })
	for _, c := range claims {
		if c.gateway != largest {
			c.withdrawAll()
		}
	}
}

// withdrawAbsences withdraws the shares of a long absence from the windows in which the device was at another gateway.
func withdrawAbsences(accounts []*account, absent map[*account]bool) {
	byStart := map[int64][]*account{}
	for _, a := range accounts {
		byStart[a.Start] = append(byStart[a.Start], a)
	}
	for _, a := range accounts {
		rival := func(other *account) bool {
			return other.gateway != a.gateway && (a.unproven || other.unproven) && (other.heard || other.left() > 0)
		}
		if absent[a] && a.left() > 0 && slices.ContainsFunc(byStart[a.Start], rival) {
			a.withdrawAll()
		}
	}
}
