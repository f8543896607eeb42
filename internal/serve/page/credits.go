package page

import (
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/rating"
)

// credit is one that a page lists, with a note if it does not stand, or is not on the month's invoice.
type credit struct {
	rating.Credit
	note string
}

func standingCredit(c rating.Credit) credit { return credit{Credit: c} }

// readCredits returns those that central keeps for a device in a month, or with no device for all.
// Under a monthly tariff a window costs nothing, so no entry tells of its credit.
func (s *Site) readCredits(v *visit, device string, month period) []rating.Credit {
	if s.rating == nil {
		return nil
	}
	credits, err := s.rating.Credits(v.ctx, device, month.from.UnixMilli(), month.to.UnixMilli())
	v.spare("the credits", err)
	return credits
}

// windowCredits lists those that make one window free.
func (s *Site) windowCredits(v *visit, device string, start time.Time) *table {
	var covering []credit
	for _, c := range s.readCredits(v, device, v.periodAt(books.Month, start)) {
		if c.From <= start.UnixMilli() && start.UnixMilli() < c.To {
			covering = append(covering, standingCredit(c))
		}
	}
	return v.creditTable(covering)
}

// sinceClosing notes how the credits that stand differ from those on a closed month's invoices, and adds any that were revoked.
func (b *monthBooks) sinceClosing(standing []rating.Credit, isAbout func(customer, device string) bool) []credit {
	listed := convert(standing, standingCredit)
	if b == nil || b.month == nil || b.ClosedAt.IsZero() {
		return listed
	}
	var invoiced []rating.Credit
	for i := range b.month.Invoices {
		v := &b.month.Invoices[i]
		invoiced = append(invoiced, filter(v.Credits, func(c rating.Credit) bool { return isAbout(v.Customer.ID, c.Device) })...)
	}
	lacks := func(set rating.Credits, c rating.Credit) bool {
		return !slices.ContainsFunc(set.Between(c.Device, c.From, c.To), func(other rating.Credit) bool { return other.Reason == c.Reason })
	}
	then, now := rating.Credits{}.With(invoiced...), rating.Credits{}.With(standing...)
	for i, c := range standing {
		if lacks(then, c) {
			listed[i].note = "Not on the closed invoice. What it takes off is carried over to a later one."
		}
	}
	for _, c := range invoiced {
		if lacks(now, c) {
			listed = append(listed, credit{c, "Revoked after the month closed. Its usage is carried over to a later invoice."})
		}
	}
	return listed
}

func (v *visit) creditTable(credits []credit) *table {
	return newTable(v, "credits", credits, []column[credit]{
		{"Device", "device_id", plain, func(c credit) cell { return text(c.Device).to(v.dayLink(c.Device, time.UnixMilli(c.From))) }},
		{"From", "from", timed, func(c credit) cell { return v.moment(time.UnixMilli(c.From)) }},
		{"Until", "to", wideTimed, func(c credit) cell { return v.moment(time.UnixMilli(c.To)) }},
		{"Reason", "reason", plain, func(c credit) cell { return text(c.Reason).noting(c.note) }},
	})
}

// markCredited flags the windows that a credit makes free, and gives them its reason.
func markCredited(windows []figure, device string, credits []rating.Credit) {
	set := rating.Credits{}.With(credits...)
	for i := range windows {
		w := &windows[i]
		if reason, credited := set.Reason(device, w.start.UnixMilli()); credited {
			w.flags, w.creditReason = union(w.flags, []string{"credit"}), reason
		}
	}
}
