package page

import (
	"cmp"
	"mime"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// downloadAs gives the table's download the columns of the command that prints the same.
func (t *table) downloadAs(sheet report.Sheet) *table {
	t.sheet = func() (report.Sheet, error) { return sheet, nil }
	return t
}

// downloadTotals is downloadAs for a device's totals by day in a month, or with no month for those by month.
func (s *Site) downloadTotals(v *visit, t *table, device string, month period) {
	request := &pb.GetTotalsRequest{
		Filter:   &pb.EntryFilter{DeviceId: device, From: api.Timestamp(month.from), To: api.Timestamp(month.to)},
		ByDevice: true, Period: pb.Period_PERIOD_DAY, TimeZone: v.Zone.String(),
	}
	if t.when = month.Name; t.when == "" {
		request.Period, t.when = pb.Period_PERIOD_MONTH, v.untilToday()
	}
	t.sheet = func() (report.Sheet, error) {
		totals, err := s.server.Ledger.GetTotals(v.ctx, request)
		return report.Messages(totals.GetTotals()).Noted(totals.GetNote()), err
	}
}

// downloadLines is downloadAs for the lines of one customer's invoices.
func (b *monthBooks) downloadLines(t *table, customer string) {
	t.sheet = func() (report.Sheet, error) {
		month := *b.month
		month.Invoices = invoice.OfCustomer(month.Invoices, customer)
		return report.InvoiceLines(api.Invoices(&month).GetInvoices()), nil
	}
}

// deviceTable lists some of a month's devices. Its download has their rows of the invoices or, without a catalog, of the statement.
func (c *centralSite) deviceTable(v *visit, view monthView, lines []*deviceLine, columns []column[*deviceLine]) *table {
	t := newTable(v, "devices", lines, columns)
	t.sheet = func() (report.Sheet, error) {
		if view.Books.HasCatalog {
			return report.InvoiceBreakdown(api.Invoices(withOnly(*view.Books.month, lines)).GetInvoices()), nil
		}
		isListed := map[string]bool{}
		for _, line := range lines {
			isListed[line.ID] = true
		}
		statement, err := c.server.Ledger.GetStatement(v.ctx, &pb.GetStatementRequest{Month: view.Month.Name})
		return report.Messages(filter(statement.GetLines(), func(l *pb.StatementLine) bool { return isListed[l.GetDeviceId()] })), err
	}
	return t
}

// withOnly cuts the breakdowns of a month's invoices to some of their devices.
func withOnly(month invoice.Month, lines []*deviceLine) *invoice.Month {
	isListed := make(map[*invoice.Device]bool, len(lines))
	for _, line := range lines {
		isListed[line.Device] = true
	}
	month.Invoices = convert(month.Invoices, func(v invoice.Invoice) invoice.Invoice {
		all := v.Devices
		v.Devices, v.Credits = nil, nil
		for i := range all {
			if isListed[&all[i]] {
				v.Devices = append(v.Devices, all[i])
			}
		}
		return v
	})
	return &month
}

// entriesOf returns the entries of some windows.
func entriesOf(windows []figure, entries []*pb.Entry) []*pb.Entry {
	isListed := map[int64]bool{}
	for _, w := range windows {
		isListed[w.start.UnixMilli()] = true
	}
	return filter(entries, func(e *pb.Entry) bool { return isListed[e.GetWindowStart().AsTime().UnixMilli()] })
}

// namedColumns is the download of a table that no command prints.
func namedColumns[T any](items []T, columns []column[T]) report.Sheet {
	columns = filter(columns, func(c column[T]) bool { return c.name != "" })
	shape := convert(columns, func(c column[T]) report.Field { return report.Text(c.name, "") })
	return report.SheetOf(shape, items, func(item T) report.Row {
		return convert(columns, func(c column[T]) report.Field { return c.cell(item).field(c.name) })
	})
}

func (c cell) field(name string) report.Field {
	if c.isText {
		return report.Text(name, c.exact)
	}
	return report.Amount(name, c.exact)
}

// subject is whose figures a page has, and of what time. Without them, it has the server's own, of today.
type subject struct{ whose, when string }

// unowned stands for a customer's id in the files about the devices that no one owns.
const unowned = "unowned"

// unfitForFiles matches what some system does not take in a file's name.
var unfitForFiles = regexp.MustCompile(`[^\pL\pM\pN._-]+`)

func (v *visit) today() string { return v.now.In(v.Zone).Format(time.DateOnly) }

// untilToday is the time of a table that has every month.
func (v *visit) untilToday() string { return "until-" + v.today() }

// fileName is such as acme-devices-2026-03.csv.
func (v *visit) fileName(t *table) string {
	const maxWhose = 50 // in characters, of which a name holds 255 bytes
	whose := []rune(cmp.Or(v.subject.whose, v.Customer, v.Name))
	when := cmp.Or(t.when, v.subject.when, v.today())
	name := strings.Join([]string{string(whose[:min(len(whose), maxWhose)]), t.Name, when}, "-")
	return strings.TrimLeft(unfitForFiles.ReplaceAllString(name, "_"), ".-") + ".csv"
}

func (v *visit) download(w http.ResponseWriter) {
	t := v.tables[v.param("csv")]
	if t == nil || t.Download == "" {
		v.fail(w, http.StatusNotFound, "this page has no such table")
		return
	}
	sheet, err := t.sheet()
	if err != nil {
		v.fail(w, http.StatusServiceUnavailable, causeOf(err))
		return
	}
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": v.fileName(t)}))
	w.Header().Set("Cache-Control", "no-store")
	_ = sheet.Write(w, report.Excel) // A failure means that the reader has left.
}
