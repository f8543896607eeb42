package months

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/files"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// documentsFile names what a month's closing issued, or with a reissue from 1 what that did. No later one rewrites it.
// Each is stored twice, so that reading its lines does not take reading every device.
func documentsFile(month string, reissue int, breakdown bool) string {
	name := "invoices/" + month
	if breakdown {
		name = "devices/" + month
	}
	if reissue > 0 {
		name += fmt.Sprint(".", reissue)
	}
	return name
}

// storeDocuments numbers new documents, after those that their month was given before, and stores them.
func (m *Months) storeDocuments(issued *invoice.Month, reissue, given int) error {
	if err := m.number(issued.Invoices, given); err != nil {
		return err
	}
	whole, err := files.Build(func(w io.Writer) error { return writeByInvoice(w, issued) })
	if err != nil {
		return err
	}
	if err := files.Put(m.db, documentsFile(issued.Name, reissue, true), whole); err != nil {
		return err
	}
	return files.PutJSON(m.db, documentsFile(issued.Name, reissue, false), withoutBreakdown(*issued))
}

// writeByInvoice writes a month's JSON an invoice at a time. The encoder would hold all of it, which is over 100 MB for a million devices.
func writeByInvoice(w io.Writer, month *invoice.Month) error {
	head, err := json.Marshal(struct {
		*invoice.Month
		Hidden []invoice.Invoice `json:"invoices,omitempty"`
	}{Month: month})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, `%s,"invoices":[`, bytes.TrimSuffix(head, []byte("}")))
	for i := 0; i < len(month.Invoices) && err == nil; i++ {
		if i > 0 {
			_, err = io.WriteString(w, ",")
		}
		err = cmp.Or(err, json.NewEncoder(w).Encode(&month.Invoices[i]))
	}
	if err == nil {
		_, err = io.WriteString(w, "]}\n")
	}
	return err
}

// readDocuments does not decode the lines that [writeByInvoice] gave to others' invoices, which takes seconds for a million devices.
// The first line holds the month's own fields, and in other files all else too.
func (m *Months) readDocuments(name string, of audience) (*invoice.Month, error) {
	month, err := files.GetSomeJSON[*invoice.Month](m.db, name, of.skipping(func(line []byte) bool {
		var customer catalog.Customer
		rest, isInvoice := bytes.CutPrefix(line, []byte(`,{"customer":`))
		return isInvoice && json.NewDecoder(bytes.NewReader(rest)).Decode(&customer) == nil && !of.has(customer.ID)
	}))
	if err == nil {
		month.Invoices = of.keep(month.Invoices)
	}
	return month, err
}

func withoutBreakdown(month invoice.Month) *invoice.Month {
	month.Invoices = slices.Clone(month.Invoices)
	for i := range month.Invoices {
		month.Invoices[i].Devices, month.Invoices[i].Credits = nil, nil
	}
	return &month
}

// history returns an audience's documents of a month that closed with a catalog, in the order of issue.
// The month's own fields are those of its last reissue.
func (m *Months) history(closed books.Closing, of audience, breakdown bool) (month *invoice.Month, err error) {
	var documents []invoice.Invoice
	for reissue := range len(closed.Reissues) + 1 {
		if month, err = m.readDocuments(documentsFile(closed.Name, reissue, breakdown), of); err != nil {
			return nil, err
		}
		if err := dateOlderInvoices(month); err != nil {
			return nil, err
		}
		documents = append(documents, month.Invoices...)
	}
	month.Invoices = documents
	return month, nil
}

// standingIn returns the invoices of some closed months that no credit note cancels, month by month.
func (m *Months) standingIn(closed []books.Closing, of audience, breakdown bool) (standing []invoice.Invoice, _ error) {
	for _, month := range closed {
		history, err := m.history(month, of, breakdown)
		if err != nil {
			return nil, err
		}
		standing = append(standing, invoice.Standing(history.Invoices)...)
	}
	return standing, nil
}
