// Package invoicepage writes invoices and credit notes as a page to print or send, each in its customer's language.
package invoicepage

import (
	"bufio"
	"cmp"
	_ "embed" // The page's template is in the binary.
	"fmt"
	"html/template"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/shopspring/decimal"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/invoice"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

//go:embed invoice.html
var source string

var page = sync.OnceValue(func() *template.Template { return template.Must(template.New("invoices").Parse(source)) })

// Write writes a month's documents as one page that needs no other file. Each is printed on sheets of its own.
func Write(out io.Writer, month *pb.ListInvoicesResponse) error {
	zone, err := books.ParseZone(month.GetTimeZone())
	if err != nil {
		return err
	}
	documents, languages := make([]*document, 0, len(month.GetInvoices())), map[string]*language{}
	for _, v := range month.GetInvoices() {
		code := cmp.Or(v.GetLanguage(), "en") // An earlier release of central names none.
		if languages[code] == nil {
			if languages[code], err = readLanguage(code); err != nil {
				return err
			}
		}
		documents = append(documents, &document{v, code, languages[code], month, zone})
	}
	buffered := bufio.NewWriter(out)
	return cmp.Or(page().Execute(buffered, documents), buffered.Flush())
}

// Lacks names the catalog's keys that tax law commonly asks of an invoice, and that some customer's document is without.
func Lacks(month *pb.ListInvoicesResponse) (keys []string) {
	for key, value := range map[string]func(*pb.Invoice) string{
		"seller.name": (*pb.Invoice).GetSellerName, "seller.address": (*pb.Invoice).GetSellerAddress, "seller.tax_id": (*pb.Invoice).GetSellerTaxId,
		"seller.tax": (*pb.Invoice).GetTaxPercent, "customer.address": (*pb.Invoice).GetCustomerAddress,
	} {
		if slices.ContainsFunc(month.GetInvoices(), func(v *pb.Invoice) bool { return v.GetCustomerId() != "" && value(v) == "" }) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// document is an invoice or a credit note, as the template sees it.
type document struct {
	*pb.Invoice
	Lang  string
	Words *language
	month *pb.ListInvoicesResponse
	zone  *time.Location
}

// Title calls a document a draft until it has its number. A month that closed without a catalog never gets numbers.
func (d *document) Title() string {
	title := d.Words.Invoice
	if d.GetCancels() != "" {
		title = d.Words.CreditNote
	}
	if d.GetNumber() == "" && (!d.GetClosed() || d.month.GetCatalogVersion() > 0) {
		return fmt.Sprintf(d.Words.Draft, title)
	}
	return title
}

// Zone names the zone of every day and time on the page.
func (d *document) Zone() string { return d.zone.String() }

// Period writes the month that is invoiced.
func (d *document) Period() string { return d.Span(d.month.GetPeriodStart(), d.month.GetPeriodEnd()) }

// Span writes a period that ends before to.
func (d *document) Span(from, to *timestamppb.Timestamp) string {
	return d.Words.span(from.AsTime().In(d.zone), to.AsTime().In(d.zone))
}

// taxation is what stands between the items and the total.
type taxation struct{ Net, Rate, Tax string }

// Taxation is nil if the catalog states no rate. A rate of 0% has no line, and is shown all the same.
func (d *document) Taxation() *taxation {
	if d.GetTaxPercent() == "" {
		return nil
	}
	var tax decimal.Decimal
	for _, line := range d.GetLines() {
		if invoice.Kind(line.GetKind()) == invoice.Tax {
			tax = tax.Add(number(line.GetAmount()))
		}
	}
	return &taxation{d.money(number(d.GetTotal()).Sub(tax)), d.Words.percent(d.GetTaxPercent()), d.money(tax)}
}

// deviceRow is a device's figures in the annex. Those that do not apply are empty.
type deviceRow struct{ Days, Used, Included, Usage, Fee string }

// Row writes a device's figures. Its exact amounts would be too wide for a sheet.
func (d *document) Row(device *pb.InvoiceDevice) deviceRow {
	w := d.Words
	short := func(exact string) string { return d.money(number(exact).Round(4)) }
	row := deviceRow{Used: w.gigabytes(decimal.NewFromInt(device.GetBytes())), Usage: short(device.GetAmount()), Fee: short(device.GetFee())}
	if device.GetDaysInMonth() > 0 {
		row.Days = fmt.Sprintf("%d/%d", device.GetDays(), device.GetDaysInMonth())
	}
	if device.GetPooled() {
		row.Usage = w.InAPool
	} else if device.GetAllowanceBytes() > 0 {
		row.Included = w.gigabytes(decimal.NewFromUint64(device.GetAllowanceBytes()))
	}
	return row
}

func (d *document) money(amount decimal.Decimal) string {
	return d.Words.Figure(billing.FormatIn(amount, d.GetCurrency()))
}

// number reads one of the API's decimals, which is empty where it does not apply.
func number(text string) decimal.Decimal {
	n, _ := decimal.NewFromString(text) // An empty one is 0.
	return n
}
