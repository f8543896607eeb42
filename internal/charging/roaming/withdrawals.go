package roaming

import (
	"slices"

	"github.com/meterd/meterd/billing"
)

// PartID names one of the [billing.Closed.Parts] of a gateway's entry.
type PartID struct {
	Entry billing.EntryID
	Index int
}

// Withdrawal is what central has withdrawn of one heartbeat's part in an entry.
type Withdrawal struct {
	Bytes uint64
	// CopyOf is the gateway at which the heartbeat stays billed, if there is one.
	CopyOf string
}

// Withdrawals traces the corrections among the entries of one window start to the heartbeats that they withdraw.
// A correction does not store those, so this reconciles the entries around it again, as [Reconcile] takes them.
// It leaves out a gateway's window whose corrections say something else, as they do until it is settled.
func Withdrawals(window []billing.Entry, around []billing.Closed) map[PartID]Withdrawal {
	start, found := window[0].Window.Start, map[PartID]Withdrawal{}
	for _, heartbeat := range reconcile(around, start, start+1).heartbeats {
		var keptAt string
		if i := slices.IndexFunc(heartbeat, func(h *record) bool { return !h.isWithdrawn }); i >= 0 {
			keptAt = heartbeat[i].gateway()
		}
		for _, h := range heartbeat {
			for s := range h.standing {
				if h.isWithdrawn && s.Start == start && s.bytes.Total() > 0 && s.isSettledBy(window) {
					found[s.part] = Withdrawal{s.bytes.Total(), keptAt}
				}
			}
		}
	}
	return found
}

// isSettledBy reports that the corrections among some entries change the account's bytes by just what it needs.
func (a *account) isSettledBy(entries []billing.Entry) bool {
	needed := a.added.Total() - a.withdrawn.Total()
	for i := range entries {
		if e := &entries[i]; IsCorrection(e) && correctedHash(e) == hashOf(a.gateway) && e.Window == a.Window {
			needed -= e.Bytes() - e.Withdrawn()
		}
	}
	return needed == 0
}
