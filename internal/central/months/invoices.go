package months

import (
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Query asks for a month's invoices.
type Query struct {
	Month                string
	Simulated, Breakdown bool
	// History asks for every document of a closed month, and not only the invoices that stand.
	History bool
	// Customer, if set, asks only for that customer's. The empty id is no one.
	Customer *string
}

func (q Query) audience() audience {
	if q.Customer == nil {
		return nil
	}
	return audienceOf(*q.Customer)
}

// Month reads a month as statements have it, except that an open one is by default in the catalog's zone.
func (m *Months) Month(name, zone string) (books.BillingMonth, error) {
	month, err := m.statements.Month(name, zone)
	if s := m.settler.Current(); err == nil && zone == "" && s.Catalog != nil && s.Closing(month.Name) == nil {
		return m.statements.Month(name, s.Catalog.Zone().String())
	}
	return month, err
}

// Invoices returns a month's invoices. A month that keeps the gateways' prices has no customers or tariffs.
func (m *Months) Invoices(ctx context.Context, q Query) (*invoice.Month, error) {
	if m.settler.Current().Catalog == nil {
		return nil, catalogs.ErrNone
	}
	month, err := m.Month(q.Month, "")
	if err != nil {
		return nil, err
	}
	// The gateways are judged first, so that the answer claims no more than its entries show.
	waitingFor := m.waitingFor(month)
	d := &draft{Months: m, s: m.settler.Current(), within: m.fleet.Frontier(), simulated: q.Simulated, breakdown: q.Breakdown, audience: q.audience()}
	if d.s.Closing(month.Name) == nil {
		d.s = m.settler.Await(ctx, d.within)
	}
	if closed := d.s.Closing(month.Name); closed != nil && closed.CatalogVersion > 0 {
		return m.closedMonth(*closed, q)
	} else if closed != nil {
		return d.closedWithoutCatalog(ctx, closed)
	}
	// A closing or a catalog during the wait may have moved the month's edges.
	if month, err = m.Month(q.Month, ""); err != nil {
		return nil, err
	}
	var unsettled []string
	d.within, unsettled = m.settled(d.s, d.within, month)
	answer := &invoice.Month{BillingMonth: month, WaitingFor: append(waitingFor, unsettled...)}
	if len(d.s.Closed) == 0 || month.From.After(d.s.Closed[0].From) {
		d.catalog, answer.CatalogVersion = d.s.Catalog, d.s.Version()
	}
	if answer.Invoices, err = d.openMonth(ctx, month); err != nil {
		return nil, err
	}
	if answer.SimulatedLeftOut = d.simulatedLeftOut; q.Breakdown {
		answer.Unused = slices.DeleteFunc(invoice.UnusedIn(d.rated), func(u invoice.Unused) bool { return !d.audience.has(u.Customer.ID) })
	}
	return answer, nil
}

func (m *Months) closedMonth(closed books.Closing, q Query) (*invoice.Month, error) {
	month, err := m.history(closed, q.audience(), q.Breakdown)
	if err == nil && !q.History {
		month.Invoices = invoice.Standing(month.Invoices)
	}
	return month, err
}

func (d *draft) closedWithoutCatalog(ctx context.Context, closed *books.Closing) (*invoice.Month, error) {
	// Later credits must not change the month.
	d.within, d.s = closed.Frontier, &settling.State{}
	invoices, err := d.build(ctx, rating.Basis{Month: closed.BillingMonth, AsBilled: true, Breakdown: d.breakdown}, nil, d.simulated)
	return &invoice.Month{BillingMonth: closed.BillingMonth, Invoices: d.audience.keep(invoices), ClosedAt: closed.At}, err
}

// settled widens a frontier to the adjustments that settle it, and says what settling a month still waits for.
func (m *Months) settled(s *settling.State, within books.Frontier, month books.BillingMonth) (_ books.Frontier, causes []string) {
	if s.IsSettled(within) && s.Outdated() == nil {
		within = s.Progress.Settled
	} else if problem := m.settler.Problem(); problem != nil {
		causes = []string{"central to settle (" + problem.Error() + ")"}
	} else {
		causes = []string{"central to settle new entries, credits or prices"}
	}
	return within, append(causes, m.settler.EvidenceAwaited(s, month)...)
}

// waitingFor says what keeps a month's usage from being all there.
func (m *Months) waitingFor(month books.BillingMonth) (causes []string) {
	if time.Now().Before(month.To) {
		causes = append(causes, invoice.MonthsEnd)
	}
	if behind := m.fleet.Completeness("", month.To).Behind; len(behind) == 1 {
		causes = append(causes, "gateway "+behind[0])
	} else if len(behind) > 1 {
		causes = append(causes, "gateways "+books.SomeOf(behind))
	}
	return causes
}
