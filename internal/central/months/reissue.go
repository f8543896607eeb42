package months

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/settling"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Reissuing asks to price a closed month again.
type Reissuing struct {
	Month, Reason            string
	DryRun, Force, Breakdown bool
}

// Reissued is what came of a reissue.
type Reissued struct {
	// Documents are the new credit notes and invoices. In a dry run they have no numbers or dates.
	Documents *invoice.Month
	// Overrode has the causes that need force.
	Overrode []string
	// TakenBackOn names the first open month, if it takes back what later invoices had carried for the reissued one.
	TakenBackOn string
}

// Reissue prices a closed month again by the newest catalog, which the month then keeps, and replaces each invoice that differs.
// Settling follows by itself. Repeating it changes nothing.
func (m *Months) Reissue(ctx context.Context, request Reissuing) (done Reissued, _ error) {
	m.settler.Await(ctx, m.fleet.Frontier())
	err := m.whenSettled(ctx, func(s *settling.State) error {
		month, err := m.Month(request.Month, "")
		if err != nil {
			return err
		}
		closed := s.Closing(month.Name)
		if closed == nil {
			return fmt.Errorf("%w: %s is not closed, so it has no invoice to cancel", books.ErrRefused, month.Name)
		}
		if closed.CatalogVersion == 0 {
			return fmt.Errorf("%w: %s closed without a catalog, so it has no invoice to cancel; put it right with a credit, or a charge in an open month", books.ErrRefused, month.Name)
		}
		if s.Pruned.Reaches(closed.Windows()) {
			return s.Pruned.Refuse(month.Name + " cannot be priced again, so put it right with meterd charge in an open month")
		}
		done, err = m.reissue(ctx, s, *closed, request)
		return err
	})
	if err == nil && !request.Breakdown {
		done.Documents = withoutBreakdown(*done.Documents)
	}
	return done, err
}

func (m *Months) reissue(ctx context.Context, s *settling.State, month books.Closing, request Reissuing) (done Reissued, _ error) {
	waitingFor := append(m.waitingFor(month.BillingMonth), m.settler.EvidenceAwaited(s, month.BillingMonth)...)
	history, err := m.history(month, nil, false)
	if err != nil {
		return done, err
	}
	today, err := m.invoicesUnder(ctx, s, month, s.Catalog, nil, true)
	if err != nil {
		return done, err
	}
	disowned, err := (&draft{Months: m, s: s, catalog: s.Catalog}).newlyUnowned(month, today)
	if err != nil {
		return done, err
	}
	if disowned != "" {
		cause := "the newest catalog gives no owner to devices that have usage: " + disowned
		if !request.Force && !request.DryRun {
			return done, fmt.Errorf("%w: %s stays as it is: %s; give them to a customer. To reissue it all the same, use --force", books.ErrRefused, month.Name, cause)
		}
		done.Overrode = []string{cause}
	}
	documents := invoice.Reissue(invoice.Standing(history.Invoices), today)
	for i := range documents {
		documents[i].Reason = request.Reason
	}
	done.Documents = &invoice.Month{BillingMonth: month.BillingMonth, Invoices: documents, CatalogVersion: s.Version(), WaitingFor: waitingFor}
	if done.TakenBackOn, err = m.takenBackOn(s, month); err != nil || request.DryRun {
		return done, err
	}
	if len(documents) == 0 && month.CatalogVersion == s.Version() {
		return done, nil
	}
	return done, m.keepReissue(s, month, done.Documents, len(history.Invoices))
}

// keepReissue dates, numbers and stores a month's new documents, and then the record that makes them count.
func (m *Months) keepReissue(s *settling.State, month books.Closing, issued *invoice.Month, given int) error {
	issued.ClosedAt = month.At
	invoice.Issue(issued.Invoices, time.Now().In(s.Catalog.Zone()), issued.WaitingFor)
	if err := m.storeDocuments(issued, len(month.Reissues)+1, given); err != nil {
		return err
	}
	if err := m.statements.RecordReissue(month.Name, s.Version()); err != nil {
		return err
	}
	m.logger.Info("reissued a month", "month", month.Name, "version", s.Version(), "documents", len(issued.Invoices))
	return m.settler.FollowClosing()
}

// takenBackOn names the first open month, unless the later closed invoices together carry nothing for a month.
func (m *Months) takenBackOn(s *settling.State, month books.Closing) (string, error) {
	at := slices.IndexFunc(s.Closed, func(c books.Closing) bool { return c.Name == month.Name })
	later, err := m.standingIn(s.Closed[at+1:], nil, false)
	if err != nil {
		return "", err
	}
	carry := invoice.NewCarry()
	if carry.Repriced(month.Name, nil, later); len(carry.Onto(month.Name, nil, nil)) == 0 {
		return "", nil
	}
	return s.FirstOpenMonth(), nil
}

// invoicesUnder returns a closed month's invoices as they would be under any catalog, with the carried lines that they have.
// It stores nothing. The state must be settled.
func (m *Months) invoicesUnder(ctx context.Context, s *settling.State, month books.Closing, c *catalog.Catalog, of audience, breakdown bool) ([]invoice.Invoice, error) {
	kept, err := s.CatalogOf(month.CatalogVersion)
	if err != nil {
		return nil, err
	}
	d := &draft{Months: m, s: s, within: s.Progress.Settled, catalog: c, audience: of}
	_, windows := of.narrow(c, month.Windows())
	spans, err := m.settler.Repriced(ctx, windows, d.within, kept, c)
	if err != nil {
		return nil, err
	}
	d.unwritten = map[string]*invoice.Tally{month.Name: d.newTally(month.BillingMonth)}
	err = m.settler.Windows(ctx, spans, d.within, func(entries []billing.Entry) error {
		d.priceUnwritten(entries)
		return nil
	})
	if err != nil {
		return nil, err
	}
	own, err := d.rateClosed(ctx, month, rating.Basis{Month: month.BillingMonth, Catalog: c, Breakdown: breakdown})
	if err != nil {
		return nil, err
	}
	standing, err := m.standingIn([]books.Closing{month}, of, false)
	carry := invoice.NewCarry()
	carry.Keep(standing)
	return of.keep(carry.Onto(month.Name, own, c)), err
}
