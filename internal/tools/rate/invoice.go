package rate

import (
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
)

// Invoicer draws up a month's invoices from a file's entries, which the same catalog must have priced.
type Invoicer struct {
	*invoice.Tally
	rated *rating.Month
}

// NewInvoicer starts with no entries.
func NewInvoicer(basis rating.Basis) *Invoicer {
	rated := rating.NewMonth(basis)
	return &Invoicer{invoice.NewTally(basis.Month, rated.Cuts), rated}
}

// Finish returns the invoices. Call it once, after the last entry.
func (v *Invoicer) Finish(includeSimulated bool) *invoice.Month {
	devices := slices.Collect(v.Devices())
	var leftOut map[string]bool
	if !includeSimulated {
		leftOut, _ = books.Simulated(devices, func(string) (bool, error) { return false, nil }) // Only the month's entries are kept.
	}
	month := &invoice.Month{BillingMonth: v.rated.Month, SimulatedLeftOut: len(leftOut)}
	for _, device := range devices {
		if !leftOut[device] {
			v.rated.Add(device, v.Sums(device))
		}
	}
	month.Invoices = invoice.Draw(v.rated)
	return month
}
