package accounts

import (
	"context"
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// Closing asks to close a month.
type Closing struct {
	// Zone is by default the catalog's.
	Month, Zone      string
	Force, Simulated bool
}

// Close freezes a month's statement and, with a catalog, its invoices. It returns what force overrode.
// Closing the month again changes nothing.
func (a *Accounts) Close(ctx context.Context, request Closing) (overrode []string, _ error) {
	defer a.Hurry()
	if a.Catalog() != nil && !request.Force {
		a.awaitSettling(ctx, a.fleet.Frontier())
	}
	err := a.exclusively(ctx, func() error {
		s := a.current()
		month, err := a.Month(request.Month, request.Zone)
		if err != nil || s.closing(month.Name) != nil {
			return err
		}
		if err := a.outdated(s); err != nil {
			return err
		}
		if s.catalog == nil {
			overrode, err = a.statements.Close(ctx, month, request.Force)
		} else {
			overrode, err = a.closeInvoices(ctx, month, request)
		}
		if err != nil {
			return err
		}
		a.logger.Info("closed a month", "month", month.Name, "overrode", overrode)
		return a.followClosing()
	})
	return overrode, err
}

func (a *Accounts) closeInvoices(ctx context.Context, month books.BillingMonth, request Closing) (overrode []string, _ error) {
	if zone := a.Catalog().Zone().String(); month.Zone != zone {
		return nil, fmt.Errorf("%w: months close in the catalog's zone, %s; leave out --tz", books.ErrRefused, zone)
	}
	closed := &invoice.Month{BillingMonth: month, WaitingFor: a.waitingFor(month)}
	objections, err := a.statements.Objections(ctx, month)
	if err != nil {
		return nil, err
	}
	if unheard := a.fleet.Unheard(); len(unheard) > 0 {
		objections = append(objections, books.Objection{Cause: "central was restored, and has not heard from " + someOf(unheard) + " since", Remedy: "wait"})
		// Those gateways may have a newer catalog, so only force may settle by this one.
		if _, err := books.Overrule(month, objections, request.Force); err != nil {
			return nil, err
		}
	}
	if err := a.settle(ctx); err != nil {
		return nil, err
	}
	s := a.current()
	for _, awaited := range a.evidenceAwaited(s, month) {
		closed.WaitingFor = append(closed.WaitingFor, awaited)
		objections = append(objections, books.Objection{Cause: "it waits for " + awaited, Remedy: "see meterd fleet overlaps, and wait, or retire a gateway that is gone"})
	}
	d := &draft{Accounts: a, s: s, within: s.progress.Settled, catalog: s.catalog, simulated: request.Simulated, breakdown: true}
	if closed.Invoices, err = d.openMonth(ctx, month); err != nil {
		return nil, err
	}
	unowned, err := d.unownedUsage(ctx, month, closed.Invoices)
	if err != nil {
		return nil, err
	}
	if overrode, err = books.Overrule(month, append(objections, unowned...), request.Force); err != nil {
		return nil, err
	}
	return overrode, d.freeze(closed)
}

// freeze numbers a month's invoices and stores them, and then the closing that makes them count.
func (d *draft) freeze(closed *invoice.Month) error {
	invoice.Number(closed.Invoices)
	closed.CatalogVersion, closed.ClosedAt = d.s.version(), time.Now().UTC()
	if err := putJSONFile(d.Accounts, monthFile(closed.Name, true), closed); err != nil {
		return err
	}
	for i := range closed.Invoices {
		closed.Invoices[i].Devices, closed.Invoices[i].Credits = nil, nil
	}
	if err := putJSONFile(d.Accounts, monthFile(closed.Name, false), closed); err != nil {
		return err
	}
	return d.statements.Freeze(books.Closing{
		BillingMonth: closed.BillingMonth, At: closed.ClosedAt, Frontier: d.within, CatalogVersion: closed.CatalogVersion, Simulated: d.simulated,
	})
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
