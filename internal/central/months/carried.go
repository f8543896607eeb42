package months

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Carried returns what is behind the lines that a customer's invoices of one month carry over from an earlier one.
// Nothing of that is stored. It follows from pricing the earlier month as it stood at two closings.
func (m *Months) Carried(ctx context.Context, customer, month, from string) (*invoice.Carried, error) {
	s := m.settler.Await(ctx, m.fleet.Frontier())
	place := func(name string) int {
		return slices.IndexFunc(s.Closed, func(c books.Closing) bool { return c.Name == name })
	}
	first, end := place(from), place(month)
	// The first open month counts as if it closed now.
	until := books.Closing{Frontier: s.Progress.Settled, Credits: len(s.CreditLog), CatalogVersion: s.Version()}
	if until.Name = month; end >= 0 {
		until = asAt(s.Closed[end], month)
	} else if first >= 0 && month == s.FirstOpenMonth() {
		end = len(s.Closed)
	}
	if first < 0 || end <= first || until.CatalogVersion == 0 {
		return nil, nothingCarried(month, from)
	}
	t := &trace{Months: m, s: s, customer: customer, month: asAt(s.Closed[first], month), since: s.Closed[end-1], until: until}
	var err error
	if t.owners, err = s.CatalogOf(cmp.Or(t.month.CatalogVersion, until.CatalogVersion)); err != nil {
		return nil, err
	}
	return t.run(ctx, s.Closed[first:end])
}

func nothingCarried(month, from string) error {
	return fmt.Errorf("%w: this customer has no invoice for %.20s that carries anything over from %.20s", books.ErrNotFound, month, from)
}

// asAt returns a closed month as it was when a later one closed, without the reissues since.
func asAt(month books.Closing, later string) books.Closing {
	if i := slices.IndexFunc(month.Reissues, func(r books.Reissue) bool { return r.LastClosed >= later }); i >= 0 {
		month.CatalogVersion, month.Reissues = month.Reissues[i].FormerVersion, month.Reissues[:i]
	}
	return month
}

// trace finds what changed for one customer in a closed month, between two closings.
type trace struct {
	*Months
	s                   *settling.State
	customer            string
	month, since, until books.Closing
	// owners is the catalog that says whose the month's usage is.
	owners *catalog.Catalog
}

// run takes the closed months from the traced one up to since.
func (t *trace) run(ctx context.Context, closed []books.Closing) (*invoice.Carried, error) {
	repricing, err := t.reprice(ctx)
	if err != nil {
		return nil, err
	}
	carrying, err := t.carrying(ctx, closed, repricing.After)
	if err != nil {
		return nil, err
	}
	carried := &invoice.Carried{Lines: repricing.Lines(t.month.Name, carrying), Reissued: len(t.month.Reissues) > len(asAt(t.month, t.since.Name).Reissues)}
	if len(carried.Lines) == 0 {
		return nil, nothingCarried(t.until.Name, t.month.Name)
	}
	if carried.Customer = carrying[0].Customer; t.month.CatalogVersion > 0 {
		carried.Repriced = withoutBreakdown(invoice.Month{Invoices: repricing.After}).Invoices
	}
	changed := map[string]bool{}
	for _, line := range carried.Lines {
		for _, change := range line.Changes {
			changed[change.ID] = true
		}
	}
	carried.Credits = t.creditChanges(changed)
	carried.Late, err = t.lateUsage(ctx, changed)
	return carried, err
}

// reprice prices the month at both closings. The invoices up to since held its price at that time,
// and a reissue after that has put new invoices in place of the month's own.
func (t *trace) reprice(ctx context.Context) (r invoice.Repricing, err error) {
	if t.month.CatalogVersion == 0 {
		basis := rating.Basis{Month: t.month.BillingMonth, Catalog: t.owners, AsBilled: true, Breakdown: true}
		late, err := t.draftAt(t.until).build(ctx, basis, t.since.Frontier, t.until.Simulated)
		return invoice.Repricing{After: invoice.OfCustomer(late, t.customer)}, err
	}
	if r.After, err = t.priceAt(ctx, t.until); err != nil {
		return r, err
	}
	if r.Before, err = t.standing(true, t.month); err != nil || t.since.Name == t.month.Name {
		return r, err
	}
	if r.Cancelled, err = t.standing(true, asAt(t.month, t.since.Name)); err != nil {
		return r, err
	}
	earlier, err := t.priceAt(ctx, t.since)
	r.Before = append(r.Before, earlier...)
	return r, err
}

