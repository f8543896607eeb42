package accounts

import (
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// patience is how long a reader waits for settling, before it takes invoices that say they are incomplete.
const patience = 3 * time.Second

// Query asks for a month's invoices.
type Query struct {
	Month                string
	Simulated, Breakdown bool
}

// Month reads a month as statements have it, except that an open one is by default in the catalog's zone.
func (a *Accounts) Month(name, zone string) (books.BillingMonth, error) {
	month, err := a.statements.Month(name, zone)
	if s := a.current(); err == nil && zone == "" && s.catalog != nil && s.closing(month.Name) == nil {
		return a.statements.Month(name, s.catalog.Zone().String())
	}
	return month, err
}

func (s *state) closing(month string) *books.Closing {
	if i := slices.IndexFunc(s.closed, func(c books.Closing) bool { return c.Name == month }); i >= 0 {
		return &s.closed[i]
	}
	return nil
}

// KeepsGatewayPrices reports that no catalog prices a month: it closed with none, or lies before the first closed one.
func (a *Accounts) KeepsGatewayPrices(month books.BillingMonth) bool {
	start := month.From.UnixMilli()
	return slices.ContainsFunc(a.current().eras(), func(e era) bool { return e.version == 0 && e.from <= start && start < e.to })
}

// Invoices returns a month's invoices. A month that keeps the gateways' prices has no customers or tariffs.
func (a *Accounts) Invoices(ctx context.Context, q Query) (*invoice.Month, error) {
	if a.Catalog() == nil {
		return nil, errNoCatalog
	}
	month, err := a.Month(q.Month, "")
	if err != nil {
		return nil, err
	}
	// The gateways are judged first, so that the answer claims no more than its entries show.
	waitingFor := a.waitingFor(month)
	d := &draft{Accounts: a, s: a.current(), within: a.fleet.Frontier(), simulated: q.Simulated, breakdown: q.Breakdown}
	if d.s.closing(month.Name) == nil {
		d.s = a.awaitSettling(ctx, d.within)
	}
	if closed := d.s.closing(month.Name); closed != nil && closed.CatalogVersion > 0 {
		return a.closedMonth(month.Name, q.Breakdown)
	} else if closed != nil {
		return d.closedWithoutCatalog(ctx, closed)
	}
	// A closing or a catalog during the wait may have moved the month's edges.
	if month, err = a.Month(q.Month, ""); err != nil {
		return nil, err
	}
	if d.s.isSettled(d.within) && a.outdated(d.s) == nil {
		d.within = d.s.progress.Settled
	} else if problem := a.Problem(); problem != nil {
		waitingFor = append(waitingFor, "central to settle ("+problem.Error()+")")
	} else {
		waitingFor = append(waitingFor, "central to settle new entries, credits or prices")
	}
	answer := &invoice.Month{BillingMonth: month, WaitingFor: append(waitingFor, a.evidenceAwaited(d.s, month)...)}
	if len(d.s.closed) == 0 || month.From.After(d.s.closed[0].From) {
		d.catalog, answer.CatalogVersion = d.s.catalog, d.s.version()
	}
	answer.Invoices, err = d.openMonth(ctx, month)
	answer.SimulatedLeftOut = d.simulatedLeftOut
	return answer, err
}

func (d *draft) closedWithoutCatalog(ctx context.Context, closed *books.Closing) (*invoice.Month, error) {
	// Later credits must not change the month.
	d.within, d.s = closed.Frontier, &state{}
	invoices, _, err := d.build(ctx, invoice.Basis{Month: closed.BillingMonth, AsBilled: true, Breakdown: d.breakdown}, nil, d.simulated)
	return &invoice.Month{BillingMonth: closed.BillingMonth, Invoices: invoices, ClosedAt: closed.At}, err
}

// waitingFor says what keeps a month's usage from being all there.
func (a *Accounts) waitingFor(month books.BillingMonth) (causes []string) {
	if time.Now().Before(month.To) {
		causes = append(causes, "the month's end")
	}
	if behind := a.fleet.Completeness("", month.To).Behind; len(behind) == 1 {
		causes = append(causes, "gateway "+behind[0])
	} else if len(behind) > 1 {
		causes = append(causes, "gateways "+someOf(behind))
	}
	return causes
}

// awaitSettling returns the first state in which a frontier is settled, or the latest if that takes too long.
func (a *Accounts) awaitSettling(ctx context.Context, within books.Frontier) *state {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		s := a.current()
		if s.isSettled(within) && !s.expectsEvidence() || a.outdated(s) != nil {
			return s
		}
		a.Hurry()
		select {
		case <-s.replaced:
		case <-ctx.Done():
			return s
		}
	}
}

// A closed month is stored twice, so that reading its lines does not take reading every device.
func monthFile(name string, breakdown bool) string {
	if breakdown {
		return "devices/" + name
	}
	return "invoices/" + name
}

func (a *Accounts) closedMonth(name string, breakdown bool) (*invoice.Month, error) {
	return getJSONFile[*invoice.Month](a, monthFile(name, breakdown))
}
