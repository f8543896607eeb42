package rating

import (
	"cmp"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// CreditIn returns the credit of one window that an adjustment stands for.
func CreditIn(e *billing.Entry) Credit {
	return Credit{e.Device, e.Window.Start, e.Window.Start + e.Window.Length, e.Reason}
}

// Lacks returns those of a window's entries that stand for a credit which the set has never held:
// one that was given at a gateway, or one of central's own that a restore has lost.
func (c Credits) Lacks(entries []billing.Entry) (lacked []*billing.Entry) {
	atGateway := false
	for i := range entries {
		if e := &entries[i]; isCredit(e) && !isCentrals(e) {
			atGateway = true
			if credit := CreditIn(e); !c.Has(credit) && !holds(c.byDevice[e.Device].revoked, credit) {
				lacked = append(lacked, e)
			}
		}
	}
	if own := centralsCredits(entries); !atGateway && len(own) > 0 && !c.everFreed(own[0]) {
		return own[:1]
	}
	return lacked
}

func (c Credits) everFreed(e *billing.Entry) bool {
	return c.EverFreed(e.Device, e.Window.Start, e.Window.Start+1)
}

func isCredit(e *billing.Entry) bool   { return e.Flags&billing.FlagCredit != 0 }
func isCentrals(e *billing.Entry) bool { return e.ID.Gateway == books.CentralID }

// centralsCredits returns the adjustments that central has made for credits since it last priced the window.
func centralsCredits(entries []billing.Entry) (credits []*billing.Entry) {
	var priced billing.EntryID
	isEarlier := func(e *billing.Entry) bool {
		return cmp.Or(cmp.Compare(e.ID.Epoch, priced.Epoch), cmp.Compare(e.ID.Seq, priced.Seq)) < 0
	}
	for i := range entries {
		if e := &entries[i]; isCentrals(e) && !isCredit(e) && e.Amount != 0 && !isEarlier(e) {
			priced = e.ID
		}
	}
	for i := range entries {
		if e := &entries[i]; isCentrals(e) && isCredit(e) && !isEarlier(e) {
			credits = append(credits, e)
		}
	}
	return credits
}

// takeBack undoes what central's revoked credits took off a window that no standing credit frees.
// It is for the gateways' prices, which no catalog could work out again.
func (c Credits) takeBack(entries []billing.Entry) []billing.Entry {
	if !c.everFreed(&entries[0]) {
		return nil
	}
	var owed differences
	for _, e := range centralsCredits(entries) {
		owed.add(e.Window, e.Tariff, e.Amount.Decimal().Neg())
	}
	return forCredit(owed.adjustments(entries[0].Device), "the credit was revoked")
}

func forCredit(adjustments []billing.Entry, reason string) []billing.Entry {
	for i := range adjustments {
		adjustments[i].Flags, adjustments[i].Reason = billing.FlagCredit, reason
	}
	return adjustments
}