// draftAt knows the entries and the credits that a closing did.
func (t *trace) draftAt(closing books.Closing) *draft {
	then := &settling.State{History: t.s.History}
	return &draft{Months: t.Months, s: then.WithCredits(t.s.CreditLog[:closing.Credits]...), within: closing.Frontier, audience: audienceOf(t.customer)}
}

func (t *trace) priceAt(ctx context.Context, closing books.Closing) ([]invoice.Invoice, error) {
	priced, err := t.draftAt(closing).rateAgain(ctx, asAt(t.month, closing.Name), true)
	return invoice.OfCustomer(priced, t.customer), err
}

func (t *trace) standing(breakdown bool, months ...books.Closing) ([]invoice.Invoice, error) {
	return t.standingIn(months, audienceOf(t.customer), breakdown)
}

// carrying returns invoices with the carried lines: those that were issued, or those that would be now.
func (t *trace) carrying(ctx context.Context, closed []books.Closing, today []invoice.Invoice) ([]invoice.Invoice, error) {
	if t.s.Closing(t.until.Name) != nil {
		return t.standing(false, t.until)
	}
	carry, d := invoice.NewCarry(), &draft{Months: t.Months, s: t.s, catalog: t.owners, audience: audienceOf(t.customer)}
	if err := d.carryInto(carry, closed, today); err != nil {
		return nil, err
	}
	err := d.withholdRefunds(ctx, closed, carry)
	return invoice.OfCustomer(carry.Onto(t.until.Name, nil, nil), t.customer), err
}

func (t *trace) creditChanges(devices map[string]bool) (changes []invoice.CreditChange) {
	for _, r := range t.s.CreditLog[t.since.Credits:t.until.Credits] {
		r.From, r.To = max(r.From, t.month.From.UnixMilli()), min(r.To, t.month.To.UnixMilli())
		if !devices[r.Device] || r.From >= r.To {
			continue
		}
		for _, own := range r.OwnedBy(t.owners, t.customer) {
			changes = append(changes, invoice.CreditChange{Credit: own, Revoked: r.Revoked})
		}
	}
	return changes
}

// lateUsage returns that of some devices, by device and day.
func (t *trace) lateUsage(ctx context.Context, devices map[string]bool) (late []invoice.LateUsage, _ error) {
	zone, err := books.ParseZone(t.month.Zone)
	if err != nil {
		return nil, err
	}
	// dayAndAHalf reaches into the next day, whatever the clocks do.
	const dayAndAHalf = int64(36 * time.Hour / time.Millisecond)
	from, to, dayOf := t.month.From.UnixMilli(), t.month.To.UnixMilli(), books.Grouping{Period: books.Day, Zone: zone}.PeriodStart
	var midnights []int64
	for day := dayOf(dayOf(from) + dayAndAHalf); day < to; day = dayOf(day + dayAndAHalf) {
		midnights = append(midnights, day)
	}
	cuts := func(device string) []int64 {
		if !devices[device] {
			return nil
		}
		return rating.MergeCuts(midnights, t.owners.Cuts(device, from, to))
	}
	filter := books.Filter{From: t.month.From, To: t.month.To, Past: t.since.Frontier, Within: t.until.Frontier}
	if t.s.Pruned.Reaches(filter) { // The sums of pruned entries have no days.
		filter.Past = filter.Past.Join(t.s.Pruned.Within)
	}
	err = t.store.Sums(ctx, filter, cuts, func(device string, sums []books.Sum) error {
		byDay := map[int64]int64{}
		for _, sum := range sums {
			if devices[device] && t.owners.Terms(device, sum.From).Customer.ID == t.customer {
				byDay[dayOf(sum.From)] = books.AddNetBytes(byDay[dayOf(sum.From)], books.NetBytes(sum.Bytes, sum.Withdrawn))
			}
		}
		for day, bytes := range byDay {
			if bytes != 0 {
				late = append(late, invoice.LateUsage{Device: device, Day: day, Bytes: bytes})
			}
		}
		return nil
	})
	slices.SortFunc(late, func(a, b invoice.LateUsage) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Day, b.Day))
	})
	return late, err
}
