package months

import (
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// dateOlderInvoices gives invoices that an earlier release closed the day of their closing. They never had a due date.
func dateOlderInvoices(closed *invoice.Month) error {
	if len(closed.Invoices) == 0 || closed.Invoices[0].Date != "" {
		return nil
	}
	zone, err := books.ParseZone(closed.Zone)
	if err != nil {
		return err
	}
	invoice.Issue(closed.Invoices, closed.ClosedAt.In(zone), closed.WaitingFor)
	for i := range closed.Invoices {
		closed.Invoices[i].DueDate = ""
	}
	return nil
}
