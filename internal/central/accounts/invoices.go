package accounts

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/invoice"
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

// Closing asks to close a month.
type Closing struct {
	// Zone is by default the catalog's.
	Month, Zone      string
	Force, Simulated bool
}

// Close freezes a month's statement and, with a catalog, its invoices. Closing it again changes nothing.
func (a *Accounts) Close(ctx context.Context, request Closing) error {
	defer a.Hurry()
	if a.Catalog() != nil && !request.Force {
		a.awaitSettling(ctx, a.fleet.Frontier())
	}
	return a.exclusively(ctx, func() error {
		s := a.current()
		month, err := a.Month(request.Month, request.Zone)
		if err != nil || s.closing(month.Name) != nil {
			return err
		}
		if err := a.outdated(s); err != nil {
			return err
		}
		if s.catalog == nil {
			err = a.statements.Close(month, request.Force)
		} else {
			err = a.closeInvoices(ctx, month, request)
		}
		if err != nil {
			return err
		}
		return a.followClosing()
	})
}

func (a *Accounts) closeInvoices(ctx context.Context, month books.BillingMonth, request Closing) error {
	if zone := a.Catalog().Zone().String(); month.Zone != zone {
		return fmt.Errorf("%w: months close in the catalog's zone, %s; leave out --tz", books.ErrRefused, zone)
	}
	closed := &invoice.Month{BillingMonth: month, WaitingFor: a.waitingFor(month)}
	if err := a.statements.MayClose(month, request.Force); err != nil {
		return err
	}
	if unheard := a.fleet.Unheard(); len(unheard) > 0 && !request.Force {
		return fmt.Errorf("%w: central was restored, and has not heard from %s since; wait, or use --force", books.ErrRefused, someOf(unheard))
	}
	if err := a.settle(ctx); err != nil {
		return err
	}
	s := a.current()
	awaited := a.evidenceAwaited(s, month)
	if len(awaited) > 0 && !request.Force {
		return fmt.Errorf("%w: the month waits for %s; meterd fleet overlaps lists them. Wait, retire a gateway that is gone, or use --force", books.ErrRefused, awaited[0])
	}
	closed.WaitingFor = append(closed.WaitingFor, awaited...)
	d := &draft{Accounts: a, s: s, within: s.progress.Settled, catalog: s.catalog, simulated: request.Simulated, breakdown: true}
	if !request.Force {
		if err := d.checkEarlierMonths(ctx, month); err != nil {
			return err
		}
	}
	var err error
	if closed.Invoices, err = d.openMonth(ctx, month); err != nil {
		return err
	}
	if err := unownedDebt(closed.Invoices); err != nil && !request.Force {
		return err
	}
	invoice.Number(closed.Invoices)
	closed.CatalogVersion, closed.ClosedAt = s.version(), time.Now().UTC()
	if err := putJSONFile(a, monthFile(month.Name, true), closed); err != nil {
		return err
	}
	for i := range closed.Invoices {
		closed.Invoices[i].Devices, closed.Invoices[i].Credits = nil, nil
	}
	if err := putJSONFile(a, monthFile(month.Name, false), closed); err != nil {
		return err
	}
	return a.statements.Freeze(books.Closing{
		BillingMonth: month, At: closed.ClosedAt, Frontier: d.within, CatalogVersion: closed.CatalogVersion, Simulated: request.Simulated,
	})
}

// checkEarlierMonths keeps the first closing from skipping a month in which the catalog was in use. That month could never
// close, and would keep the gateways' prices, which have no fees and are nothing under a monthly tariff.
func (d *draft) checkEarlierMonths(ctx context.Context, first books.BillingMonth) error {
	if len(d.s.closed) > 0 {
		return nil
	}
	for at := d.s.versions[0].At; at.Before(first.From); {
		month, err := books.ParseMonth(monthName(at.UnixMilli(), d.catalog.Zone()), first.Zone)
		if err != nil {
			return err
		}
		invoices, err := d.openMonth(ctx, month)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(invoices, func(v invoice.Invoice) bool { return v.Total().IsPositive() }) {
			return fmt.Errorf("%w: close %s first, since a month before the first closed one loses its invoices for good; to give them up, use --force",
				books.ErrRefused, month.Name)
		}
		at = month.To
	}
	return nil
}

func unownedDebt(invoices []invoice.Invoice) error {
	for _, v := range invoices {
		if v.Customer.ID == "" && v.Total().IsPositive() {
			return fmt.Errorf("%w: devices that no one owns owe %s %s; meterd invoice --devices lists them. Give them to a customer, or use --force",
				books.ErrRefused, billing.FormatAmount(v.Total()), v.Currency)
		}
	}
	return nil
}

// followClosing publishes a closing, which has carried over all that had changed.
// After a crash before this, the reopened months are only priced again for nothing.
func (a *Accounts) followClosing() error {
	closed, err := a.statements.Closings()
	if err != nil {
		return err
	}
	s := a.publish(func(s *state) { s.closed, s.progress.Reopened = closed, nil })
	if s.catalog == nil {
		return nil
	}
	return a.records.progress.Put(s.progress)
}
