package months

import (
	"context"
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/files"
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
func (m *Months) Close(ctx context.Context, request Closing) (overrode []string, _ error) {
	defer m.settler.Hurry()
	if m.settler.Current().Catalog != nil && !request.Force {
		m.settler.Await(ctx, m.fleet.Frontier())
	}
	err := m.settler.Exclusively(ctx, func() error {
		s := m.settler.Current()
		month, err := m.Month(request.Month, request.Zone)
		if err != nil || s.Closing(month.Name) != nil {
			return err
		}
		if err := s.Outdated(); err != nil {
			return err
		}
		if s.Catalog == nil {
			overrode, err = m.statements.Close(ctx, month, request.Force)
		} else {
			overrode, err = m.closeInvoices(ctx, month, request)
		}
		if err != nil {
			return err
		}
		m.logger.Info("closed a month", "month", month.Name, "overrode", overrode)
		return m.settler.FollowClosing()
	})
	return overrode, err
}

func (m *Months) closeInvoices(ctx context.Context, month books.BillingMonth, request Closing) (overrode []string, _ error) {
	if zone := m.settler.Current().Catalog.Zone().String(); month.Zone != zone {
		return nil, fmt.Errorf("%w: months close in the catalog's zone, %s; leave out --tz", books.ErrRefused, zone)
	}
	closed := &invoice.Month{BillingMonth: month, WaitingFor: m.waitingFor(month)}
	objections, err := m.statements.Objections(ctx, month)
	if err != nil {
		return nil, err
	}
	if unheard := m.fleet.Unheard(); len(unheard) > 0 {
		objections = append(objections, books.Objection{Cause: "central was restored, and has not heard from " + books.SomeOf(unheard) + " since", Remedy: "wait"})
		// Those gateways may have a newer catalog, so only force may settle by this one.
		if _, err := books.Overrule(month, objections, request.Force); err != nil {
			return nil, err
		}
	}
	if err := m.settler.Pass(ctx); err != nil {
		return nil, err
	}
	s := m.settler.Current()
	for _, awaited := range m.settler.EvidenceAwaited(s, month) {
		closed.WaitingFor = append(closed.WaitingFor, awaited)
		objections = append(objections, books.Objection{Cause: "it waits for " + awaited, Remedy: "see meterd fleet overlaps, and wait, or retire a gateway that is gone"})
	}
	d := &draft{Months: m, s: s, within: s.Progress.Settled, catalog: s.Catalog, simulated: request.Simulated, breakdown: true}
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
	closed.CatalogVersion, closed.ClosedAt = d.s.Version(), time.Now().UTC()
	if err := files.PutJSON(d.db, monthFile(closed.Name, true), closed); err != nil {
		return err
	}
	for i := range closed.Invoices {
		closed.Invoices[i].Devices, closed.Invoices[i].Credits = nil, nil
	}
	if err := files.PutJSON(d.db, monthFile(closed.Name, false), closed); err != nil {
		return err
	}
	return d.statements.Freeze(books.Closing{
		BillingMonth: closed.BillingMonth, At: closed.ClosedAt, Frontier: d.within, CatalogVersion: closed.CatalogVersion, Simulated: d.simulated,
	})
}
