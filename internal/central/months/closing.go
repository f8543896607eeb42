package months

import (
	"cmp"
	"context"
	"fmt"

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
func (m *Months) Close(ctx context.Context, request Closing) (overrode []string, _ error) {
	defer m.settler.Hurry()
	if !request.Force {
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
		if s.Catalog != nil && month.Zone != s.Catalog.Zone().String() {
			return fmt.Errorf("%w: months close in the catalog's zone, %s; leave out --tz", books.ErrRefused, s.Catalog.Zone())
		}
		overrode, err = m.statements.CloseWith(ctx, month, request.Force, func(closing *books.Closing) ([]books.Objection, func() error, error) {
			return m.drawUp(ctx, closing, request)
		})
		if err != nil {
			return err
		}
		m.logger.Info("closed a month", "month", month.Name, "overrode", overrode)
		return m.settler.FollowClosing()
	})
	return overrode, err
}

// drawUp is central's [books.Documents]. It settles, and returns the objections to closing a month,
// and a function that stores the month's sums and, with a catalog, its invoices.
func (m *Months) drawUp(ctx context.Context, closing *books.Closing, request Closing) (objections []books.Objection, store func() error, _ error) {
	month := closing.BillingMonth
	closed := &invoice.Month{BillingMonth: month, WaitingFor: m.waitingFor(month), ClosedAt: closing.At}
	if unheard := m.settler.Unheard(); unheard != nil {
		objections = append(objections, books.Objection{Cause: unheard.Error(), Remedy: "wait"})
		// Those gateways may have a newer catalog, so only force may settle by this one.
		if !request.Force {
			return objections, nil, nil
		}
	}
	if err := m.settler.Finish(ctx); err != nil {
		return nil, nil, err
	}
	s := m.settler.Current()
	for _, awaited := range m.settler.EvidenceAwaited(s, month) {
		closed.WaitingFor = append(closed.WaitingFor, awaited)
		objections = append(objections, books.Objection{Cause: "it waits for " + awaited, Remedy: "see meterd fleet overlaps, and wait, or retire a gateway that is gone"})
	}
	closing.Frontier, closing.CatalogVersion, closing.Credits, closing.HasSums = s.Progress.Settled, s.Version(), len(s.CreditLog), true
	d := &draft{Months: m, s: s, within: closing.Frontier, catalog: s.Catalog, simulated: request.Simulated, breakdown: true}
	if s.Catalog == nil {
		return objections, func() error { return d.storeSums(ctx, month) }, nil
	}
	objections = append(objections, chargesSkippedBy(s, month)...)
	closing.Simulated, closed.CatalogVersion = d.simulated, s.Version()
	var err error
	if closed.Invoices, err = d.openMonth(ctx, month); err != nil {
		return nil, nil, err
	}
	invoice.Issue(closed.Invoices, closing.At.In(s.Catalog.Zone()), closed.WaitingFor)
	unowned, err := d.unownedUsage(ctx, month, closed.Invoices)
	return append(objections, unowned...), func() error { return cmp.Or(d.storeSums(ctx, month), m.storeDocuments(closed, 0, 0)) }, err
}
