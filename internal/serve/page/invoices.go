package page

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/invoicepage"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// listedMonths is how far back a customer's page looks for open months that have no entries. The month picker reaches any other.
const listedMonths = 24

// document is an invoice or a credit note, and where it stands.
type document struct {
	*invoice.Invoice
	state string
}

func documentsOf(issued *invoice.Month) (documents []document) {
	cancelled := map[string]bool{}
	for i := range issued.Invoices {
		cancelled[issued.Invoices[i].Cancels] = true
	}
	for i := range issued.Invoices {
		d := document{&issued.Invoices[i], "not final"}
		switch {
		case d.Cancels != "":
			d.state = "credit note"
		case d.Number != "" && cancelled[d.Number]:
			d.state = "cancelled"
		case !issued.ClosedAt.IsZero():
			d.state = "closed"
		case len(issued.WaitingFor) == 0:
			d.state = "ready to close"
		}
		documents = append(documents, d)
	}
	return documents
}

// invoiceLink leads to the page to print. An invoice with no number goes by its customer, month and currency.
func invoiceLink(v *invoice.Invoice) link {
	if v.Number != "" {
		return link{"Invoice " + v.Number, address("invoice", "number", v.Number)}
	}
	return link{"Invoice in " + v.Currency, address("invoice", "customer", v.Customer.ID, "month", v.Month, "currency", v.Currency)}
}

var documentColumns = []column[document]{
	{"Month", "month", plain, func(d document) cell {
		return text(d.Month).to(address("customer", "id", d.Customer.ID, "month", d.Month))
	}},
	{"Number", "number", plain, func(d document) cell {
		number := text(d.Number).to(invoiceLink(d.Invoice).URL)
		number.Text = cmp.Or(d.Number, "no number")
		return number
	}},
	{"State", "state", plain, func(d document) cell {
		if d.Cancels != "" {
			return text(d.state).noting("cancels " + d.Cancels)
		}
		return text(d.state)
	}},
	{"Total", "total", numeric, func(d document) cell { return price(money{d.Total(), d.Currency}) }},
	{"", "currency", plain, func(d document) cell { return text(d.Currency) }},
}

// readHistory returns the documents of every month, by customer.
func (c *centralSite) readHistory(v *visit) (map[string][]document, error) {
	return c.invoices.get(v, c.server.Catalog(), func(ctx context.Context) (map[string][]document, error) {
		totals, err := c.server.Ledger.GetTotals(ctx, &pb.GetTotalsRequest{Period: pb.Period_PERIOD_MONTH, TimeZone: v.Zone.String()})
		if err != nil {
			return nil, err
		}
		nameOf := func(t *pb.Total) string { return t.GetPeriodStart().AsTime().In(v.Zone).Format(monthLayout) }
		months := untilNow(append(convert(totals.GetTotals(), nameOf), c.central.Rating.ClosedMonths()...), time.Now().In(v.Zone))
		byCustomer := map[string][]document{}
		for _, month := range months {
			issued, err := c.central.Rating.Documents(ctx, month, false)
			if err != nil {
				return nil, err
			}
			for _, d := range documentsOf(issued) {
				byCustomer[d.Customer.ID] = append(byCustomer[d.Customer.ID], d)
			}
		}
		return byCustomer, nil
	})
}

// untilNow adds the months from the first of some to the present. Those with no entries may still have fees, or something carried over.
func untilNow(months []string, now time.Time) []string {
	months = union(months, []string{now.Format(monthLayout)})
	var latest []string
	for back := range listedMonths {
		if name := time.Date(now.Year(), now.Month()-time.Month(back), 1, 0, 0, 0, 0, time.UTC).Format(monthLayout); name > months[0] {
			latest = append(latest, name)
		}
	}
	return union(months, latest)
}

// invoice returns the page of one document, with all its devices, as meterd invoice writes it.
func (c *centralSite) invoice(v *visit) ([]byte, error) {
	number, month, customer := v.param("number"), v.param("month"), v.query.Get("customer")
	isAsked := func(d invoice.Invoice) bool { return d.Currency == v.param("currency") }
	if number != "" {
		// A number starts with its month.
		month, isAsked = number[:min(len(number), len(monthLayout))], func(d invoice.Invoice) bool { return d.Number == number }
	}
	missing := fmt.Errorf("%w: there is no such invoice; a customer's page lists theirs", books.ErrNotFound)
	if _, err := time.Parse(monthLayout, month); err != nil || c.server.Catalog() == nil {
		return nil, missing
	}
	if number != "" {
		all, err := c.central.Rating.Documents(v.ctx, month, false)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(all.Invoices, isAsked)
		if i < 0 {
			return nil, missing
		}
		customer = all.Invoices[i].Customer.ID
	}
	issued, err := c.central.Rating.DocumentsOf(v.ctx, customer, month)
	if err != nil {
		return nil, err
	}
	if number == "" {
		issued.Invoices = invoice.Standing(issued.Invoices)
	}
	i := slices.IndexFunc(issued.Invoices, isAsked)
	if i < 0 {
		return nil, missing
	}
	issued.Invoices = issued.Invoices[i : i+1]
	var page bytes.Buffer
	err = invoicepage.Write(&page, api.Invoices(issued))
	return page.Bytes(), err
}

// sendInvoice allows the page its own style, which is in it so that it can be saved as one file, and nothing else.
func sendInvoice(w http.ResponseWriter, status int, _ *visit, page []byte) {
	_, rest, _ := bytes.Cut(page, []byte("<style>"))
	style, _, _ := bytes.Cut(rest, []byte("</style>"))
	hash := sha256.Sum256(style)
	send(w, status, "default-src 'none'; style-src 'sha256-"+base64.StdEncoding.EncodeToString(hash[:])+"'", page)
}
